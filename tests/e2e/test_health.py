"""Monitors: traffic avoids dead members, and statuses tell the truth."""

import re
import time

import pytest

from tests.e2e.world import World, probed, reaches, shows
from tools.lib.client import (
    Cloud,
    LoadBalancer,
    Vm,
    ask,
    eventually,
    faults,
    ovsdb,
    specs,
    stays,
    who_answers,
)
from tools.lib.client.ovsdb import endpoint
from tools.lib.client.waiting import until
from tools.lib.sandbox.settings import NB
from tools.lib.sandbox.shell import sh


def parents(status: str) -> dict[str, str]:
    return dict.fromkeys(["lb", "web-listener", "web"], status)


def monitored(cloud: Cloud, world: World, *vms: Vm) -> LoadBalancer:
    """A load balancer whose members OVN has all found alive."""
    web = specs.service("web", *map(specs.member, vms), monitored=True)
    lb = cloud.load_balancer(world.front.v4, web)
    probed(*vms)
    shows(lb, parents("ONLINE") | {f"web/{vm.name}": "ONLINE" for vm in vms})
    return lb


@pytest.mark.parametrize(
    "version", [4, pytest.param(6, marks=pytest.mark.slow)], ids=["IPv4", "IPv6"]
)
def test_statuses_and_traffic_follow_backends_down_and_up(
    cloud: Cloud, world: World, version: int
) -> None:
    members = {vm: specs.member(vm, version) for vm in world.servers}
    web = specs.service("web", *members.values(), monitored=True)
    lb = cloud.load_balancer(world.front.subnet(version), web)
    routes: list[tuple[str, Vm | None]] = [(lb.vip, world.near)]
    if version == 4:  # there are no IPv6 floating IPs
        routes.append((cloud.floating_ip(lb.vip_port_id).address, None))
    web1, web2, web3 = world.servers

    def only(*alive: Vm, overall: str) -> None:
        health = {
            f"web/{m['name']}": "ONLINE" if v in alive else "ERROR" for v, m in members.items()
        }
        shows(lb, parents(overall) | health)
        for address, source in routes:
            reaches(address, *alive, source=source)

    probed(*world.servers, version=version)
    only(web1, web2, web3, overall="ONLINE")
    web1.stop()
    only(web2, web3, overall="DEGRADED")
    web2.stop()
    web3.stop()
    only(overall="ERROR")
    web3.start()
    only(web3, overall="DEGRADED")
    web1.start()
    web2.start()
    only(web1, web2, web3, overall="ONLINE")
    lb.wait_active()


def test_every_vip_listener_and_floating_ip_has_its_own_check(cloud: Cloud, world: World) -> None:
    members = [specs.member(vm, version) for vm in (world.web1, world.web2) for version in (4, 6)]
    lb = cloud.load_balancer(world.front.v4, specs.service("web", *members), also_on=world.front.v6)
    v6 = lb.additional_vips[0]
    floating = cloud.floating_ip(lb.vip_port_id).address
    reaches(floating, world.web1, world.web2)
    lb.add_monitor("web", specs.monitor())
    lb.add_listener(specs.listener("second", 81), pool="web")

    keys = sorted(endpoint(vip, port) for vip in (lb.vip, v6, floating) for port in (80, 81))
    assert [check["vip"] for check in ovsdb.health_checks(lb.id)] == keys
    assert sorted(ovsdb.backends(lb.id)) == keys
    mapping = ovsdb.rows(lb.id)[0]["ip_port_mappings"][f"[{world.web1.address(6)}]"]
    assert re.fullmatch(rf"{world.web1.port_id}:\[fd00:1::[0-9a-f:]+\]", mapping)

    world.web1.stop()
    for port in 80, 81:
        reaches(floating, world.web2, port=port)
        reaches(v6, world.web2, source=world.near, port=port)

    lb.remove("web/monitor")
    assert ovsdb.health_checks(lb.id) == []
    shows(lb, parents("ONLINE") | {"web/web1": "NO_MONITOR", "web/web2": "NO_MONITOR"})


def test_a_udp_monitor_finds_a_closed_port(cloud: Cloud, world: World) -> None:
    members = specs.member(world.web1), specs.member(world.web2)
    dns = specs.service("dns", *members, protocol="UDP", monitored=True)
    lb = cloud.load_balancer(world.front.v4, dns, specs.service("web", members[1], monitored=True))
    world.web1.stop()
    health = {"dns/web1": "ERROR", "dns/web2": "ONLINE", "dns": "DEGRADED", "web": "ONLINE"}
    shows(lb, health | {"lb": "DEGRADED"})
    reaches(lb.vip, world.web2, source=world.near, protocol="UDP")


@pytest.mark.parametrize("when", ["before the monitor", "after the monitor"])
def test_a_member_without_a_port_harms_no_other(cloud: Cloud, world: World, when: str) -> None:
    # The gateway of an unrouted network: no port has it, or ever will.
    nowhere = cloud.network("nowhere", "10.0.6.0/24").v4
    ghost = {"name": "ghost", "address": "10.0.6.1", "protocol_port": 80, "subnet_id": nowhere.id}
    if when == "before the monitor":
        web = specs.service("web", specs.member(world.web1), ghost)
        lb = cloud.load_balancer(world.front.v4, web)
        lb.add_monitor("web", specs.monitor())
    else:
        lb = monitored(cloud, world, world.web1)
        lb.add_member("web", ghost)

    probed(world.web1)
    shows(lb, parents("DEGRADED") | {"web/ghost": "ERROR", "web/web1": "ONLINE"})
    reaches(lb.vip, world.web1, source=world.near)


def test_load_balancers_that_share_a_backend_all_learn_of_its_failure(
    cloud: Cloud, world: World
) -> None:
    balancers = [monitored(cloud, world, world.web1) for _ in range(2)]
    world.web1.stop()
    for lb in balancers:
        shows(lb, parents("ERROR") | {"web/web1": "ERROR"})

    # OVN has one verdict for all of them, so a latecomer sees no change in it.
    web = specs.service("web", specs.member(world.web1), monitored=True)
    shows(cloud.load_balancer(world.front.v4, web), parents("ERROR") | {"web/web1": "ERROR"})


def test_a_disabled_member_is_offline_and_comes_back_with_its_real_health(
    cloud: Cloud, world: World
) -> None:
    lb = monitored(cloud, world, world.web1, world.web2)
    lb.update("web/web1", admin_state_up=False)
    eventually(lambda: ovsdb.probes(world.web1.port_id), [])
    stays(lambda: lb.operating("web/web1"), {"web/web1": "OFFLINE"}, seconds=2)

    world.web1.stop()
    lb.update("web/web1", admin_state_up=True)
    reaches(lb.vip, world.web2, source=world.near)
    shows(lb, parents("DEGRADED") | {"web/web1": "ERROR"})
    world.web1.start()
    shows(lb, parents("ONLINE") | {"web/web1": "ONLINE"})
    reaches(lb.vip, world.web1, world.web2, source=world.near)


def test_a_disabled_monitor_stops_probing(cloud: Cloud, world: World) -> None:
    lb = monitored(cloud, world, world.web1, world.web2)
    world.web1.stop()
    shows(lb, {"web/web1": "ERROR"})

    lb.update("web/monitor", admin_state_up=False)
    eventually(lambda: ovsdb.probes(world.web1.port_id) + ovsdb.probes(world.web2.port_id), [])
    unmonitored = {"web/web1": "NO_MONITOR", "web/web2": "NO_MONITOR", "web/monitor": "OFFLINE"}
    shows(lb, parents("ONLINE") | unmonitored)
    eventually(lambda: who_answers(lb.vip, 80, source=world.near), {"web2", "!lost"})

    lb.update("web/monitor", admin_state_up=True)
    health = {"web/web1": "ERROR", "web/web2": "ONLINE", "web/monitor": "ONLINE"}
    shows(lb, parents("DEGRADED") | health)
    reaches(lb.vip, world.web2, source=world.near)


@pytest.mark.slow
def test_a_member_that_asks_for_the_probe_source_too_early_is_not_marked_down(
    cloud: Cloud, world: World
) -> None:
    vm = world.web1
    web = specs.service("web", specs.member(vm), specs.member(vm, 6), monitored=True)
    lb = cloud.load_balancer(world.front.v4, web, also_on=world.front.v6)
    mappings = ovsdb.rows(lb.id)[0]["ip_port_mappings"].values()
    sources = [mapping.partition(":")[2].strip("[]") for mapping in mappings]
    assert len(sources) == 2

    def aim(vips: dict[str, str]) -> None:
        for check, vip in vips.items():
            setting = "set", "Load_Balancer_Health_Check", check, f'vip="{vip}"'
            sh("ovn-nbctl", f"--db={NB}", "--wait=hv", "--timeout=30", *setting)

    # Hold still the moment at which the probe ports exist, and the probes' flows do not yet.
    checks = {check["_uuid"]: check["vip"] for check in ovsdb.health_checks(lb.id)}
    with faults.stopped(faults.AGENT):
        aim(dict.fromkeys(checks, ""))
        sh("ip", "-n", vm.name, "neigh", "flush", "all")
        for source in sources:
            ask(source, 80, source=vm, protocol="UDP", count=1)
        aim(checks)

    def verdicts() -> list[str]:
        return [status for row in ovsdb.probes(vm.port_id) for status in row["status"]]

    assert until(verdicts, lambda seen: len(seen) == 2, "two verdicts") == ["online", "online"]


@pytest.mark.slow
def test_a_rebuilt_server_is_probed_again_by_itself(
    cloud: Cloud, admin: Cloud, world: World
) -> None:
    server = cloud.vm("phoenix", world.back)
    lb = monitored(cloud, world, world.web1, server)

    server.unplug()
    admin.neutron.delete(f"ports/{server.port_id}")  # as Nova would; a user may not
    shows(lb, parents("DEGRADED") | {"web/phoenix": "ERROR", "web/web1": "ONLINE"})
    reaches(lb.vip, world.web1, source=world.near)

    server = cloud.vm("phoenix", world.back, *server.addresses)
    probed(server)
    shows(lb, parents("ONLINE") | {"web/phoenix": "ONLINE"})
    reaches(lb.vip, world.web1, server, source=world.near)
    server.unplug()


@pytest.mark.slow
def test_repeating_the_member_list_disturbs_nothing(cloud: Cloud, world: World) -> None:
    lb = monitored(cloud, world, *world.servers)
    world.web2.stop()
    health = parents("DEGRADED") | {"web/web1": "ONLINE", "web/web2": "ERROR", "web/web3": "ONLINE"}
    shows(lb, health)

    def data_plane() -> tuple[object, ...]:
        (row,) = ovsdb.rows(lb.id)
        probes = [probe["_uuid"] for vm in world.servers for probe in ovsdb.probes(vm.port_id)]
        return row["vips"], row["ip_port_mappings"], row["health_check"], probes

    before = data_plane()
    for _ in range(3):
        lb.set_members("web", *map(specs.member, world.servers))
        assert lb.operating(*health) == health
        assert data_plane() == before


def test_members_added_to_an_empty_monitored_pool_are_probed(cloud: Cloud, world: World) -> None:
    """The order in which Cluster API builds a control plane's load balancer, then rolls it."""
    lb = cloud.load_balancer(world.front.v4)
    floating = cloud.floating_ip(lb.vip_port_id).address
    lb.add_listener(specs.listener("web-listener"))
    lb.add_pool(specs.pool("web"), listener="web-listener")
    lb.add_monitor("web", specs.monitor())
    for vm in world.web1, world.web2:
        lb.add_member("web", specs.member(vm))
        probed(vm)
    reaches(floating, world.web1, world.web2)

    world.web3.stop()  # the replacement joins before it is ready
    lb.add_member("web", specs.member(world.web3))
    shows(lb, parents("DEGRADED") | {"web/web3": "ERROR"})
    world.web3.start()
    lb.remove("web/web1")
    shows(lb, parents("ONLINE") | {"web/web2": "ONLINE", "web/web3": "ONLINE"})
    reaches(floating, world.web2, world.web3)


def test_a_shorter_delay_does_not_wait_for_the_longer_one(cloud: Cloud, world: World) -> None:
    web1, web2 = world.web1, world.web2
    web = specs.service("web", specs.member(web1), specs.member(web2))
    web["default_pool"]["healthmonitor"] = specs.monitor(delay=3600)
    lb = cloud.load_balancer(world.front.v4, web)
    probed(web1, web2)
    time.sleep(4)  # a late answer to the first probe would make OVN time the next one again

    web1.stop()
    try:
        lb.update("web/monitor", delay=1)
        shows(lb, {"web/web1": "ERROR", "web/web2": "ONLINE"})
        reaches(lb.vip, web2, source=world.near)
    finally:
        web1.start()
    shows(lb, {"web/web1": "ONLINE"})
    reaches(lb.vip, web1, web2, source=world.near)
