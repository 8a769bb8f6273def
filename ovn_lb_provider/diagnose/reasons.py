"""The reasons why a member, a listener or a floating IP gets no traffic, for an operator.

In a phrase, "it" is that object. No phrase means that no reason was found.

* graph: the load balancer with all its children, and with the settings that are in effect.
* rows: its rows in OVN's Northbound database.
* parked: a backend that gets no new connections, but keeps its open ones and can be probed.
* excluded: a router that the rows must not be attached to, for example because they would capture
  another project's traffic there.
"""

from collections.abc import Iterator

from ovn_lb_provider.diagnose import security_groups
from ovn_lb_provider.diagnose.evidence import Evidence
from ovn_lb_provider.model import cidrs
from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Balancer, Listener
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Pool
from ovn_lb_provider.model.refs import Operating
from ovn_lb_provider.nbformat import backends, keys
from ovn_lb_provider.network.reach import Reach
from ovn_lb_provider.network.routes import RouteEnd
from ovn_lb_provider.network.topology import Place, Topology
from ovn_lb_provider.plan.filtering import WHY_CLOSED


def no_traffic(graph: Balancer, pool: Pool, member: Member, evidence: Evidence) -> list[str]:
    """Return the reasons why the member gets no traffic. Empty if none is found.

    If the user's own settings explain it, only those reasons are returned: any other may just
    follow from them.
    """
    return list(_from_settings(graph, pool, member)) or [
        *_from_rows(graph, pool, member, evidence),
        *_from_routing(graph, member, evidence),
        *_from_port(pool, member, evidence),
        *security_groups.no_traffic(pool, member, evidence),
    ]


def listener(graph: Balancer, listener: Listener, client: str | None) -> list[str]:
    """Return the reason why the listener admits nobody, or not the ``client``, or an empty list."""
    if graph.closed and listener.allowed_cidrs:
        return [f"it is closed to everyone, because {WHY_CLOSED[graph.closed]}"]
    if not client:
        return []
    if not (graph.enabled and listener.enabled):
        return [f"{client} is not admitted: the listener or its load balancer is disabled"]
    if family(client) not in map(family, graph.addresses):
        return [f"{client} is not admitted: no VIP has its IP version"]
    if not cidrs.admits(listener.allowed_cidrs, client):
        return [f"{client} is not admitted: allowed_cidrs leave it out"]
    return []


def floating(graph: Balancer, address: str, router: str | None, evidence: Evidence) -> list[str]:
    """Return the reason why the VIP's floating IP ``address`` gets no traffic, or an empty list.

    ``router`` is the router that Neutron put the floating IP on, or None if that is not known. The
    floating IP works only if that router is not excluded, and some member's replies pass through
    it.
    """
    if not (router and (topology := evidence.topology)):
        return []
    reach, members = Reach(topology), [m for m in graph.members() if family(m.ip) == 4]
    where = f"it is on router {_id(router)}"
    if router in reach.excluded(list(graph.members())):
        return [f"{where}, which leads to no member, or routes a VIP elsewhere"]
    bypassing = (
        reach.home_of(m) and router not in reach.passes(m.subnet_id, address) for m in members
    )
    return [f"{where}, but the members reply through another"] if members and all(bypassing) else []


def _from_settings(graph: Balancer, pool: Pool, member: Member) -> Iterator[str]:
    """Yield the reasons that lie in the user's own settings, such as a disabled pool."""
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


def _from_rows(graph: Balancer, pool: Pool, member: Member, evidence: Evidence) -> Iterator[str]:
    """Yield the reasons that lie in the rows. Nothing if the rows could not be read.

    The VIP's address may be taken, the member may be missing from the backends or parked, or the
    rows may be absent from the member's router, or unable to work there.
    """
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
        elif member.starting:
            yield "it is starting, and gets clients once it has passed its probes"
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
    if routers and routers <= excluded:
        yield f"its router {_ids(routers)} serves another project, and routes a VIP elsewhere"


def _from_routing(graph: Balancer, member: Member, evidence: Evidence) -> Iterator[str]:
    """Yield the routing obstacles between the VIPs of the member's IP version and the member.

    Nothing is yielded if any one of those VIPs has no obstacle, or if the topology is not known.
    """
    if not (topology := evidence.topology) or member.subnet_id not in topology.subnets:
        return
    member_routers = {
        r for id in {m.subnet_id for m in graph.members()} for r in topology.routers_on(id)
    }
    member_routers -= Reach(topology).excluded(list(graph.members()))
    obstacles = [
        _obstacle(topology, member_routers, member, address, place)
        for address, place in topology.vips.items()
        if family(address) == family(member.ip)
    ]
    if all(obstacles):
        yield from filter(None, dict.fromkeys(obstacles))


def _obstacle(
    topology: Topology, member_routers: set[str], member: Member, vip: str, place: Place
) -> str | None:
    """Return why packets cannot go from the VIP to the member and back, or None if they can.

    ``place`` is the VIP's subnet and switch. ``member_routers`` are the routers of all the members,
    without the excluded ones.

    Only a router answers a client that asks for a VIP's MAC address. So the VIP needs a router on
    its subnet or, on a provider network, a member's router with a gateway there. That router must
    lead to the member, and the member's subnet must have a route back.
    """
    reach, answering = Reach(topology), set()
    vip_routers, own_routers = (
        topology.routers_on(place.subnet_id),
        topology.routers_on(member.subnet_id),
    )
    if place.switch in topology.provider_switches:
        with_gateway = {
            i.router for i in topology.interfaces if i.gateway and i.switch == place.switch
        }
        vip_routers |= (answering := with_gateway & member_routers)
        if not vip_routers and own_routers:
            return f"its router {_ids(own_routers)} has no gateway on the VIP's network"
    elif not vip_routers:
        return f"the VIP's subnet {place.subnet_id} is on no router"
    if not (home := reach.home_of(member)):
        return None if vip_routers else "its subnet is on no router"
    if not own_routers:
        return "its subnet is on no router"
    leading = {r for r in vip_routers if reach.from_router(r, member.ip, home) is RouteEnd.ARRIVES}
    if not leading:
        return (
            f"it is behind router {_ids(own_routers)}, "
            f"and the VIP behind router {_ids(vip_routers)}"
        )
    if dead_ends := answering - leading:
        return f"router {_ids(dead_ends)} answers for the VIP too, and does not lead to it"
    if reach.from_subnet(home.subnet_id, vip, place) is not RouteEnd.ARRIVES:
        return f"its subnet's gateway has no route back to the VIP's subnet {place.subnet_id}"
    if answering and not vip_routers & reach.passes(home.subnet_id, vip):
        return f"router {_ids(vip_routers)} answers for the VIP, but is not its subnet's gateway"
    return None


def _id(name: str) -> str:
    """Return the Neutron id in an OVN router's name."""
    return name.removeprefix(keys.NEUTRON_PREFIX)


def _ids(names: set[str]) -> str:
    """Return the Neutron ids of these OVN routers, joined with "and"."""
    return " and ".join(map(_id, sorted(names)))


def _from_port(pool: Pool, member: Member, evidence: Evidence) -> Iterator[str]:
    """Yield at most one reason that lies with the member's Neutron port.

    The port may be missing, impossible to probe, disabled, unbound or on a dead host, or its probes
    may fail.
    """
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
    elif port.bare_metal:  # no host has such a port, and it needs none
        if pool.monitored and member.health is Operating.ERROR:
            yield f"its port {port.id} is a bare-metal one, which OVN may be unable to probe"
    elif evidence.bound is not None and port.id not in evidence.bound:
        absent = f": no server on host {port.host} has it, or the host is gone" if port.host else ""
        yield f"its port {port.id} is not bound to a host{absent}"
    elif host := evidence.down_hosts.get(port.id):
        yield f"its host {host} has stopped answering OVN"
    elif pool.monitored and (evidence.probe_results or {}).get(target) is Operating.ERROR:
        yield "its probe is failing"
