"""The Neutron ports that we make, and how to prove that a port is one of them.

A *VIP port* holds a VIP's address. A *probe port* holds the address that health probes come from:
OVN's own, or those of one *prober*, the service that sends HTTP and similar probes.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

VIP_OWNER = "ovn-lb:vip"
VIP_OWNERS = (VIP_OWNER, "")  # see ``vip_identity``
PROBE_OWNER = "ovn-lb-hm:distributed"
LEGACY_PROBE_OWNER = "network:distributed"
PROBER_OWNER = "ovn-lb:prober"
PROBE_OWNERS = (PROBE_OWNER, LEGACY_PROBE_OWNER, PROBER_OWNER)
PROBER_GROUP = "ovn-lb-prober"  # the name of the security group of all probers' ports

_VIP_NAME = re.compile(r"ovn-lb-vip-(additional-\d+-)?(?P<id>.+)")
_PROBE_PREFIX = "ovn-lb-hm-"
_PROBER_PREFIX = "ovn-lb-prober-"


def vip_name(balancer_id: str, position: int) -> str:
    """Return the name of a VIP's port. The main VIP has position 0."""
    return f"ovn-lb-vip-{f'additional-{position}-' if position else ''}{balancer_id}"


def vip_named(name: str) -> str | None:
    """Return the id of the load balancer in a VIP port's name, or None for any other name."""
    return match["id"] if (match := _VIP_NAME.fullmatch(name)) else None


def vip_identity(balancer_id: str, *, owned: bool = True) -> dict[str, str]:
    """Return a VIP port's device owner and id. The id keeps Nova from giving it to a server.

    Neutron tells OVN the addresses of a port that is ``owned``. Where OVN believes them, it sends
    the VIP's traffic to that port, which leads nowhere, and not to the router that serves the VIP.
    """
    return {"device_owner": VIP_OWNER if owned else "", "device_id": f"lb-{balancer_id}"}


def probe_name(subnet_id: str, project_id: str | None = None) -> str:
    """Return the name of a subnet's probe port.

    ovn-octavia-provider expects one port of the plain name, so further ones add their project's id.
    """
    return _PROBE_PREFIX + subnet_id + (f"_{project_id}" if project_id else "")


def probed_subnet(name: str) -> str | None:
    """Return the id of the subnet in a probe port's name, or None for any other name."""
    return name[len(_PROBE_PREFIX) :].partition("_")[0] if name.startswith(_PROBE_PREFIX) else None


def probe_identity(subnet_id: str) -> dict[str, str]:
    """Return a probe port's device owner and id, which make Neutron write it as a localport."""
    return {"device_owner": PROBE_OWNER, "device_id": probe_name(subnet_id)}


def prober_device(prober_id: str) -> str:
    """Return the device id of a prober's ports."""
    return _PROBER_PREFIX + prober_id


def prober_of(device_owner: str, device_id: str) -> str | None:
    """Return the id of the prober that a port with these fields belongs to, or None."""
    is_ours = device_owner == PROBER_OWNER and device_id.startswith(_PROBER_PREFIX)
    return device_id.removeprefix(_PROBER_PREFIX) if is_ours else None


def prober_identity(project_id: str, subnet_id: str, prober_id: str) -> dict[str, str]:
    """Return the name, device and MAC address of a prober's port in one project and subnet.

    The MAC address is always the same, so that Neutron refuses a second such port.
    """
    digest = hashlib.sha256(f"{project_id} {subnet_id} {prober_id}".encode()).digest()
    return {
        "name": f"{probe_name(subnet_id)}_prober_{prober_id}",
        "device_owner": PROBER_OWNER,
        "device_id": prober_device(prober_id),
        "mac_address": f"fa:{digest[:5].hex(':')}",
    }


class Rule(NamedTuple):
    """A security group's rule for incoming traffic."""

    version: int
    protocol: str | None  # a name or a number
    ports: range
    from_group: str | None  # the id of the only group whose ports it admits
    from_prefix: str | None = None  # the only CIDR that it admits


class Group(NamedTuple):
    """A security group, with its rules for incoming traffic."""

    stateful: bool
    rules: tuple[Rule, ...]


@dataclass(frozen=True, slots=True)
class Port:
    id: str
    name: str
    network_id: str
    project_id: str
    device_owner: str
    device_id: str
    enabled: bool
    created_at: str
    addresses: Mapping[str, str]  # each with the id of its subnet
    active: bool = True  # a server is behind it
    security_groups: tuple[str, ...] | None = None  # None: port security is off
    qos_policy_id: str | None = None
    host: str | None = None  # where Neutron wants it bound
    bare_metal: bool = False

    @property
    def is_neutrons(self) -> bool:
        """Whether the port is a router's, a floating IP's or DHCP's, so that no server is behind
        it.
        """
        return self.device_owner.startswith("network:")

    @property
    def vip_of(self) -> str | None:
        """The id of the load balancer if this is a VIP port of ours, else None.

        Older releases set no device owner.
        """
        return vip_named(self.name) if self.device_owner in VIP_OWNERS else None

    @property
    def probes(self) -> str | None:
        """The id of the subnet if this is a probe port of ours, else None."""
        return probed_subnet(self.name) if self.device_owner in PROBE_OWNERS else None

    @property
    def prober(self) -> str | None:
        """The id of the prober if this is a prober's probe port, else None."""
        return prober_of(self.device_owner, self.device_id)

    @property
    def is_ovns_source(self) -> bool:
        """Whether this is a probe port for OVN's own probes."""
        return bool(self.probes) and self.device_owner != PROBER_OWNER

    def address_on(self, subnet_id: str) -> str | None:
        return next((ip for ip, subnet in self.addresses.items() if subnet == subnet_id), None)
