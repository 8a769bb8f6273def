"""Where each backend is listed: serving, parked or absent.

A *parked* backend is listed under a key that no client uses. It gets no new connections, but OVN
goes on probing it, and routers go on translating the replies of its open connections. A *sticky*
row, one with session persistence, keeps its parked backends in an auxiliary row.

A *part* is a load balancer with only the listeners and pools of one row.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ovn_lb_provider.model.balancer import Balancer, Member, Operating, Pool, family
from ovn_lb_provider.nbformat import keys, spread


class Placed(NamedTuple):
    serving: list[Member]
    parked: list[Member]


def placed(pool: Pool, version: int, *, sticky: bool) -> Placed:
    """Return the pool's enabled members of one IP version, divided into serving and parked.

    A member that fails its probes still counts as serving, since OVN leaves it out by itself. On a
    sticky row OVN would keep that member's clients on it, so there it is parked.
    """
    members = [m for m in pool.members.values() if m.enabled and family(m.address) == version]
    standby = pool.standby
    serving = [m for m in members if m.eligible and not m.awaiting_probe and m.id not in standby]
    if sticky:
        # With nobody left to move to, they stay: the first to recover then needs no agent.
        serving = [m for m in serving if m.health is not Operating.ERROR] or serving
    ids = {member.id for member in serving}
    return Placed(serving, [member for member in members if member.id not in ids])


def is_sticky(part: Balancer, options: Mapping[str, str]) -> bool:
    """Whether a row with these options must park its dead members, to free their clients.

    Not while the rows are kept for going back to ovn-octavia-provider (``for_reference``), which
    knows no parked backends.
    """
    return spread.AFFINITY in options and not part.for_reference


class ParkedBackends(NamedTuple):
    """The parked backends of one listener and IP version."""

    key: str
    pool: Pool
    members: list[Member]
    probed: bool

    @property
    def backends(self) -> str:
        return ",".join(keys.endpoint(member.address, member.port) for member in self.members)


def parked_backends(part: Balancer, *, sticky: bool) -> Iterator[ParkedBackends]:
    """Yield the parked backends of each serving listener and IP version that has some."""
    for listener in part.listeners.values():
        pool = part.pools.get(listener.pool_id or "")
        if pool and listener.enabled and part.serves(pool):
            for version in sorted(set(map(family, part.addresses))):
                if parked := placed(pool, version, sticky=sticky).parked:
                    key = keys.endpoint(keys.PARKING[version], listener.port)
                    probed = any(member.probe for member in parked) and not pool.has_custom_probes
                    yield ParkedBackends(key, pool, parked, probed)
