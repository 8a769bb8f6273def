"""Two probers on two of three hosts, under OVN's RBAC, which die and are cut off."""

import contextlib
import time

import pytest

from tests.e2e.probed import alive, flavor, service
from tests.e2e.world import reaches, shows, status
from tools.lib.client import eventually, faults, stays, who_answers
from tools.lib.client.web import Web
from tools.lib.sandbox import chassis, ovn, probers
from tools.lib.sandbox.settings import SB_PORTS
from tools.lib.sandbox.shell import sh

__all__ = ["flavor"]

ALL_ONLINE = {"web/web1": "ONLINE", "web/web2": "ONLINE", "web/web3": "ONLINE"}


@pytest.fixture
def webs(world):
    """web1 and web2 share a host with a prober each. web3 is alone on the third."""
    for vm, host in zip((*world.servers, world.near), (*chassis.HOSTS, "hv1"), strict=True):
        if vm.host != host:
            vm.move_to(host)
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Web(vm)) for vm in world.servers]


@pytest.fixture
def lb(cloud, world, flavor, webs):
    made = cloud.load_balancer(world.front.v4, service("web", *world.servers), flavor_id=flavor)
    shows(made, ALL_ONLINE)
    eventually(lambda: len({source for source, _ in webs[2].requests()}), 2)
    return made


@contextlib.contextmanager
def cut(link, *hosts):
    for host in hosts:
        sh("ip", "link", "set", chassis.cable(host, link), "nomaster")
    try:
        yield
    finally:
        for host in hosts:
            sh("ip", "link", "set", chassis.cable(host, link), "master", link)


def test_the_probers_certificates_are_under_rbac():
    key, certificate = ovn.certify("hv1")
    servers = ",".join(f"ssl:127.0.0.1:{port + ovn.RBAC_OFFSET}" for port in SB_PORTS)
    as_hv1 = "ovn-sbctl", f"--db={servers}", "-p", key, "-c", certificate, "-C", ovn.CA

    done = sh(
        *as_hv1,
        "set",
        "Chassis_Private",
        "hv2",
        "external_ids:a=b",
        check=False,
        capture_output=True,
        text=True,
    )

    assert "permission error" in done.stderr


def test_with_one_prober_dead_a_failing_member_still_leaves(world, webs, lb):
    with faults.crashed(probers.service("hv1")):
        began = time.monotonic()
        webs[2].answer("503")
        eventually(alive, {"hv2"})
        print(f"taken for dead after {time.monotonic() - began:.0f} s")
        shows(lb, ALL_ONLINE | {"web/web3": "ERROR"})
        reaches(lb.vip, world.web1, world.web2, source=world.near)
        assert "alive on hv2; dead on hv1" in status("check").stdout


@pytest.mark.slow
def test_killing_both_probers_takes_nobody_out(world, lb):
    def state():
        return lb.operating(*ALL_ONLINE), who_answers(lb.vip, 80, source=world.near)

    reaches(lb.vip, *world.servers, source=world.near)
    with faults.crashed(probers.GROUP):
        stays(state, (ALL_ONLINE, {"web1", "web2", "web3"}), 16)
        assert alive() == set()
    stays(state, (ALL_ONLINE, {"web1", "web2", "web3"}), 10)


@pytest.mark.slow
@pytest.mark.parametrize("link", ["underlay", "mgmt"])
@pytest.mark.parametrize("hosts", [("hv1",), ("hv1", "hv2")], ids=["one", "both"])
def test_cutting_probers_off_takes_nobody_out(world, lb, link, hosts):
    with cut(link, *hosts):
        stays(lambda: lb.operating(*ALL_ONLINE), ALL_ONLINE, 16)
        assert alive() == set(probers.HOSTS) - set(hosts if link == "mgmt" else ())
    stays(lambda: lb.operating(*ALL_ONLINE), ALL_ONLINE, 5)
    reaches(lb.vip, *world.servers, source=world.near)


def test_a_crashed_host_s_member_leaves_at_the_monitor_s_pace(world, lb):
    with faults.crashed(world.web3.host):
        began = time.monotonic()
        shows(lb, ALL_ONLINE | {"web/web3": "ERROR"})  # OVN's heartbeats take 75 s or more
        print(f"out after {time.monotonic() - began:.1f} s")
        reaches(lb.vip, world.web1, world.web2, source=world.near)
    shows(lb, ALL_ONLINE)
