"""Octavia's graph of a load balancer, under its flavor, and with the subnets that it leaves out."""

from collections.abc import Iterable

from ovn_lb_provider.clients import graph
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
    balancer = graph.balancer(fields, engine.features)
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
    if not (addresses and engine.features.under(balancer.flavor).find_member_subnets):
        return balancer
    return balancer.with_subnets(holders(engine, balancer, addresses, deadline))


def holders(
    engine: Engine, balancer: Balancer, addresses: Iterable[str], deadline: Deadline
) -> dict[str, list[str]]:
    """For each address, the VIP's subnet that holds it, or else those on the VIPs' routers.

    Not another project's: Octavia has not checked that this one may use it.
    """
    own = {place.subnet_id for place in engine.places.of(balancer.vips, deadline).values() if place}
    near = own | topology.subnets_beside(engine.nb, own)
    subnets, project_id = (
        engine.subnets.by_id(near, deadline, afresh=True),
        engine.places.project(balancer),
    )
    routed = {id for id, each in subnets.items() if each.project_id == project_id}

    def holding(address: str, among: set[str]) -> list[str]:
        return sorted(id for id in among & subnets.keys() if subnets[id].holds(address))

    return {each: holding(each, own) or holding(each, routed) for each in addresses}
