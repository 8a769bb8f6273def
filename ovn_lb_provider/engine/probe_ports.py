"""The port that a subnet's probes come from.

One port serves every load balancer with a monitored member on the subnet, and no transaction spans
Neutron and OVN. So both sides look twice: whoever commits a mapping then checks that the port is
still there, and whoever deletes the port then checks that nobody has started to use it.
"""

from collections.abc import Collection

from ovn_lb_provider.clients import rest
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.core import Engine
from ovn_lb_provider.layout import keys, ports
from ovn_lb_provider.layout.decode import decode
from ovn_lb_provider.layout.ports import Port


def find(engine: Engine, subnet_ids: Collection[str], deadline: Deadline) -> list[Port]:
    """Oldest first, so that all agree on one of several."""
    named = engine.neutron.ports_by("name", [ports.probe_name(id) for id in subnet_ids], deadline)
    ours = [port for port in named if port.probes and port.address_on(port.probes)]
    return sorted(ours, key=lambda port: (port.created_at, port.id))


def create(engine: Engine, subnet_id: str, neighbour: Port, deadline: Deadline) -> Port:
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
    if mac := engine.nb.probe_mac():
        try:
            return engine.neutron.create_port(deadline, **fields, mac_address=mac)
        except rest.Refused:
            if made_meanwhile := find(engine, [subnet_id], deadline):
                return made_meanwhile[0]
            fields["device_id"] = ""
    return engine.neutron.create_port(deadline, **fields)


def users(engine: Engine, port: Port) -> list[str]:
    return [id for id in engine.nb.mentioning(port.probes or "") if _uses(engine, id, port)]


def _uses(engine: Engine, id: str, port: Port) -> bool:
    rows = engine.nb.read(id)
    decoded = decode(id, rows)
    if decoded.balancer and not decoded.damage:
        members = [m for m in decoded.balancer.members() if m.subnet_id == port.probes]
        probes = [member.probe for member in members if member.probe]
    else:
        probes = [p for row in rows for p in keys.parse_mappings(row.ip_port_mappings).values()]
    return any(probe.source in port.addresses for probe in probes)
