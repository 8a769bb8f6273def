"""Which members are probed, and how healthy they are.

======================================  ========================
A member that is                        has the status
======================================  ========================
disabled                                OFFLINE
of weight 0                             DRAINING
in a pool without an enabled monitor    NO_MONITOR
without a port                          ERROR
a backup that is not needed             NO_MONITOR
on a disabled port                      ERROR
judged by OVN's probes                  ONLINE or ERROR
not judged yet                          its last one, else ONLINE
======================================  ========================
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ovn_lb_provider.model.balancer import Balancer, Member, Operating, Pool, Probe, Protocol


class Target(NamedTuple):
    """What OVN probes. Load balancers with the same target share one verdict."""

    port_id: str
    ip: str
    port: int
    protocol: Protocol


@dataclass(frozen=True)
class Findings:
    # By member id, for the members that were looked up. None: no port has the address.
    probes: Mapping[str, Probe | None] = field(default_factory=dict)
    disabled_ports: frozenset[str] = frozenset()
    # None: OVN probes the target, but has no result yet.
    verdicts: Mapping[Target, Operating | None] = field(default_factory=dict)


def assess(balancer: Balancer, findings: Findings) -> Balancer:
    return balancer.with_pools(*(_assess_pool(p, findings) for p in balancer.pools.values()))


def _assess_pool(pool: Pool, findings: Findings) -> Pool:
    members = {id: _assess(pool, member, findings) for id, member in pool.members.items()}
    # Only now is it known which backups are needed. OVN does not probe the others.
    resting = {
        id: replace(members[id], health=Operating.NO_MONITOR)
        for id in replace(pool, members=members).standby
        if members[id].probe
    }
    return replace(pool, members=members | resting)


def _assess(pool: Pool, member: Member, findings: Findings) -> Member:
    probe, health = None, Operating.NO_MONITOR
    if pool.monitored and member.eligible:
        probe = findings.probes.get(member.id, member.probe)
        if probe is None:
            health = Operating.ERROR if member.id in findings.probes else member.health
        elif probe.port_id in findings.disabled_ports:
            health = Operating.ERROR
        elif verdict := findings.verdicts.get(_target(pool, member, probe)):
            health = verdict
        else:
            health = Operating.ERROR if member.health is Operating.ERROR else Operating.ONLINE
    if (probe, health) == (member.probe, member.health):
        return member
    return replace(member, probe=probe, health=health)


def suspects(
    balancer: Balancer, verdicts: Mapping[Target, Operating | None] | None
) -> frozenset[str]:
    """The members whose port may have gone, come or changed. ``verdicts`` is None if unknown."""
    probing = {
        pool.id
        for pool in balancer.pools.values()
        if balancer.serves(pool) and pool.protocol is not Protocol.SCTP  # OVN cannot probe SCTP
    }
    standby = {id for pool in balancer.pools.values() for id in pool.standby}

    def is_suspect(pool: Pool, member: Member) -> bool:
        if member.probe is None or member.id in standby:
            return member.probe is None
        unprobed = verdicts is not None and _target(pool, member, member.probe) not in verdicts
        return member.health is not Operating.ONLINE or (unprobed and pool.id in probing)

    return frozenset(m.id for pool, m in balancer.monitored_members() if is_suspect(pool, m))


def _target(pool: Pool, member: Member, probe: Probe) -> Target:
    return Target(probe.port_id, member.ip, member.port, pool.protocol)
