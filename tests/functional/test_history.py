"""The check behind "at no moment": it must see harm that was undone at once, and nothing else."""

import pytest

from .harness import ovsdb
from .harness.history import History
from .harness.layout import at, backends
from .harness.octavia_models import service


@pytest.fixture
def servers(neutron, front):
    return neutron.servers(front, 2)


@pytest.fixture
def lb(api, front, servers):
    return api.create_lb(front, service(*servers, monitor={}))


@pytest.fixture
def history(cloud, lb):
    return History(cloud)


def _flap(ovn, lb, column, value):
    """Change a column and change it back, as the provider: without the comment of the tests."""
    for each in (value, getattr(ovn.row(lb), column)):
        operation = ovsdb.update("Load_Balancer", {column: each}, name=lb.id)
        ovsdb.rpc(ovn.nb.remote.removeprefix("unix:"), "transact", "OVN_Northbound", operation)


def _stopped(lb, *servers):
    return [(lb.id, f"{x} stopped serving tcp {at(lb.vip_address)}") for x in backends(*servers)]


def test_a_backend_that_left_for_one_transaction(ovn, lb, servers, history):
    before = ovn.snapshot(lb)

    _flap(ovn, lb, "vips", {at(lb.vip_address): backends(servers[0])[0]})

    assert ovn.snapshot(lb) == before
    assert history.harm() == history.harm([lb.members[0]]) == _stopped(lb, servers[1])
    assert history.harm([lb.members[1]]) == []


@pytest.mark.parametrize("column", ["vips", "ip_port_mappings"])
def test_backends_that_lost_their_key_or_their_mappings(ovn, lb, servers, history, column):
    _flap(ovn, lb, column, {})

    assert history.harm() == _stopped(lb, *servers)


def test_a_deletion_harms_unless_it_is_expected(api, lb, servers, history):
    api.delete(lb)

    vip_port = lb.id, f"port ovn-lb-vip-{lb.id} was deleted while in use"
    assert history.harm() == [*_stopped(lb, *servers), vip_port]
    assert history.harm([lb, *lb.members]) == []


def test_a_probe_port_that_was_replaced(cloud, neutron, lb, history):
    (port,) = cloud.probe_ports()

    neutron.delete_port(port["id"])
    neutron.create_port(port)

    assert history.harm() == [(lb.id, f"port {port['name']} was deleted while in use")]


def test_a_vip_port_that_went_before_its_rows(neutron, lb, history):
    neutron.delete_port(lb.vip_port_id)

    assert history.harm([lb]) == [(lb.id, f"port ovn-lb-vip-{lb.id} was deleted while in use")]


def test_what_came_earlier_and_what_the_test_erases_is_no_harm(cloud, ovn, lb):
    _flap(ovn, lb, "vips", {})
    history = History(cloud)

    ovn.erase(lb)
    cloud.neutron.delete_port(cloud.probe_ports()[0]["id"])

    assert history.harm() == []


def test_a_history_with_a_gap_is_refused(ovn, history):
    ovn.nb.compact()

    with pytest.raises(AssertionError, match="compacted"):
        history.harm()
