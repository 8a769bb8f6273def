"""Octavia's graph of a load balancer, with the subnets that it leaves out."""

from collections.abc import Iterable, Mapping

from ovn_lb_provider.clients import graph
from ovn_lb_provider.clients.neutron import Subnet
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.process import Engine
from ovn_lb_provider.layout import keys
from ovn_lb_provider.layout.surroundings import Place
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.ovsdb import topology


def fetch(engine: Engine, id: str, *, find_subnets: bool = True) -> Balancer | None:
    """None if Octavia has no such load balancer. Only ``find_subnets`` may need Neutron."""
    if not (fields := engine.sockets.balancer(id)):
        return None
    balancer = adopt(engine, fields)
    if not find_subnets:
        return balancer
    return with_subnets(engine, balancer, engine.deadline(engine.timing.request))


def adopt(engine: Engine, fields: graph.Fields) -> Balancer:
    """The graph also says whose it is and where its VIPs are, which saves asking Neutron."""
    balancer = graph.balancer(fields)
    switch = keys.NEUTRON_PREFIX + fields["vip_network_id"]
    additional = graph.children(fields, "additional_vips")
    ids = [fields["vip_subnet_id"], *(each["subnet_id"] for each in additional)]
    places = {vip: Place(id, switch) for vip, id in zip(balancer.vips, ids, strict=True)}
    engine.places.remember(balancer.id, fields["project_id"], places)
    return balancer


def project(engine: Engine, balancer: Balancer, deadline: Deadline) -> str | None:
    """The load balancer's project, or None if Octavia has no such load balancer."""
    if not engine.places.project(balancer):
        engine.places.of(balancer.vips, deadline, afresh=True)
    if not engine.places.project(balancer):  # its VIP port is a user's, or gone
        fetch(engine, balancer.id, find_subnets=False)
    return engine.places.project(balancer)


def with_subnets(engine: Engine, balancer: Balancer, deadline: Deadline) -> Balancer:
    addresses = {member.ip for member in balancer.members() if member.subnet_implied}
    if not addresses:
        return balancer
    return balancer.with_subnets(holders(engine, balancer, addresses, deadline))


def holders(
    engine: Engine,
    balancer: Balancer,
    addresses: Iterable[str],
    deadline: Deadline,
    *,
    routed: bool = True,
) -> dict[str, list[str]]:
    """For each address, the VIP's subnet that holds it, or else the ``routed`` ones that do.

    Those are on the VIPs' routers, and the project's own: Octavia has not let it use any other.
    """
    own = {place.subnet_id for place in engine.places.of(balancer.vips, deadline).values() if place}
    subnets = engine.subnets.by_id(own, deadline)
    found = {address: _holding(address, subnets) for address in addresses}
    if all(found.values()) or not routed:
        return found
    engine.nb.wait(deadline.left, stale=True)
    near = engine.subnets.by_id(topology.subnets_beside(engine.nb, own), deadline, afresh=True)
    project_id = engine.places.project(balancer)
    subnets = {id: each for id, each in near.items() if each.project_id == project_id}
    return {address: ids or _holding(address, subnets) for address, ids in found.items()}


def _holding(address: str, subnets: Mapping[str, Subnet]) -> list[str]:
    return sorted(id for id, subnet in subnets.items() if subnet.holds(address))
