"""Weights, backups and the options that go beyond ovn-octavia-provider."""

from collections import Counter

import pytest
from octavia_lib.api.drivers import exceptions

from .harness import octavia_session, wait
from .harness.layout import FIVE_TUPLE, at, backends
from .harness.octavia_models import member, service


@pytest.fixture
def servers(neutron, front):
    return neutron.servers(front, 3)


def shares(ovn, lb, servers):
    counts = Counter(ovn.vips(lb)[at(lb.vip_address)])
    return [counts[each] for each in backends(*servers)]


def weighted(servers, *weights):
    return [member(server, weight=w) for server, w in zip(servers, weights, strict=False)]


def test_round_robin_hashes_each_connection_and_outlives_its_option(
    cloud, api, ovn, front, servers
):
    cloud.configure(accept_round_robin=True)
    lb = api.create_lb(front, service(servers[0], lb_algorithm="SOURCE_IP"))
    api.update(lb.pools[0], lb_algorithm="ROUND_ROBIN")
    assert ovn.row(lb).selection_fields == FIVE_TUPLE
    with pytest.raises(exceptions.UnsupportedOptionError):
        api.update(lb.pools[0], lb_algorithm="LEAST_CONNECTIONS")

    cloud.configure()
    api.create_member(lb.pools[0], servers[1])
    api.update(lb.pools[0], name="resent", lb_algorithm="ROUND_ROBIN")
    assert shares(ovn, lb, servers) == [1, 1, 0]
    assert cloud.sync("--dry-run").code == 0


def test_weights_hold_through_every_member_call(cloud, api, ovn, octavia, front, servers):
    lb = api.create_lb(front, service(*weighted(servers, 10, 10)))
    (pool,), (first, second) = lb.pools, lb.members
    assert shares(ovn, lb, servers) == [1, 1, 0]

    third = api.create_member(pool, servers[2], weight=20)
    assert shares(ovn, lb, servers) == [1, 1, 2]
    api.update(first, weight=5)
    assert shares(ovn, lb, servers) == [1, 2, 4]
    api.delete(first)
    assert shares(ovn, lb, servers) == [0, 1, 2]
    api.update(second, weight=0)
    assert shares(ovn, lb, servers) == [0, 0, 1]
    assert octavia.statuses(second, third) == ["ACTIVE/DRAINING", "ACTIVE/NO_MONITOR"]
    api.set_members(pool, weighted(servers, 6, 3, 1))
    assert shares(ovn, lb, servers) == [6, 3, 1]
    assert octavia.health(second) == ["NO_MONITOR"]
    assert cloud.sync("--dry-run").code == 0


def test_a_draining_member_is_not_probed_and_degrades_nothing(
    cloud, api, ovn, octavia, front, servers, agent
):
    lb = api.create_lb(front, service(*weighted(servers, 2, 1), monitor={}))
    ovn.set_health("offline", servers[1])
    wait.becomes(lambda: octavia.health(lb), ["DEGRADED"])
    assert shares(ovn, lb, servers) == [2, 1, 0]

    api.update(lb.members[1], weight=0)

    wait.becomes(lambda: ovn.probes(servers[1]), set())
    wait.becomes(lambda: octavia.health(lb, *lb.members), ["ONLINE", "ONLINE", "DRAINING"])


def test_a_backup_takes_over_and_hands_back(cloud, api, ovn, octavia, front, servers, agent):
    lb = api.create_lb(front, service(*servers[:2], member(servers[2], backup=True), monitor={}))

    def settles(listed, *health):
        wait.becomes(lambda: octavia.health(lb, *lb.members), list(health))
        assert shares(ovn, lb, servers) == listed

    ovn.set_health("offline", servers[0])
    settles([1, 1, 0], "DEGRADED", "ERROR", "ONLINE", "ONLINE")
    ovn.set_health("offline", servers[1])
    settles([1, 1, 1], "DEGRADED", "ERROR", "ERROR", "ONLINE")
    ovn.set_health("offline", servers[2])
    settles([1, 1, 1], "ERROR", "ERROR", "ERROR", "ERROR")
    ovn.set_health("online", servers[0])
    settles([1, 1, 0], "DEGRADED", "ONLINE", "ERROR", "ERROR")
    assert cloud.sync("--dry-run").code == 0


def test_a_backup_stands_in_for_a_disabled_member_without_an_agent(cloud, api, ovn, front, servers):
    lb = api.create_lb(front, service(servers[0], member(servers[1], backup=True)))
    assert shares(ovn, lb, servers) == [1, 0, 0]
    api.update(lb.members[0], admin_state_up=False)
    assert shares(ovn, lb, servers) == [0, 1, 0]
    api.update(lb.members[0], admin_state_up=True)
    api.update(lb.members[1], backup=False)
    assert shares(ovn, lb, servers) == [1, 1, 0]


def test_only_enabled_listeners_reject_and_only_udp_is_flushed(cloud, api, ovn, front, servers):
    cloud.configure(reject_without_backends=True)
    lb = api.create_lb(front, service(), service(servers[0], protocol="UDP"))
    api.create_listener(lb, protocol_port=81)
    api.create_listener(lb, protocol_port=82, admin_state_up=False)

    assert ovn.row(lb, "tcp").vips == {at(lb.vip_address, 80): "", at(lb.vip_address, 81): ""}
    assert ovn.row(lb, "tcp").options == {"reject": "true"}
    assert ovn.row(lb, "udp").options == {"reject": "true", "ct_flush": "true"}


def test_an_operators_own_reject_option_stays(cloud, api, ovn, front, servers):
    lb = api.create_lb(front, service(servers[0]))
    ovn.edit(lb, "options", put={"reject": "true"})
    api.create_member(lb.pools[0], servers[1])
    assert ovn.row(lb).options == {"reject": "true"}
    assert cloud.sync("--dry-run").code == 0


@pytest.mark.slow
def test_a_sync_turns_rejecting_on_and_off_and_the_agent_does_neither(
    cloud, api, ovn, front, servers
):
    lb = api.create_lb(front, service(*servers), service(protocol="UDP", ports=[53]))
    plain = ovn.snapshot(lb)

    cloud.start_agent(reject_without_backends=True)
    preview = cloud.sync("--dry-run", reject_without_backends=True)
    assert (preview.code, ovn.snapshot(lb)) == (3, plain)
    assert "reject_without_backends is not in effect" in preview.out

    assert cloud.sync(reject_without_backends=True).code == 0
    assert "reject_without_backends should not be in effect" in cloud.sync("--dry-run").out
    assert cloud.sync().code == 0
    wait.stays(lambda: ovn.snapshot(lb), plain)


def test_a_member_call_learns_the_weights_without_the_driver_agent(cloud, api, ovn, front, servers):
    lb = api.create_lb(front, service(*weighted(servers, 10, 10)))
    asked = len(cloud.sockets.gets)

    api.update(api.create_member(lb.pools[0], servers[2], weight=5), weight=30)
    api.delete(lb.members[0])

    assert (shares(ovn, lb, servers), len(cloud.sockets.gets)) == ([0, 1, 3], asked)


def test_a_call_that_began_before_the_last_one_ended_does_not_undo_it(
    api, ovn, octavia, neutron, front, servers, monkeypatch
):
    """Its transaction reads from a snapshot that is older than its lock."""
    lb = api.create_lb(front, service(*servers[:2]))
    snapshot = octavia_session.tables_of(octavia.view(), {}, lb.id)
    api.update(lb.members[0], weight=0)
    api.create_member(lb.pools[0], servers[2])
    monkeypatch.setattr(octavia_session, "tables_of", lambda *_: snapshot)

    api.update(lb.members[1], name="renamed")

    assert shares(ovn, lb, servers) == [0, 1, 1]


def test_the_last_members_can_be_drained(api, ovn, front, servers):
    lb = api.create_lb(front, service(*weighted(servers, 4, 2)))
    api.update(lb.members[0], weight=0)
    api.update(lb.members[1], weight=0)
    assert ovn.vips(lb) == {at(lb.vip_address): [""]}

    api.set_members(lb.pools[0], weighted(servers, 1, 1))
    api.set_members(lb.pools[0], weighted(servers, 0, 0))
    assert ovn.vips(lb) == {at(lb.vip_address): [""]}


def test_failover_rebuilds_the_rows_and_revives_what_had_failed(
    cloud, api, ovn, octavia, front, servers
):
    cloud.configure(failover_as_repair=True)
    lb = api.create_lb(front, service(*servers, monitor={}), service(protocol="UDP"))
    right = ovn.snapshot(lb)
    ovn.erase(lb)
    for each in lb, lb.members[0]:
        octavia.write(each.id, provisioning_status="ERROR")

    api.failover(lb)

    assert ovn.snapshot(lb) == right
    assert set(octavia.statuses(lb, *lb.listeners, *lb.members)) == {"ACTIVE/ONLINE"}
    writes = ovn.writes()
    api.failover(lb)
    assert ovn.writes() == writes


def test_failover_does_not_revive_a_load_balancer_without_its_port(cloud, api, octavia, front):
    cloud.configure(failover_as_repair=True)
    lb = api.create_lb(front)
    cloud.neutron.delete_port(lb.vip_port_id)
    api.failover(lb)
    assert octavia.statuses(lb) == ["ERROR/ERROR"]
