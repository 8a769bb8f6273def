"""Finding the topology around a load balancer: routers from OVN, and subnets from Neutron."""

from collections.abc import Collection
from dataclasses import replace

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.network.topology import Topology
from ovn_lb_provider.ovsdb import nats, routers
from ovn_lb_provider.ovsdb.views import View
from ovn_lb_provider.ports.places import VipPlaces
from ovn_lb_provider.ports.subnets import SubnetCache


def topology(
    view: View,
    places: VipPlaces,
    subnets: SubnetCache,
    rows: Rows,
    balancer: Balancer,
    member_subnets: Collection[str],
    deadline: Deadline,
    *,
    ask: bool,
) -> Topology | None:
    """Return the routers, switches, subnets and routes around the load balancer's VIPs and members.

    ``ask`` says whether Neutron may be asked about subnets that are not cached. None means
    "unknown": the project or a VIP's subnet is not known, or a subnet is not cached and ``ask`` is
    false. The planner then leaves the rows attached where they are.
    """
    if not (places.knows(balancer.vips) and (project_id := places.project(balancer))):
        return None
    found = places.of(balancer.vips, deadline)
    if not all(found.values()):
        return None
    vips = {vip.address: place for vip, place in found.items() if place}
    switches = dict(vips.values())
    first = set(member_subnets) - switches.keys() if ask else set()
    known = subnets.by_id(first, deadline, afresh=True)
    floating = nats.floating_places(view, balancer.vips)
    around = routers.nearby(view, rows, subnets.switches(member_subnets) | switches)
    near = {*member_subnets, *switches} | routers.inner_subnets(around)
    near.update(place.subnet_id for place in floating.values() if place.subnet_id)
    if not (ask or subnets.knows(near)):
        return None
    known |= subnets.by_id(near - first, deadline, afresh=ask)

    # A Load_Balancer row acts on a whole switch, so fetch all subnets of other projects' networks.
    networks = {each.network_id for each in known.values() if each.project_id != project_id}
    networks -= {place.network_id for place in (floating or vips).values()}
    if not (ask or subnets.knows((), networks)):
        return None
    known |= subnets.on_networks(networks, deadline)

    own = {id for id, each in known.items() if each.project_id == project_id}
    topology = replace(
        around,
        vips=vips,
        floating_ips=floating,
        subnets={id: each.switch for id, each in known.items()} | switches,
        host_routes={id: each.routes for id, each in known.items()},
        foreign=frozenset(near.union(known) - own),
    )
    return routers.with_switches(view, rows, topology)
