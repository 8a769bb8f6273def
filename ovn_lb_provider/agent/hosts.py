"""Calling the roll of the chassis, and noticing those that no longer answer."""

import time
from collections import deque

from oslo_log import log

from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import Outage, some
from ovn_lb_provider.model.hosts import RollCall, Silences, Verdict
from ovn_lb_provider.ovsdb import roll_calls
from ovn_lb_provider.ovsdb.southbound import Southbound

LOG = log.getLogger(__name__)


class Hosts:
    """Standbys keep count too, so that a dead host stays dead when the lock moves."""

    def __init__(self, engine: Engine, sb: Southbound, timeout: float) -> None:
        self.interval = timeout / 15
        self._engine = engine
        self._sb = sb
        self._timeout = timeout
        self._silences = Silences(timeout)
        self._last_call = -1, 0.0  # its number, and when it was first seen. It may be Neutron's
        # After the last two calls. The shorter counts: a call that met an outage proves nothing.
        self._pauses = deque([0.0], maxlen=2)
        self._measured = -1  # the number of the last of them
        self._warned = False

    def poll(self) -> None:
        engine, sb, now = self._engine, self._sb, time.monotonic()
        try:
            switched_off = roll_calls.are_switched_off(engine.nb)
            if switched_off:
                self._silences.excuse(now)
            call = sb.roll_call()
            verdict = self._judge(call, now)
            if verdict.dead - sb.dead:  # a server that hangs passes no answers on
                sb.hear_from_server(engine.timing.request)
                verdict = self._judge(sb.roll_call(), now)
        except Outage:
            self._silences.excuse(time.monotonic())
            raise
        if engine.nb.has_lock:
            self._log(verdict, switched_off=switched_off)
        sb.take_for_dead(verdict.dead)
        if call.number != self._last_call[0]:
            self._last_call = call.number, now
        elif engine.nb.has_lock and call.answers and verdict.may_call and not switched_off:
            self._call_if_due(call, now - self._last_call[1])

    def _judge(self, call: RollCall, now: float) -> Verdict:
        old = call.gone_long_ago(time.time(), self._timeout)
        return self._silences.judge(call, self._sb.dead, now, old)

    def _call_if_due(self, call: RollCall, waited: float) -> None:
        if waited < self._timeout / 3 or not self._sb.has_probes():
            return
        nb, deadline = self._engine.nb, self._engine.deadline(self._engine.timing.request)
        if self._measured != call.number:
            if (one_pass := roll_calls.northd_pass(nb, call.number, deadline)) is None:
                return  # Neutron would blame a backlog of calls on its agents
            self._measured = call.number
            self._pauses.append(call.pause(one_pass))
        if waited >= min(self._pauses):
            roll_calls.call(nb, call.number, deadline)

    def _log(self, verdict: Verdict, *, switched_off: bool) -> None:
        sb, trouble = self._sb, ""
        for host in sb.hosts(verdict.dead - sb.dead):
            LOG.warning("Host %s has stopped answering OVN, and is taken for dead", host)
        for host in sb.hosts(sb.dead - verdict.dead):
            LOG.info("Host %s answers OVN again", host)
        if switched_off:
            trouble = f"NB_Global has options:{roll_calls.SWITCH}=false"
        elif verdict.cut_off:
            hosts = some(sorted(sb.hosts(verdict.cut_off)))
            trouble = f"{hosts} stopped answering OVN together, so the control plane is at fault"
        if trouble and not self._warned:
            LOG.warning("Dead hosts are not detected for now: %s", trouble)
        elif self._warned and not trouble:
            LOG.info("Dead hosts are detected again")
        self._warned = bool(trouble)
