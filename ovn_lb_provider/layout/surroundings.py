"""The facts around a load balancer that decide its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Place(NamedTuple):
    subnet_id: str
    switch: str


@dataclass(frozen=True, slots=True)
class Interface:
    """A router's port on a switch."""

    router: str
    switch: str
    subnet_ids: frozenset[str]
    family: int | None  # of its first address
    gateway: bool = False
    pinned: bool = False  # to gateway chassis


@dataclass(frozen=True)
class Topology:
    """The part of the cloud near one load balancer. What is not listed no longer exists."""

    vip: Place | None = None
    subnets: Mapping[str, str] = field(default_factory=dict)  # id to switch
    switches: frozenset[str] = frozenset()
    provider_switches: frozenset[str] = frozenset()
    routers: frozenset[str] = frozenset()
    interfaces: tuple[Interface, ...] = ()


@dataclass(frozen=True, slots=True)
class Nat:
    """A floating IP, as Neutron wrote it."""

    uuid: str
    floating_ip_id: str
    address: str
    distributed: bool  # has external_mac
    bound: bool  # has logical_port, so Neutron distributes it once the port is up


@dataclass(frozen=True)
class Surroundings:
    # None: Neutron has not been asked where the VIP and the members are. Attachments then stay.
    topology: Topology | None = None
    floating_ips: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by VIP address
    member_nats: Mapping[tuple[str, str], Nat] = field(default_factory=dict)  # (subnet, address)
    hashes_ipv6: bool = False
    # The options of a row that the operator has asked for. None: they stay as they are.
    row_options: frozenset[str] | None = None
