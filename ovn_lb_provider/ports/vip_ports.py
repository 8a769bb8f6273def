"""Making and deleting the Neutron ports of VIPs. A port that the user supplied is only read.

Our own ports are recognised by their name, which holds the load balancer's id.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from ovn_lb_provider.clients import rest
from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import BadRequest, ProviderError
from ovn_lb_provider.model.addresses import canonical
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.network import neutron_ports
from ovn_lb_provider.network.neutron_ports import Port
from ovn_lb_provider.ports.lookup import PortLookup


@dataclass(frozen=True)
class Request:
    """What Octavia asks for one VIP."""

    network_id: str
    subnet_id: str
    address: str | None = None
    port_id: str | None = None  # a port that the user supplied
    owned: bool = True  # give the port a device owner; see ``neutron_ports.vip_identity``


@dataclass(frozen=True)
class Grant:
    """The port and the address that a VIP has got."""

    port_id: str
    address: str
    subnet_id: str
    network_id: str


def obtain(
    neutron: Neutron, id: str, project_id: str, position: int, request: Request, deadline: Deadline
) -> Grant:
    """Create a VIP's port, or read the one that the user supplied, and return port and address.

    ``id`` is the load balancer's. ``position`` is 0 for the main VIP, and counts the additional
    VIPs from 1.
    """
    if request.port_id:
        return _grant(neutron.port(request.port_id, deadline), request)
    name = neutron_ports.vip_name(id, position)
    fixed_ip = {"subnet_id": request.subnet_id} | (
        {"ip_address": request.address} if request.address else {}
    )
    try:
        port = neutron.create_port(
            deadline,
            name=name,
            network_id=request.network_id,
            fixed_ips=[fixed_ip],
            admin_state_up=True,
            project_id=project_id,
            **neutron_ports.vip_identity(id, owned=request.owned),
        )
    except rest.Refused as error:
        # A proxy may have repeated the request, whose first copy made the port.
        named = (
            neutron.ports(deadline, name=name, network_id=request.network_id)
            if error.status == 409
            else []
        )
        if not (ours := [each for each in named if each.vip_of == id]):
            raise
        port = ours[0]
    return _grant(port, request)


def _grant(port: Port, request: Request) -> Grant:
    """Return the port with the address that becomes the VIP. Raises if the port has no address.

    That is the requested address if the port has it, else its address on the requested subnet, else
    its first.
    """
    asked = request.address and canonical(request.address)
    address = asked if asked in port.addresses else port.address_on(request.subnet_id)
    if not (address := address or next(iter(port.addresses), None)):
        raise BadRequest(f"port {port.id} has no IP address; give it one, or choose a subnet")
    return Grant(port.id, address, port.addresses[address], port.network_id)


def require(lookup: PortLookup, balancer: Balancer, deadline: Deadline) -> None:
    """Raise if the port of any VIP is gone. Such a load balancer must not come back from ERROR."""
    ids = {vip.port_id for vip in balancer.vips}
    if missing := ids - {port.id for port in lookup.by_id(ids, deadline)}:
        raise ProviderError(f"its VIP port {min(missing)} is gone: delete it")


def disown(lookup: PortLookup, found: Iterable[Port], deadline: Deadline) -> None:
    """Clear the ports' device owner. On some networks, an owner keeps traffic from the VIP."""
    for port in found:
        lookup.update(port.id, deadline, device_owner="")


def delete(lookup: PortLookup, balancer: Balancer, deadline: Deadline) -> bool:
    """Delete the VIP ports that we made. Returns whether each VIP still had its port."""
    found = lookup.by_id([vip.port_id for vip in balancer.vips], deadline)
    _delete_ours(lookup, balancer.id, found, deadline)
    return len(found) == len(balancer.vips)


def delete_by_name(lookup: PortLookup, id: str, count: int, deadline: Deadline) -> bool:
    """Find the ports of load balancer ``id``'s ``count`` VIPs by name, and delete them if ours.

    Returns whether Neutron showed any. An empty answer is no proof, so the caller then searches
    again later.
    """
    names = [neutron_ports.vip_name(id, position) for position in range(count)]
    found = lookup.neutron.ports_by("name", names, deadline)
    _delete_ours(lookup, id, found, deadline)
    return bool(found)


def _delete_ours(lookup: PortLookup, id: str, found: list[Port], deadline: Deadline) -> None:
    """Delete those of the ports that we made for load balancer ``id``."""
    for port in found:
        if port.vip_of == id:
            lookup.delete(port.id, deadline)
