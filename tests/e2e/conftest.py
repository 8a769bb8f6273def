from collections.abc import Iterator

import pytest

from tests.e2e.world import World
from tools.lib.client import Cloud


def _cloud(user: str = "demo") -> Iterator[Cloud]:
    made = Cloud(user)
    yield made
    made.clean_up()


@pytest.fixture(scope="session")
def shared_world() -> Iterator[World]:
    built = World.build(Cloud())
    yield built
    for vm in *built.servers, built.near, built.far:
        vm.unplug()


@pytest.fixture
def world(shared_world: World) -> Iterator[World]:
    """Tests may stop its servers, but must leave its topology as they found it."""
    yield shared_world
    for server in shared_world.servers:
        server.start()


@pytest.fixture
def cloud() -> Iterator[Cloud]:
    """An ordinary user, whose load balancers must all be deletable after the test."""
    yield from _cloud()


@pytest.fixture(scope="module")
def module_cloud() -> Iterator[Cloud]:
    """For load balancers that a module's tests share."""
    yield from _cloud()


@pytest.fixture
def admin() -> Iterator[Cloud]:
    yield from _cloud("admin")
