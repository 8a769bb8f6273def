"""Floating IPs on VIPs, and those of members under distributed routing."""

import pytest

from .harness import ovsdb, upgrades, wait
from .harness.layout import at, backends
from .harness.octavia_models import service


def test_every_protocol_carries_the_current_floating_ip(cloud, api, ovn, front, router, agent):
    server = cloud.neutron.server(front)
    lb = api.create_lb(
        front, service(server, monitor={}), service(server, protocol="UDP", monitor={})
    )
    before = ovn.snapshot(lb)

    for _ in range(2):
        fip = cloud.routing.associate(router, lb.vip_port_id)
        expected = {at(address): backends(server) for address in (lb.vip_address, fip.address)}
        for protocol in ("tcp", "udp"):
            wait.becomes(lambda p=protocol: ovn.vips(lb, p), expected)
            assert ovn.checked(lb, protocol) == sorted(expected)
            assert ovn.row(lb, protocol).external_ids["neutron:vip_fip"] == fip.address
        cloud.routing.disassociate(fip)
        wait.becomes(lambda: ovn.snapshot(lb), before)


def test_floating_ip_that_predates_the_load_balancer(api, ovn, neutron, routing, front, router):
    own = neutron.server(front, name="mine", device_owner="", device_id="")
    fip = routing.associate(router, own.id)
    server = neutron.server(front)

    lb = api.create_lb(front, service(server), vip_port_id=own.id)

    assert ovn.vips(lb) == {at(address): backends(server) for address in (own.address, fip.address)}


def test_floating_ip_on_the_users_own_port(api, ovn, neutron, routing, front, router, agent):
    own = neutron.server(front, name="mine", device_owner="", device_id="")
    lb = api.create_lb(front, service(neutron.server(front)), vip_port_id=own.id)

    fip = routing.associate(router, own.id)

    wait.becomes(lambda: set(ovn.vips(lb)), {at(own.address), at(fip.address)})


def test_floating_ips_on_additional_vips(cloud, api, ovn, front, router, agent):
    subnets = [cloud.neutron.subnet(front, f"10.0.{n}.0/24") for n in (8, 9)]
    lb = api.create_lb(front, service(cloud.neutron.server(front)), additional=subnets)
    fixed = [lb.vip_address, *(vip["ip_address"] for vip in lb.additional_vips)]
    first, second = (cloud.routing.associate(router, vip["port_id"]) for vip in lb.additional_vips)
    addresses = sorted([*fixed, first.address, second.address])
    wait.becomes(lambda: sorted(ovn.vips(lb)), [at(address) for address in addresses])

    api.create_monitor(lb.pools[0])
    checks = [(check.vip, check.external_ids["octavia:vip"]) for check in ovn.checks(lb)]
    assert checks == [(at(address), address) for address in addresses]

    cloud.routing.disassociate(first)
    remaining = sorted(at(address) for address in (*fixed, second.address))
    wait.becomes(lambda: sorted(ovn.vips(lb)), remaining)
    assert ovn.checked(lb) == remaining
    assert ovn.row(lb).external_ids["neutron:additional_vip_fips"] == second.address
    assert "neutron:vip_fip" not in ovn.row(lb).external_ids


def _is_distributed(ovn, fip):
    row = wait.until(lambda: ovn.nat(fip))
    assert bool(row.external_mac) == bool(row.logical_port)
    return bool(row.external_mac)


@pytest.fixture
def exposed(cloud, front, back, router):
    """A user's VIP port and three servers, of which the first has no floating IP."""
    cloud.routing.distributed = True
    own = cloud.neutron.server(front, name="mine", device_owner="", device_id="")
    servers = cloud.neutron.servers(back, 3)
    return own, servers, [cloud.routing.associate(router, server.id) for server in servers[1:]]


@pytest.mark.parametrize(
    ("way_in", "way_out"),
    [
        ("create", "delete"),
        ("batch", "batch"),
        ("single call", "pool delete"),
        ("single call", "cascade"),
    ],
)
@pytest.mark.usefixtures("no_drains")
def test_member_floating_ips_are_centralised_while_in_a_pool(
    cloud, api, ovn, front, router, exposed, way_in, way_out
):
    own, servers, fips = exposed
    cloud.routing.associate(router, own.id)

    at_once = servers if way_in == "single call" else []
    lb = api.create_lb(front, service(*at_once), vip_port_id=own.id)
    (pool,), members = lb.pools, lb.members
    if way_in == "create":
        members = [api.create_member(pool, server) for server in servers]
    elif way_in == "batch":
        api.set_members(pool, servers)
    assert [_is_distributed(ovn, fip) for fip in fips] == [False, False]

    if way_out == "batch":
        api.set_members(pool, [])
    else:
        for thing in {"delete": members, "pool delete": [pool], "cascade": [lb]}[way_out]:
            api.delete(thing)
    assert [_is_distributed(ovn, fip) for fip in fips] == [True, True]
    assert [fip.description for fip in fips] == ["kept", "kept"]


def test_members_follow_the_floating_ip_of_the_vip(cloud, api, ovn, front, router, exposed, agent):
    own, servers, fips = exposed
    api.create_lb(front, service(*servers), vip_port_id=own.id)
    assert [_is_distributed(ovn, fip) for fip in fips] == [True, True]

    cloud.routing.associate(router, own.id)

    wait.becomes(lambda: [_is_distributed(ovn, fip) for fip in fips], [False, False])


@pytest.mark.own_ovn
def test_on_a_newer_ovn_members_are_centralised_without_one_on_the_vip(
    cloud, api, ovn, front, router, exposed, agent
):
    _, servers, fips = exposed
    early = api.create_lb(front, service(servers[1]))
    wait.stays(lambda: _is_distributed(ovn, fips[0]), True)

    upgrades.online(ovn.nb, lambda _tables: None, version="7.11.0")
    wait.becomes(lambda: _is_distributed(ovn, fips[0]), False)

    late = api.create_lb(front, service(servers[2]))
    assert not _is_distributed(ovn, fips[1])
    # Neutron binds the row again when the server's port comes up.
    ovn.nb.transact(
        ovsdb.update("NAT", {"external_mac": "fa:16:3e:00:00:09"}, type="dnat_and_snat")
    )
    wait.becomes(lambda: [bool(ovn.nat(fip).external_mac) for fip in fips], [False, False])

    for lb in early, late:
        api.delete(lb)
    wait.becomes(lambda: [_is_distributed(ovn, fip) for fip in fips], [True, True])


@pytest.mark.usefixtures("no_drains")
def test_server_in_two_pools_stays_centralised_until_it_leaves_both(
    cloud, api, front, router, exposed
):
    own, servers, fips = exposed
    cloud.routing.associate(router, own.id)
    lb = api.create_lb(
        front, service(servers[1]), service(servers[1], protocol="UDP"), vip_port_id=own.id
    )

    api.delete(lb.members[0])
    assert not _is_distributed(cloud.ovn, fips[0])

    api.delete(lb.members[1])
    assert _is_distributed(cloud.ovn, fips[0])
