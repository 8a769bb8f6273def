"""The optional features, with real packets."""

from collections.abc import Iterator

import pytest

from tests.e2e.world import World, reaches
from tools.lib.client import Cloud, ask, eventually, faults, ovsdb, specs

OPTIONS = [
    "accept_round_robin",
    "reject_without_backends",
    "failover_as_repair",
]


@pytest.fixture(scope="module", autouse=True)
def all_options_on() -> Iterator[None]:
    """The agent needs none: it follows what the rows say."""
    with faults.configured(faults.API, "ovn", **dict.fromkeys(OPTIONS, True)):
        yield


@pytest.mark.parametrize("protocol", ["TCP", "UDP"])
def test_an_empty_pool_refuses_at_once(cloud: Cloud, world: World, protocol: str) -> None:
    lb = cloud.load_balancer(world.front.v4, specs.service("web", protocol=protocol))
    for source in world.near, world.far:
        eventually(
            lambda source=source: ask(lb.vip, 80, source=source, protocol=protocol, count=2),
            {"!ConnectionRefusedError": 2},
        )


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
