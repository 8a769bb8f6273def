"""The switches and routers that a load balancer's row must be kept off.

A row takes every packet for its VIP on whatever it is attached to, and a tenant can give a VIP any
address. So it is kept off a *foreign* switch or router, one of another project, if that sends the
address elsewhere. The row would *capture* that traffic.
"""

from collections.abc import Collection

from ovn_lb_provider.model.balancer import Member, family
from ovn_lb_provider.network.routes import RouteEnd, Routes, best
from ovn_lb_provider.network.topology import Place, Route, Topology


class Reach(Routes):
    def __init__(self, topology: Topology) -> None:
        super().__init__(topology)
        inside = (each for each in topology.interfaces if not each.gateway)
        self._foreign_routers = {i.router for i in inside if i.subnet_ids & topology.foreign}

    def home_of(self, member: Member) -> Place | None:
        """Return the subnet and the switch that the member is on.

        Returns None if that is a provider network, the way to the member leads out of OVN, or it is
        not known.
        """
        routes = self._topology.host_routes.get(member.subnet_id, ())
        for route in best((each for each in routes if not each.nexthop), member.ip):
            if route.switch and route.switch not in self._topology.provider_switches:
                return Place(member.subnet_id, route.switch)
        return None

    def peers(self) -> set[str]:
        """Return the routers whose static routes lead to a VIP. Their clients are served too."""
        return {
            router
            for router, routes in self._topology.static_routes.items()
            for address, place in self._topology.vips.items()
            if any(not route.external for route in best(routes, address))
            and self.from_router(router, address, place) is RouteEnd.ARRIVES
        }

    def excluded(self, members: Collection[Member]) -> set[str]:
        """Return the routers and switches that a row with these members must be kept off.

        On those it would capture another project's traffic, or take packets that it cannot serve.
        """
        topology = self._topology
        fronts = {**topology.vips, **topology.floating_ips}.items()
        capturing = {name for name, end in self._ends_of(fronts) if end is RouteEnd.ELSEWHERE}
        capturing -= {name for name in capturing & self._foreign_routers if self._is_guest(name)}
        not_leading = set(topology.foreign_switches.values()) - self._leading(topology.vips.items())
        switches = not_leading | self._partly_leading() | self._misled_by_floating_ips()
        return capturing | switches | self._dead_ends(members) | self._rivals(members)

    def lost_clients(self) -> set[str]:
        """Return the foreign switches that lead to a VIP, but are excluded for another of their
        routes.
        """
        topology = self._topology
        fronts = {**topology.vips, **topology.floating_ips}.items()
        capturing = {name for name, end in self._ends_of(fronts) if end is RouteEnd.ELSEWHERE}
        leading = self._leading(topology.vips.items()) & set(topology.foreign_switches.values())
        return leading & (capturing | self._partly_leading())

    def _partly_leading(self) -> set[str]:
        """Return the foreign switches where only some subnets' routes lead to a VIP."""
        excluded = set()
        for address, place in self._topology.vips.items():
            arriving, others = set[str](), set[str]()
            for id, switch in self._topology.foreign_switches.items():
                if self.of_hosts(id, address):
                    arrives = self.from_subnet(id, address, place) is RouteEnd.ARRIVES
                    (arriving if arrives else others).add(switch)
            excluded |= arriving & others
        return excluded

    def _misled_by_floating_ips(self) -> set[str]:
        """Return the VIPs' own switches that are foreign and send a VIP's floating IP elsewhere.

        A tenant can take a floating IP from an external network of its own, with any address.
        """
        topology = self._topology
        return {
            switch
            for address, place in topology.floating_ips.items()
            if not topology.is_public(place)
            for id in topology.foreign
            if (switch := topology.subnets.get(id, "")) in topology.vip_switches
            and self.from_subnet(id, address, place) is RouteEnd.ELSEWHERE
        }

    def _is_guest(self, router: str) -> bool:
        """Whether the router has an interface on a foreign subnet, but none of its hosts depend on
        it.

        The row then captures none of the other project's traffic there, and may be attached.
        """
        topology = self._topology
        places = {**topology.vips, **topology.floating_ips}.items()
        astray = [
            x for x, place in places if self.from_router(router, x, place) is RouteEnd.ELSEWHERE
        ]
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
            and not any(best(networks, address) for address in astray)
            and not any(router in self.passes(id, x) for id in topology.foreign for x in astray)
        )

    def _rivals(self, members: Collection[Member]) -> set[str]:
        """Return the routers that would answer for a VIP on their gateway's network, but see no
        replies.

        Without the row on them, their clients go out, and come in again through the members' own
        router.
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
        """Return the foreign routers and switches that have no route to any member.

        Without the row on them, their packets for the VIP may still come to a router that can
        deliver them. The set is empty if some member's place is not known.
        """
        homes = {m.ip: self.home_of(m) for m in {m.subnet_id: m for m in members}.values()}
        targets = [(ip, home) for ip, home in homes.items() if home]
        if not targets or len(targets) < len(homes):
            return set()
        foreign = {*self._foreign_routers, *self._topology.foreign_switches.values()}
        return foreign - self._leading(targets)

    def _leading(self, targets: Collection[tuple[str, Place]]) -> set[str]:
        """Return the foreign routers and switches whose packets arrive at one of the targets."""
        return {name for name, end in self._ends_of(targets) if end is RouteEnd.ARRIVES}

    def _ends_of(self, targets: Collection[tuple[str, Place]]) -> set[tuple[str, RouteEnd]]:
        """Return each foreign router and switch, with where its packet for each target ends."""
        switches = self._topology.foreign_switches.items()
        return {
            *(
                (name, self.from_router(name, *x))
                for name in self._foreign_routers
                for x in targets
            ),
            *((name, self.from_subnet(id, *x)) for id, name in switches for x in targets),
        }
