"""The routers. Neutron takes seconds for each change, so a topology is made out of the last one."""

import random
from collections.abc import Callable
from functools import partial

from tests.topologies.ground import TENANTS, Ground
from tools.lib.client import Router, Subnet

Step = tuple[str, Callable[[], object]]


class Wiring:
    def __init__(self, ground: Ground) -> None:
        self._ground = ground
        self._routers: dict[str, Router] = {
            f"{user}/{number}": ground.clouds[user].router(f"{user}/{number}")
            for user in (*TENANTS, "landlord")
            for number in range(2 if user in TENANTS else 1)
        }
        self.plugs: list[tuple[str, Subnet]] = []
        self._gateways: list[str] = []
        self._routes: dict[str, dict[str, str]] = {}

    def __str__(self) -> str:
        return "; ".join(
            f"{name}: {cidrs}{' gateway' * (name in self._gateways)} {self._routes.get(name, '')}"
            for name in self._routers
            if (cidrs := [subnet.cidr for each, subnet in self.plugs if each == name])
        )

    def rewire(self, chance: random.Random) -> list[Step]:
        """Choose a topology, and return the steps that lead to it."""
        plugs = self._choose_plugs(chance)
        used = dict.fromkeys(name for name, _ in plugs)
        gateways = [name for name in used if chance.random() < 0.65]
        gateways += [name for name in self._gateways if name not in used]
        public = self._ground.plots["public"].network
        removals: list[Step] = [
            (f"{name} leaves {subnet.cidr}", partial(self._routers[name].unplug, subnet))
            for name, subnet in self.plugs
            if (name, subnet) not in plugs
        ]
        others: list[Step] = [
            (f"{name} joins {subnet.cidr}", partial(self._plug, name, subnet))
            for name, subnet in plugs
            if (name, subnet) not in self.plugs
        ]
        others += [
            (f"{name}'s gateway", partial(router.set_gateway, public if name in gateways else None))
            for name, router in self._routers.items()
            if (name in gateways) != (name in self._gateways)
        ]
        for steps in removals, others:
            chance.shuffle(steps)
        self.plugs, self._gateways = plugs, gateways
        routing = "static routes", partial(self._add_routes, chance)
        return [("no static routes", self._drop_routes), *removals, *others, routing]

    def _choose_plugs(self, chance: random.Random) -> list[tuple[str, Subnet]]:
        plots = [plot for plot in self._ground.plots.values() if plot.owner != "admin"]
        homes = [
            (f"{plot.owner}/{int(plot.owner in TENANTS and chance.random() < 0.2)}", plot)
            for plot in plots
            if chance.random() < 0.9
        ]
        guests = dict.fromkeys(name for name, plot in homes if plot.owner in TENANTS)
        homes += [(name, self._ground.plots["shared"]) for name in guests if chance.random() < 0.5]
        return [
            (name, subnet)
            for name, plot in homes
            for subnet in plot.network.subnets
            if subnet.version == 4 or chance.random() < 0.8
        ]

    def _plug(self, name: str, subnet: Subnet) -> None:
        guest = subnet in self._ground.plots["shared"].network.subnets and "landlord" not in name
        self._routers[name].plug(subnet, as_gateway=not guest)

    def _drop_routes(self) -> None:
        while self._routes:
            self._routers[self._routes.popitem()[0]].set_routes({})

    def _add_routes(self, chance: random.Random) -> None:
        """Through the shared network, to the ranges that only one project uses."""
        plots, neutron = self._ground.plots, self._ground.clouds["admin"].neutron
        hops = {
            (port["device_id"], 6 if ":" in each["ip_address"] else 4): each["ip_address"]
            for port in neutron.find("ports", network_id=plots["shared"].network.id)
            for each in port["fixed_ips"]
        }
        unique = {subnet for user in TENANTS for subnet in plots[f"{user}-1"].network.subnets}
        for name, router in self._routers.items():
            routes = {
                subnet.cidr: hops[self._routers[other].id, subnet.version]
                for other, subnet in self.plugs
                if other != name and subnet in unique
                if {(x.id, subnet.version) for x in (router, self._routers[other])} <= hops.keys()
            }
            if routes and chance.random() < 0.75:
                router.set_routes(routes)
                self._routes[name] = routes
