"""A cache of each VIP's place, and of the project that a load balancer or a port belongs to.

A *place* is a subnet and its logical switch. OVN's rows record none of this. It never changes, so
it is remembered from what Octavia says of a load balancer and from Neutron's ports. None means "not
known", and is no reason to change anything.
"""

from collections.abc import Collection, Mapping

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.model.addresses import canonical
from ovn_lb_provider.model.balancer import Balancer, Vip
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.network.topology import Place
from ovn_lb_provider.ports.cache import Cache
from ovn_lb_provider.ports.lookup import PortLookup


class VipPlaces:
    def __init__(self, ports: PortLookup) -> None:
        self._ports = ports
        self._places: Cache[Vip, Place] = Cache()
        self._projects: Cache[tuple[str, Vip], str] = Cache()
        self._port_projects: Cache[str, str] = Cache()

    def knows(self, vips: Collection[Vip] = (), port_ids: Collection[str] = ()) -> bool:
        """Whether ``of`` and ``port_projects`` would answer without asking Neutron."""
        return self._places.has(vips) and self._port_projects.has(port_ids)

    def remember(self, id: str, project_id: str, places: Mapping[Vip, Place]) -> None:
        """Cache what Octavia says of load balancer ``id``: its project and its VIPs' places."""
        self._places.keep(places)
        self._projects.keep({(id, vip): project_id for vip in places})

    def project(self, balancer: Balancer) -> str | None:
        """Return the load balancer's project id from the cache, or None if it is not cached.

        ``remember`` caches it. So does ``of``, if we made the VIP's port.
        """
        key = balancer.id, balancer.vips[0]
        return self._projects.recall([key]).get(key)

    def of(
        self, vips: Collection[Vip], deadline: Deadline, *, afresh: bool = False
    ) -> dict[Vip, Place | None]:
        """Return each VIP's place, from the cache or else from the VIP's port in Neutron.

        The place is None if Neutron shows no such port, or the port lacks the address. That answer
        is cached for a short time, and ``afresh`` ignores it.
        """
        found = self._places.recall(vips, misses=not afresh)
        missing = [vip for vip in vips if vip not in found]
        shown = self._ports.neutron.ports_by("id", {vip.port_id for vip in missing}, deadline)
        ports = {port.id: port for port in shown}
        for vip in missing:
            port = ports.get(vip.port_id)
            if port and port.vip_of:
                self._projects.keep({(port.vip_of, vip): port.project_id})
            subnet_id = port and port.addresses.get(canonical(vip.address))
            found[vip] = (
                Place(subnet_id, keys.NEUTRON_PREFIX + port.network_id)
                if port and subnet_id
                else None
            )
        self._places.keep({vip: found[vip] for vip in missing})
        return found

    def port_projects(self, ids: Collection[str], deadline: Deadline) -> dict[str, str | None]:
        """Return each port's project id, by port id. It is None for a deleted port."""
        found = self._port_projects.recall(ids)
        missing = set(ids) - found.keys()
        shown = {port.id: port.project_id for port in self._ports.by_id(missing, deadline)}
        self._port_projects.keep(dict.fromkeys(missing) | shown)
        return dict.fromkeys(missing) | found | shown
