"""Where each backend is listed: serving, parked, draining or absent.

* serving: under its listener's keys in ``vips``, where clients are sent.
* parked: under a key that no client uses. It gets no new connections, but OVN goes on probing it,
  and routers go on translating the replies of its open connections.
* draining: like a parked backend, but it has left the listener, is not probed, and will soon go.
* sticky row: one with session persistence. It keeps its parked backends in an auxiliary row.
* part: a load balancer with only the listeners and pools of one row.

====================================================  =========================================
A member that is                                      is
====================================================  =========================================
disabled or deleted, or in such a pool                draining for a while, and then absent
of weight 0, or a backup that is not needed           parked
failing, where OVN would still send it clients        parked
starting, beside a member that is up                  parked
starting, beside one that the probers have failed     parked
anything else                                         serving
====================================================  =========================================
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Balancer, Listener
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Pool, Protocol
from ovn_lb_provider.model.refs import Operating
from ovn_lb_provider.nbformat import keys, spread


class Placed(NamedTuple):
    serving: list[Member]
    parked: list[Member]
    draining: list[Member]


class ParkedBackends(NamedTuple):
    """The backends under one key that no client uses."""

    key: str
    members: list[Member]
    probed_for: Pool | None = None  # the pool whose monitor probes them under this key

    @property
    def backends(self) -> str:
        return ",".join(keys.endpoint(member.address, member.port) for member in self.members)


class Placement:
    """The places of a part's backends. A pool is sorted out once for all its listeners."""

    def __init__(self, part: Balancer, *, sticky: bool) -> None:
        self._part = part
        self._sticky = sticky
        self._of_pools: dict[tuple[str | None, int], tuple[list[Member], list[Member]]] = {}

    def of(self, listener: Listener, version: int) -> Placed:
        """Return the listener's backends of one IP version, each in its place."""
        part, key = self._part, (listener.pool_id, version)
        if key not in self._of_pools:
            self._of_pools[key] = _serving_and_parked(part, listener, version, sticky=self._sticky)
        drains = part.drains.get(listener.id, ())
        draining = [each.member for each in drains if family(each.member.address) == version]
        return Placed(*self._of_pools[key], draining)

    def parked_backends(self) -> Iterator[ParkedBackends]:
        """Yield the parked backends of each serving listener and IP version that has some."""
        for listener, version, found in self._all():
            if found.parked:
                pool = self._part.pools[listener.pool_id or ""]
                probed = any(member.probe for member in found.parked) and not pool.has_custom_probes
                key = keys.endpoint(keys.PARKING[version], listener.port)
                yield ParkedBackends(key, found.parked, pool if probed else None)

    def draining_backends(self) -> Iterator[ParkedBackends]:
        """Yield the draining backends of each serving listener and IP version that has some."""
        for listener, version, found in self._all() if self._part.drains else ():
            if found.draining:
                key = keys.endpoint(keys.DRAINING[version], listener.port)
                yield ParkedBackends(key, sorted(found.draining, key=lambda m: (m.address, m.port)))

    def _all(self) -> Iterator[tuple[Listener, int, Placed]]:
        """Yield each enabled listener and IP version of an enabled part, with its backends."""
        part = self._part
        versions = sorted(set(map(family, part.addresses)))
        for listener in part.listeners.values():
            for version in versions if part.enabled and listener.enabled else ():
                yield listener, version, self.of(listener, version)


def _serving_and_parked(
    part: Balancer, listener: Listener, version: int, *, sticky: bool
) -> tuple[list[Member], list[Member]]:
    """Return the serving and the parked members of the listener's pool, in one IP version.

    A member that fails its probes usually counts as serving, since OVN gives it no new clients by
    itself. But OVN would keep a persistent client or a UDP flow on it, so there it is parked.
    """
    pool = part.pools.get(listener.pool_id or "")
    if not (pool and pool.enabled):
        return [], []
    members = [m for m in pool.members.values() if m.enabled and family(m.address) == version]
    standby = pool.standby
    serving = [m for m in members if m.eligible and not m.awaiting_probe and m.id not in standby]
    has_failed = pool.by_prober and any(member.health is Operating.ERROR for member in members)
    if has_failed or any(member.is_up for member in serving):
        serving = [member for member in serving if not member.starting]
    if sticky or (pool.protocol is Protocol.UDP and not part.for_reference):
        # With nobody left to move to, they stay: the first to recover then needs no agent.
        serving = [m for m in serving if m.health is not Operating.ERROR] or serving
    ids = {member.id for member in serving}
    return serving, [member for member in members if member.id not in ids]


def is_sticky(part: Balancer, options: Mapping[str, str]) -> bool:
    """Whether a row with these options must park its dead members, to free their clients.

    Not while the rows are kept for going back to ovn-octavia-provider (``for_reference``), which
    knows no parked backends.
    """
    return spread.AFFINITY in options and not part.for_reference
