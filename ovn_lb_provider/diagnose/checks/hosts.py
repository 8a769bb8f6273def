"""Finding out whether the agent can notice a crashed compute host, and how soon.

A *heartbeat* is an increment of ``nb_cfg``, which ``ovn-northd`` passes on to the Southbound
database. Every live chassis *answers* by copying the number. If many chassis stop answering
together, the agent blames the control plane, and takes none of them for dead.
"""

import contextlib
import time

from oslo_config import cfg

from ovn_lb_provider import settings
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import some
from ovn_lb_provider.ovsdb import heartbeats
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.southbound import Southbound

_UNDER_WAY = 3  # seconds that a heartbeat which was just sent is given to be answered
_UNNOTICED = "so a crashed host goes unnoticed"


def state(nb: Northbound, conf: cfg.ConfigOpts) -> tuple[str, str | None]:
    """Return a description of how dead hosts are detected, and a remedy, or None if it works.

    A heartbeat that is under way looks like a fault. So after a bad result this waits a moment, and
    returns a second result.
    """
    if heartbeats.are_switched_off(nb):
        return (
            f"NB_Global has options:{heartbeats.ANSWERS_OPTION}=false, {_UNNOTICED}",
            "Remove that option, or set [ovn] detect_dead_hosts = false.",
        )
    timeout, request = settings.value(conf, "dead_host_timeout"), settings.timing(conf).request
    with contextlib.closing(Southbound(settings.database(conf, "sb"), ["none"], timeout)) as sb:
        sb.start()
        sb.wait_for_dump(request)
        if (found := _state(nb, sb, timeout, Deadline(request)))[1]:
            time.sleep(_UNDER_WAY)
            return _state(nb, sb, timeout, Deadline(request))
        return found


def _state(
    nb: Northbound, sb: Southbound, timeout: float, deadline: Deadline
) -> tuple[str, str | None]:
    """Return a description and a remedy, as ``state`` does, from the latest heartbeat alone.

    Detection does not work if ``ovn-northd`` has not passed the heartbeat on, or if many chassis
    have lately stopped answering together. Otherwise the description says how soon a crash is
    noticed, and which hosts are dead now.
    """
    heartbeat = sb.heartbeat()
    if (one_pass := heartbeats.northd_pass(nb, heartbeat.number, deadline)) is None:
        return f"ovn-northd does not pass nb_cfg on, {_UNNOTICED}", "See that ovn-northd runs."
    gone = heartbeat.gone_long_ago(time.time(), timeout)
    if cut_off := heartbeat.crowded(heartbeat.missing, timeout, gone) - gone:
        return (
            f"{some(sorted(sb.hosts(cut_off)))} stopped answering OVN together, {_UNNOTICED}",
            "Restore their way to the Southbound database, or delete the chassis that are gone.",
        )
    within = max(timeout / 3, heartbeat.pause(one_pass)) + timeout * 1.2
    dead = sorted(sb.hosts(heartbeat.long_missing(time.time(), timeout)))
    named = f"; dead now: {some(dead)}" if dead else ""
    return f"a crashed host is noticed within {within:.0f} s{named}", None
