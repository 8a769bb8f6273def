"""On default settings, what an ordinary project asks for is done or refused."""

import contextlib

import pytest

from tests.e2e.world import World, probed, reaches, shows, status
from tools.lib.client import ApiError, Cloud, Flow, ask, eventually, faults, ovsdb, specs
from tools.lib.sandbox.settings import RELEASE
from tools.lib.sandbox.shell import sh


def test_a_canary_gets_its_share_of_the_public_s_connections(cloud: Cloud, world: World) -> None:
    members = specs.member(world.web1, weight=99), specs.member(world.web2, weight=1)
    lb = cloud.load_balancer(world.front.v4, specs.service("web", *members))
    address = cloud.floating_ip(lb.vip_port_id).address
    eventually(lambda: ask(address, 80, count=5).get("web1", 0) > 0, True)

    # Chance leaves these bounds less than once in a million runs.
    answers = ask(address, 80, count=1500)

    assert answers.keys() == {"web1", "web2"}
    assert answers["web2"] < 45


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
        pytest.param(
            {"session_persistence": {"type": "SOURCE_IP"}}, id="persistent", marks=pytest.mark.slow
        ),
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


def test_a_udp_flow_leaves_a_removed_member(cloud: Cloud, world: World) -> None:
    dns = specs.service("dns", specs.member(world.web1), protocol="UDP")
    lb = cloud.load_balancer(world.front.v4, dns)
    reaches(lb.vip, world.web1, source=world.near, protocol="UDP")
    with Flow(lb.vip, 80, source=world.near, protocol="UDP") as flow:
        assert flow.ask() == "web1"
        lb.set_members("dns", specs.member(world.web2))
        eventually(flow.ask, "web2")  # asking keeps the flow from expiring


@pytest.mark.parametrize("version", [4, 6])
def test_each_pool_spreads_in_its_own_way_and_no_connection_is_lost(cloud, world, version):
    members = [specs.member(vm, version) for vm in world.servers]
    sticky = {"session_persistence": {"type": "SOURCE_IP"}}
    services = specs.service("a", *members), specs.service("b", *members, port=81, **sticky)
    lb = cloud.load_balancer(world.front.subnet(version), *services)
    # On a switch, the userspace datapath loses a persistent client's first connection.
    addresses = [(lb.vip, world.far)]
    addresses += [(cloud.floating_ip(lb.vip_port_id).address, None)] if version == 4 else []

    def spread(expected):
        for address, source in addresses:
            eventually(
                lambda x=address, y=source: [len(ask(x, p, source=y, count=60)) for p in (80, 81)],
                expected,
            )

    spread([3, 1])
    with contextlib.ExitStack() as stack:
        flows = [stack.enter_context(Flow(x, p, source=y)) for x, y in addresses for p in (80, 81)]
        answers = [flow.ask() for flow in flows]
        assert set(answers) <= {vm.name for vm in world.servers}
        for pool, fields, rows, expected in [
            ("b", {"session_persistence": None}, 1, [3, 3]),
            ("a", sticky, 2, [1, 3]),
        ]:
            lb.update(pool, **fields)
            assert len(ovsdb.rows(lb.id)) == rows
            spread(expected)
            assert [flow.ask() for flow in flows] == answers


def test_an_empty_second_pool_takes_no_hash_away(cloud: Cloud, world: World) -> None:
    web = specs.service("web", *map(specs.member, world.servers), lb_algorithm="SOURCE_IP")
    lb = cloud.load_balancer(world.front.v4, web)
    eventually(lambda: len(ask(lb.vip, 80, source=world.near).keys() & {"web1", "web2", "web3"}), 1)
    before = ask(lb.vip, 80, source=world.near)

    lb.add_pool(specs.pool("empty"))

    sh("ovn-nbctl", "--wait=hv", "sync")
    assert ask(lb.vip, 80, source=world.near) == before


def test_a_tcp_monitor_takes_a_silent_host_out_of_a_udp_pool(cloud: Cloud, world: World) -> None:
    members = map(specs.member, (world.web1, world.web2))
    dns = specs.service("dns", *members, protocol="UDP", healthmonitor=specs.monitor("TCP"))
    lb = cloud.load_balancer(world.front.v4, dns)
    probed(world.web1, world.web2)

    sh("ip", "-n", world.web2.name, "rule", "add", "blackhole")
    try:
        shows(lb, {"lb": "DEGRADED", "dns/web2": "ERROR"})
        reaches(lb.vip, world.web1, source=world.near, protocol="UDP")
    finally:
        sh("ip", "-n", world.web2.name, "rule", "del", "blackhole")
    reaches(lb.vip, world.web1, world.web2, source=world.near, protocol="UDP")


def test_what_ovn_cannot_do_is_refused_and_changes_nothing(admin, cloud, world):
    web = specs.service("web", specs.member(world.web1))
    lb = cloud.load_balancer(world.front.v4, web)
    ports, rows = cloud.ports(world.front), ovsdb.rows(lb.id)
    body = {"policy": {"name": "slow", "shared": True}}
    policy = admin.neutron.session.call("POST", f"{admin.neutron.root}/qos/policies", body)[
        "policy"
    ]["id"]
    outsider = specs.service("web", specs.member(world.web3, subnet_id=None))
    granular = {"type": "SOURCE_IP", "persistence_granularity": "255.255.255.0"}
    calls = [
        (
            "vip_qos_policy_id",
            lambda: cloud.load_balancer(world.front.v4, vip_qos_policy_id=policy),
        ),
        ("vip_qos_policy_id", lambda: lb.update("lb", vip_qos_policy_id=policy)),
        ("connection_limit", lambda: lb.update("web-listener", connection_limit=2)),
        (
            "connection_limit",
            lambda: cloud.load_balancer(world.front.v4, web | {"connection_limit": 2}),
        ),
        (
            "timeout_client_data",
            lambda: lb.add_listener(specs.listener("x", 81, timeout_client_data=9)),
        ),
        ("tls_enabled", lambda: lb.update("web", tls_enabled=True)),
        ("granularity", lambda: lb.add_pool(specs.pool("x", "UDP", session_persistence=granular))),
        ("subnet_id", lambda: cloud.load_balancer(world.front.v4, outsider)),
    ]
    if RELEASE >= "2025.1":
        closed = cloud.neutron.create("security-groups", name="nobody")["id"]
        calls.append(
            ("vip_sg_ids", lambda: cloud.load_balancer(world.front.v4, vip_sg_ids=[closed]))
        )
        calls.append(("vip_sg_ids", lambda: lb.update("lb", vip_sg_ids=[closed])))

    for named, call in calls:
        with pytest.raises(ApiError, match=f": 501 .*{named}"):
            call()

    assert (cloud.ports(world.front), ovsdb.rows(lb.id)) == (ports, rows)
    reaches(lb.vip, world.web1, source=world.near)


def test_a_stored_setting_without_effect_is_listed_and_can_be_sent_again(cloud, world):
    lb = cloud.load_balancer(world.front.v4, specs.service("web", specs.member(world.web1)))
    listener_id = lb.id_of("web-listener")
    assert lb.id not in status("list").stdout
    faults.sql(f"UPDATE octavia.listener SET connection_limit = 2 WHERE id = '{listener_id}'")

    assert f"listener {listener_id}: connection_limit has no effect" in status("list").stdout
    lb.update("web-listener", description="resent", connection_limit=2)
