"""Healthy load balancers of many shapes, and the changes that a provider must manage on them."""

import copy
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tools.lib.client import Cloud, LoadBalancer, Vm, eventually, ovsdb, specs, who_answers
from tools.lib.sandbox.octavia_hosts import REFERENCE
from tools.lib.sandbox.rest import Api
from tools.lib.sandbox.settings import RELEASE
from tools.lib.sandbox.shell import sh

T = TypeVar("T")
R = TypeVar("R")


def each(action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(action, items))


@dataclass
class Tenant:
    """A load balancer whose pool "web" serves TCP port 80, whatever else it has."""

    name: str
    lb: LoadBalancer
    floating_ip: str | None = None
    others: list[tuple[str, int]] = field(default_factory=list)  # protocols and ports
    serving: set[str] = field(default_factory=lambda: {"web1", "web2"})
    client: Vm | None = None  # if not the site's own

    @property
    def vips(self) -> list[str]:
        return [self.lb.vip, *self.lb.additional_vips]

    @property
    def fronts(self) -> list[tuple[str, str, int]]:
        return [
            (kind, vip, port) for vip in self.vips for kind, port in [("TCP", 80), *self.others]
        ]

    def through(self, octavia: Api) -> LoadBalancer:
        lb = copy.copy(self.lb)
        lb.octavia = octavia
        return lb


class Site:
    def __init__(self) -> None:
        cloud = self.cloud = Cloud()
        self.front = cloud.network("front", "10.0.1.0/24", "fd00:1::/64")
        self.back = cloud.network("back", "10.0.2.0/24", "fd00:2::/64")
        cloud.router("router", *self.front.subnets, *self.back.subnets, gateway=True)
        _ = cloud.open_group  # before the threads race to make it
        places = (
            ("web1", 1, 31),
            ("web2", 2, 32),
            ("web3", 2, 33),
            ("web4", 1, 34),
            ("client", 1, 35),
        )
        self.web1, self.web2, self.web3, self.web4, self.client = each(self._boot, places)

    def _boot(self, place: tuple[str, int, int]) -> Vm:
        """No address begins with another, or the reference may report the wrong member's health."""
        name, network, host = place
        addresses = f"10.0.{network}.{host}", f"fd00:{network}::{host}"
        return self.cloud.vm(name, self.front if network == 1 else self.back, *addresses)

    def plain(self, name: str, *, monitored: bool = False, **fields: Any) -> Tenant:
        members = specs.member(self.web1), specs.member(self.web2)
        service = specs.service("web", *members, monitored=monitored)
        if monitored:  # a busy machine must not be taken for a dead member
            service["default_pool"]["healthmonitor"] |= {"delay": 5, "timeout": 5}
        return Tenant(name, self.cloud.load_balancer(self.front.v4, service, name=name, **fields))

    def on_provider_network(self) -> Tenant:
        """Its client is behind another router, which an owner on the VIP's port would mislead."""
        admin = Cloud("admin")
        away = self.cloud.network("away", "10.0.3.0/24")
        self.cloud.router("other", away.v4, gateway=True)
        service = specs.service("web", specs.member(self.web1), specs.member(self.web2))
        lb = admin.load_balancer(admin.public.v4, service, name="provider-network")
        # Old releases make the port without an owner; a newer one's is put back to that.
        admin.neutron.update(f"ports/{lb.vip_port_id}", device_owner="", device_id="")
        tenant = Tenant("provider-network", lb, client=self.cloud.vm("outsider", away))
        self.check(tenant)
        return tenant

    def healthy(self, maker: str) -> list[Tenant]:
        shapes = (self._floating, self._monitored, self._mixed, self._dual, self._v6, self._shared)
        tenants = each(lambda shape: shape(f"{maker}-{shape.__name__.strip('_')}"), shapes)
        each(self.check, tenants)
        return tenants

    def check(self, tenant: Tenant) -> None:
        for vip in tenant.vips:
            self._answers(vip, 80, tenant.serving, tenant.client or self.client)
        for protocol, vip, port in tenant.fronts:
            if (protocol, port) in tenant.others:
                eventually(lambda: self._reaches(protocol, vip, port), True)  # noqa: B023
        if tenant.floating_ip:
            self._answers(tenant.floating_ip, 80, tenant.serving, None)

    def grow(self, tenant: Tenant, vm: Vm, octavia: Api) -> None:
        """Put one more server behind the port that is under traffic."""
        lb = tenant.through(octavia)
        for vip in tenant.vips:
            lb.add_member("web", specs.member(vm, 6 if ":" in vip else 4))
        tenant.serving.add(vm.name)
        self.check(tenant)

    def extend(self, tenant: Tenant, first: Api, second: Api) -> None:
        """Open another port through one API, and close it through the other."""
        one, other = tenant.through(first), tenant.through(second)
        one.add_listener(specs.listener("extra", 8443), pool="web")
        self._answers(one.vip, 8443, tenant.serving, self.client)
        other.remove("extra")
        assert ovsdb.endpoint(one.vip, 8443) not in ovsdb.backends(one.id), "the port is still open"

    def delete(self, tenant: Tenant, octavia: Api) -> None:
        tenant.through(octavia).delete()
        names = self.cloud.ports(self.front).values()
        left = [*ovsdb.rows(tenant.lb.id), *(name for name in names if tenant.lb.id in name)]
        assert not left, f"left behind: {left}"

    def _answers(self, address: str, port: int, names: set[str], source: Vm | None) -> None:
        eventually(lambda: who_answers(address, port, source=source), names)

    def _reaches(self, protocol: str, address: str, port: int) -> bool:
        names = who_answers(address, port, source=self.client, protocol=protocol)
        return bool(names) and "!lost" not in names

    def _floating(self, name: str, *, monitored: bool = False) -> Tenant:
        tenant = self.plain(name, monitored=monitored)
        tenant.floating_ip = self.cloud.floating_ip(tenant.lb.vip_port_id).address
        return tenant

    def _monitored(self, name: str) -> Tenant:
        tenant = self._floating(name, monitored=True)
        # A server that asked for the probes' source too early has learned the wrong MAC address.
        for vm in self.web1, self.web2:
            sh("ip", "-n", vm.name, "neigh", "flush", "all")
        return tenant

    def _mixed(self, name: str) -> Tenant:
        tenant = self.plain(name)
        tenant.lb.add_listener(specs.listener("dns-listener", 53, "UDP"))
        persistence = {"type": "SOURCE_IP", "persistence_timeout": 30}
        algorithm = "SOURCE_IP_PORT" if RELEASE <= "2025.1" else "SOURCE_IP"  # refused then
        pool = specs.pool("dns", "UDP", lb_algorithm=algorithm, session_persistence=persistence)
        tenant.lb.add_pool(pool, "dns-listener")
        tenant.lb.add_member("dns", specs.member(self.web2))
        tenant.others.append(("UDP", 53))
        return tenant

    def _dual(self, name: str) -> Tenant:
        members = [specs.member(vm, version) for vm in (self.web1, self.web2) for version in (4, 6)]
        service = specs.service("web", *members)
        lb = self.cloud.load_balancer(self.front.v4, service, also_on=self.front.v6, name=name)
        return Tenant(name, lb)

    def _v6(self, name: str) -> Tenant:
        service = specs.service("web", specs.member(self.web1, 6), specs.member(self.web2, 6))
        return Tenant(name, self.cloud.load_balancer(self.front.v6, service, name=name))

    def _shared(self, name: str) -> Tenant:
        """On the user's own port, with a second listener, a disabled one and a disabled member."""
        if RELEASE <= "2025.1" and name.startswith(REFERENCE):  # it failed on such a port then
            tenant = self.plain(name)
        else:
            tenant = self.plain(name, vip_port_id=self.cloud.port(name, self.front)["id"])
        tenant.lb.add_listener(specs.listener("second", 81), pool="web")
        if RELEASE != "2024.1":  # beside such a listener, 6.0.1 leaves each new member pending
            tenant.lb.add_listener(specs.listener("closed", 82, admin_state_up=False), pool="web")
        tenant.lb.add_member("web", specs.member(self.client, admin_state_up=False))
        tenant.others.append(("TCP", 81))
        return tenant
