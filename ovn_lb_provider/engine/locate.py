"""Finding the topology around a load balancer: routers from OVN, and subnets from Neutron."""

from collections.abc import Collection
from dataclasses import replace

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.process import Engine
from ovn_lb_provider.layout import keys
from ovn_lb_provider.layout.rows import Rows
from ovn_lb_provider.layout.surroundings import Topology
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.ovsdb import topology


def around(
    engine: Engine,
    rows: Rows,
    balancer: Balancer,
    member_subnets: Collection[str],
    deadline: Deadline,
    *,
    ask: bool,
) -> Topology | None:
    """None if the VIPs' subnets are not known, or if Neutron is needed but not to be asked."""
    nb, places, subnets = engine.nb, engine.places, engine.subnets
    if not (places.knows(balancer.vips) and (project_id := places.project(balancer))):
        return None
    found = places.of(balancer.vips, deadline)
    if not all(found.values()):
        return None
    vips = {vip.address: place for vip, place in found.items() if place}
    floating = topology.floating_ips(nb, balancer.vips)
    homes = {*member_subnets, *(place.subnet_id for place in vips.values())}
    near = homes | topology.subnets_near(nb, rows, homes)
    near.update(place.subnet_id for place in floating.values() if place.subnet_id)
    if not (ask or subnets.knows(near)):
        return None
    known = subnets.by_id(near, deadline, afresh=ask)

    # A row acts on a whole switch, so every subnet of another project's network counts.
    networks = {each.network_id for each in known.values() if each.project_id != project_id}
    networks -= {place.network_id for place in (floating or vips).values()}
    if not (ask or subnets.knows((), networks)):
        return None
    known |= subnets.on_networks(networks, deadline)

    own = {id for id, each in known.items() if each.project_id == project_id}
    switches = {id: keys.NEUTRON_PREFIX + each.network_id for id, each in known.items()}
    return replace(
        topology.around(nb, rows, vips, homes, switches | dict(vips.values())),
        floating_ips=floating,
        host_routes={id: each.routes for id, each in known.items()},
        foreign=frozenset(near.union(known) - own),
    )
