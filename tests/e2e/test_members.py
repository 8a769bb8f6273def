"""Members, one at a time and in batches, and the pool options that choose between them."""

from collections.abc import Iterator

import pytest

from tests.e2e.world import World, backend, reaches, unsupported
from tools.lib.client import Cloud, LoadBalancer, ovsdb, specs, who_answers
from tools.lib.client.ovsdb import endpoint
from tools.lib.client.waiting import until


@pytest.fixture(scope="module")
def shared(module_cloud: Cloud, shared_world: World) -> LoadBalancer:
    return module_cloud.load_balancer(shared_world.front.v4, specs.service("web"))


@pytest.fixture
def lb(shared: LoadBalancer) -> Iterator[LoadBalancer]:
    """A load balancer whose pool "web" is empty."""
    yield shared
    shared.set_members("web")


def members(lb: LoadBalancer) -> dict[str, str]:
    statuses = lb.operating().items()
    return {label.removeprefix("web/"): status for label, status in statuses if "/" in label}


def test_a_member_in_the_vip_subnet_needs_no_subnet(lb: LoadBalancer, world: World) -> None:
    lb.add_member("web", specs.member(world.web1, subnet_id=None))
    reaches(lb.vip, world.web1, source=world.near)

    lb.update("web/web1", admin_state_up=False)
    assert members(lb) == {"web1": "OFFLINE"}
    assert not any(ovsdb.backends(lb.id).values())

    lb.remove("web/web1")
    assert ovsdb.rows(lb.id)[0]["external_ids"][f"pool_{lb.id_of('web')}"] == ""


def test_a_member_elsewhere_needs_a_subnet(lb: LoadBalancer, world: World) -> None:
    reason = (
        "Subnet is required, or Loadbalancer associated with Pool must have a subnet, for Member "
        "{} with OVN Provider Driver if it is not the same as LB VIP subnet"
    )
    member = specs.member(world.web3, subnet_id=None)
    with unsupported(reason.format("creation")):
        lb.add_member("web", member)
    with unsupported(reason.format("batch update")):
        lb.set_members("web", member)
    assert members(lb) == {}
    assert not any(ovsdb.backends(lb.id).values())


def test_a_batch_fills_changes_and_empties_a_pool(lb: LoadBalancer, world: World) -> None:
    web1, web2, web3 = map(specs.member, world.servers)
    lb.set_members("web", web1, web2, web3)
    assert members(lb) == dict.fromkeys(["web1", "web2", "web3"], "NO_MONITOR")
    reaches(lb.vip, *world.servers, source=world.near)

    lb.set_members("web", {**web2, "admin_state_up": False}, web3)
    assert members(lb) == {"web2": "OFFLINE", "web3": "NO_MONITOR"}
    reaches(lb.vip, world.web3, source=world.near)

    lb.set_members("web")
    assert members(lb) == {}
    assert not any(ovsdb.backends(lb.id).values())


def test_one_unsupported_member_refuses_the_whole_batch(lb: LoadBalancer, world: World) -> None:
    web1, web2, web3 = map(specs.member, world.servers)
    lb.set_members("web", web1, web2)
    before = lb.statuses(), ovsdb.rows(lb.id)

    with unsupported("OVN provider does not support monitor options"):
        lb.set_members("web", web3, {**web2, "monitor_port": 81})

    assert (lb.statuses(), ovsdb.rows(lb.id)) == before


def test_a_member_created_disabled_stays_out_until_enabled(lb: LoadBalancer, world: World) -> None:
    vip = endpoint(lb.vip, 80)
    lb.add_member("web", specs.member(world.web1, admin_state_up=False))
    lb.add_member("web", specs.member(world.web2))
    lb.update("web/web1", weight=1)
    assert members(lb) == {"web1": "OFFLINE", "web2": "NO_MONITOR"}
    assert ovsdb.backends(lb.id) == {vip: {backend(world.web2)}}

    lb.update("web/web1", admin_state_up=True)
    assert members(lb) == {"web1": "NO_MONITOR", "web2": "NO_MONITOR"}
    assert ovsdb.backends(lb.id) == {vip: {backend(world.web1), backend(world.web2)}}


def test_persistence_and_algorithm_follow_the_pool(cloud: Cloud, world: World) -> None:
    members = [specs.member(vm) for vm in world.servers]
    pool = specs.pool("web", members=members, session_persistence={"type": "SOURCE_IP"})
    lb = cloud.load_balancer(world.front.v4, specs.listener("http", default_pool=pool))

    def selection() -> tuple[str | None, set[str]]:
        (row,) = ovsdb.rows(lb.id)
        fields = {name for name in row["selection_fields"] if not name.startswith("ipv6")}
        return row["options"].get("affinity_timeout"), fields

    assert selection() == ("360", {"ip_src", "ip_dst", "tp_src", "tp_dst"})
    lb.update("web", lb_algorithm="SOURCE_IP")
    assert selection() == ("360", {"ip_src", "ip_dst"})
    lb.update("web", session_persistence=None)
    assert selection() == (None, {"ip_src", "ip_dst"})

    def one_member(names: set[str]) -> bool:
        return len(names) == 1

    until(lambda: who_answers(lb.vip, 80, source=world.far), one_member, "one member")
    lb.update("web", lb_algorithm="SOURCE_IP_PORT")
    reaches(lb.vip, *world.servers, source=world.far)
