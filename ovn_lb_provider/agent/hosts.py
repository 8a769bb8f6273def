"""Calling the roll of the chassis, and noticing those that no longer answer."""

import time

from oslo_log import log

from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.model.hosts import Silences
from ovn_lb_provider.ovsdb.southbound import Southbound

LOG = log.getLogger(__name__)


class Hosts:
    """Standbys keep count too, so that a dead host stays dead when the lock moves."""

    def __init__(self, engine: Engine, sb: Southbound, timeout: float) -> None:
        self.interval = timeout / 15
        self._engine = engine
        self._sb = sb
        self._between_calls = timeout / 3
        self._silences = Silences(timeout)
        self._last_call = -1, 0.0  # its number, and when it was first seen

    def poll(self) -> None:
        engine, sb, now = self._engine, self._sb, time.monotonic()
        try:
            call = sb.roll_call()
            dead = self._silences.dead(call, sb.dead, now)
            if dead - sb.dead:  # a server that hangs passes no answers on
                sb.hear_from_server(engine.timing.request)
                dead = self._silences.dead(sb.roll_call(), sb.dead, now)
        except Outage:
            self._silences.excuse(time.monotonic())
            raise
        if engine.nb.has_lock:
            for host in sb.hosts(dead - sb.dead):
                LOG.warning("Host %s has stopped answering OVN, and is taken for dead", host)
            for host in sb.hosts(sb.dead - dead):
                LOG.info("Host %s answers OVN again", host)
        sb.take_for_dead(dead)
        if call.number != self._last_call[0]:
            self._last_call = call.number, now
        elif engine.nb.has_lock and now - self._last_call[1] >= self._between_calls:
            engine.nb.call_roll(call.number, engine.deadline(engine.timing.request))
