import contextlib
import os
import sys
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite(f"{__package__}.harness")

from .harness.cloud import Cloud  # noqa: E402
from .harness.ovn import Ovn  # noqa: E402


@contextlib.contextmanager
def _directory():
    # pytest's own directories can be too long for a unix socket's name.
    with tempfile.TemporaryDirectory(prefix="ovn-lb-") as name:
        yield Path(name)


@pytest.fixture(scope="session")
def shared_ovn():
    with (
        pytest.MonkeyPatch.context() as patch,
        _directory() as directory,
        contextlib.closing(Ovn(directory)) as ovn,
    ):
        patch.setenv("no_proxy", "127.0.0.1")
        # Child processes must import the same provider and harness as this one.
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        yield ovn


@pytest.fixture
def ovn(request, shared_ovn):
    """The shared databases, emptied; a test marked ``own_ovn`` gets ones that it may stop."""
    if marker := request.node.get_closest_marker("own_ovn"):
        with _directory() as directory, contextlib.closing(Ovn(directory, **marker.kwargs)) as own:
            yield own
    else:
        shared_ovn.wipe()
        yield shared_ovn


@pytest.fixture
def cloud(request, ovn):
    https = bool(request.node.get_closest_marker("https"))
    with _directory() as directory, contextlib.closing(Cloud(directory, ovn, https)) as cloud:
        yield cloud


def pytest_configure(config):
    config.addinivalue_line("markers", "own_ovn(edit_nb_schema): use private OVN databases")
    config.addinivalue_line("markers", "https: serve the OpenStack APIs over TLS")


@pytest.fixture
def api(cloud):
    return cloud.api


@pytest.fixture
def octavia(cloud):
    return cloud.octavia


@pytest.fixture
def neutron(cloud):
    return cloud.neutron


@pytest.fixture
def routing(cloud):
    return cloud.routing


@pytest.fixture
def front(neutron):
    """The subnet of most VIPs."""
    return neutron.network("10.0.0.0/24")


@pytest.fixture
def front6(neutron, front):
    return neutron.subnet(front, "fd00::/64")


@pytest.fixture
def back(neutron):
    """A subnet for members, on another network."""
    return neutron.network("10.1.0.0/22")


@pytest.fixture
def router(routing, front, back):
    return routing.router(front, back)


@pytest.fixture
def agent(cloud):
    return cloud.start_agent()


@pytest.fixture
def no_drains(cloud):
    """Members leave at once, for tests of what must be gone when they have."""
    cloud.sections["ovn"]["drain_timeout"] = 0
    cloud.configure()
