"""Finding, creating and deleting probe ports.

A *probe port* is the Neutron port whose address, the *source*, OVN's health probes on a subnet come
from. A project has one on a subnet, for all its load balancers with a monitored member there. A
load balancer *uses* the port if its rows' ``ip_port_mappings`` name the source.

Each *prober*, the service that sends HTTP and similar probes, has probe ports of its own: one for
each project and subnet. A load balancer uses those if the probers probe a member of it there.

No transaction spans Neutron and OVN, so both sides check afterwards: whoever commits a mapping then
checks that the port is still there, and whoever deletes the port then checks that nobody has
started to use it.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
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
    """Return the project's ports for OVN's probes on these subnets, by subnet id.

    If a subnet has several, the oldest is returned, so that all processes agree on one. A
    ``project_id`` of None means any project.
    """
    found = (port for port in reversed(lookup.probing(subnet_ids, deadline)) if port.is_ovns_source)
    return {str(port.probes): port for port in found if project_id in (None, port.project_id)}


def find_for_probers(
    lookup: PortLookup, members: Mapping[str, Port], deadline: Deadline
) -> dict[tuple[str, str], Port]:
    """Return the probers' ports beside some members' ports, by subnet id and prober id.

    ``members`` has a member's port for each subnet id. Only ports of the same project count.
    """
    return {
        (port.probes, port.prober): port
        for port in lookup.probing(members, deadline)
        if port.probes and port.prober and port.project_id == members[port.probes].project_id
    }


def create_for_prober(
    lookup: PortLookup, member: Port, subnet_id: str, prober_id: str, host: str, deadline: Deadline
) -> Port:
    """Create the prober's port beside a member's port and return it, or return one just made.

    The port is bound to the prober's ``host``. Its security group admits nothing, and is not the
    tenant's, so it keeps the tenant from deleting no group.
    """
    about = "Lets the load balancers' probers send, and admits nothing."
    group_id = lookup.neutron.own_security_group(neutron_ports.PROBER_GROUP, about, deadline)
    fields = {
        "network_id": member.network_id,
        "project_id": member.project_id,
        "fixed_ips": [{"subnet_id": subnet_id}],
        "port_security_enabled": True,
        "security_groups": [group_id],
        "binding:host_id": host,
        **neutron_ports.prober_identity(member.project_id, subnet_id, prober_id),
    }
    try:
        return _create(lookup.neutron, fields, deadline)
    except rest.Refused:
        found = find_for_probers(lookup, {subnet_id: member}, deadline)
        if made_meanwhile := found.get((subnet_id, prober_id)):
            return made_meanwhile
        raise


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
            if not (ports := [port for port in ports if sources.isdisjoint(_offered(port))]):
                break
        idle += ports
    return idle


def users(lookup: PortLookup, port: Port, deadline: Deadline) -> list[str]:
    """Return the ids of the load balancers that use the probe port."""
    return [id for id, sources in _uses(lookup, [port], deadline) if sources & _offered(port)]


def _offered(port: Port) -> set[str]:
    """Return what rows know the probe port by: its addresses, or for a prober's, its project."""
    return set(port.addresses) if port.is_ovns_source else {port.project_id}


def _uses(
    lookup: PortLookup, ports: list[Port], deadline: Deadline
) -> Iterator[tuple[str, set[str]]]:
    """Yield each load balancer that may use one of a subnet's probe ports, with its sources."""
    place = Place(ports[0].probes or "", keys.NEUTRON_PREFIX + ports[0].network_id)
    nb, ids = lookup.nb, list[str]()
    if for_ovn := [port for port in ports if port.is_ovns_source]:
        subnet = lookup.subnets.by_id([place.subnet_id], deadline) if nb.on_demand else {}
        shared = {port.project_id for port in for_ovn} != {x.project_id for x in subnet.values()}
        addresses = {address for port in for_ovn for address in port.addresses}
        ids += subnet_users.probing_from(nb, place, addresses, deadline, shared=shared)
    if projects := {port.project_id for port in ports if not port.is_ovns_source}:
        ids += subnet_users.needing_probers(nb, place.subnet_id, projects, deadline)
    for id in dict.fromkeys(ids):
        yield id, _sources(id, nb.read(id, deadline), place.subnet_id)


def _sources(id: str, rows: Rows, subnet_id: str) -> set[str]:
    """Return the sources that load balancer ``id`` uses on the subnet.

    Its project stands for the probers' ports. If its rows are damaged, the sources on all subnets
    are returned, so that no port in use is deleted.
    """
    decoded = decode(id, rows)
    if decoded.balancer and not decoded.damage:
        probes = (m.probe for m in decoded.balancer.members() if m.subnet_id == subnet_id)
        return {probe.source or probe.project_id for probe in probes if probe}
    mapped = {p.source for x in rows for p in keys.parse_mappings(x.ip_port_mappings).values()}
    return mapped | {row.external_ids.get(keys.PROJECT, "") for row in rows}
