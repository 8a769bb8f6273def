"""What the provider cannot do is refused at once, in words that clients match on."""

from collections.abc import Callable

import pytest

from tests.e2e.world import World, unsupported
from tools.lib.client import Cloud, LoadBalancer, eventually, ovsdb, specs

CIDRS = "OVN provider does not support allowed_cidrs option"
ALGORITHM = "OVN provider does not support ROUND_ROBIN algorithm"
COOKIE = (
    "OVN provider does not support HTTP_COOKIE session persistence. "
    "Only SOURCE_IP type is supported."
)
MONITOR_TARGET = "OVN Load Balancer does not support different member monitor address or port."
MIXED = (
    "OVN provider does not support mixing IPv4/IPv6 configuration within the same Load Balancer."
)
REFUSALS: dict[str, tuple[Callable[[LoadBalancer, World], object], str]] = {
    "HTTP listener": (
        lambda lb, _: lb.add_listener(specs.listener("new", 81, "HTTP")),
        "OVN provider does not support HTTP protocol",
    ),
    "new listener with allowed CIDRs": (
        lambda lb, _: lb.add_listener(specs.listener("new", 81, allowed_cidrs=["10.0.0.0/8"])),
        CIDRS,
    ),
    "allowed CIDRs on a listener": (
        lambda lb, _: lb.update("web-listener", allowed_cidrs=["10.0.0.0/8"]),
        CIDRS,
    ),
    "PROXY pool": (
        lambda lb, _: lb.add_pool(specs.pool("new", "PROXY")),
        "OVN provider does not support PROXY protocol",
    ),
    "new round-robin pool": (
        lambda lb, _: lb.add_pool(specs.pool("new", lb_algorithm="ROUND_ROBIN")),
        ALGORITHM,
    ),
    "round robin on a pool": (
        lambda lb, _: lb.update("web", lb_algorithm="ROUND_ROBIN"),
        ALGORITHM,
    ),
    "new pool with cookies": (
        lambda lb, _: lb.add_pool(specs.pool("new", session_persistence={"type": "HTTP_COOKIE"})),
        COOKIE,
    ),
    "cookies on a pool": (
        lambda lb, _: lb.update("web", session_persistence={"type": "HTTP_COOKIE"}),
        COOKIE,
    ),
    "new member with a monitor port": (
        lambda lb, world: lb.add_member("web", specs.member(world.web2, monitor_port=81)),
        MONITOR_TARGET,
    ),
    "monitor address on a member": (
        lambda lb, _: lb.update("web/web1", monitor_address="10.0.1.9"),
        MONITOR_TARGET,
    ),
    "member of the other family": (
        lambda lb, world: lb.add_member("web", specs.member(world.web2, 6)),
        MIXED,
    ),
    "batch of the other family": (
        lambda lb, world: lb.set_members("web", specs.member(world.web2, 6)),
        MIXED,
    ),
    "HTTP monitor": (
        lambda lb, _: lb.add_monitor("web", specs.monitor(type="HTTP")),
        "OVN provider does not support HTTP health monitor type. Supported types: UDP-CONNECT, "
        "TCP. This type needs accept_http_monitors, in [ovn] or in a flavor.",
    ),
}


@pytest.fixture(scope="module")
def lb(module_cloud: Cloud, shared_world: World) -> LoadBalancer:
    web = specs.service("web", specs.member(shared_world.web1))
    return module_cloud.load_balancer(shared_world.front.v4, web)


@pytest.mark.parametrize(("call", "reason"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_says_why_and_changes_nothing(
    lb: LoadBalancer, world: World, call: Callable[[LoadBalancer, World], object], reason: str
) -> None:
    before = lb.statuses(), ovsdb.rows(lb.id)
    with unsupported(reason):
        call(lb, world)
    assert (lb.statuses(), ovsdb.rows(lb.id)) == before


def test_failover_is_refused(lb: LoadBalancer, admin: Cloud) -> None:
    with unsupported("OVN provider does not support loadbalancer failover"):
        admin.octavia.put(f"{lb.path('lb')}/failover")
    lb.wait_active()


def test_the_defaults_that_clients_spell_out_are_accepted(lb: LoadBalancer) -> None:
    defaults = {
        "connection_limit": -1,
        "timeout_client_data": 50000,
        "timeout_member_connect": 5000,
        "timeout_member_data": 50000,
        "timeout_tcp_inspect": 0,
    }
    lb.add_listener(
        specs.listener("spelt-out", 82, "TCP", allowed_cidrs=[], **defaults), pool="web"
    )
    lb.update("spelt-out", allowed_cidrs=None, **defaults)
    assert ovsdb.endpoint(lb.vip, 82) in ovsdb.backends(lb.id)


def test_a_create_refused_deep_inside_leaves_nothing(cloud: Cloud, world: World) -> None:
    def everything() -> tuple[object, ...]:
        balancers = [each["id"] for each in cloud.octavia.find("loadbalancers")]
        rows = {row["_uuid"] for row in ovsdb.nb.rows("Load_Balancer")}
        return balancers, rows, cloud.ports(world.front)

    good = specs.service("good", specs.member(world.web1), monitored=True)
    bad = specs.listener("last", 81, default_pool=specs.pool("x", lb_algorithm="LEAST_CONNECTIONS"))
    before = everything()
    for _ in range(2):  # as a controller would
        with unsupported("OVN provider does not support LEAST_CONNECTIONS algorithm"):
            cloud.load_balancer(world.front.v4, good, bad, also_on=world.front.v6)
    eventually(everything, before)
