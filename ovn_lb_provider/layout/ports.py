"""The Neutron ports that we make, and how to prove that a port is one of them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

VIP_OWNER = "ovn-lb:vip"
PROBE_OWNER = "ovn-lb-hm:distributed"
LEGACY_PROBE_OWNER = "network:distributed"

_VIP_NAME = re.compile(r"ovn-lb-vip-(additional-\d+-)?(?P<id>.+)")
_PROBE_PREFIX = "ovn-lb-hm-"


def vip_name(balancer_id: str, position: int) -> str:
    """The main VIP has position 0."""
    return f"ovn-lb-vip-{f'additional-{position}-' if position else ''}{balancer_id}"


def vip_identity(balancer_id: str) -> dict[str, str]:
    """These keep Nova from attaching the port to a server."""
    return {"device_owner": VIP_OWNER, "device_id": f"lb-{balancer_id}"}


def probe_name(subnet_id: str) -> str:
    return _PROBE_PREFIX + subnet_id


def probe_identity(subnet_id: str) -> dict[str, str]:
    """These make Neutron write the port as a localport."""
    return {"device_owner": PROBE_OWNER, "device_id": probe_name(subnet_id)}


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

    @property
    def vip_of(self) -> str | None:
        """The load balancer that we made this port for. Older releases set no owner."""
        match = _VIP_NAME.fullmatch(self.name)
        return match["id"] if match and self.device_owner in (VIP_OWNER, "") else None

    @property
    def probes(self) -> str | None:
        """The subnet that we made this port to probe."""
        subnet_id = self.name.removeprefix(_PROBE_PREFIX)
        ours = subnet_id != self.name and self.device_owner in (PROBE_OWNER, LEGACY_PROBE_OWNER)
        return subnet_id if ours else None

    def address_on(self, subnet_id: str) -> str | None:
        return next((ip for ip, subnet in self.addresses.items() if subnet == subnet_id), None)
