"""The full roll over three compute hosts, where a member has a distributed floating IP."""

import contextlib

import pytest

from tests.e2e.rolls import Fleet
from tests.e2e.world import reaches
from tools.lib.client import eventually, ovsdb, roll


@pytest.fixture(scope="module")
def fleet(module_cloud):
    with contextlib.closing(Fleet(module_cloud)) as made:
        yield made


@pytest.fixture(scope="module")
def own(module_cloud, fleet):
    """The floating IP of a server that is not on the gateway host, and that server."""
    server = next(vm for vm in fleet.old if vm.host != ovsdb.gateway(fleet.router.id))
    return module_cloud.floating_ip(server.port_id).address, server


@pytest.mark.slow
@pytest.mark.parametrize("way", roll.WAYS)
def test_the_full_roll_loses_nothing(fleet, own, way):
    address, server = own

    tally = fleet.roll(way)

    assert not tally.lost, tally
    eventually(
        lambda: [bool(x["external_mac"]) for x in ovsdb.nb.rows("NAT", external_ip=address)], [True]
    )
    reaches(address, server, port=8080)
