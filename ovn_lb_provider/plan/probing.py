"""Which port each monitored member is probed at, and from which address.

* source: the address that a probe comes from.
* probe port: the Neutron port that we make in a member's subnet, to hold a source.
* prober: the service that sends HTTP and similar probes. Each has probe ports of its own.
* refusal: Neutron's reason for not making a probe port, such as a full subnet.
"""

from collections.abc import Set
from dataclasses import replace
from typing import NamedTuple

from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.health import ProbeFacts
from ovn_lb_provider.model.member import Member, Probe
from ovn_lb_provider.model.refs import Operating
from ovn_lb_provider.network.neutron_ports import Port
from ovn_lb_provider.plan.facts import Facts, ForeignPorts

# Stands for the address of a probe port that is not made yet. Only a dry run ends with it.
_UNALLOCATED = {4: "0.0.0.0", 6: "::"}


class Probing(NamedTuple):
    probe_facts: ProbeFacts
    # The subnets that have no source in use, each with the port of one of its members.
    sourceless: dict[str, Port]
    refused: frozenset[str]  # the members that have a port, but that cannot or must not be probed
    # The subnets in which the probers probe a member that was looked up, each with such a port.
    for_probers: dict[str, Port]


def with_fitting_probes(stored: Balancer | None, after: Balancer) -> Balancer:
    """Return ``after`` without the probes of pools that move between OVN and the probers."""
    old = stored.pools if stored else {}
    return after.with_pools(
        *(
            pool.with_versions({id: replace(m, probe=None) for id, m in pool.members.items()})
            for pool in after.pools.values()
            if pool.id in old and old[pool.id].by_prober != pool.by_prober
        )
    )


def unmapped(stored: Balancer | None, after: Balancer, subjects: Set[str]) -> set[str]:
    """Return the ids of the monitored members without a probe, whose ports a call must look up.

    Skips members known to lack a port, unless they are among the call's ``subjects``: the agent
    retries those.
    """
    known = {m for _, m in stored.monitored_members()} if stored else set()
    return {
        m.id
        for _, m in after.monitored_members()
        if m.probe is None
        and (m.id in subjects or m not in known or m.health is not Operating.ERROR)
    }


def resolve(balancer: Balancer, facts: Facts) -> Probing:
    """Return the probe of each member that was looked up, and the subnets that lack a source.

    A member gets no probe if no port has its address, if that port is a router's or DHCP's, if
    probing it is forbidden, or if its subnet has a refusal.
    """
    if not facts.looked_up:
        known = ProbeFacts(probe_results=facts.probe_results, down_hosts=facts.down_hosts)
        return Probing(known, {}, frozenset(), {})
    monitored = [member for _, member in balancer.monitored_members()]
    members = [m for m in monitored if m.id in facts.looked_up]
    found = {
        m.id: port
        for m in members
        if (port := facts.ports.get((m.subnet_id, m.ip))) and not port.is_neutrons
    }
    by_prober = {m.id for pool, m in balancer.monitored_members() if pool.by_prober}
    foreign = frozenset(
        m.id for m in members if _is_forbidden(m, found.get(m.id), facts, m.id in by_prober)
    )
    held = {id: port for id, port in found.items() if id not in foreign}

    # A source that is in use stays, even if it is the DHCP port that old releases borrowed.
    in_use = {
        m.subnet_id: m.probe.source
        for m in monitored
        if m.probe and m.probe.source and m.id not in facts.looked_up
    }
    valid = {
        m.id: m.probe.source
        for m in members
        if m.probe and _may_be_source(facts.ports.get((m.subnet_id, m.probe.source)))
    }
    sourceless = {
        m.subnet_id: held[m.id]
        for m in members
        if m.id in held and m.id not in by_prober
        if m.id not in valid and m.subnet_id not in in_use
    }
    for_probers = {m.subnet_id: held[m.id] for m in members if m.id in held and m.id in by_prober}
    unreachable = facts.prober_refusals.keys() - {id for id, _ in facts.prober_ports}

    def probe(member: Member) -> Probe | None:
        subnet_id = member.subnet_id
        if member.id in by_prober:
            # A member that is probed already keeps its health until the probers are back.
            if not (own := held.get(member.id)) or (subnet_id in unreachable and not member.probe):
                return None
            return Probe(own.id, "", own.project_id)
        source = valid.get(member.id) or in_use.get(subnet_id)
        if not source and (port := facts.probe_ports.get(subnet_id)):
            source = port.address_on(subnet_id)
        if member.id not in held or (not source and subnet_id in facts.refusals):
            return None
        return Probe(held[member.id].id, source or _UNALLOCATED[family(member.ip)])

    probes = {member.id: probe(member) for member in members}
    disabled = frozenset(port.id for port in held.values() if not port.enabled)
    idle = frozenset(port.id for port in held.values() if not port.active)
    refused = frozenset(id for id in found if not probes[id])
    probe_facts = ProbeFacts(probes, disabled, idle, facts.probe_results, facts.down_hosts, foreign)
    return Probing(probe_facts, sourceless, refused, for_probers)


def missing_prober_ports(probes: Probing, facts: Facts) -> dict[tuple[str, str], Port]:
    """Return the ports that live probers lack, as (subnet id, prober id), each with a member's."""
    return {
        (subnet_id, prober_id): port
        for subnet_id, port in probes.for_probers.items()
        for prober_id in facts.probers
        if (subnet_id, prober_id) not in facts.prober_ports
        and subnet_id not in facts.prober_refusals
    }


def _is_forbidden(member: Member, port: Port | None, facts: Facts, by_prober: bool) -> bool:
    """Whether the port is another project's, and ``facts.foreign_ports`` forbids probing it.

    OVN's probes would pass that project's security groups. No option opens it to the probers.
    """
    if not port or port.project_id == facts.project_id:
        return False
    if by_prober or facts.foreign_ports is ForeignPorts.KEEP:
        return not (member.probe and member.probe.port_id == port.id)
    return facts.foreign_ports is ForeignPorts.STOP


def probed_subnets(balancer: Balancer | None) -> set[str]:
    """Return the ids of the subnets in which OVN probes a member."""
    return {subnet_id for subnet_id, _ in sources(balancer)}


def prober_subnets(balancer: Balancer | None) -> set[tuple[str, str]]:
    """Return the project's and the subnet's id for each place where the probers need ports."""
    pools = (pool for pool in balancer.pools.values() if pool.by_prober) if balancer else ()
    members = (member for pool in pools for member in pool.members.values())
    return {(m.probe.project_id, m.subnet_id) for m in members if m.probe}


def sources(balancer: Balancer | None) -> set[tuple[str, str]]:
    """Return the subnet id and the address of each source that the load balancer's probes use."""
    members = balancer.members() if balancer else ()
    return {
        (m.subnet_id, m.probe.source) for m in members if m.probe and m.probe.source and m.subnet_id
    }


def monitored_subnets(balancer: Balancer | None) -> set[str]:
    """Return the ids of the monitored members' subnets, whether or not those have a probe."""
    return {m.subnet_id for _, m in balancer.monitored_members()} - {""} if balancer else set()


def _may_be_source(port: Port | None) -> bool:
    """Whether probes may come from the port's address. A server's port would lose its traffic."""
    return bool(port and (port.is_ovns_source or port.is_neutrons))
