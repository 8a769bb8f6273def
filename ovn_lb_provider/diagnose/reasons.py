"""Why a member gets no traffic, in plain words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ovn_lb_provider.model.balancer import Balancer, Member, Operating, Pool, Protocol, family
from ovn_lb_provider.model.health import DownHosts, ProbeResults, Target
from ovn_lb_provider.nbformat import backends, keys
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.network.neutron_ports import Group, Port
from ovn_lb_provider.network.reach import Reach
from ovn_lb_provider.network.routes import RouteEnd
from ovn_lb_provider.network.topology import Place, Topology

_NUMBERS = {Protocol.TCP: "6", Protocol.UDP: "17", Protocol.SCTP: "132"}


@dataclass
class Evidence:
    """None: its source was out of reach, and nothing is concluded from it."""

    rows: Rows | None = None
    topology: Topology | None = None
    ports: Mapping[tuple[str, str], Port] | None = None  # by subnet and address
    bound: frozenset[str] | None = None
    down_hosts: DownHosts = field(default_factory=dict)
    probe_results: ProbeResults | None = None
    groups: Mapping[str, Group] = field(default_factory=dict)  # those that could be read
    foreign: frozenset[str] = frozenset()  # the members whose port is not ours to probe

    def port(self, member: Member) -> Port | None:
        return (self.ports or {}).get((member.subnet_id, member.ip))

    def target(self, pool: Pool, member: Member) -> Target | None:
        port = self.port(member)
        return Target(port.id, *member.target, pool.probe_protocol) if port else None


def no_traffic(graph: Balancer, pool: Pool, member: Member, evidence: Evidence) -> list[str]:
    """What the user chose hides the rest, which may only follow from it."""
    return list(_chosen(graph, pool, member)) or [
        *_in_ovn(graph, pool, member, evidence),
        *_on_the_way(graph, member, evidence),
        *_at_the_port(pool, member, evidence),
        *_filtered(pool, member, evidence),
    ]


def floating(graph: Balancer, address: str, router: str | None, evidence: Evidence) -> list[str]:
    """Neutron gives a floating IP to one of the subnet's routers, which replies must pass."""
    if not (router and (topology := evidence.topology)):
        return []
    reach, members = Reach(topology), [m for m in graph.members() if family(m.ip) == 4]
    where = f"it is on router {_id(router)}"
    if router in reach.excluded(list(graph.members())):
        return [f"{where}, which leads to no member, or routes a VIP elsewhere"]
    astray = (
        reach.home_of(m) and router not in reach.passes(m.subnet_id, address) for m in members
    )
    return [f"{where}, but the members reply through another"] if members and all(astray) else []


def _chosen(graph: Balancer, pool: Pool, member: Member) -> Iterator[str]:
    listeners = graph.listeners_of(pool.id)
    for holds, reason in [
        (not member.enabled, "it is disabled"),
        (member.weight == 0, "its weight is 0, so it is draining"),
        (member.id in pool.standby, "it is a backup, and another member is up"),
        (not pool.enabled, "its pool is disabled"),
        (not listeners, "no listener uses its pool"),
        (listeners and not any(each.enabled for each in listeners), "its listener is disabled"),
        (not graph.enabled, "the load balancer is disabled"),
        (
            all(family(vip.address) != family(member.ip) for vip in graph.vips),
            "no VIP has its IP version",
        ),
    ]:
        if holds:
            yield reason


def _in_ovn(graph: Balancer, pool: Pool, member: Member, evidence: Evidence) -> Iterator[str]:
    if evidence.rows is None:
        return
    if family(member.ip) not in map(family, graph.addresses):
        yield "another port has taken the VIP's address"
        return
    rows = [row for row in evidence.rows if row.protocol == pool.protocol]
    listeners, backend = graph.listeners_of(pool.id), keys.endpoint(member.address, member.port)
    if backend not in backends.listed(rows, listeners):
        if backend not in backends.listed(rows, listeners, parked=True):
            yield "OVN does not list it as a backend"
        elif pool.monitored and member.health is Operating.ERROR:
            yield "it is parked until it answers a probe"
        else:
            yield "it is still parked"
    if not (rows and (topology := evidence.topology)):
        return
    row = next((x for x in rows if pool.id in keys.child_ids(x.external_ids, keys.POOL)), rows[0])
    routers, attached = topology.routers_on(member.subnet_id), row.routers
    excluded = Reach(topology).excluded(list(graph.part(pool.protocol).members()))
    for router in sorted(routers - attached - excluded):
        yield f"the load balancer is not attached to its router {_id(router)}"
    for router in sorted(routers & attached):
        if sum(each.pinned for each in topology.interfaces if each.router == router) > 1:
            yield f"its router {_id(router)} has several gateway ports, which OVN cannot balance"
    if routers and routers <= excluded:
        yield f"its router {_ids(routers)} serves another project, and routes a VIP elsewhere"


def _on_the_way(graph: Balancer, member: Member, evidence: Evidence) -> Iterator[str]:
    """Nothing, if it can be reached through any one VIP."""
    if not (topology := evidence.topology) or member.subnet_id not in topology.subnets:
        return
    carriers = {r for id in {m.subnet_id for m in graph.members()} for r in topology.routers_on(id)}
    carriers -= Reach(topology).excluded(list(graph.members()))
    obstacles = [
        _obstacle(topology, carriers, member, address, place)
        for address, place in topology.vips.items()
        if family(address) == family(member.ip)
    ]
    if all(obstacles):
        yield from filter(None, dict.fromkeys(obstacles))


def _obstacle(
    topology: Topology, carriers: set[str], member: Member, vip: str, place: Place
) -> str | None:
    """Only a router answers a client that asks for a VIP's MAC address."""
    reach, rivals = Reach(topology), set()
    fronts, backs = topology.routers_on(place.subnet_id), topology.routers_on(member.subnet_id)
    if place.switch in topology.provider_switches:
        outside = {i.router for i in topology.interfaces if i.gateway and i.switch == place.switch}
        fronts |= (rivals := outside & carriers)
        if not fronts and backs:
            return f"its router {_ids(backs)} has no gateway on the VIP's network"
    elif not fronts:
        return f"the VIP's subnet {place.subnet_id} is on no router"
    if not (home := reach.home_of(member)):
        return None if fronts else "its subnet is on no router"
    if not backs:
        return "its subnet is on no router"
    leading = {r for r in fronts if reach.from_router(r, member.ip, home) is RouteEnd.ARRIVES}
    if not leading:
        return f"it is behind router {_ids(backs)}, and the VIP behind router {_ids(fronts)}"
    if lost := rivals - leading:
        return f"router {_ids(lost)} answers for the VIP too, and does not lead to it"
    if reach.from_subnet(home.subnet_id, vip, place) is not RouteEnd.ARRIVES:
        return f"its subnet's gateway has no route back to the VIP's subnet {place.subnet_id}"
    if rivals and not fronts & reach.passes(home.subnet_id, vip):
        return f"router {_ids(fronts)} answers for the VIP, but is not its subnet's gateway"
    return None


def _id(name: str) -> str:
    return name.removeprefix(keys.NEUTRON_PREFIX)


def _ids(names: set[str]) -> str:
    return " and ".join(map(_id, sorted(names)))


def _at_the_port(pool: Pool, member: Member, evidence: Evidence) -> Iterator[str]:
    port, target = evidence.port(member), evidence.target(pool, member)
    if port and port.is_neutrons:
        if pool.monitored:
            yield "its address is a floating IP or a router's, which OVN cannot probe"
    elif not port or not target:
        if evidence.ports is not None:
            # Only under a monitor does OVN insist on a port.
            unless = "" if pool.monitored else " (unless it is reached some other way)"
            yield f"no port has its address{unless}"
    elif member.id in evidence.foreign:
        yield f"its port {port.id} belongs to another project, so it is not probed"
    elif not port.enabled:
        yield f"its port {port.id} is disabled"
    elif evidence.bound is not None and port.id not in evidence.bound:
        absent = f": no server on host {port.host} has it, or the host is gone" if port.host else ""
        yield f"its port {port.id} is not bound to a host{absent}"
    elif host := evidence.down_hosts.get(port.id):
        yield f"its host {host} has stopped answering OVN"
    elif pool.monitored and (evidence.probe_results or {}).get(target) is Operating.ERROR:
        yield "its probe is failing"


def _filtered(pool: Pool, member: Member, evidence: Evidence) -> Iterator[str]:
    """Probes pass every security group, so a member that admits no client is ONLINE."""
    ids = port.security_groups if (port := evidence.port(member)) else None
    if ids is None or not evidence.groups.keys() >= set(ids):
        return
    groups = [evidence.groups[id] for id in ids]
    admitting = [
        rule
        for group in groups
        for rule in group.rules
        if rule.version == family(member.ip)
        and rule.protocol in (None, "0", pool.protocol, _NUMBERS[pool.protocol])
        and member.port in rule.ports
    ]
    where = f"{pool.protocol.upper()} port {member.port}"
    if not admitting:
        yield f"its security groups admit nobody on {where}"
    elif all(rule.from_group for rule in admitting) and _is_public(evidence):
        yield f"its security groups admit only other groups' ports on {where}, so no outside client"
    if not all(group.stateful for group in groups):
        yield "its security groups are stateless, and OVN balances only tracked connections"


def _is_public(evidence: Evidence) -> bool:
    floating = any(keys.floating_ips(row.external_ids) for row in evidence.rows or ())
    topology = evidence.topology
    return floating or bool(topology and topology.vip_switches & topology.provider_switches)
