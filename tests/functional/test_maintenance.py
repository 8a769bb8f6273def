"""The agent's repairs of what older releases left."""

from .harness import wait
from .harness.layout import mappings
from .harness.octavia_models import service


def _owner(neutron, port_id):
    port = neutron.port(port_id)
    return port["device_owner"], port["device_id"]


def _old_probe_port(neutron, subnet):
    name = f"ovn-lb-hm-{subnet.id}"
    return neutron.server(subnet, name=name, device_owner="network:distributed", device_id="")


def test_old_probe_ports_get_their_own_owner(cloud, ovn, neutron, front, back):
    ports = {subnet.id: _old_probe_port(neutron, subnet) for subnet in (front, back)}
    metadata = neutron.server(front, device_owner="network:distributed", device_id="ovnmeta-1")

    cloud.start_agent()

    for subnet_id, port in ports.items():
        expected = "ovn-lb-hm:distributed", f"ovn-lb-hm-{subnet_id}"
        wait.becomes(lambda port=port: _owner(neutron, port.id), expected)
        assert ovn.nb.one("Logical_Switch_Port", name=port.id).type == "localport"
    assert _owner(neutron, metadata.id) == ("network:distributed", "ovnmeta-1")


def test_probe_port_is_put_back_when_neutron_is_too_old(cloud, neutron, front, back):
    neutron.knows_probe_port_owner = False
    ports = [_old_probe_port(neutron, subnet) for subnet in (front, back)]

    cloud.start_agent()

    wait.becomes(lambda: cloud.neutron_api.count("PUT"), 2)
    old = [("network:distributed", "")] * 2
    wait.becomes(lambda: [_owner(neutron, port.id) for port in ports], old)
    wait.stays(lambda: cloud.neutron_api.count("PUT"), 2, 0.5)


def test_old_vip_ports_get_an_owner_and_other_ports_do_not(cloud, api, neutron, front, front6):
    own = neutron.server(front, name="mine", device_owner="", device_id="")
    api.create_lb(front, vip_port_id=own.id)
    taken = api.create_lb(front)
    neutron.update_port(taken.vip_port_id, device_owner="compute:nova", device_id="a-server")
    api.create_lb(front)
    old = api.create_lb(front, service(), service(protocol="UDP"), additional=[front6])
    ports = old.vip_port_id, old.additional_vips[0]["port_id"]
    for port_id in ports:
        neutron.update_port(port_id, device_owner="", device_id="")

    first = cloud.start_agent()

    expected = [("ovn-lb:vip", f"lb-{old.id}")] * 2
    wait.becomes(lambda: [_owner(neutron, port_id) for port_id in ports], expected)
    first.stop()
    cloud.start_agent()
    wait.stays(lambda: cloud.neutron_api.count("PUT"), 2)
    assert _owner(neutron, own.id) == ("", "")
    assert _owner(neutron, taken.vip_port_id) == ("compute:nova", "a-server")


def test_ipv6_mappings_get_brackets_whatever_their_neighbours(cloud, api, ovn, front, front6):
    four = cloud.neutron.server(front)
    old, new = cloud.neutron.servers(front6, 2)
    lb = api.create_lb(front, service(four, old, new, monitor={}), additional=[front6])
    right = ovn.row(lb).ip_port_mappings
    (port,) = cloud.neutron.named(f"ovn-lb-hm-{front6.id}")
    bare = {old.address: f"{old.id}:{port['fixed_ips'][0]['ip_address']}"}
    ovn.edit(lb, "ip_port_mappings", put=bare, drop=mappings(port, old))

    cloud.start_agent()

    wait.becomes(lambda: ovn.row(lb).ip_port_mappings, right)
