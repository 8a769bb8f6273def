"""Where plain routing takes a packet, from a router or from a subnet's hosts.

Each router uses the routes that match best: see ``prefixes``. Packets are spread over routes that
are equal, so all of those are followed.

A *place* is a subnet and its switch. Projects reuse addresses, so a packet for a VIP or a member
may end in another place with the same address. A load balancer must not capture such a packet.
"""

import enum
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ovn_lb_provider.network.prefixes import RouteTable, best
from ovn_lb_provider.network.topology import Interface, Place, Route, Topology


class RouteEnd(enum.IntEnum):
    """Where a packet ends, compared with the place that it was meant for.

    If it has several ways, the greatest of their ends counts.
    """

    DROPPED = enum.auto()  # for want of a route, or in a loop
    ARRIVES = enum.auto()  # at the place, and nowhere else
    ELSEWHERE = enum.auto()  # at least one way ends at another place


class _Tables(NamedTuple):
    """One router's routes."""

    connected: RouteTable
    static: RouteTable


class Routes:
    """Follows routes through one topology. Each router is asked once for each destination."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._holders = {(i.switch, a): i.router for i in topology.interfaces for a in i.addresses}
        self._interfaces: dict[str, list[Interface]] = defaultdict(list)  # by router
        for each in topology.interfaces:
            self._interfaces[each.router].append(each)
        self._router_tables: dict[str, _Tables] = {}
        self._host_tables: dict[str, RouteTable] = {}  # by subnet
        self._ends: dict[tuple[str, Place], dict[str, RouteEnd]] = defaultdict(dict)

    def from_router(self, router: str, address: str, place: Place) -> RouteEnd:
        """Return whether the router's packet for ``address`` ends at ``place``, elsewhere or
        nowhere.
        """
        known = self._ends[address, place]
        if router not in known:
            self._follow(router, address, place, known)
        return known[router]

    def from_subnet(self, subnet_id: str, address: str, place: Place) -> RouteEnd:
        """Return where a host's packet for ``address`` ends: at ``place``, elsewhere or nowhere."""
        ends = (
            self.from_router(router, address, place)
            if (router := self._next_router(route))
            else self._end(route, place)
            for route in self.of_hosts(subnet_id, address)
        )
        return max(ends, default=RouteEnd.DROPPED)

    def passes(self, subnet_id: str, address: str) -> set[str]:
        """Return the routers that a subnet's packet for the address can go through."""
        return self._passed_from([subnet_id], address)

    def of_hosts(self, subnet_id: str, address: str) -> list[Route]:
        """Return the routes that a subnet's hosts use for the address."""
        if subnet_id not in self._host_tables:
            self._host_tables[subnet_id] = RouteTable(self._topology.host_routes.get(subnet_id, ()))
        return self._host_tables[subnet_id].best(address)

    def _passed_from(self, subnet_ids: Iterable[str], address: str) -> set[str]:
        """Return the routers that any of these subnets' packets for the address can go through."""
        routers: set[str] = set()
        waiting = [route for id in subnet_ids for route in self.of_hosts(id, address)]
        while waiting:
            if (router := self._next_router(waiting.pop())) and router not in routers:
                routers.add(router)
                waiting += self._choice(router, address)
        return routers

    def _follow(self, first: str, address: str, place: Place, known: dict[str, RouteEnd]) -> None:
        """Add to ``known`` where the packet ends from the ``first`` router, and from all after it.

        The routes are followed forwards, and the ends that they come to are then handed back to the
        routers that send there. A loop thus adds no end.
        """
        senders: dict[str, list[str]] = defaultdict(list)
        found: list[tuple[str, RouteEnd]] = []
        known[first], waiting = RouteEnd.DROPPED, [first]
        while waiting:
            router = waiting.pop()
            for route in self._choice(router, address):
                if not (receiver := self._next_router(route)):
                    found.append((router, self._end(route, place)))
                    continue
                if receiver not in known:
                    known[receiver] = RouteEnd.DROPPED
                    waiting.append(receiver)
                senders[receiver].append(router)
                found.append((router, known[receiver]))
        while found:
            router, end = found.pop()
            if end > known[router]:
                known[router] = end
                found += ((sender, end) for sender in senders[router])

    def _next_router(self, route: Route) -> str | None:
        """Return the router at the route's next hop, or None if the packet is delivered or leaves
        OVN.
        """
        return self._holders.get((route.switch or "", route.nexthop or ""))

    def _end(self, last: Route, place: Place) -> RouteEnd:
        """Return where a packet ends by a route that leads to no router."""
        # A route with a next hop leaves OVN, and can then reach only the operator's networks.
        arrives = self._topology.is_public(place) if last.nexthop else last.switch == place.switch
        return RouteEnd.ARRIVES if arrives else RouteEnd.ELSEWHERE

    def _choice(self, router: str, address: str) -> list[Route]:
        """Return the routes that a router uses for the address, each with the switch that it leads
        to.
        """
        tables = self._tables(router)
        connected = tables.connected.best(address)
        static = [
            Route(route.prefix, route.nexthop, link.switch, route.external)
            for route in tables.static.best(address)
            for link in (route.nexthop and tables.connected.best(route.nexthop)) or [route]
        ]
        return best(connected + static, address) if static else connected

    def _tables(self, router: str) -> _Tables:
        if router not in self._router_tables:
            interfaces = self._interfaces[router]
            self._router_tables[router] = _Tables(
                RouteTable(Route(x, switch=i.switch) for i in interfaces for x in i.networks),
                RouteTable(self._topology.static_routes.get(router, ())),
            )
        return self._router_tables[router]
