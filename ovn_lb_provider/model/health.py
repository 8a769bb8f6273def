"""Which members are probed, and how healthy they are.

* parked: listed in OVN's rows but given no new connections. ``Member.awaiting_probe`` asks for it.
* custom probes: those that go to another address, port or protocol than a pool's clients. OVN does
  not act on their results, so a member that fails them is parked.
* probe port: the Neutron port whose address OVN's health probes come from.
* prober: the service that probes in OVN's place for an HTTP, HTTPS, TLS-HELLO or PING monitor.

======================================  =============================================
A member that is                        has the status
======================================  =============================================
disabled                                OFFLINE
of weight 0                             DRAINING
in a pool without an enabled monitor    NO_MONITOR
without a port that may be probed       ERROR
on a disabled port                      ERROR
on a host that is gone or dead          ERROR, and it is parked unless it is the last
probed, with a result                   ONLINE or ERROR
without a result, on an unbound port    ERROR, and it is parked unless it is the last
starting, without a result yet          OFFLINE: see ``model.starting``
without a result from the probers       its last one, else NO_MONITOR
without a result from OVN yet           its last one, else ONLINE
======================================  =============================================
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.member import Member, Probe, RestartPhase
from ovn_lb_provider.model.pool import Pool, Protocol
from ovn_lb_provider.model.refs import Operating


class Target(NamedTuple):
    """What is probed. Load balancers with the same target share one result from OVN."""

    port_id: str
    ip: str
    port: int
    protocol: Protocol
    member_id: str = ""  # only for the probers, whose results are not shared


class Restart(NamedTuple):
    """How far the restart of a target's probe has got."""

    phase: RestartPhase
    seconds_left: float  # in this phase, at most


# None: the target is probed, but has no result yet.
ProbeResults = Mapping[Target, Operating | None]
# By port id: its host, which is dead, or None if it is bound to none. Only that host probes it.
DownHosts = Mapping[str, str | None]


@dataclass(frozen=True)
class ProbeFacts:
    """What is known of the monitored members' ports, hosts and probe results."""

    # By member id, for the members that were looked up. None: no port has the address.
    probes: Mapping[str, Probe | None] = field(default_factory=dict)
    disabled_ports: frozenset[str] = frozenset()
    idle_ports: frozenset[str] = frozenset()  # no server is behind them
    probe_results: ProbeResults | None = None  # None: they were not read
    down_hosts: DownHosts = field(default_factory=dict)
    foreign: frozenset[str] = frozenset()  # the members whose port is not ours to probe


def assess(balancer: Balancer, probe_facts: ProbeFacts) -> Balancer:
    """Return the load balancer with each member's health, probe and parking brought up to date."""

    def assessed(pool: Pool) -> Pool:
        probed, custom = _is_probed(balancer, pool), pool.has_custom_probes
        members = {
            id: _assess(pool, member, probe_facts, probed=probed, custom=custom)
            for id, member in pool.members.items()
        }
        return pool.with_versions(members | _last_resort(pool, members, probe_facts, custom=custom))

    return balancer.with_pools(*map(assessed, balancer.pools.values()))


def targets(balancer: Balancer) -> Iterator[tuple[Target, Member]]:
    """Yield the target of each member that OVN probes, with that member."""
    probed = {pool.id for pool in balancer.pools.values() if _is_probed(balancer, pool)}
    for pool, member in balancer.monitored_members():
        if member.probe and pool.id in probed and not pool.by_prober:
            yield _target(pool, member, member.probe), member


def with_owner_probes(balancer: Balancer, probed_by_owner: frozenset[Target] | None) -> Balancer:
    """Return the load balancer with ``owner_probes`` set for just the members with these targets.

    The owner is the other project that the member's port belongs to. None means unknown, and
    changes nothing.
    """
    if probed_by_owner is None:
        return balancer
    if not (probed_by_owner or any(member.owner_probes for member in balancer.members())):
        return balancer
    ids = {member.id for target, member in targets(balancer) if target in probed_by_owner}
    return balancer.with_each_member(
        lambda _, m: m if m.owner_probes == (m.id in ids) else replace(m, owner_probes=m.id in ids)
    )


def with_restarts(balancer: Balancer, restarts: Mapping[Target, Restart] | None) -> Balancer:
    """Return the load balancer with ``probe_restart`` set for just the members with these targets.

    None means unknown. The restart of a member that is still probed then goes on.
    """
    if not (restarts or any(member.probe_restart for member in balancer.members())):
        return balancer
    if restarts is None:
        phases = {member.id: member.probe_restart for _, member in targets(balancer)}
    else:
        phases = {m.id: restarts[x].phase for x, m in targets(balancer) if x in restarts}
    return balancer.with_each_member(lambda _, m: replace(m, probe_restart=phases.get(m.id)))


def with_tcp_confirmed(balancer: Balancer, probe_results: ProbeResults | None) -> Balancer:
    """Return the load balancer with each successful trial of TCP probes made final.

    A trial has succeeded once a member has passed a TCP probe, in each IP version that has members
    up.
    """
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
    """Return the load balancer with failing members parked in pools that newly have custom probes.

    From then on OVN no longer keeps clients from those members by itself.
    """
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
    """Return the member with its health, probe and parking as the module's table gives them.

    ``probed`` says that the pool is probed, and ``custom`` that the pool has custom probes.
    """
    probe, health, awaiting_probe, since = None, Operating.NO_MONITOR, False, None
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
            health = Operating.ONLINE  # no result would ever end an ERROR
        else:
            # OVN never probes an unbound port and treats "no result" as healthy, so park it.
            unjudged = probe_facts.probe_results is not None or probe != member.probe
            idle = unjudged and probe.port_id in probe_facts.idle_ports
            # A new port of a failing member is just as unproven. Only the agent can release it.
            new_port = probe_facts.probe_results is not None and _has_new_port(member, probe)
            awaiting_probe = member.awaiting_probe or (probed and (idle or new_port))
            if awaiting_probe or member.health is Operating.ERROR:
                health = Operating.ERROR
            elif member.starting and (probed or pool.by_prober):
                since = member.starting_since
            else:
                health = member.health if pool.by_prober else Operating.ONLINE
    was = member.probe, member.health, member.awaiting_probe, member.starting_since
    if (probe, health, awaiting_probe, since) == was:
        return member
    return replace(
        member, probe=probe, health=health, awaiting_probe=awaiting_probe, starting_since=since
    )


def _has_new_port(member: Member, probe: Probe) -> bool:
    """Whether the member is in ERROR, and ``probe`` is of another port than it had, if any."""
    old = member.probe and member.probe.port_id
    return member.health is Operating.ERROR and old != probe.port_id


def _is_host_down(pool: Pool, member: Member, probe: Probe, probe_facts: ProbeFacts) -> bool:
    """Whether the member's host is down, while OVN would still send the member traffic.

    Only that host probes the member, so its last result stays. A port without any host counts only
    if that result is ONLINE. A result from the probers is always current, and is believed.
    """
    if probe.port_id not in probe_facts.down_hosts:
        return False
    result = (probe_facts.probe_results or {}).get(_target(pool, member, probe))
    if result:
        return result is Operating.ONLINE and not pool.by_prober
    return bool(probe_facts.down_hosts[probe.port_id])


def _last_resort(
    pool: Pool, assessed: Mapping[str, Member], probe_facts: ProbeFacts, *, custom: bool
) -> dict[str, Member]:
    """Return, unparked and by id, the members that must serve since their IP version has none up.

    Only members that have failed no probe qualify, and those that were serving are preferred. A
    host that is merely cut off from OVN still serves, and so may a machine outside the cloud whose
    port is never bound.
    """

    def may_serve(member: Member) -> bool:
        """Whether the member has an enabled port, and is not known to have failed a probe."""
        if not member.probe or member.probe.port_id in probe_facts.disabled_ports:
            return False
        if pool.by_prober and pool.members[member.id].awaiting_probe:
            return False  # it may have failed: a verdict ends with its prober
        if probe_facts.probe_results is None:  # with custom probes, a parked member may have failed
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
    """Return the ids of the monitored members whose Neutron port should be looked up again.

    A member without a probe, a result or good health may have lost, gained or changed its port.
    ``probe_results`` is None if the results were not read.
    """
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
    """Yield each monitored member whose health has changed, its old health, and the reason."""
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
    """Whether the pool can be probed. For OVN, traffic must reach it, and SCTP will not do."""
    if pool.by_prober:
        return balancer.enabled and pool.enabled
    return balancer.serves(pool) and pool.probe_protocol is not Protocol.SCTP  # OVN cannot


def target_at(pool: Pool, member: Member, port_id: str) -> Target:
    """Return the key of the member's probe result, if it is probed at this Neutron port."""
    return Target(port_id, *member.target, pool.probe_protocol, member.id if pool.by_prober else "")


def _target(pool: Pool, member: Member, probe: Probe) -> Target:
    return target_at(pool, member, probe.port_id)
