"""What all topologies have: three projects' networks and the provider network, each with a VM."""

from dataclasses import dataclass

from tools.lib.client import Cloud, Network, Vm

TENANTS = ("demo", "neighbour")
# Both tenants use one range, so a VIP can have the address of the other's server.
_NETWORKS = {
    "demo-1": ("demo", "10.8.1.0/24", "fd08:1::/64"),
    "demo-2": ("demo", "10.8.2.0/24"),
    "neighbour-1": ("neighbour", "10.8.3.0/24", "fd08:3::/64"),
    "neighbour-2": ("neighbour", "10.8.2.0/24"),
    "shared": ("landlord", "10.8.4.0/24", "fd08:4::/64"),
}
TWINS = {"demo-2": "neighbour-2", "neighbour-2": "demo-2"}


@dataclass(frozen=True)
class Plot:
    name: str
    owner: str
    network: Network
    vm: Vm


class Ground:
    def __init__(self, lane: int = 0) -> None:
        self._lane = lane
        self.clouds = {user: Cloud(user) for user in (*TENANTS, "landlord", "admin")}
        self.plots: dict[str, Plot] = {}
        for host, (name, (owner, *cidrs)) in enumerate(_NETWORKS.items(), 11):
            network = self.clouds[owner].network(name, *cidrs)
            addresses = [cidr.partition("/")[0].removesuffix("0") + str(host) for cidr in cidrs]
            self._settle(name, owner, network, *addresses)
        self._settle("public", "admin", self.clouds["admin"].public)
        for name in "shared", "public":
            plot = self.plots[name]
            self.clouds[plot.owner].share(plot.network, *map(self.clouds.get, TENANTS))

    def _settle(self, name: str, owner: str, network: Network, *addresses: str) -> None:
        vm = self.clouds[owner].vm(f"on{self._lane}-{name}", network, *addresses)
        self.plots[name] = Plot(name, owner, network, vm)

    def close(self) -> None:
        for plot in self.plots.values():
            plot.vm.unplug()
