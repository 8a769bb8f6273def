"""Health checks, port mappings and probe ports, as the driver writes them."""

import itertools
from types import SimpleNamespace

import pytest

from .harness import wait
from .harness.layout import at, backends, mappings
from .harness.neutron import PROJECT
from .harness.octavia_models import member, service


def test_monitor_writes_a_check_mappings_and_a_probe_port(cloud, api, ovn, octavia, front, back):
    servers = cloud.neutron.servers(back, 2)
    lb = api.create_lb(front, service(*servers))
    before = ovn.snapshot(lb)
    (pool,) = lb.pools

    monitor = api.create_monitor(pool, delay=7, timeout=6, max_retries=2, max_retries_down=4)

    (check,) = ovn.checks(lb)
    assert check.vip == at(lb.vip_address)
    assert check.options == {
        "interval": "7",
        "timeout": "6",
        "success_count": "2",
        "failure_count": "4",
    }
    assert check.external_ids == {
        "octavia:healthmonitor": monitor.id,
        "octavia:pool_id": pool.id,
        "octavia:vip": lb.vip_address,
    }
    assert ovn.json_key(lb, "octavia:healthmonitors") == [monitor.id]
    (port,) = cloud.probe_ports()
    expected = {
        "name": f"ovn-lb-hm-{back.id}",
        "device_id": f"ovn-lb-hm-{back.id}",
        "device_owner": "ovn-lb-hm:distributed",
        "network_id": back.network_id,
        "project_id": PROJECT,
        "port_security_enabled": False,
        "mac_address": ovn.probe_mac,
    }
    assert port.items() >= expected.items()
    assert ovn.row(lb).ip_port_mappings == mappings(port, *servers)
    wait.becomes(lambda: [ovn.probes(server) for server in servers], [{("tcp", 8080)}] * 2)
    assert set(octavia.statuses(lb, *lb.listeners, pool, *lb.members, monitor)) == {"ACTIVE/ONLINE"}

    api.delete(monitor)
    assert ovn.snapshot(lb) == before
    assert cloud.probe_ports() == []
    assert octavia.statuses(*lb.members) == ["ACTIVE/NO_MONITOR"] * 2


def test_two_subnets_of_a_network_each_get_a_probe_port(cloud, api, ovn, front, front6):
    four, six = cloud.neutron.server(front), cloud.neutron.server(front6)

    lb = api.create_lb(front, service(four, six, monitor={}), additional=[front6])

    ports = {port["fixed_ips"][0]["subnet_id"]: port for port in cloud.probe_ports()}
    expected = mappings(ports[front.id], four) | mappings(ports[front6.id], six)
    assert ovn.row(lb).ip_port_mappings == expected
    assert ovn.checked(lb) == sorted(ovn.vips(lb))
    wait.becomes(lambda: ovn.probes(six), {("tcp", 8080)})
    # OVN would answer for a local port with that port's MAC address, where no answer is awaited.
    kinds = {
        (port["mac_address"] == ovn.probe_mac, bool(port["device_id"])) for port in ports.values()
    }
    assert kinds == {(True, True), (False, False)}


def test_every_listener_of_a_shared_pool_has_its_own_check(api, ovn, neutron, front6):
    lb = api.create_lb(front6, service(neutron.server(front6), ports=[], monitor={}))
    (pool,) = lb.pools
    assert ovn.checked(lb) == [""]

    first = api.create_listener(lb, pool, protocol_port=80)
    second = api.create_listener(lb, pool, protocol_port=81)
    assert ovn.checked(lb) == [at(lb.vip_address, 80), at(lb.vip_address, 81)]

    api.delete(second)
    assert ovn.checked(lb) == [at(lb.vip_address, 80)]

    api.update(first, default_pool_id=None)
    assert ovn.checked(lb) == [""]


def test_update_changes_only_the_given_option_on_every_check(cloud, api, ovn, front, router, agent):
    lb = api.create_lb(front, service(cloud.neutron.server(front), monitor={}))
    cloud.routing.associate(router, lb.vip_port_id)
    wait.until(lambda: len(ovn.checks(lb)) == 2)
    expected = [(c.uuid, c.vip, c.options | {"interval": "9"}) for c in ovn.checks(lb)]

    for change in ({"delay": 9}, {"name": "renamed"}):
        api.update(lb.monitors[0], **change)
        assert [(c.uuid, c.vip, c.options) for c in ovn.checks(lb)] == expected


def test_disabled_monitor_stops_probing_until_it_is_enabled(api, ovn, octavia, neutron, front):
    server = neutron.server(front)
    lb = api.create_lb(front, service(server, monitor={}))
    (monitor,), (only,) = lb.monitors, lb.members
    wait.until(lambda: ovn.probes(server))

    api.update(monitor, admin_state_up=False)
    api.update(monitor, delay=9)
    assert ovn.checked(lb) == [""]
    assert octavia.statuses(monitor, only) == ["ACTIVE/OFFLINE", "ACTIVE/NO_MONITOR"]
    assert ovn.vips(lb) == {at(lb.vip_address): backends(server)}
    wait.becomes(lambda: ovn.probes(server), set())

    api.update(monitor, admin_state_up=True)
    assert [(c.vip, c.options["interval"]) for c in ovn.checks(lb)] == [(at(lb.vip_address), "9")]
    assert octavia.statuses(monitor, only) == ["ACTIVE/ONLINE"] * 2
    wait.until(lambda: ovn.probes(server))


def test_unmonitored_pool_beside_a_monitored_one_is_left_alone(cloud, api, ovn, front):
    watched, plain = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(watched, monitor={}), service(ports=[81]))

    added = api.create_member(lb.pools[1], plain)

    assert cloud.octavia.status(added) == "ACTIVE/NO_MONITOR"
    assert ovn.row(lb).ip_port_mappings == mappings(*cloud.probe_ports(), watched)


def test_monitor_comes_and_goes_on_a_disabled_pool(api, octavia, neutron, front):
    lb = api.create_lb(front, service(neutron.server(front), admin_state_up=False))

    monitor = api.create_monitor(lb.pools[0])
    assert octavia.provisioning(lb) == {"ACTIVE"}

    api.delete(monitor)
    assert octavia.statuses(monitor, *lb.pools) == ["DELETED", "ACTIVE/OFFLINE"]


@pytest.mark.parametrize("monitor_first", [True, False])
def test_member_without_a_port_harms_no_other(cloud, api, ovn, octavia, front, monitor_first):
    server = cloud.neutron.server(front)
    lb = api.create_lb(front, service(server, monitor={} if monitor_first else None))
    (pool,) = lb.pools

    ghost = api.create_member(pool, SimpleNamespace(address="10.0.0.200", subnet_id=front.id))
    if not monitor_first:
        api.create_monitor(pool)

    assert octavia.health(*lb.members, ghost, pool) == ["ONLINE", "ERROR", "DEGRADED"]
    assert octavia.provisioning(lb) == {"ACTIVE"}
    assert ovn.row(lb).ip_port_mappings == mappings(*cloud.probe_ports(), server)


def test_members_added_to_an_empty_monitored_pool_are_probed(cloud, api, ovn, front):
    lb = api.create_lb(front, service())
    monitor = api.create_monitor(lb.pools[0])
    assert (cloud.octavia.status(monitor), cloud.probe_ports()) == ("ACTIVE/ONLINE", [])
    server = cloud.neutron.server(front)

    api.create_member(lb.pools[0], server)

    wait.becomes(lambda: ovn.probes(server), {("tcp", 8080)})


@pytest.mark.usefixtures("no_drains")
def test_pools_on_the_same_servers_keep_each_others_mappings(cloud, api, ovn, front):
    servers = cloud.neutron.servers(front, 2)
    others = [member(server, protocol_port=9090) for server in servers]
    lb = api.create_lb(
        front, service(*servers, monitor={}), service(*others, ports=[81], monitor={})
    )
    ports, writes = cloud.probe_ports(), ovn.writes()

    api.delete(lb.members[0])
    api.delete(lb.pools[0])

    assert cloud.probe_ports() == ports
    assert ovn.row(lb).ip_port_mappings == mappings(*ports, *servers)
    assert "ip_port_mappings" not in str(ovn.nb.provider_writes()[writes:])
    assert ovn.vips(lb) == {at(lb.vip_address, 81): backends(*servers, port=9090)}


@pytest.mark.parametrize("order", list(itertools.permutations(range(3), 2)), ids=str)
def test_probe_port_goes_with_its_last_user(cloud, api, front, back, order):
    servers = cloud.neutron.server(front), cloud.neutron.server(back)
    lb = api.create_lb(front, service(*servers, monitor={}))
    things = *lb.members, *lb.monitors
    needed = {0: {back.id}, 1: {front.id}, 2: set()}
    expected = {front.id, back.id}

    for index in order:
        api.delete(things[index])
        expected &= needed[index]
        assert {port["fixed_ips"][0]["subnet_id"] for port in cloud.probe_ports()} == expected


def test_probe_port_is_shared_by_the_load_balancers_of_a_subnet(cloud, api, ovn, front):
    server = cloud.neutron.server(front)
    first, second = (api.create_lb(front, service(server, monitor={})) for _ in range(2))
    (port,) = cloud.probe_ports()

    api.delete(first)
    assert cloud.probe_ports() == [port]
    assert ovn.row(second).ip_port_mappings == mappings(port, server)

    api.delete(second)
    assert cloud.probe_ports() == []


def test_same_probe_address_on_another_network_keeps_no_port_alive(cloud, api, neutron, front):
    twins = [neutron.network("10.7.0.0/24") for _ in range(2)]
    first, _ = (api.create_lb(front, service(neutron.server(net), monitor={})) for net in twins)
    assert len({port["fixed_ips"][0]["ip_address"] for port in cloud.probe_ports()}) == 1

    api.delete(first)

    assert [port["network_id"] for port in cloud.probe_ports()] == [twins[1].network_id]


def test_member_whose_port_went_first_leaks_no_mapping(cloud, api, ovn, front):
    server = cloud.neutron.server(front)
    lb = api.create_lb(front, service(server, monitor={}))
    cloud.neutron.delete_port(server.id)

    api.delete(lb.members[0])

    assert (ovn.row(lb).ip_port_mappings, cloud.probe_ports()) == ({}, [])


def test_probe_port_deleted_under_a_new_user_is_made_again(cloud, api, ovn, front):
    server = cloud.neutron.server(front)
    leaving = api.create_lb(front, service(server, monitor={}))
    other_worker = api.but(driver=cloud.start_worker().driver)
    arriving = other_worker.create_lb(front, service(server))

    with cloud.neutron_api.fault("hang", "DELETE", times=1) as deletion:
        api.but(wait=False).delete(leaving.monitors[0])
        wait.until(lambda: deletion.hits)
        other_worker.create_monitor(arriving.pools[0])
    api.settle(leaving.id)

    (port,) = wait.until(cloud.probe_ports)
    wait.becomes(lambda: ovn.row(arriving).ip_port_mappings, mappings(port, server))
