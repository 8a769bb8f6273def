"""Calling the roll of the chassis, and noticing those that no longer answer."""

import time
from collections import deque
from collections.abc import Callable

from oslo_log import log

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Outage, some
from ovn_lb_provider.model.hosts import Heartbeat, Liveness, MissedHeartbeats
from ovn_lb_provider.ovsdb import heartbeats
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.southbound import Southbound

LOG = log.getLogger(__name__)


class HostMonitor:
    """Standbys keep count too, so that a dead host stays dead when the lock moves."""

    def __init__(
        self, nb: Northbound, sb: Southbound, timeout: float, deadline: Callable[[], Deadline]
    ) -> None:
        self.interval = timeout / 15
        self._nb = nb
        self._deadline = deadline
        self._sb = sb
        self._timeout = timeout
        self._silences = MissedHeartbeats(timeout)
        self._last_call = -1, 0.0  # its number, and when it was first seen. It may be Neutron's
        # After the last two calls. The shorter counts: a call that met an outage proves nothing.
        self._pauses = deque([0.0], maxlen=2)
        self._measured = -1  # the number of the last of them
        self._warned = False

    def poll(self) -> None:
        nb, sb, now = self._nb, self._sb, time.monotonic()
        try:
            switched_off = heartbeats.are_switched_off(nb)
            if switched_off:
                self._silences.excuse(now)
            call = sb.heartbeat()
            liveness = self._judge(call, now)
            if liveness.dead - sb.dead:  # a server that hangs passes no answers on
                sb.hear_from_server(self._deadline().left)
                liveness = self._judge(sb.heartbeat(), now)
        except Outage:
            self._silences.excuse(time.monotonic())
            raise
        if nb.has_lock:
            self._log(liveness, switched_off=switched_off)
        sb.take_for_dead(liveness.dead)
        if call.number != self._last_call[0]:
            self._last_call = call.number, now
        elif nb.has_lock and call.answers and liveness.may_call and not switched_off:
            self._call_if_due(call, now - self._last_call[1])

    def _judge(self, call: Heartbeat, now: float) -> Liveness:
        old = call.gone_long_ago(time.time(), self._timeout)
        return self._silences.judge(call, self._sb.dead, now, old)

    def _call_if_due(self, call: Heartbeat, waited: float) -> None:
        if waited < self._timeout / 3 or not self._sb.has_probes():
            return
        nb, deadline = self._nb, self._deadline()
        if self._measured != call.number:
            if (one_pass := heartbeats.northd_pass(nb, call.number, deadline)) is None:
                return  # Neutron would blame a backlog of calls on its agents
            self._measured = call.number
            self._pauses.append(call.pause(one_pass))
        if waited >= min(self._pauses):
            heartbeats.call(nb, call.number, deadline)

    def _log(self, liveness: Liveness, *, switched_off: bool) -> None:
        sb, trouble = self._sb, ""
        for host in sb.hosts(liveness.dead - sb.dead):
            LOG.warning("Host %s has stopped answering OVN, and is taken for dead", host)
        for host in sb.hosts(sb.dead - liveness.dead):
            LOG.info("Host %s answers OVN again", host)
        if switched_off:
            trouble = f"NB_Global has options:{heartbeats.SWITCH}=false"
        elif liveness.cut_off:
            hosts = some(sorted(sb.hosts(liveness.cut_off)))
            trouble = f"{hosts} stopped answering OVN together, so the control plane is at fault"
        if trouble and not self._warned:
            LOG.warning("Dead hosts are not detected for now: %s", trouble)
        elif self._warned and not trouble:
            LOG.info("Dead hosts are detected again")
        self._warned = bool(trouble)
