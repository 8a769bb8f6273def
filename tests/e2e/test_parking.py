"""Members that must get no new connection, but stay known to OVN."""

import pytest

from tests.e2e.world import probed, reaches, shows
from tools.lib.client import ask, eventually, specs
from tools.lib.sandbox import vms

PERSISTENT = {"session_persistence": {"type": "SOURCE_IP"}}


@pytest.mark.parametrize(
    ("version", "outside"),
    [
        (4, False),
        pytest.param(4, True, marks=pytest.mark.slow),
        pytest.param(6, False, marks=pytest.mark.slow),
    ],
    ids=["IPv4", "floating IP", "IPv6"],
)
def test_a_persistent_client_leaves_its_dead_member(cloud, world, version, outside):
    servers = {vm.name: vm for vm in (world.web1, world.web3)}
    members = [specs.member(vm, version, name=name) for name, vm in servers.items()]
    web = specs.service("web", *members, monitored=True, **PERSISTENT)
    lb = cloud.load_balancer(world.front.subnet(version), web)
    address = cloud.floating_ip(lb.vip_port_id).address if outside else lb.vip
    source = None if outside else world.near
    probed(*servers.values(), version=version)
    eventually(lambda: set(ask(address, 80, source=source, count=1)) <= set(servers), True)
    (name,) = ask(address, 80, source=source, count=1)
    first = servers.pop(name)
    (second,) = servers.values()
    reaches(address, first, source=source)

    first.stop()
    shows(lb, {f"web/{first.name}": "ERROR"})
    reaches(address, second, source=source)

    first.start()
    shows(lb, {f"web/{first.name}": "ONLINE", "lb": "ONLINE"})
    second.stop()
    reaches(address, first, source=source)


def test_a_member_that_nothing_can_probe_gets_no_traffic_until_it_answers(cloud, world):
    port = cloud.port("late", world.front, security_groups=[cloud.open_group])
    address = next(
        x["ip_address"] for x in port["fixed_ips"] if x["subnet_id"] == world.front.v4.id
    )
    floating = cloud.floating_ip(world.web2.port_id).address
    members = [
        specs.member(world.web1),
        specs.member(world.web1, name="late", address=address),
        specs.member(world.web1, name="floating", address=floating),
    ]
    lb = cloud.load_balancer(world.front.v4, specs.service("web", *members, monitored=True))

    assert lb.operating("web/web1", "web/late", "web/floating") == {
        "web/web1": "ONLINE",
        "web/late": "ERROR",
        "web/floating": "ERROR",
    }
    reaches(lb.vip, world.web1, source=world.near)

    vms.plug(port["id"])
    try:
        shows(lb, {"web/late": "ONLINE"})
        eventually(lambda: set(ask(lb.vip, 80, source=world.near)), {"web1", "late"})
    finally:
        vms.unplug("late")
