"""Which members are probed, and how healthy they are.

======================================  =============================================
A member that is                        has the status
======================================  =============================================
disabled                                OFFLINE
of weight 0                             DRAINING
in a pool without an enabled monitor    NO_MONITOR
without a port that may be probed       ERROR
on a disabled port                      ERROR
on a host that is gone or dead          ERROR, and it is silent unless it is the last
judged by OVN's probes                  ONLINE or ERROR
not judged, on a port without a server  ERROR, and it is silent unless it is the last
not judged yet                          its last one, else ONLINE
======================================  =============================================

In a pool that is probed apart, a failing member is silent too: nothing else keeps traffic from it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ovn_lb_provider.model.balancer import (
    Balancer,
    Member,
    Operating,
    Pool,
    Probe,
    Protocol,
    family,
)


class Target(NamedTuple):
    """What OVN probes. Load balancers with the same target share one verdict."""

    port_id: str
    ip: str
    port: int
    protocol: Protocol


# None: OVN probes the target, but has no result yet.
ProbeResults = Mapping[Target, Operating | None]
# By port id: its host, which is dead, or None if it is bound to none. Only that host probes it.
DownHosts = Mapping[str, str | None]


@dataclass(frozen=True)
class ProbeFacts:
    # By member id, for the members that were looked up. None: no port has the address.
    probes: Mapping[str, Probe | None] = field(default_factory=dict)
    disabled_ports: frozenset[str] = frozenset()
    idle_ports: frozenset[str] = frozenset()  # no server is behind them
    probe_results: ProbeResults | None = None  # None: they were not read
    down_hosts: DownHosts = field(default_factory=dict)
    foreign: frozenset[str] = frozenset()  # the members whose port is not ours to probe


def assess(balancer: Balancer, probe_facts: ProbeFacts) -> Balancer:
    def assessed(pool: Pool) -> Pool:
        probed, custom = _is_probed(balancer, pool), pool.has_custom_probes
        members = {
            id: _assess(pool, member, probe_facts, probed=probed, custom=custom)
            for id, member in pool.members.items()
        }
        return replace(
            pool, members=members | _last_resort(pool, members, probe_facts, custom=custom)
        )

    return balancer.with_pools(*map(assessed, balancer.pools.values()))


def targets(balancer: Balancer) -> Iterator[tuple[Target, Member]]:
    """The members whose health follows OVN's probes, each after its target."""
    probed = {pool.id for pool in balancer.pools.values() if _is_probed(balancer, pool)}
    for pool, member in balancer.monitored_members():
        if member.probe and pool.id in probed:
            yield _target(pool, member, member.probe), member


def with_owner_probes(balancer: Balancer, probed_by_owner: frozenset[Target] | None) -> Balancer:
    """With ``owner_probes`` set for the members that have these targets. None changes nothing."""
    if probed_by_owner is None:
        return balancer
    ids = {member.id for target, member in targets(balancer) if target in probed_by_owner}
    return balancer.with_pools(
        *(
            replace(
                pool,
                members={id: replace(m, owner_probes=id in ids) for id, m in pool.members.items()},
            )
            for pool in balancer.pools.values()
            if any(member.owner_probes != (id in ids) for id, member in pool.members.items())
        )
    )


def with_tcp_confirmed(balancer: Balancer, probe_results: ProbeResults | None) -> Balancer:
    """Each monitor that is trying TCP turns to it, once a member of each IP version has passed."""
    pools = []
    for pool in balancer.pools.values():
        if pool.monitor and pool.tries_tcp and probe_results:
            probed = [(m, m.probe.port_id) for m in pool.members.values() if m.probe]
            up = {family(m.ip) for m, _ in probed if m.health is not Operating.ERROR}
            passed = {
                family(member.ip)
                for member, port_id in probed
                if probe_results.get(Target(port_id, *member.target, Protocol.TCP))
                is Operating.ONLINE
            }
            if passed and passed >= up:
                monitor = replace(pool.monitor, tcp=True, trying_tcp=False)
                pools.append(replace(pool, monitor=monitor))
    return balancer.with_pools(*pools)


def with_failing_parked(stored: Balancer | None, balancer: Balancer) -> Balancer:
    """When a pool begins to be probed apart, OVN stops leaving out its failing members."""
    was = {id for id, pool in stored.pools.items() if pool.has_custom_probes} if stored else set()
    return balancer.with_pools(
        *(
            replace(
                pool,
                members={
                    id: replace(member, awaiting_probe=member.health is Operating.ERROR)
                    for id, member in pool.members.items()
                },
            )
            for pool in balancer.pools.values()
            if pool.id not in was and pool.has_custom_probes
        )
    )


def _assess(
    pool: Pool, member: Member, probe_facts: ProbeFacts, *, probed: bool, custom: bool
) -> Member:
    probe, health, awaiting_probe = None, Operating.NO_MONITOR, False
    if pool.monitored and member.eligible:
        probe = probe_facts.probes.get(member.id, member.probe)
        if probe is None:
            health = Operating.ERROR if member.id in probe_facts.probes else member.health
            awaiting_probe = custom and health is Operating.ERROR
        elif probe.port_id in probe_facts.disabled_ports:
            health, awaiting_probe = Operating.ERROR, member.awaiting_probe or custom
        elif probed and _is_host_down(pool, member, probe, probe_facts):
            health, awaiting_probe = Operating.ERROR, True
        elif result := (probe_facts.probe_results or {}).get(_target(pool, member, probe)):
            health, awaiting_probe = result, custom and result is Operating.ERROR
        elif pool.probe_protocol is Protocol.SCTP:
            health = Operating.ONLINE  # no verdict will ever end an ERROR
        else:
            # Nobody probes a port without a server, and OVN takes no result for a good one.
            unjudged = probe_facts.probe_results is not None or probe != member.probe
            awaiting_probe = member.awaiting_probe or (
                probed and unjudged and probe.port_id in probe_facts.idle_ports
            )
            failing = awaiting_probe or member.health is Operating.ERROR
            health = Operating.ERROR if failing else Operating.ONLINE
    if (probe, health, awaiting_probe) == (member.probe, member.health, member.awaiting_probe):
        return member
    return replace(member, probe=probe, health=health, awaiting_probe=awaiting_probe)


def _is_host_down(pool: Pool, member: Member, probe: Probe, probe_facts: ProbeFacts) -> bool:
    """Whether OVN goes on sending it traffic, although its host has stopped probing it."""
    if probe.port_id not in probe_facts.down_hosts:
        return False
    result = (probe_facts.probe_results or {}).get(_target(pool, member, probe))
    return result is Operating.ONLINE if result else bool(probe_facts.down_hosts[probe.port_id])


def _last_resort(
    pool: Pool, assessed: Mapping[str, Member], probe_facts: ProbeFacts, *, custom: bool
) -> dict[str, Member]:
    """The members that stay among the backends because all others of their IP version are down.

    These are the ones that no probe has failed. A host that is only cut off from OVN still serves,
    and so may a machine outside the cloud whose port is never bound.
    """

    def may_serve(member: Member) -> bool:
        if not member.probe or member.probe.port_id in probe_facts.disabled_ports:
            return False
        if probe_facts.probe_results is None:  # probed apart, a member is also parked for failing
            return not custom or member.probe.port_id in probe_facts.idle_ports
        return (
            probe_facts.probe_results.get(_target(pool, member, member.probe))
            is not Operating.ERROR
        )

    eligible = [member for member in assessed.values() if member.eligible]
    kept: list[Member] = []
    for version in {family(member.ip) for member in eligible if member.awaiting_probe}:
        members = [member for member in eligible if family(member.ip) == version]
        if all(member.health is Operating.ERROR for member in members):
            last = list(filter(may_serve, members))
            kept += [
                member for member in last if not pool.members[member.id].awaiting_probe
            ] or last
    return {member.id: replace(member, awaiting_probe=False) for member in kept}


def suspects(balancer: Balancer, probe_results: ProbeResults | None) -> frozenset[str]:
    """The members whose port may have gone, come or changed. None: no results."""
    probed = {pool.id for pool in balancer.pools.values() if _is_probed(balancer, pool)}

    def is_suspect(pool: Pool, member: Member) -> bool:
        if member.probe is None or member.health is not Operating.ONLINE:
            return True
        unjudged = probe_results is not None and not probe_results.get(
            _target(pool, member, member.probe)
        )
        return unjudged and pool.id in probed

    return frozenset(m.id for pool, m in balancer.monitored_members() if is_suspect(pool, m))


def transitions(
    before: Balancer, after: Balancer, probe_facts: ProbeFacts
) -> Iterator[tuple[Member, Operating, str]]:
    """Each monitored member whose health has changed, with what it was, and why."""
    was = {member.id: member.health for member in before.members()}
    for pool, member in after.monitored_members():
        if (old := was.get(member.id, member.health)) is member.health:
            continue
        if member.id in probe_facts.foreign:
            why = "its port belongs to another project, and is not probed"
        elif not member.probe:
            why = "no port has its address, or its subnet has no probe port"
        elif _is_host_down(pool, member, member.probe, probe_facts):
            host = probe_facts.down_hosts[member.probe.port_id]
            why = f"its host {host} is dead" if host else "its port has lost its host"
        elif (probe_facts.probe_results or {}).get(
            _target(pool, member, member.probe)
        ) is member.health:
            why = "it answers" if member.health is Operating.ONLINE else "it fails its probes"
        elif member.awaiting_probe or member.probe.port_id in probe_facts.idle_ports:
            why = f"no server is behind its port {member.probe.port_id}"
        elif member.health is Operating.ERROR:
            why = f"its port {member.probe.port_id} is disabled"
        else:
            why = "its first probe is on the way"
        yield member, old, why


def _is_probed(balancer: Balancer, pool: Pool) -> bool:
    return balancer.serves(pool) and pool.probe_protocol is not Protocol.SCTP  # OVN cannot


def _target(pool: Pool, member: Member, probe: Probe) -> Target:
    return Target(probe.port_id, *member.target, pool.probe_protocol)
