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

_UNDER_WAY = 3  # seconds that a heartbeat which was just sent is given to be passed on
_UNNOTICED = "so a crashed host goes unnoticed"


def state(nb: Northbound, conf: cfg.ConfigOpts) -> tuple[str, str | None]:
    """Return a description of how dead hosts are detected, and a remedy, or None if it works.

    The first heartbeat after a long time without any looks like a fault, until ``ovn-northd`` has
    passed it on. So after a bad result this waits a moment, and returns a second result.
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

    Detection does not work if ``ovn-northd`` has stopped passing heartbeats on, or if many chassis
    have lately stopped answering together. Both may be late by half the time-out, which is what the
    agent allows the chassis. Otherwise the description says how soon a crash is noticed, and which
    hosts are dead now.
    """
    heartbeat, now = sb.heartbeat(), time.time()
    northd = heartbeats.northd_pass(nb, heartbeat.number, deadline)
    interval = max(timeout / 3, heartbeat.pause(northd.seconds))
    if not northd.is_latest and now - northd.began_at > interval + timeout / 2:
        return f"ovn-northd does not pass nb_cfg on, {_UNNOTICED}", "See that ovn-northd runs."
    late = heartbeat.late(now, northd.began_at, timeout / 2)
    gone = heartbeat.gone_long_ago(now, timeout)
    if cut_off := heartbeat.crowded(late, timeout, gone) - gone:
        return (
            f"{some(sorted(sb.hosts(cut_off)))} stopped answering OVN together, {_UNNOTICED}",
            "Restore their way to the Southbound database, or delete the chassis that are gone.",
        )
    within = interval + timeout * 1.2
    dead = sorted(sb.hosts(heartbeat.long_missing(now, timeout)))
    named = f"; dead now: {some(dead)}" if dead else ""
    return f"a crashed host is noticed within {within:.0f} s{named}", None
