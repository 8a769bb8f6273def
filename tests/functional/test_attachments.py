"""Which switches and routers carry a row after an API call."""

import pytest

from .harness import ovsdb, wait
from .harness.neutron import names
from .harness.octavia_models import service


def test_vip_reaches_every_router_of_its_subnet_and_their_switches(
    api, ovn, neutron, routing, front
):
    left, right, unrelated = (neutron.network(f"10.{n}.0.0/24") for n in (2, 3, 4))
    routers = routing.router(front, left), routing.router(front, right)
    routing.router(right, unrelated)

    lb = api.create_lb(front)

    assert ovn.attachments(lb) == names(front, left, right, *routers)
    assert set(ovn.row(lb).external_ids["lr_ref"].split(",")) == names(*routers)
    assert ovn.json_key(lb, "ls_refs") == {front.nb_name: 1}


def test_router_of_another_subnet_on_the_vip_network_is_left_out(api, ovn, neutron, routing, front):
    routing.router(neutron.subnet(front, "10.0.9.0/24"))

    lb = api.create_lb(front)

    assert ovn.attachments(lb) == names(front)
    assert "lr_ref" not in ovn.row(lb).external_ids


def test_switch_of_the_other_ip_family_is_left_out(api, ovn, neutron, routing, front):
    router = routing.router(front, neutron.network("fd09::/64"))

    lb = api.create_lb(front)

    assert ovn.attachments(lb) == names(front, router)


@pytest.mark.usefixtures("no_drains")
def test_members_switch_and_router_go_with_the_last_member(api, ovn, neutron, routing, front, back):
    beyond = neutron.network("10.2.0.0/24")
    router = routing.router(back, beyond)
    lb = api.create_lb(front, service(*neutron.servers(back, 2)))
    assert ovn.json_key(lb, "ls_refs") == {front.nb_name: 1, back.nb_name: 2}

    api.delete(lb.members[0])
    assert ovn.json_key(lb, "ls_refs") == {front.nb_name: 1, back.nb_name: 1}
    assert ovn.attachments(lb) == names(front, back, beyond, router)

    api.delete(lb.members[1])
    assert ovn.json_key(lb, "ls_refs") == {front.nb_name: 1}
    assert ovn.attachments(lb) == names(front)
    assert "lr_ref" not in ovn.row(lb).external_ids


def test_each_protocol_counts_only_its_own_members(api, ovn, neutron, front, back):
    lb = api.create_lb(front, service(neutron.server(back)))

    api.create_listener(lb, protocol="UDP")

    assert ovn.json_key(lb, "ls_refs", "udp") == {front.nb_name: 1}
    assert ovn.attachments(lb, "udp") == names(front)
    assert ovn.attachments(lb, "tcp") == names(front, back)


@pytest.mark.parametrize("scheduling", ["gateway_chassis", "ha_chassis_group", None])
def test_gateway_never_attaches_or_detaches(cloud, api, ovn, front, back, router, scheduling):
    neutron, routing = cloud.neutron, cloud.routing
    public = neutron.network("172.24.0.0/16", physical="public")
    routing.set_gateway(router, public, scheduling)
    outside = api.create_lb(public, service())
    inside = api.create_lb(front, service(neutron.server(back)))
    assert ovn.attachments(outside) == set()
    assert "ls_refs" not in ovn.row(outside).external_ids

    api.create_member(outside.pools[0], neutron.server(back))
    tenant = names(front, back, router)
    assert ovn.attachments(outside) == ovn.attachments(inside) == tenant

    cloud.start_agent()
    bystander = routing.router(neutron.network("10.5.0.0/24"))
    routing.set_gateway(bystander, public, scheduling)
    routing.unplug(router, public)
    routing.set_gateway(router, public, scheduling)
    # Once this later change has been seen, so have those of the gateways.
    later = neutron.network("10.6.0.0/24")
    routing.plug(router, later)
    for lb in (outside, inside):
        wait.becomes(lambda lb=lb: ovn.attachments(lb), tenant | names(later))


def test_dual_stack_and_bare_router_ports_are_no_obstacle(cloud, api, ovn, front, front6, back):
    router = cloud.routing.router(back)
    cloud.routing.plug(router, front, front6)
    bare = {"name": "evpn", "mac": "02:00:00:00:00:01", "networks": ["fe80::1/64"]}
    ovn.nb.transact(
        ovsdb.insert("Logical_Router_Port", bare),
        ovsdb.add("Logical_Router", "ports", [ovsdb.new("row")], name=router.nb_name),
    )

    four = api.create_lb(front, service())
    api.create_member(four.pools[0], cloud.neutron.server(back))
    six = api.create_lb(front6)

    assert cloud.octavia.provisioning(four) == cloud.octavia.provisioning(six) == {"ACTIVE"}
    assert ovn.attachments(four) == names(front, back, router)
    assert ovn.attachments(six) == names(front, router)


def _allow_no_address(tables):
    tables["Logical_Router_Port"]["columns"]["networks"]["type"]["min"] = 0


@pytest.mark.own_ovn(edit_nb_schema=_allow_no_address)
def test_router_port_without_address_is_no_obstacle(api, ovn, neutron, front, back, router):
    ovn.nb.transact(
        ovsdb.insert("Logical_Router_Port", {"name": "evpn", "mac": "02:00:00:00:00:01"}),
        ovsdb.add("Logical_Router", "ports", [ovsdb.new("row")], name=router.nb_name),
    )

    lb = api.create_lb(front, service(neutron.server(back)))

    assert ovn.attachments(lb) == names(front, back, router)


def test_networks_may_vanish_during_creates_and_deletes(cloud, api, ovn, front):
    doomed = [cloud.neutron.network(f"10.{n}.0.0/24") for n in range(10, 20)]
    router = cloud.routing.router(front, *doomed)
    api.create_lb(front)
    hasty = api.but(wait=False)

    for during_create, during_delete in zip(doomed[::2], doomed[1::2], strict=True):
        lb = hasty.create_lb(front)
        cloud.neutron.delete_network(during_create)
        api.settle(lb.id)
        assert cloud.octavia.status(lb) == "ACTIVE/ONLINE"
        assert ovn.attachments(lb) >= names(front, during_delete, router)
        hasty.delete(lb)
        cloud.neutron.delete_network(during_delete)
        api.settle(lb.id)
        assert (cloud.octavia.status(lb), ovn.rows(lb)) == ("DELETED", [])


def test_member_is_deleted_after_its_subnet_and_router(cloud, api, ovn, front, back):
    router = cloud.routing.router(back)
    lb = api.create_lb(front, service(cloud.neutron.server(back), monitor={}))
    cloud.routing.delete_router(router)
    cloud.neutron.delete_network(back)

    api.delete(lb.members[0])

    assert cloud.octavia.statuses(*lb.members) == ["DELETED"]
    assert ovn.json_key(lb, "ls_refs") == {front.nb_name: 1}
    assert "lr_ref" not in ovn.row(lb).external_ids


def test_port_forwarding_rows_are_never_touched(cloud, api, ovn, front, back, router, agent):
    forwarding = cloud.routing.forward_port(router, back)
    before = ovn.snapshot(forwarding)
    later = cloud.neutron.network("10.6.0.0/24")

    lb = api.create_lb(front, service(cloud.neutron.server(back), monitor={}))
    api.delete(lb.members[0])
    cloud.routing.plug(router, later)
    cloud.routing.unplug(router, back)
    wait.becomes(lambda: ovn.attachments(lb), names(front, later, router))
    assert cloud.sync("--delete-orphans").code == 0
    api.delete(lb)

    assert ovn.snapshot(forwarding) == before
