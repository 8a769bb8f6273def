"""Finding, creating and deleting probe ports.

A *probe port* is the Neutron port whose address, the *source*, OVN's health probes on a subnet come
from. A project has one on a subnet, for all its load balancers with a monitored member there. A
load balancer *uses* the port if its rows' ``ip_port_mappings`` name the source.

No transaction spans Neutron and OVN, so both sides check afterwards: whoever commits a mapping then
checks that the port is still there, and whoever deletes the port then checks that nobody has
started to use it.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from ovn_lb_provider.clients import rest
from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Unknown
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.network import neutron_ports
from ovn_lb_provider.network.neutron_ports import Port
from ovn_lb_provider.network.topology import Place
from ovn_lb_provider.ovsdb import subnet_users
from ovn_lb_provider.ports.lookup import PortLookup


def find(
    lookup: PortLookup, project_id: str | None, subnet_ids: Collection[str], deadline: Deadline
) -> dict[str, Port]:
    """Return the project's probe ports on these subnets, by subnet id. None means any project.

    If a subnet has several, the oldest is returned, so that all processes agree on one.
    """
    found = reversed(lookup.probing(subnet_ids, deadline))
    return {str(port.probes): port for port in found if project_id in (None, port.project_id)}


def create(
    lookup: PortLookup, project_id: str, network_id: str, subnet_id: str, deadline: Deadline
) -> Port:
    """Create a probe port on the subnet and return it, or return one that the project just got.

    The port asks for the MAC address that OVN's probes come from. Until the flows of a new monitor
    are in, a member that resolves the source is given the port's own MAC address. If that is
    another address, the member sends its answers there and is marked down.

    Only one port of a network can have that MAC address. So if Neutron refuses it, the port is made
    without it and without a device id: OVN then does not answer for the port at all.
    """
    name = neutron_ports.probe_name(subnet_id)
    name_taken = any(port.name == name for port in lookup.probing([subnet_id], deadline))
    fields = {
        "name": neutron_ports.probe_name(subnet_id, project_id) if name_taken else name,
        "network_id": network_id,
        "project_id": project_id,
        "fixed_ips": [{"subnet_id": subnet_id}],
        "admin_state_up": True,
        "port_security_enabled": False,
        **neutron_ports.probe_identity(subnet_id),
    }
    if mac := lookup.nb.probe_mac():
        try:
            return _create(lookup.neutron, fields | {"mac_address": mac}, deadline)
        except rest.Refused:
            if made_meanwhile := find(lookup, project_id, [subnet_id], deadline):
                return made_meanwhile[subnet_id]
            fields["device_id"] = ""
    return _create(lookup.neutron, fields, deadline)


def _create(neutron: Neutron, fields: dict[str, Any], deadline: Deadline) -> Port:
    """Create the port and return it. A 404 raises ``Unknown``, so that the caller tries again.

    A member's port has just been seen on the subnet, so a 404 is not taken for a refusal.
    """
    try:
        return neutron.create_port(deadline, **fields)
    except rest.NotFound as error:
        raise Unknown(str(error)) from error


def all_exist(lookup: PortLookup, port_ids: Collection[str], deadline: Deadline) -> bool:
    return len(lookup.by_id(port_ids, deadline)) == len(port_ids)


def release(
    lookup: PortLookup, port: Port, deadline: Deadline, remap: Callable[[str], None]
) -> bool:
    """Delete the port unless a load balancer uses it, and return whether it was deleted.

    ``remap`` is called with the id of each load balancer that started to use the port during the
    deletion, and so needs another.
    """
    lookup.nb.catch_up(deadline)
    if users(lookup, port, deadline):
        return False
    try:
        lookup.delete(port.id, deadline)
    finally:  # the port may be gone even if the request failed
        lookup.nb.catch_up(again := deadline.renewed())
        for id in users(lookup, port, again):
            remap(id)
    return True


def unused(lookup: PortLookup, subnet_ids: Collection[str], deadline: Deadline) -> list[Port]:
    """Return the probe ports on these subnets, of any project, that no load balancer uses.

    It reads the rows once for all ports of a subnet, since a shared one has a port for each of many
    projects.
    """
    if not (found := lookup.probing(subnet_ids, deadline)):
        return []
    lookup.nb.catch_up(deadline)
    idle = []
    for subnet_id in {port.probes for port in found}:
        ports = [port for port in found if port.probes == subnet_id]
        for _, sources in _uses(lookup, ports, deadline):
            if not (ports := [port for port in ports if sources.isdisjoint(port.addresses)]):
                break
        idle += ports
    return idle


def users(lookup: PortLookup, port: Port, deadline: Deadline) -> list[str]:
    """Return the ids of the load balancers that use the probe port."""
    return [id for id, sources in _uses(lookup, [port], deadline) if sources & set(port.addresses)]


def _uses(
    lookup: PortLookup, ports: list[Port], deadline: Deadline
) -> Iterator[tuple[str, set[str]]]:
    """Yield each load balancer that may use one of a subnet's probe ports, with its sources."""
    place = Place(ports[0].probes or "", keys.NEUTRON_PREFIX + ports[0].network_id)
    subnet = lookup.subnets.by_id([place.subnet_id], deadline) if lookup.nb.on_demand else {}
    shared = {port.project_id for port in ports} != {x.project_id for x in subnet.values()}
    addresses = {address for port in ports for address in port.addresses}
    for id in subnet_users.probing_from(lookup.nb, place, addresses, deadline, shared=shared):
        yield id, _sources(id, lookup.nb.read(id, deadline), place.subnet_id)


def _sources(id: str, rows: Rows, subnet_id: str) -> set[str]:
    """Return the sources that load balancer ``id`` uses on the subnet.

    If its rows are damaged, the sources on all subnets are returned, so that no port in use is
    deleted.
    """
    decoded = decode(id, rows)
    if decoded.balancer and not decoded.damage:
        members = decoded.balancer.members()
        return {m.probe.source for m in members if m.probe and m.subnet_id == subnet_id}
    return {p.source for row in rows for p in keys.parse_mappings(row.ip_port_mappings).values()}
