"""Whether the agent can notice a crashed compute host, and how soon."""

import contextlib
import time

from oslo_config import cfg

from ovn_lb_provider import settings
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import some
from ovn_lb_provider.ovsdb import heartbeats
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.southbound import Southbound

_UNDER_WAY = 3  # seconds that a roll call is given, if one is going on
_UNNOTICED = "so a crashed host goes unnoticed"


def state(nb: Northbound, conf: cfg.ConfigOpts) -> tuple[str, str | None]:
    """What holds, and a remedy if dead hosts cannot be detected."""
    if heartbeats.are_switched_off(nb):
        return (
            f"NB_Global has options:{heartbeats.SWITCH}=false, {_UNNOTICED}",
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
    call = sb.heartbeat()
    if (one_pass := heartbeats.northd_pass(nb, call.number, deadline)) is None:
        return f"ovn-northd does not pass nb_cfg on, {_UNNOTICED}", "See that ovn-northd runs."
    old = call.gone_long_ago(time.time(), timeout)
    if crowd := call.crowded(call.missing, timeout, old) - old:
        return (
            f"{some(sorted(sb.hosts(crowd)))} stopped answering OVN together, {_UNNOTICED}",
            "Restore their way to the Southbound database, or delete the chassis that are gone.",
        )
    within = max(timeout / 3, call.pause(one_pass)) + timeout * 1.2
    dead = sorted(sb.hosts(call.long_missing(time.time(), timeout)))
    named = f"; dead now: {some(dead)}" if dead else ""
    return f"a crashed host is noticed within {within:.0f} s{named}", None
