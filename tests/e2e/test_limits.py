"""An ordinary project cannot make a load balancer that is too costly for OVN."""

import contextlib
import ipaddress
import subprocess

import pytest

from tests.e2e.world import World, reaches, status
from tools.lib.client import ApiError, Cloud, Json, Subnet, faults, ovsdb, specs
from tools.lib.sandbox import chassis, services


def refused(option: str, limit: int, figure: int) -> pytest.RaisesExc[ApiError]:
    return pytest.raises(
        ApiError, match=rf": 501 .*at most {limit} [^.]* would make {figure}\. [^.]*{option}\."
    )


def members(subnet: Subnet, count: int) -> list[Json]:
    """Ports of one address, on which nothing listens."""
    address = str(ipaddress.ip_network(subnet.cidr)[250])
    return [{"address": address, "protocol_port": 1 + n} for n in range(count)]


def listeners(count: int, pool: Json) -> list[Json]:
    """On the ports from 80 up, all with this pool."""
    pools = [pool, *[{"name": pool["name"]}] * (count - 1)]
    return [specs.listener(f"l{n}", 80 + n, default_pool=each) for n, each in enumerate(pools)]


def test_a_wide_persistent_pool_is_refused_and_leaves_nothing(cloud: Cloud) -> None:
    network = cloud.network("wide", *(f"10.85.{n}.0/24" for n in range(4)))
    main, *others = network.subnets
    sticky = specs.pool("p", members=members(main, 100), session_persistence={"type": "SOURCE_IP"})
    before = cloud.ports(network)

    with refused("max_persistent_backends", 1000, 40000):
        additional = [{"subnet_id": each.id} for each in others]
        cloud.load_balancer(main, *listeners(50, sticky), additional_vips=additional)

    assert cloud.ports(network) == before
    assert cloud.octavia.find("loadbalancers", vip_network_id=network.id) == []


@pytest.mark.parametrize(("version", "limit", "size"), [(4, 600, 1100), (6, 400, 800)])
@pytest.mark.slow
def test_a_pool_too_large_for_a_dump_of_groups_is_refused(
    cloud: Cloud, world: World, version: int, limit: int, size: int
) -> None:
    subnet = world.front.subnet(version)
    lb = cloud.load_balancer(subnet, specs.service("web", specs.member(world.web1, version)))

    with refused(f"max_pool_members_ipv{version}", limit, size):
        lb.set_members("web", *members(subnet, size))

    assert list(lb.wait_active()) == [
        "lb",
        "web-listener",
        "web",
        "web/web1" + "-v6" * (version == 6),
    ]
    dump = [*chassis.on(world.near.host), "ovs-ofctl", "-OOpenFlow15", "dump-groups", "br-int"]
    subprocess.run(dump, check=True, capture_output=True)
    reaches(lb.vip, world.web1, source=world.near)


def test_weights_on_many_listeners_get_coarser(cloud: Cloud, world: World) -> None:
    weighted = [specs.member(world.web1, weight=256), specs.member(world.web2, weight=127)]

    ports = listeners(20, specs.pool("p", members=weighted))
    lb = cloud.load_balancer(world.front.v4, *ports)

    (row,) = ovsdb.rows(lb.id)
    assert {len(text.split(",")) for text in row["vips"].values()} == {127}
    reaches(lb.vip, world.web1, world.web2, source=world.near, port=99)


@pytest.mark.slow
def test_past_a_limit_a_pool_serves_and_replaces_members(cloud: Cloud, world: World) -> None:
    web = specs.service("web", specs.member(world.web1), specs.member(world.web2))
    lb = cloud.load_balancer(world.front.v4, web)

    with contextlib.ExitStack() as stack:
        for api in services.members(faults.API):
            stack.enter_context(faults.configured(api, "ovn", max_backends=2))
        lb.add_member("web", specs.member(world.web3))
        lb.remove("web/web1")
        with refused("max_backends", 2, 8):
            lb.add_listener(specs.listener("more", 81), pool="web")

    reaches(lb.vip, world.web2, world.web3, source=world.near)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OS_OVN__MAX_BACKENDS", "2")
        assert f"{lb.id} (4, above max_backends = 2)" in status("check").stdout
