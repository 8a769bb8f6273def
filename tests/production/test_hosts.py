"""Members on three compute hosts, which come and go."""

import time

import pytest

from tests.e2e.world import World, probed, reaches, shows, status
from tools.lib.client import Cloud, LoadBalancer, Vm, eventually, faults, ovsdb, specs, who_answers
from tools.lib.client.waiting import stays, until
from tools.lib.sandbox.chassis import HOSTS


@pytest.fixture
def lb(cloud: Cloud, world: World) -> LoadBalancer:
    members = [specs.member(each) for each in world.servers]
    services = [
        specs.service(x, *members, protocol=x, monitored=x == "TCP") for x in ("TCP", "UDP")
    ]
    return cloud.load_balancer(world.front.v4, *services)


@pytest.fixture
def remote(world: World) -> Vm:
    """web1, alone on a host that is not the gateway."""
    gateway, *_ = others = sorted(HOSTS, key=lambda x: x != ovsdb.gateway(world.router.id))
    for vm, host in [
        (world.web1, others[2]),
        (world.web2, others[1]),
        (world.web3, gateway),
        (world.near, others[1]),
        (world.far, gateway),
    ]:
        if vm.host != host:
            vm.move_to(host)
    return world.web1


def test_clients_inside_and_outside_reach_every_host(
    cloud: Cloud, world: World, remote: Vm, lb: LoadBalancer
) -> None:
    floating = cloud.floating_ip(lb.vip_port_id).address
    assert {each.host for each in world.servers} == set(HOSTS)
    for protocol in "TCP", "UDP":
        for address, source in (lb.vip, world.near), (lb.vip, world.far), (floating, None):
            reaches(address, *world.servers, source=source, protocol=protocol)


def test_a_removed_host_s_member_returns_with_it(
    world: World, remote: Vm, lb: LoadBalancer
) -> None:
    probed(*world.servers)
    with faults.host_removed(remote.host):
        shows(lb, {"TCP/web1": "ERROR", "lb": "DEGRADED"})
        reaches(lb.vip, world.web2, world.web3, source=world.near)
        assert f"host {remote.host}" in status("show", lb.id).stdout
    shows(lb, {"TCP/web1": "ONLINE", "lb": "ONLINE"})
    reaches(lb.vip, *world.servers, source=world.near)


def test_a_crashed_host_s_member_returns_when_it_is_evacuated(
    world: World, remote: Vm, lb: LoadBalancer
) -> None:
    probed(*world.servers)
    with (
        faults.configured(faults.AGENT, "ovn", dead_host_timeout=9),
        faults.crashed(remote.host),
    ):
        shows(lb, {"TCP/web1": "ERROR", "lb": "DEGRADED"})
        reaches(lb.vip, world.web2, world.web3, source=world.near)
        remote.move_to(world.web2.host)
        shows(lb, {"TCP/web1": "ONLINE", "lb": "ONLINE"})
        reaches(lb.vip, *world.servers, source=world.near)


@pytest.mark.slow
def test_by_default_a_crashed_host_s_member_is_out_within_two_minutes(
    world: World, remote: Vm, lb: LoadBalancer
) -> None:
    probed(*world.servers)
    with faults.crashed(remote.host):
        began = time.monotonic()
        until(lambda: lb.operating("TCP/web1"), {"TCP/web1": "ERROR"}.__eq__, "ERROR", 120)
        print(f"out after {time.monotonic() - began:.0f} s")
        reaches(lb.vip, world.web2, world.web3, source=world.near)
    shows(lb, {"TCP/web1": "ONLINE", "lb": "ONLINE"})


@pytest.mark.slow
def test_hosts_that_serve_but_stop_answering_together_lose_no_member(
    world: World, remote: Vm, lb: LoadBalancer
) -> None:
    def state() -> tuple[dict[str, str], set[str]]:
        return lb.operating("lb"), who_answers(lb.vip, 80, source=world.near)

    probed(*world.servers)
    reaches(lb.vip, *world.servers, source=world.near)
    with faults.not_answering(remote.host, world.web2.host):
        stays(state, ({"lb": "ONLINE"}, {"web1", "web2", "web3"}), 130)
        assert "stopped answering OVN together" in status("check").stdout


def test_a_member_s_own_floating_ip_keeps_answering(cloud: Cloud, world: World, remote: Vm) -> None:
    own = cloud.floating_ip(remote.port_id).address

    def is_distributed() -> list[bool]:
        return [bool(row["external_mac"]) for row in ovsdb.nb.rows("NAT", external_ip=own)]

    eventually(is_distributed, [True])
    reaches(own, remote, port=8080)

    lb = cloud.load_balancer(world.front.v4, specs.service("web", specs.member(remote)))
    reaches(lb.vip, remote, source=world.far)
    reaches(own, remote, port=8080)

    reaches(cloud.floating_ip(lb.vip_port_id).address, remote)
    reaches(own, remote, port=8080)

    lb.delete()
    eventually(is_distributed, [True])
    reaches(own, remote, port=8080)
