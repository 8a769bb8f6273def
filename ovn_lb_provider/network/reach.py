"""The switches and routers that a load balancer's row must be kept off.

A row takes every packet for its VIP on whatever it is attached to, and a tenant can give a VIP any
address. So it is kept off a *foreign* switch or router, one of another project, if that sends the
address elsewhere. The row would *capture* that traffic.
"""

from collections.abc import Collection, Set

from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.network.prefixes import best
from ovn_lb_provider.network.routes import RouteEnd, Routes
from ovn_lb_provider.network.topology import Interface, Place, Route, Topology


class Reach(Routes):
    def __init__(self, topology: Topology) -> None:
        super().__init__(topology)
        inside = (each for each in topology.interfaces if not each.gateway)
        self._foreign_routers = {i.router for i in inside if i.subnet_ids & topology.foreign}
        self._foreign_switches = topology.foreign_switches
        self._fronts = {**topology.vips, **topology.floating_ips}.items()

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
            if not all(route.external for route in routes)
            for address, place in self._topology.vips.items()
            if any(not route.external for route in self._tables(router).static.best(address))
            and self.from_router(router, address, place) is RouteEnd.ARRIVES
        }

    def excluded(self, members: Collection[Member]) -> set[str]:
        """Return the routers and switches that a row with these members must be kept off.

        On those it would capture another project's traffic, or take packets that it cannot serve.
        """
        if not self._topology.foreign:
            return self._rivals(members)
        capturing = self._capturing()
        capturing -= self._guests(capturing & self._foreign_routers)
        not_leading = set(self._foreign_switches.values()) - self._leading(
            self._topology.vips.items()
        )
        switches = not_leading | self._partly_leading() | self._misled_by_floating_ips()
        return capturing | switches | self._dead_ends(members) | self._rivals(members)

    def lost_clients(self) -> set[str]:
        """Return the foreign switches that lead to a VIP, but are excluded for another of their
        routes.
        """
        leading = self._leading(self._topology.vips.items()) & set(self._foreign_switches.values())
        return leading & (self._capturing() | self._partly_leading())

    def _partly_leading(self) -> set[str]:
        """Return the foreign switches where only some subnets' routes lead to a VIP."""
        excluded = set()
        for address, place in self._topology.vips.items():
            arriving, others = set[str](), set[str]()
            for id, switch in self._foreign_switches.items():
                if self.of_hosts(id, address):
                    arrives = self.from_subnet(id, address, place) is RouteEnd.ARRIVES
                    (arriving if arrives else others).add(switch)
            excluded |= arriving & others
        return excluded

    def _misled_by_floating_ips(self) -> set[str]:
        """Return the VIPs' own switches that are foreign and send a VIP's floating IP elsewhere.

        A tenant can take a floating IP from an external network of its own, with any address.
        """
        topology, own = self._topology, self._topology.vip_switches
        return {
            switch
            for address, place in topology.floating_ips.items()
            if not topology.is_public(place)
            for id in topology.foreign
            if (switch := topology.subnets.get(id, "")) in own
            and self.from_subnet(id, address, place) is RouteEnd.ELSEWHERE
        }

    def _guests(self, routers: Set[str]) -> set[str]:
        """Return those of these foreign routers on which no foreign subnet's hosts depend.

        The row captures none of the other project's traffic there, and may be attached.
        """
        guests = set(filter(self._is_bystander, routers))
        for address, place in self._fronts:
            ends = ((router, self.from_router(router, address, place)) for router in guests)
            if astray := {router for router, end in ends if end is RouteEnd.ELSEWHERE}:
                guests -= astray & self._passed_from(self._topology.foreign, address)
                guests -= {router for router in astray if self._has_foreign_link(router, address)}
        return guests

    def _is_bystander(self, router: str) -> bool:
        """Whether the router also has a subnet that is not foreign, and is known to be no next hop
        of its foreign subnets' hosts.
        """
        host_routes, legs = self._topology.host_routes, self._foreign_legs(router)
        hops = {r.nexthop for i in legs for id in i.subnet_ids for r in host_routes.get(id, ())}
        return (
            len(legs) < sum(not each.gateway for each in self._interfaces[router])
            and all(each.subnet_ids <= host_routes.keys() for each in legs)
            and not any(hops.intersection(each.addresses) for each in legs)
        )

    def _has_foreign_link(self, router: str, address: str) -> bool:
        """Whether the address is in the range of one of the router's foreign interfaces."""
        legs = self._foreign_legs(router)
        return bool(best((Route(network) for each in legs for network in each.networks), address))

    def _foreign_legs(self, router: str) -> list[Interface]:
        """Return the router's interfaces on foreign subnets. Its gateway does not count."""
        foreign = self._topology.foreign
        return [i for i in self._interfaces[router] if not i.gateway and i.subnet_ids & foreign]

    def _rivals(self, members: Collection[Member]) -> set[str]:
        """Return the routers that would answer for a VIP on their gateway's network, but see no
        replies.

        Without the row on them, their clients go out, and come in again through the members' own
        router.
        """
        topology = self._topology
        public = topology.vip_switches & topology.provider_switches
        answering = {i.router for i in topology.interfaces if i.gateway and i.switch in public}
        if len(answering) < 2:
            return set()
        versions = {member.subnet_id: family(member.address) for member in members}
        passed: set[str] = set()
        for vip in topology.vips:
            subnet_ids = (id for id, version in versions.items() if version == family(vip))
            passed |= self._passed_from(subnet_ids, vip)
        return answering - passed if answering & passed else set()

    def _dead_ends(self, members: Collection[Member]) -> set[str]:
        """Return the foreign routers and switches that have no route to any member.

        Without the row on them, their packets for the VIP may still come to a router that can
        deliver them. The set is empty if some member's place is not known.
        """
        foreign = {*self._foreign_routers, *self._foreign_switches.values()}
        if not foreign:
            return set()
        homes = {m.ip: self.home_of(m) for m in {m.subnet_id: m for m in members}.values()}
        targets = [(ip, home) for ip, home in homes.items() if home]
        if not targets or len(targets) < len(homes):
            return set()
        return foreign - self._leading(targets)

    def _leading(self, targets: Collection[tuple[str, Place]]) -> set[str]:
        """Return the foreign routers and switches whose packets arrive at one of the targets."""
        return self._ending(RouteEnd.ARRIVES, targets)

    def _capturing(self) -> set[str]:
        """Return the foreign routers and switches that send a VIP or its floating IP elsewhere."""
        return self._ending(RouteEnd.ELSEWHERE, self._fronts)

    def _ending(self, end: RouteEnd, targets: Collection[tuple[str, Place]]) -> set[str]:
        """Return the foreign routers and switches whose packet for some target has this end."""
        return {
            router
            for router in self._foreign_routers
            if any(self.from_router(router, *each) is end for each in targets)
        } | {
            switch
            for id, switch in self._foreign_switches.items()
            if any(self.from_subnet(id, *each) is end for each in targets)
        }
