"""The whole life of the port that a subnet's probes come from.

One port serves every load balancer with a monitored member on the subnet, and no transaction spans
Neutron and OVN. So both sides look twice: whoever commits a mapping then checks that the port is
still there, and whoever deletes the port then checks that nobody has started to use it.
"""

from collections.abc import Callable, Collection

from ovn_lb_provider.clients import rest
from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.layout import keys, ports
from ovn_lb_provider.layout.decode import decode
from ovn_lb_provider.layout.ports import Port
from ovn_lb_provider.ovsdb.northbound import Northbound


def find(neutron: Neutron, subnet_ids: Collection[str], deadline: Deadline) -> dict[str, Port]:
    """By subnet. Of several, the oldest, so that all agree on one."""
    return {str(port.probes): port for port in reversed(every(neutron, subnet_ids, deadline))}


def every(neutron: Neutron, subnet_ids: Collection[str], deadline: Deadline) -> list[Port]:
    named = neutron.ports_by("name", [ports.probe_name(id) for id in subnet_ids], deadline)
    ours = [port for port in named if port.probes and port.address_on(port.probes)]
    return sorted(ours, key=lambda port: (port.created_at, port.id))


def create(
    neutron: Neutron, nb: Northbound, subnet_id: str, neighbour: Port, deadline: Deadline
) -> Port:
    """Make the port with the MAC address of OVN's probes, if the network has no such port yet.

    Until the flows of a new monitor are in, a member that asks for the probes' source is given
    the port's own MAC address. If that is another, it sends its answers there and is marked down.
    So a network's further ports get no device id: OVN then does not answer for them at all.
    """
    fields = {
        "name": ports.probe_name(subnet_id),
        "network_id": neighbour.network_id,
        "project_id": neighbour.project_id,
        "fixed_ips": [{"subnet_id": subnet_id}],
        "admin_state_up": True,
        "port_security_enabled": False,
        **ports.probe_identity(subnet_id),
    }
    if mac := nb.probe_mac():
        try:
            return neutron.create_port(deadline, **fields, mac_address=mac)
        except rest.Refused:
            if made_meanwhile := find(neutron, [subnet_id], deadline):
                return made_meanwhile[subnet_id]
            fields["device_id"] = ""
    return neutron.create_port(deadline, **fields)


def all_exist(neutron: Neutron, port_ids: Collection[str], deadline: Deadline) -> bool:
    return len(neutron.ports_by("id", port_ids, deadline)) == len(port_ids)


def release(
    neutron: Neutron, nb: Northbound, port: Port, deadline: Deadline, remap: Callable[[str], None]
) -> bool:
    """Delete the port unless it is in use, and return whether it went.

    ``remap`` is given each load balancer that has started to use it meanwhile.
    """
    nb.catch_up(deadline)
    if users(nb, port):
        return False
    try:
        neutron.delete_port(port.id, deadline)
    finally:  # it may have gone without an answer
        nb.catch_up(deadline.renewed())
        for id in users(nb, port):
            remap(id)
    return True


def users(nb: Northbound, port: Port) -> list[str]:
    return [id for id in nb.mentioning(port.probes or "") if _uses(nb, id, port)]


def _uses(nb: Northbound, id: str, port: Port) -> bool:
    rows = nb.read(id)
    decoded = decode(id, rows)
    if decoded.balancer and not decoded.damage:
        members = [m for m in decoded.balancer.members() if m.subnet_id == port.probes]
        probes = [member.probe for member in members if member.probe]
    else:
        probes = [p for row in rows for p in keys.parse_mappings(row.ip_port_mappings).values()]
    return any(probe.source in port.addresses for probe in probes)
