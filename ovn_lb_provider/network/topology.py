"""The switches, routers and routes around a load balancer, which decide where it is attached.

A *switch* is OVN's logical switch for a Neutron network. *Foreign* means of another project.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ovn_lb_provider.nbformat import keys


class Place(NamedTuple):
    """The subnet and the switch that an address is on."""

    subnet_id: str
    switch: str

    @property
    def network_id(self) -> str:
        return self.switch.removeprefix(keys.NEUTRON_PREFIX)


class Route(NamedTuple):
    prefix: str
    nexthop: str | None = None  # None: the prefix is on the switch itself
    switch: str | None = None
    external: bool = False  # the default route of a router's gateway


@dataclass(frozen=True, slots=True)
class Interface:
    """A router's port on a switch."""

    router: str
    switch: str
    subnet_ids: frozenset[str]
    networks: tuple[str, ...]  # its addresses, with their prefix lengths
    gateway: bool = False
    pinned: bool = False  # to gateway chassis

    @property
    def addresses(self) -> list[str]:
        return [network.partition("/")[0] for network in self.networks]


@dataclass(frozen=True)
class Topology:
    """The part of the cloud near one load balancer. What is not listed no longer exists."""

    vips: Mapping[str, Place] = field(default_factory=dict)  # by address
    floating_ips: Mapping[str, Place] = field(default_factory=dict)  # on their external networks
    subnets: Mapping[str, str] = field(default_factory=dict)  # id to switch
    switches: frozenset[str] = frozenset()
    provider_switches: frozenset[str] = frozenset()
    routers: frozenset[str] = frozenset()
    interfaces: tuple[Interface, ...] = ()
    static_routes: Mapping[str, tuple[Route, ...]] = field(default_factory=dict)  # by router
    host_routes: Mapping[str, tuple[Route, ...]] = field(default_factory=dict)  # by subnet
    foreign: frozenset[str] = frozenset()  # the subnets of other projects

    @property
    def vip_switches(self) -> set[str]:
        return {place.switch for place in self.vips.values()}

    @property
    def foreign_switches(self) -> dict[str, str]:
        """By subnet id, the switches of foreign subnets, except those with a VIP or its floating
        IP.
        """
        own = {place.switch for place in (*self.vips.values(), *self.floating_ips.values())}
        found = {id: self.subnets[id] for id in self.foreign & self.subnets.keys()}
        return {id: switch for id, switch in found.items() if switch not in own}

    @property
    def routed_networks(self) -> set[str]:
        """The ids of the networks whose gateways and host routes decide where a row belongs.

        There are none if the project shares no router or network, and the VIP is on no provider
        network.
        """
        shared = any(i.subnet_ids & self.foreign for i in self.interfaces if not i.gateway)
        matter = shared or self.foreign_switches or self.vip_switches & self.provider_switches
        switches = self.subnets.values() if matter else ()
        return {switch.removeprefix(keys.NEUTRON_PREFIX) for switch in switches}

    def is_public(self, place: Place) -> bool:
        """Whether the place is on one of the operator's provider networks."""
        return place.switch in self.provider_switches and place.subnet_id in self.foreign

    def routers_on(self, subnet_id: str) -> set[str]:
        """Return the routers with an interface on the subnet. Gateway ports do not count."""
        return {i.router for i in self.interfaces if not i.gateway and subnet_id in i.subnet_ids}


@dataclass(frozen=True, slots=True)
class Nat:
    """A floating IP, as the ``NAT`` row that Neutron wrote for it."""

    uuid: str
    floating_ip_id: str
    address: str
    distributed: bool  # has external_mac
    bound: bool  # has logical_port, so Neutron distributes it once the port is up
    member: tuple[str, str] = ("", "")  # the subnet and the address that it leads to
    inherited: bool = False  # nobody here saw it become distributed
