"""Handles on Neutron's objects and on VMs; Cloud makes them."""

from dataclasses import dataclass

from tools.lib.sandbox import services, vms
from tools.lib.sandbox.rest import Api


@dataclass(frozen=True)
class Subnet:
    id: str
    network_id: str
    cidr: str

    @property
    def version(self) -> int:
        return 6 if ":" in self.cidr else 4


@dataclass(frozen=True)
class Network:
    id: str
    subnets: tuple[Subnet, ...]

    def subnet(self, version: int) -> Subnet:
        for subnet in self.subnets:
            if subnet.version == version:
                return subnet
        raise LookupError(f"network {self.id} has no IPv{version} subnet")

    @property
    def v4(self) -> Subnet:
        return self.subnet(4)

    @property
    def v6(self) -> Subnet:
        return self.subnet(6)


@dataclass(frozen=True)
class Router:
    neutron: Api
    id: str

    def plug(self, subnet: Subnet, *, as_gateway: bool = True) -> None:
        """Add an interface. Only a subnet's first router can take its gateway address."""
        interface = {"subnet_id": subnet.id}
        if not as_gateway:
            fixed_ips = [interface]
            port = self.neutron.create("ports", network_id=subnet.network_id, fixed_ips=fixed_ips)
            interface = {"port_id": port["id"]}
        self.neutron.put(f"routers/{self.id}/add_router_interface", interface)

    def unplug(self, subnet: Subnet) -> None:
        self.neutron.put(f"routers/{self.id}/remove_router_interface", {"subnet_id": subnet.id})

    def set_routes(self, nexthops: dict[str, str]) -> None:
        routes = [{"destination": prefix, "nexthop": hop} for prefix, hop in nexthops.items()]
        self.neutron.update(f"routers/{self.id}", routes=routes)

    def set_gateway(self, network: Network | None) -> None:
        gateway = {"network_id": network.id} if network else {}
        self.neutron.update(f"routers/{self.id}", external_gateway_info=gateway)


@dataclass(frozen=True)
class FloatingIp:
    neutron: Api
    id: str
    address: str

    def move_to(self, port_id: str | None) -> None:
        self.neutron.update(f"floatingips/{self.id}", port_id=port_id)


@dataclass(frozen=True)
class Vm:
    """Answers with its name on TCP and UDP ports 80 and 8080."""

    name: str
    port_id: str
    network: Network
    addresses: tuple[str, ...]

    def address(self, version: int = 4) -> str:
        return next(each for each in self.addresses if (":" in each) == (version == 6))

    @property
    def host(self) -> str:
        return vms.host_of(self.name)

    @property
    def inside(self) -> list[str]:
        """What to put before a command so that it runs in the VM."""
        return vms.inside(self.name)

    def move_to(self, host: str) -> None:
        """As an evacuation does."""
        self.unplug()
        vms.plug(self.port_id, self.name, host=host)

    def stop(self) -> None:
        """Stop the server. The VM stays up, and refuses connections."""
        services.kill(f"vm-{self.name}")

    def start(self) -> None:
        services.start(f"vm-{self.name}")

    def unplug(self) -> None:
        vms.unplug(self.name)
