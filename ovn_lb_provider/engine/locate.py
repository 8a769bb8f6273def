"""Finding the topology around a load balancer: routers from OVN, and subnets from Neutron."""

from collections.abc import Collection
from dataclasses import replace

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.network.topology import Topology
from ovn_lb_provider.ovsdb import routers
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ports.places import VipPlaces
from ovn_lb_provider.ports.subnets import SubnetCache


def topology(
    nb: Northbound,
    places: VipPlaces,
    subnets: SubnetCache,
    rows: Rows,
    balancer: Balancer,
    member_subnets: Collection[str],
    deadline: Deadline,
    *,
    ask: bool,
) -> Topology | None:
    """None if the VIPs' subnets are not known, or if Neutron is needed but not to be asked."""
    if not (places.knows(balancer.vips) and (project_id := places.project(balancer))):
        return None
    found = places.of(balancer.vips, deadline)
    if not all(found.values()):
        return None
    vips = {vip.address: place for vip, place in found.items() if place}
    floating = routers.floating_ips(nb, balancer.vips)
    homes = {*member_subnets, *(place.subnet_id for place in vips.values())}
    near = homes | routers.subnets_near(nb, rows, homes)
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
        routers.topology(nb, rows, vips, homes, switches | dict(vips.values())),
        floating_ips=floating,
        host_routes={id: each.routes for id, each in known.items()},
        foreign=frozenset(near.union(known) - own),
    )
