"""Where plain routing takes a packet, from a router or from a subnet's hosts.

The longest prefix wins, and a directly connected network wins over a route of the same length.
Packets are spread over routes that are otherwise equal, so all of those are followed.
"""

import enum
import functools
import ipaddress
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ovn_lb_provider.network.topology import Place, Route, Topology


class RouteEnd(enum.Enum):
    """Where a packet ends, compared with the place that it was meant for."""

    ARRIVES = enum.auto()  # at the place, and nowhere else
    DROPPED = enum.auto()  # for want of a route, or in a loop
    ELSEWHERE = enum.auto()  # at least one way ends at another place


class _Walk(NamedTuple):
    routers: frozenset[str]  # that a packet can pass
    ends: frozenset[Route]  # by which it can be delivered to a switch, or leave OVN


class Routes:
    """Follows routes through one topology. Routers' choices are cached: subnets share routers."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._holders = {(i.switch, a): i.router for i in topology.interfaces for a in i.addresses}
        self._connected: dict[str, list[Route]] = defaultdict(list)
        for each in topology.interfaces:
            self._connected[each.router] += (Route(x, switch=each.switch) for x in each.networks)
        self._choices: dict[tuple[str, str], list[Route]] = {}

    def from_router(self, router: str, address: str, place: Place) -> RouteEnd:
        """Return whether the router's packet for ``address`` ends at ``place``, elsewhere or
        nowhere.
        """
        return self._end(self._walk(self._choice(router, address), address), place)

    def from_subnet(self, subnet_id: str, address: str, place: Place) -> RouteEnd:
        """Return where a host's packet for ``address`` ends: at ``place``, elsewhere or nowhere."""
        return self._end(self._walk(self.of_hosts(subnet_id, address), address), place)

    def passes(self, subnet_id: str, address: str) -> set[str]:
        """Return the routers that a subnet's packet for the address can go through."""
        return set(self._walk(self.of_hosts(subnet_id, address), address).routers)

    def of_hosts(self, subnet_id: str, address: str) -> list[Route]:
        """Return the routes that a subnet's hosts use for the address."""
        return best(self._topology.host_routes.get(subnet_id, ()), address)

    def _walk(self, first: Iterable[Route], address: str) -> _Walk:
        """Follow the ``first`` routes from router to router. Return the routers and the last
        routes.
        """
        routers: set[str] = set()
        ends: set[Route] = set()
        waiting = list(first)
        while waiting:
            route = waiting.pop()
            if not (router := self._holders.get((route.switch or "", route.nexthop or ""))):
                ends.add(route)
            elif router not in routers:
                routers.add(router)
                waiting += self._choice(router, address)
        return _Walk(frozenset(routers), frozenset(ends))

    def _end(self, walk: _Walk, place: Place) -> RouteEnd:
        """Return ARRIVES only if all of the walk's ways end at the place."""
        if not walk.ends:
            return RouteEnd.DROPPED
        # A route with a next hop leaves OVN, and can then reach only the operator's networks.
        public = self._topology.is_public(place)
        arrives = all(public if end.nexthop else end.switch == place.switch for end in walk.ends)
        return RouteEnd.ARRIVES if arrives else RouteEnd.ELSEWHERE

    def _choice(self, router: str, address: str) -> list[Route]:
        """Return the routes that a router uses for the address, each with the switch that it leads
        to.
        """
        if (router, address) not in self._choices:
            connected = self._connected.get(router, [])
            static = [
                route._replace(switch=link.switch)
                for route in best(self._topology.static_routes.get(router, ()), address)
                for link in (route.nexthop and best(connected, route.nexthop)) or [route]
            ]
            self._choices[router, address] = best([*connected, *static], address)
        return self._choices[router, address]


def best(routes: Iterable[Route], address: str) -> list[Route]:
    """Return the routes that match the address best. Several can be equal."""
    ip = _network(address).network_address
    matching = [route for route in routes if ip in _network(route.prefix)]
    top = max(map(_rank, matching), default=None)
    return [route for route in matching if _rank(route) == top]


def _rank(route: Route) -> tuple[int, bool]:
    return _network(route.prefix).prefixlen, bool(route.switch and not route.nexthop)


@functools.lru_cache(10_000)
def _network(prefix: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    return ipaddress.ip_network(prefix, strict=False)
