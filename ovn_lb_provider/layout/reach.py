"""Where plain routing takes a packet, and where a load balancer must therefore not be.

A row takes every packet for its VIP on whatever it is attached to, and a tenant can give a VIP any
address. So it is kept off another project's switch or router if that sends the address elsewhere.
"""

import enum
import functools
import ipaddress
from collections.abc import Collection, Iterable

from ovn_lb_provider.layout.surroundings import Place, Route, Topology
from ovn_lb_provider.model.balancer import Member, family


class Fate(enum.Enum):
    ARRIVES = enum.auto()
    DROPPED = enum.auto()  # for want of a route
    ELSEWHERE = enum.auto()


class Reach:
    """It remembers its answers, because hundreds of subnets can share one router."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._fates: dict[tuple[str, str, Place], Fate] = {}
        self._holders = {(i.switch, a): i.router for i in topology.interfaces for a in i.addresses}
        inside = (each for each in topology.interfaces if not each.gateway)
        self._foreign_routers = {i.router for i in inside if i.subnet_ids & topology.foreign}

    def from_router(self, router: str, address: str, place: Place) -> Fate:
        if (key := (router, address, place)) not in self._fates:
            self._fates[key] = Fate.DROPPED  # if the packet comes back here
            self._fates[key] = self._follow(self._table(router), address, place)
        return self._fates[key]

    def from_subnet(self, subnet_id: str, address: str, place: Place) -> Fate:
        return self._follow(self._topology.host_routes.get(subnet_id, ()), address, place)

    def passes(self, subnet_id: str, address: str) -> set[str]:
        """The routers that a subnet's packet for the address goes through."""
        routers: set[str] = set()
        route = _best(self._topology.host_routes.get(subnet_id, ()), address)
        while route and (router := self._holders.get((route.switch or "", route.nexthop or ""))):
            route = None if router in routers else _best(self._table(router), address)
            routers.add(router)
        return routers

    def home_of(self, member: Member) -> Place | None:
        """None if the way to the member leads out of OVN, or is not known."""
        routes = self._topology.host_routes.get(member.subnet_id, ())
        route = _best((each for each in routes if not each.nexthop), member.ip)
        if route and route.switch and route.switch not in self._topology.provider_switches:
            return Place(member.subnet_id, route.switch)
        return None

    def peers(self) -> set[str]:
        """The routers that static routes lead from to a VIP. Their clients are served too."""
        return {
            router
            for router, routes in self._topology.static_routes.items()
            for address, place in self._topology.vips.items()
            if (route := _best(routes, address))
            and not route.external
            and self.from_router(router, address, place) is Fate.ARRIVES
        }

    def barred(self, members: Collection[Member]) -> set[str]:
        """The routers and switches that a row with these members is kept off."""
        topology = self._topology
        fronts = {**topology.vips, **topology.floating_ips}.items()
        capturing = {name for name, fate in self._fates_of(fronts) if fate is Fate.ELSEWHERE}
        # A switch may have subnets that we do not know of, so its owner must have led it to us.
        uninvited = set(topology.foreign_switches.values()) - self._leading(topology.vips.items())
        capturing -= {name for name in capturing & self._foreign_routers if self._is_guest(name)}
        return capturing | uninvited | self._dead_ends(members) | self._rivals(members)

    def _is_guest(self, router: str) -> bool:
        """It has a leg on another project's subnet, but would capture none of their traffic."""
        topology = self._topology
        places = {**topology.vips, **topology.floating_ips}.items()
        astray = [x for x, place in places if self.from_router(router, x, place) is Fate.ELSEWHERE]
        inside = [i for i in topology.interfaces if i.router == router and not i.gateway]
        legs = [each for each in inside if each.subnet_ids & topology.foreign]
        hops = {
            r.nexthop for i in legs for id in i.subnet_ids for r in topology.host_routes.get(id, ())
        }
        networks = [Route(network) for each in legs for network in each.networks]
        return (
            len(legs) < len(inside)
            and all(each.subnet_ids <= topology.host_routes.keys() for each in legs)
            and not any(hops.intersection(each.addresses) for each in legs)
            and not any(_best(networks, address) for address in astray)
            and not any(router in self.passes(id, x) for id in topology.foreign for x in astray)
        )

    def _rivals(self, members: Collection[Member]) -> set[str]:
        """Each would answer for a VIP on its gateway's network, but never see the replies.

        Without the row, their clients go out, and come in again through the members' own router.
        """
        topology = self._topology
        public = topology.vip_switches & topology.provider_switches
        answering = {i.router for i in topology.interfaces if i.gateway and i.switch in public}
        examples = {m.subnet_id: m for m in members}.values() if len(answering) > 1 else ()
        ways = [
            self.passes(member.subnet_id, vip) & answering
            for member in examples
            for vip in topology.vips
            if family(vip) == family(member.ip)
        ]
        return answering.difference(*ways) if any(ways) else set()

    def _dead_ends(self, members: Collection[Member]) -> set[str]:
        """Without the row, their packets for the VIP may still come to a router that leads on."""
        homes = {m.ip: self.home_of(m) for m in {m.subnet_id: m for m in members}.values()}
        targets = [(ip, home) for ip, home in homes.items() if home]
        if not targets or len(targets) < len(homes):
            return set()
        foreign = {*self._foreign_routers, *self._topology.foreign_switches.values()}
        return foreign - self._leading(targets)

    def _leading(self, targets: Collection[tuple[str, Place]]) -> set[str]:
        return {name for name, fate in self._fates_of(targets) if fate is Fate.ARRIVES}

    def _fates_of(self, targets: Collection[tuple[str, Place]]) -> set[tuple[str, Fate]]:
        """From each of the other projects' routers and switches."""
        switches = self._topology.foreign_switches.items()
        return {
            *(
                (name, self.from_router(name, *x))
                for name in self._foreign_routers
                for x in targets
            ),
            *((name, self.from_subnet(id, *x)) for id, name in switches for x in targets),
        }

    def _follow(self, routes: Iterable[Route], address: str, place: Place) -> Fate:
        if not (route := _best(routes, address)):
            return Fate.DROPPED
        if not route.nexthop:
            return Fate.ARRIVES if route.switch == place.switch else Fate.ELSEWHERE
        if router := self._holders.get((route.switch or "", route.nexthop)):
            return self.from_router(router, address, place)
        # It leaves OVN. Out there, only the addresses of the operator's networks are known.
        topology = self._topology
        public = place.switch in topology.provider_switches and place.subnet_id in topology.foreign
        return Fate.ARRIVES if public else Fate.ELSEWHERE

    def _table(self, router: str) -> list[Route]:
        own = (each for each in self._topology.interfaces if each.router == router)
        connected = [Route(network, switch=i.switch) for i in own for network in i.networks]

        def linked(route: Route) -> Route:
            link = _best(connected, route.nexthop) if route.nexthop else None
            return route._replace(switch=link.switch if link else None)

        return [*connected, *map(linked, self._topology.static_routes.get(router, ()))]


def _best(routes: Iterable[Route], address: str) -> Route | None:
    """The longest prefix, and of equals the first."""
    ip = _network(address).network_address
    matching = (route for route in routes if ip in _network(route.prefix))
    return max(matching, key=lambda route: _network(route.prefix).prefixlen, default=None)


@functools.lru_cache(10_000)
def _network(prefix: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    return ipaddress.ip_network(prefix, strict=False)
