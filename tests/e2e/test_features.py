"""The optional features, with real packets."""

import contextlib
from collections.abc import Iterator

import pytest

from tests.e2e.world import World, probed, reaches, shows
from tools.client import Cloud, Flow, ask, eventually, faults, ovsdb, specs

OPTIONS = [
    "accept_round_robin",
    "member_weights",
    "backup_members",
    "reject_without_backends",
    "flush_udp_connections",
    "failover_as_repair",
]


@pytest.fixture(scope="module", autouse=True)
def all_options_on() -> Iterator[None]:
    """The agent needs none: it follows what the rows say."""
    with faults.configured(faults.API, "ovn", **dict.fromkeys(OPTIONS, True)):
        yield


@pytest.mark.parametrize("monitored", [False, True], ids=["unmonitored", "monitored"])
@pytest.mark.slow
def test_traffic_follows_the_weights(cloud: Cloud, world: World, monitored: bool) -> None:
    weights = dict(zip(world.servers, (6, 3, 1), strict=True))
    members = [specs.member(vm, weight=weight) for vm, weight in weights.items()]
    lb = cloud.load_balancer(world.front.v4, specs.service("web", *members, monitored=monitored))
    if monitored:
        probed(*world.servers)
    eventually(lambda: set(ask(lb.vip, 80, source=world.near)), {vm.name for vm in weights})

    # So many that chance misses by 5 points less than once in a million runs.
    answers = ask(lb.vip, 80, source=world.near, count=3000)

    percent = {name: count / 30 for name, count in answers.items()}
    assert percent == pytest.approx({"web1": 60, "web2": 30, "web3": 10}, abs=5)


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({}, id="plain"),
        pytest.param({"monitored": True}, id="monitored", marks=pytest.mark.slow),
        pytest.param({"session_persistence": {"type": "SOURCE_IP"}}, id="persistent"),
    ],
)
def test_a_draining_member_keeps_its_connections_and_gets_no_new_one(cloud, world, fields):
    lb = cloud.load_balancer(
        world.front.v4, specs.service("web", specs.member(world.web1), **fields)
    )
    routes = [(lb.vip, world.near), (cloud.floating_ip(lb.vip_port_id).address, None)]
    with contextlib.ExitStack() as stack:
        for address, source in routes:
            reaches(address, world.web1, source=source)
        connections = [stack.enter_context(Flow(address, 80, source=x)) for address, x in routes]
        assert [each.ask() for each in connections] == ["web1", "web1"]

        lb.update("web/web1", weight=0)
        for address, source in routes:
            reaches(address, source=source)
        assert [each.ask() for each in connections] == ["web1", "web1"]

        lb.add_member("web", specs.member(world.web2))
        for address, source in routes:
            reaches(address, world.web2, source=source)
        assert [each.ask() for each in connections] == ["web1", "web1"]
    assert lb.operating("web/web1", "web") == {"web/web1": "DRAINING", "web": "ONLINE"}


def test_a_backup_takes_over_and_hands_back(cloud: Cloud, world: World) -> None:
    members = specs.member(world.web1), specs.member(world.web3, backup=True)
    lb = cloud.load_balancer(world.front.v4, specs.service("web", *members, monitored=True))
    probed(world.web1, world.web3)
    reaches(lb.vip, world.web1, source=world.near)

    world.web1.stop()
    reaches(lb.vip, world.web3, source=world.near)
    shows(lb, {"lb": "DEGRADED", "web/web1": "ERROR", "web/web3": "ONLINE"})

    world.web1.start()
    reaches(lb.vip, world.web1, source=world.near)
    shows(lb, {"lb": "ONLINE", "web/web1": "ONLINE", "web/web3": "ONLINE"})


@pytest.mark.parametrize("protocol", ["TCP", "UDP"])
def test_an_empty_pool_refuses_at_once(cloud: Cloud, world: World, protocol: str) -> None:
    lb = cloud.load_balancer(world.front.v4, specs.service("web", protocol=protocol))
    for source in world.near, world.far:
        eventually(
            lambda source=source: ask(lb.vip, 80, source=source, protocol=protocol, count=2),
            {"!ConnectionRefusedError": 2},
        )


def test_a_udp_flow_leaves_a_removed_member(cloud: Cloud, world: World) -> None:
    dns = specs.service("dns", specs.member(world.web1), protocol="UDP")
    lb = cloud.load_balancer(world.front.v4, dns)
    reaches(lb.vip, world.web1, source=world.near, protocol="UDP")
    with Flow(lb.vip, 80, source=world.near, protocol="UDP") as flow:
        assert flow.ask() == "web1"
        lb.set_members("dns", specs.member(world.web2))
        eventually(flow.ask, "web2")  # asking keeps the flow from expiring


def test_the_default_load_balancer_of_kubernetes_works(cloud: Cloud, world: World) -> None:
    """As its cloud controller sends it: one call, with ROUND_ROBIN and HAProxy's time-outs."""
    members = [specs.member(vm) for vm in world.servers]
    pool = specs.pool("pool_0_kube_service", lb_algorithm="ROUND_ROBIN", members=members)
    listener = specs.listener(
        "listener_0_kube_service",
        default_pool=pool,
        connection_limit=-1,
        timeout_client_data=50000,
        timeout_member_data=50000,
        timeout_member_connect=5000,
        timeout_tcp_inspect=0,
        tags=["kube_service"],
    )
    lb = cloud.load_balancer(world.front.v4, listener, name="kube_service", tags=["kube_service"])
    reaches(cloud.floating_ip(lb.vip_port_id).address, *world.servers)


def test_failover_restores_erased_rows(admin: Cloud, cloud: Cloud, world: World) -> None:
    lb = cloud.load_balancer(world.front.v4, specs.service("web", specs.member(world.web1)))
    ovsdb.erase(lb.id)

    admin.octavia.put(f"{lb.path('lb')}/failover", {})

    lb.wait_active()
    reaches(lb.vip, world.web1, source=world.near)
