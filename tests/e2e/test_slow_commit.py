"""Octavia calls the provider before it commits. A report that outruns the commit is lost."""

import time
from collections.abc import Iterator

import pytest

from tests.e2e.world import World, reaches
from tools.lib.client import Cloud, LoadBalancer, faults, specs

DELAY = 1.0


@pytest.fixture(scope="module")
def lb(module_cloud: Cloud, shared_world: World) -> LoadBalancer:
    web = specs.service("web", specs.member(shared_world.web1), monitored=True)
    return module_cloud.load_balancer(shared_world.front.v4, web)


@pytest.fixture(autouse=True)
def _slow_commits() -> Iterator[None]:
    with faults.slow_commits(DELAY):
        yield


@pytest.mark.parametrize(
    ("label", "change"),
    [
        ("lb", {"description": "changed"}),
        ("web-listener", {"description": "changed"}),
        ("web", {"lb_algorithm": "SOURCE_IP"}),
        ("web/web1", {"admin_state_up": False}),
        ("web/monitor", {"delay": 2}),
    ],
    ids=["load balancer", "listener", "pool", "member", "monitor"],
)
def test_an_update_leaves_nothing_pending(
    lb: LoadBalancer, label: str, change: dict[str, object]
) -> None:
    began = time.monotonic()
    lb.octavia.update(lb.path(label), **change)
    assert time.monotonic() - began >= DELAY, "the sandbox did not delay the commit"

    lb.wait_active()
    assert change.items() <= lb.octavia.get(lb.path(label)).items()


@pytest.mark.slow
def test_creates_batches_and_deletes_leave_nothing_pending(cloud: Cloud, world: World) -> None:
    lb = cloud.load_balancer(world.front.v4)
    lb.add_listener(specs.listener("http"))
    lb.add_pool(specs.pool("web"), listener="http")
    lb.add_member("web", specs.member(world.web1))
    lb.set_members("web", specs.member(world.web1), specs.member(world.web2))
    lb.remove("web/web1")
    reaches(lb.vip, world.web2, source=world.near)
    lb.remove("web")
    lb.delete()
