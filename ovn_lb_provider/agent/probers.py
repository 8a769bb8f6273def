"""Keeping the *roster*: the list of probers in the Northbound database, and which are alive.

A *prober* is the service that sends HTTP and similar probes. It *announces* itself in the
Southbound database.

A heartbeat that was written to a database would make ``ovn-northd`` compute. So a prober shows that
it is alive by taking an OVSDB lock, which is stored nowhere. The agent breaks that lock whenever it
finds it taken, and a prober that works takes it again two seconds later.
"""

import contextlib
import math
import time

from oslo_log import log

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.meter import Meter
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.model.probers import Prober, Roster
from ovn_lb_provider.nbformat import probers
from ovn_lb_provider.ovsdb import roster
from ovn_lb_provider.ovsdb.southbound import Southbound
from ovn_lb_provider.ports.lookup import PortLookup
from ovn_lb_provider.settings import Timing

LOG = log.getLogger(__name__)

# Seconds.
INTERVAL = 1
_DEAD_AFTER = 10


class Probers:
    def __init__(self, lookup: PortLookup, sb: Southbound, meter: Meter, timing: Timing) -> None:
        self._lookup = lookup
        self._nb = lookup.nb
        self._sb = sb
        self._meter = meter
        self._timing = timing
        # By prober id, monotonic times.
        self._seen_at: dict[str, float] = {}
        self._unannounced_since: dict[str, float] = {}

    def start_over(self) -> None:
        """Give every prober its full time again. Called when the session or the lock changes."""
        self._seen_at, self._unannounced_since = {}, {}

    def poll(self) -> None:
        """Test each prober's lock, and write the roster if a prober has come, died or retired."""
        nb, deadline, announced = self._nb, Deadline(self._timing.request), {}
        with contextlib.suppress(Outage):
            announced = self._sb.announced()
        listed = roster.read(nb)
        hosts = {id: each.host for id, each in listed.items()} | announced
        seen_at = self._seen_at
        for id in hosts:
            was_alive = id in listed and listed[id].alive
            seen_at.setdefault(id, time.monotonic() if was_alive else -math.inf)
            if nb.is_locked(probers.lock(id), deadline):
                nb.break_lock(probers.lock(id), deadline)
                seen_at[id] = time.monotonic()
        dead = _dead({id: time.monotonic() - seen_at[id] for id in hosts}, listed)
        wanted = {
            id: Prober(host, id not in dead)
            for id, host in hosts.items()
            if id not in dead or (id in listed and not self._has_retired(id))
        }
        if wanted != listed:
            roster.write(nb, wanted, deadline)
            _log_changes(listed, wanted)
        self._meter.probers = wanted

    def remove_ports(self) -> None:
        """Delete the ports of the probers that have retired, or that nobody knows."""
        listed, ports = roster.read(self._nb), roster.ports_by_prober(self._nb)
        if not (known := listed.keys() | ports.keys()):
            return
        now, since = time.monotonic(), self._unannounced_since
        unannounced = known - self._sb.announced().keys()
        self._unannounced_since = {id: since.get(id, now) for id in unannounced}
        for id in filter(self._has_retired, ports.keys() - listed.keys()):
            for port_id in ports[id]:
                self._lookup.delete(port_id, Deadline(self._timing.request))
                LOG.info("Deleted port %s of prober %s, which has retired", port_id, id)

    def _has_retired(self, id: str) -> bool:
        """Whether the prober has not been announced for long. A chassis may be gone for a while."""
        since = self._unannounced_since.get(id, math.inf)
        return time.monotonic() - since > self._timing.work * 12


def _dead(silences: dict[str, float], listed: Roster) -> set[str]:
    """Return the ids of the dead probers, given the seconds since each was seen.

    When one dies, those that have been silent for half as long die with it. Otherwise the last
    verdicts of one that stopped a moment later would decide alone.
    """
    dead = {id for id, seconds in silences.items() if seconds > _DEAD_AFTER}
    was_alive = {id for id, each in listed.items() if each.alive}
    late = {id for id, seconds in silences.items() if seconds > _DEAD_AFTER / 2}
    return dead | (late if dead & was_alive else late - was_alive)


def _log_changes(before: Roster, after: Roster) -> None:
    for id, each in after.items():
        if each.alive and each != before.get(id):
            LOG.info("Prober %s on host %s is alive", id, each.host)
        elif each != before.get(id):
            LOG.warning("Prober %s on host %s has stopped, and is taken for dead", id, each.host)
    for id in before.keys() - after.keys():
        LOG.info("Prober %s on host %s has retired", id, before[id].host)
