"""Where each backend is: serving, parked or absent.

A parked backend is listed under a key that no client uses. It gets no new connections, but OVN goes
on probing it, and routers go on translating the replies of its open connections.

On a row with an affinity, OVN 23.03 sends a client back to its backend under whichever key that is
listed. Such a row therefore keeps its parked backends in a second row, its annex.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ovn_lb_provider.layout import checks, keys, spread
from ovn_lb_provider.layout.rows import Check, Row, Rows
from ovn_lb_provider.model.balancer import Balancer, Member, Operating, Pool, family


class Placed(NamedTuple):
    serving: list[Member]
    parked: list[Member]


def placed(pool: Pool, version: int, *, sticky: bool) -> Placed:
    """OVN leaves out a dead member itself, except for the clients that an affinity ties to it."""
    members = [m for m in pool.members.values() if m.enabled and family(m.address) == version]
    standby = pool.standby
    serving = [m for m in members if m.eligible and not m.silent and m.id not in standby]
    if sticky:
        # With nobody left to move to, they stay: the first to recover then needs no agent.
        serving = [m for m in serving if m.health is not Operating.ERROR] or serving
    ids = {member.id for member in serving}
    return Placed(serving, [member for member in members if member.id not in ids])


def is_sticky(options: Mapping[str, str]) -> bool:
    return spread.AFFINITY in options


class Lot(NamedTuple):
    """The parked backends of one listener and IP version."""

    key: str
    pool: Pool
    members: list[Member]

    @property
    def backends(self) -> str:
        return ",".join(keys.endpoint(member.address, member.port) for member in self.members)

    @property
    def probed(self) -> bool:
        return any(member.probe for member in self.members)


def lots(part: Balancer, *, sticky: bool) -> Iterator[Lot]:
    for listener in part.listeners.values():
        pool = part.pools.get(listener.pool_id or "")
        if pool and listener.enabled and part.serves(pool):
            for version in sorted({family(vip.address) for vip in part.vips}):
                if parked := placed(pool, version, sticky=sticky).parked:
                    yield Lot(keys.endpoint(keys.PARKING[version], listener.port), pool, parked)


def annex(row: Row, part: Balancer, stored: Rows) -> Row | None:
    """It has none of the keys by which Neutron and other providers know a load balancer."""
    if not (is_sticky(row.options) and (found := list(lots(part, sticky=True)))):
        return None
    old = next((x for x in stored if x.annex and x.protocol == row.protocol), Row(annex=True))
    members = [member for lot in found for member in lot.members]
    known = {check.vip: check for check in old.checks}
    return replace(
        old,
        protocol=row.protocol,
        vips={lot.key: lot.backends for lot in found},
        ip_port_mappings=dict(keys.mapping_entry(m.ip, m.probe) for m in members if m.probe),
        checks=checks.ordered(
            replace(known.get(lot.key, Check()), vip=lot.key, options=checks.options(monitor))
            for lot in found
            if lot.probed and (monitor := lot.pool.monitor)
        ),
        # Probes need no attachment, and the dead have no connections to keep.
        routers=row.routers
        if any(member.health is not Operating.ERROR for member in members)
        else frozenset(),
    )
