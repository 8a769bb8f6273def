"""Packets reach exactly the members that they should."""

import pytest

from tests.e2e.world import World, backend, reaches, shows
from tools.lib.client import Cloud, LoadBalancer, ovsdb, specs
from tools.lib.client.ovsdb import endpoint


@pytest.fixture(scope="module")
def dual_stack(module_cloud: Cloud, shared_world: World) -> LoadBalancer:
    """TCP and UDP on both families, with web2 disabled."""
    world = shared_world
    members = [
        specs.member(vm, version, admin_state_up=vm is not world.web2)
        for vm in world.servers
        for version in (4, 6)
    ]
    return module_cloud.load_balancer(
        world.front.v4,
        specs.service("tcp", *members),
        specs.service("udp", *members, protocol="UDP"),
        also_on=world.front.v6,
    )


@pytest.mark.parametrize("where", ["on the VIP's network", "behind the router"])
@pytest.mark.parametrize("family", ["IPv4", "IPv6"])
@pytest.mark.parametrize("protocol", ["TCP", "UDP"])
def test_clients_reach_exactly_the_enabled_members(
    dual_stack: LoadBalancer, world: World, protocol: str, family: str, where: str
) -> None:
    vip = dual_stack.vip if family == "IPv4" else dual_stack.additional_vips[0]
    client = world.far if where == "behind the router" else world.near
    reaches(vip, world.web1, world.web3, source=client, protocol=protocol)


def test_each_vip_maps_to_members_of_its_own_family(dual_stack: LoadBalancer, world: World) -> None:
    v4, v6 = dual_stack.vip, dual_stack.additional_vips[0]
    for protocol in "tcp", "udp":
        assert ovsdb.backends(dual_stack.id, protocol) == {
            endpoint(v4, 80): {backend(world.web1), backend(world.web3)},
            endpoint(v6, 80): {backend(world.web1, 6), backend(world.web3, 6)},
        }


def test_a_load_balancer_is_built_and_taken_apart_call_by_call(cloud: Cloud, world: World) -> None:
    ports = cloud.ports(world.front)
    lb = cloud.load_balancer(world.front.v6)
    lb.add_listener(specs.listener("http"))
    lb.add_pool(specs.pool("web"), listener="http")
    lb.add_member("web", specs.member(world.web1, 6))
    lb.add_member("web", specs.member(world.web3, 6))
    reaches(lb.vip, world.web1, world.web3, source=world.near)
    assert lb.operating() == {
        "lb": "ONLINE",
        "http": "ONLINE",
        "web": "ONLINE",
        "web/web1-v6": "NO_MONITOR",
        "web/web3-v6": "NO_MONITOR",
    }

    lb.remove("web/web1-v6")
    reaches(lb.vip, world.web3, source=world.near)
    lb.remove("web")
    assert not any(ovsdb.backends(lb.id).values())
    lb.remove("http")
    lb.delete(cascade=False)
    assert ovsdb.rows(lb.id) == []
    assert cloud.ports(world.front) == ports


def test_listeners_share_a_pool_and_switch_to_another(cloud: Cloud, world: World) -> None:
    lb = cloud.load_balancer(world.front.v4, specs.service("blue", specs.member(world.web1)))
    lb.add_listener(specs.listener("second", 81), pool="blue")
    lb.add_member("blue", specs.member(world.web2))
    for port in 80, 81:
        reaches(lb.vip, world.web1, world.web2, source=world.near, port=port)

    lb.add_pool(specs.pool("green"))
    lb.add_member("green", specs.member(world.web3))
    lb.update("second", default_pool_id=lb.id_of("green"))
    reaches(lb.vip, world.web3, source=world.near, port=81)
    reaches(lb.vip, world.web1, world.web2, source=world.near, port=80)

    lb.update("second", default_pool_id=None)
    assert ovsdb.backends(lb.id)[endpoint(lb.vip, 81)] == set()


@pytest.fixture(scope="module")
def switchable(module_cloud: Cloud, shared_world: World) -> LoadBalancer:
    web = specs.service("web", specs.member(shared_world.web1))
    return module_cloud.load_balancer(shared_world.front.v4, web)


@pytest.mark.parametrize(
    ("label", "enabled"),
    [("lb", "ONLINE"), ("web-listener", "ONLINE"), ("web", "ONLINE"), ("web/web1", "NO_MONITOR")],
    ids=["load balancer", "listener", "pool", "member"],
)
def test_disabling_stops_traffic_until_enabled_again(
    switchable: LoadBalancer, world: World, label: str, enabled: str
) -> None:
    switchable.update(label, admin_state_up=False)
    shows(switchable, {label: "OFFLINE"})
    reaches(switchable.vip, source=world.near)

    switchable.update(label, admin_state_up=True)
    shows(switchable, {label: enabled, "lb": "ONLINE"})
    reaches(switchable.vip, world.web1, source=world.near)


def test_removing_one_protocol_leaves_the_other_on_the_same_port(
    cloud: Cloud, world: World
) -> None:
    lb = cloud.load_balancer(
        world.front.v4,
        specs.service("tcp", specs.member(world.web1), port=53),
        specs.service("udp", specs.member(world.web2), port=53, protocol="UDP"),
    )
    reaches(lb.vip, world.web1, source=world.near, port=53)
    udp_row = ovsdb.rows(lb.id)[1]

    lb.remove("tcp-listener")
    lb.remove("tcp")

    assert [(row["_uuid"], row["vips"]) for row in ovsdb.rows(lb.id)] == [
        (udp_row["_uuid"], udp_row["vips"])
    ]
    reaches(lb.vip, world.web2, source=world.near, port=53, protocol="UDP")
