"""A VIP whose port is gone serves until another port has its address."""

import pytest

from .harness import wait
from .harness.layout import at
from .harness.neutron import NEIGHBOUR
from .harness.octavia_models import service


def _delete(neutron, lb, subnet):
    neutron.delete_port(lb.vip_port_id)


def _readdress(neutron, lb, subnet):
    other = {"subnet_id": subnet.id, "ip_address": str(subnet.block[99])}
    neutron.update_port(lb.vip_port_id, fixed_ips=[other])


def _disguise_and_readdress(neutron, lb, subnet):
    neutron.update_port(lb.vip_port_id, device_owner="anything", name="")
    wait.stays(lambda: lb.vip_port_id in neutron.ports, True)  # the agent sees this by itself
    _readdress(neutron, lb, subnet)


@pytest.mark.parametrize("lose", [_delete, _readdress, _disguise_and_readdress])
@pytest.mark.parametrize("version", [4, 6])
def test_it_shows_error_and_stops_answering_once_the_address_is_taken(
    cloud, api, ovn, octavia, neutron, front, front6, agent, lose, version
):
    subnet = front if version == 4 else front6
    lb = api.create_lb(subnet, service(neutron.server(subnet), monitor={}))
    serving = ovn.vips(lb)

    lose(neutron, lb, subnet)
    wait.becomes(lambda: octavia.status(lb), "ACTIVE/ERROR")
    api.update(lb, name="renamed")
    assert (octavia.status(lb), ovn.vips(lb)) == ("ACTIVE/ERROR", serving)

    taker = neutron.server(subnet, lb.vip_address, project_id=NEIGHBOUR)
    wait.becomes(lambda: ovn.vips(lb), {})
    neutron.delete_port(taker.id)
    api.create_member(lb.pools[0], neutron.server(subnet, str(subnet.block[50])))
    assert "since another port has taken it" in cloud.sync().out
    assert (octavia.status(lb), ovn.vips(lb)) == ("ACTIVE/ERROR", {})
    api.delete(lb)
    assert (octavia.status(lb), ovn.rows(lb)) == ("DELETED", [])


def test_an_existing_port_can_take_the_address_and_the_other_vip_goes_on(
    api, ovn, octavia, neutron, front, front6, agent
):
    server, server6, other = neutron.server(front), neutron.server(front6), neutron.server(front)
    lb = api.create_lb(front6, service(server, server6), additional=[front])
    (additional,) = lb.additional_vips
    neutron.delete_port(additional["port_id"])
    wait.becomes(lambda: octavia.health(lb), ["ERROR"])

    fixed_ip = {"subnet_id": front.id, "ip_address": additional["ip_address"]}
    neutron.update_port(other.id, fixed_ips=[fixed_ip])

    wait.becomes(lambda: list(ovn.vips(lb)), [at(lb.vip_address, 80)])


def test_a_floating_ip_can_take_the_address(api, ovn, octavia, neutron, routing, back, agent):
    public = neutron.network("172.24.0.0/24", physical="public")
    routing.set_gateway(router := routing.router(back), public)
    server = neutron.server(back)
    lb = api.create_lb(public, service(server), vip_address="172.24.0.11")
    neutron.delete_port(lb.vip_port_id)
    wait.becomes(lambda: octavia.health(lb), ["ERROR"])
    wait.stays(lambda: len(ovn.vips(lb)), 1, 3)  # until the agent asks Neutron only rarely

    with neutron.lock:  # Neutron keeps a floating IP's port out of OVN
        holder = neutron.server(back, device_owner="network:floatingip")
        fixed_ip = {"subnet_id": public.id, "ip_address": lb.vip_address}
        neutron.ports[holder.id] |= {"network_id": public.network_id, "fixed_ips": [fixed_ip]}
    assert routing.associate(router, server.id).address == lb.vip_address

    wait.becomes(lambda: ovn.vips(lb), {})


@pytest.mark.parametrize("mender", ["start_agent", "sync"])
def test_what_happened_while_no_agent_ran_is_found(
    cloud, api, ovn, octavia, neutron, front, mender
):
    free, taken = (api.create_lb(front, service(neutron.server(front))) for _ in range(2))
    for lb in free, taken:
        neutron.delete_port(lb.vip_port_id)
    neutron.server(front, taken.vip_address)

    getattr(cloud, mender)()

    wait.becomes(lambda: octavia.health(free, taken), ["ERROR", "ERROR"])
    assert (len(ovn.vips(free)), ovn.vips(taken)) == (1, {})


def test_a_port_that_gets_its_address_back_ends_the_error(api, octavia, neutron, front, agent):
    lb = api.create_lb(front)
    fixed_ips = neutron.port(lb.vip_port_id)["fixed_ips"]
    _readdress(neutron, lb, front)
    wait.becomes(lambda: octavia.health(lb), ["ERROR"])

    neutron.update_port(lb.vip_port_id, fixed_ips=fixed_ips)

    wait.becomes(lambda: octavia.health(lb), ["ONLINE"])
