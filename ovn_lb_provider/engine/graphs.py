"""Fetching graphs. A *graph* is a load balancer with all its children, as Octavia has it.

Octavia lets a member name no subnet, so this module can also find such a member's subnet.
"""

from collections.abc import Callable, Iterable, Mapping

from ovn_lb_provider.clients import convert
from ovn_lb_provider.clients.neutron import Subnet
from ovn_lb_provider.clients.sockets import Sockets
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.network.topology import Place
from ovn_lb_provider.ovsdb import routers
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ports.places import VipPlaces
from ovn_lb_provider.ports.subnets import SubnetCache


class Graphs:
    def __init__(
        self,
        sockets: Sockets,
        nb: Northbound,
        places: VipPlaces,
        subnets: SubnetCache,
        deadline: Callable[[], Deadline],
    ) -> None:
        self._sockets = sockets
        self._nb = nb
        self._places = places
        self._subnets = subnets
        self._deadline = deadline

    def fetch(self, id: str, *, find_subnets: bool = True) -> Balancer | None:
        """Return the load balancer's graph, or None if Octavia has no such load balancer.

        ``find_subnets`` finds the subnets of members that name none. Only that step may ask
        Neutron.
        """
        if not (fields := self._sockets.balancer(id)):
            return None
        balancer = self.adopt(fields)
        if not find_subnets:
            return balancer
        return self.with_subnets(balancer, self._deadline())

    def adopt(self, fields: convert.Fields) -> Balancer:
        """Convert Octavia's fields to a ``Balancer``, and cache its project and its VIPs' subnets.

        The cache saves asking Neutron for them later.
        """
        balancer = convert.balancer(fields)
        switch = keys.NEUTRON_PREFIX + fields["vip_network_id"]
        additional = convert.children(fields, "additional_vips")
        ids = [fields["vip_subnet_id"], *(each["subnet_id"] for each in additional)]
        places = {vip: Place(id, switch) for vip, id in zip(balancer.vips, ids, strict=True)}
        self._places.remember(balancer.id, fields["project_id"], places)
        return balancer

    def project(self, balancer: Balancer, deadline: Deadline) -> str | None:
        """Return the load balancer's project id: from the cache, its VIP port, or else Octavia.

        None if the VIP port does not tell, and Octavia has no such load balancer.
        """
        if not self._places.project(balancer):
            self._places.of(balancer.vips, deadline, afresh=True)
        if not self._places.project(balancer):  # its VIP port is a user's, or gone
            self.fetch(balancer.id, find_subnets=False)
        return self._places.project(balancer)

    def with_subnets(self, balancer: Balancer, deadline: Deadline) -> Balancer:
        """Return the load balancer, with a subnet for each member that names none.

        A member is changed only if exactly one subnet holds its address.
        """
        addresses = {member.ip for member in balancer.members() if member.subnet_implied}
        if not addresses:
            return balancer
        return balancer.with_subnets(self.holders(balancer, addresses, deadline))

    def holders(
        self,
        balancer: Balancer,
        addresses: Iterable[str],
        deadline: Deadline,
        *,
        routed: bool = True,
    ) -> dict[str, list[str]]:
        """Return, for each address, the ids of the subnets that hold it. The list may be empty.

        The VIPs' subnets are tried first. For an address in none of them, ``routed`` also tries the
        project's own subnets on the VIPs' routers. Other projects' subnets do not count: Octavia
        has not checked that the project may use them.
        """
        vip_subnets = dict(filter(None, self._places.of(balancer.vips, deadline).values()))
        subnets = self._subnets.by_id(vip_subnets, deadline)
        found = {address: _holding(address, subnets) for address in addresses}
        if all(found.values()) or not routed:
            return found
        self._nb.wait(deadline.left, stale=True)
        beside = routers.subnets_beside(self._nb.view(deadline), vip_subnets)
        near = self._subnets.by_id(beside, deadline, afresh=True)
        project_id = self._places.project(balancer)
        subnets = {id: each for id, each in near.items() if each.project_id == project_id}
        return {address: ids or _holding(address, subnets) for address, ids in found.items()}


def _holding(address: str, subnets: Mapping[str, Subnet]) -> list[str]:
    return sorted(id for id, subnet in subnets.items() if subnet.holds(address))
