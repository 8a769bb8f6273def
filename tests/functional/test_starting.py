"""A member that joins a monitored pool gets clients once it has passed, if that harms nobody."""

import time
from types import SimpleNamespace

import pytest

from .harness import ovsdb, wait
from .harness.layout import backends
from .harness.octavia_models import member, persistence, service
from .harness.status import Status
from .harness.traffic import serving

QUICK = {"delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 1}


@pytest.fixture
def servers(ovn, neutron, front):
    found = neutron.servers(front, 3)
    ovn.bind(*found)
    return found


@pytest.fixture
def state(ovn, octavia):
    return lambda lb, *members: (serving(ovn, lb), octavia.health(*members))


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize(
    "pool", [{}, {"session_persistence": persistence()}, {"protocol": "UDP"}], ids=str
)
def test_a_new_member_is_probed_first(
    cloud, api, ovn, neutron, agent, front, front6, state, version, pool
):
    subnet, protocol = front if version == 4 else front6, pool.get("protocol", "TCP").lower()
    old, new = neutron.servers(subnet, 2)
    ovn.bind(old, new)
    lb = api.create_lb(subnet, service(old, monitor={}, **pool))

    added = api.create_member(lb.pools[0], new)

    waiting = backends(old), ["OFFLINE", "ONLINE", "ONLINE"]
    wait.stays(lambda: state(lb, added, lb.pools[0], lb), waiting, 0.3)
    assert ovn.json_key(lb, "neutron:member_status")[added.id] == "NO_MONITOR"
    ovn.set_health("online", new, protocol=protocol)
    wait.becomes(lambda: state(lb, added), (backends(old, new), ["ONLINE"]))
    assert "ovn-lb-provider:starting" not in ovn.row(lb).external_ids


@pytest.mark.parametrize("way", ["batch", "enabled", "weighted", "other port", "recovered"])
def test_so_is_one_that_joins_in_any_other_way(cloud, api, ovn, front, servers, state, way):
    cloud.start_agent(operation_timeout=2)
    old, new, _ = servers
    idle = {"enabled": {"admin_state_up": False}, "weighted": {"weight": 0}}.get(way)
    lb = api.create_lb(front, service(old, *([member(new, **idle)] if idle else []), monitor={}))
    pool, port = lb.pools[0], 9000 if way == "other port" else 8080
    if idle:
        api.update(lb.members[1], admin_state_up=True, weight=1)
    elif way == "batch":
        api.set_members(pool, [old, new])
    elif way == "other port":
        cloud.configure(accept_monitor_port=True)
        api.create_member(pool, new, monitor_port=port)
    else:
        cloud.dying_api.create_member(pool, new)
        api.settle(lb.id)

    wait.until(lambda: ovn.probes(new))
    assert (serving(ovn, lb), ovn.parked(lb)) == (backends(old), backends(new))
    ovn.set_health("online", new, port=port)
    wait.becomes(lambda: serving(ovn, lb), backends(old, new))


def test_it_is_no_difference_and_show_explains_it(cloud, api, ovn, agent, front, router, servers):
    lb = api.create_lb(front, service(servers[0], monitor={}))
    api.create_member(lb.pools[0], servers[1])

    shown = Status(cloud, "show", lb.id)

    assert (shown.code, "no traffic: it is starting" in shown.out) == (0, True), shown.out
    assert (cloud.sync("--dry-run").code, cloud.sync().code) == (0, 0)
    assert serving(ovn, lb) == backends(servers[0])


def test_it_goes_on_waiting_while_its_server_reboots(api, ovn, agent, front, servers, state):
    lb = api.create_lb(front, service(servers[0], monitor={}))
    added = api.create_member(lb.pools[0], servers[1])

    ovn.sb.transact(ovsdb.update("Port_Binding", {"chassis": []}, logical_port=servers[1].id))

    wait.stays(lambda: state(lb, added), (backends(servers[0]), ["OFFLINE"]), 1)


def test_a_member_whose_port_comes_later_waits_too(api, ovn, neutron, agent, front, servers):
    late = SimpleNamespace(address="10.0.0.77", subnet_id=front.id)
    lb = api.create_lb(front, service(servers[0], late, monitor={}))

    server = neutron.server(front, late.address)

    wait.until(lambda: ovn.probes(server))
    assert serving(ovn, lb) == backends(servers[0])
    ovn.set_health("online", server)
    wait.becomes(lambda: set(serving(ovn, lb)), {*backends(servers[0], server)})


def test_one_that_fails_is_in_error(api, ovn, octavia, agent, front, servers):
    lb = api.create_lb(front, service(servers[0], monitor={}))
    added = api.create_member(lb.pools[0], servers[1])
    ovn.set_health("offline", servers[1])
    wait.becomes(lambda: octavia.health(added, lb), ["ERROR", "DEGRADED"])


def test_without_another_member_all_serve_until_one_has_passed(
    api, ovn, agent, front, servers, state
):
    old, first, second = servers
    lb = api.create_lb(front, service(old, monitor={}))

    api.set_members(lb.pools[0], [first, second])
    assert serving(ovn, lb) == backends(first, second)

    ovn.set_health("online", second)
    wait.becomes(lambda: serving(ovn, lb), backends(second))
    ovn.set_health("offline", second)
    wait.until(lambda: backends(first)[0] in serving(ovn, lb))


def test_a_backup_serves_until_the_new_main_member_has_passed(api, ovn, agent, front, servers):
    backup, main, _ = servers
    lb = api.create_lb(front, service(member(backup, backup=True), monitor={}))

    api.create_member(lb.pools[0], main)
    assert serving(ovn, lb) == backends(backup)

    ovn.set_health("online", main)
    wait.becomes(lambda: serving(ovn, lb), backends(main))


def test_a_new_monitor_takes_nobody_out(api, ovn, agent, front, servers, state):
    lb = api.create_lb(front, service(*servers))
    api.create_monitor(lb.pools[0])
    ovn.set_health("online", servers[0])
    wait.stays(lambda: state(lb, *lb.members), (backends(*servers), ["ONLINE"] * 3), 0.5)


def test_without_an_agent_a_new_member_serves(api, front, servers, state):
    lb = api.create_lb(front, service(servers[0], monitor={}))
    added = api.create_member(lb.pools[0], servers[1])
    assert state(lb, added) == (backends(*servers[:2]), ["ONLINE"])


def test_so_does_one_whose_agent_dies_meanwhile(cloud, api, ovn, agent, front, servers, state):
    cloud.configure(operation_timeout=10)
    lb = api.create_lb(front, service(servers[0], monitor={"delay": 3600}))
    added = api.create_member(lb.pools[0], servers[1])

    agent.kill()

    assert state(lb, added) == (backends(servers[0]), ["OFFLINE"])
    wait.becomes(lambda: state(lb, added), (backends(*servers[:2]), ["ONLINE"]))


def test_a_result_that_never_comes_is_not_awaited_for_ever(cloud, api, ovn, agent, front, servers):
    lb = api.create_lb(front, service(servers[0], monitor=QUICK))
    added = api.create_member(lb.pools[0], servers[1])

    since = int(time.time()) - 32
    ovn.edit(lb, put={"ovn-lb-provider:starting": f'{{"{added.id}": {since}}}'})

    wait.becomes(lambda: serving(ovn, lb), backends(*servers[:2]))


def test_going_back_lets_it_serve(cloud, api, ovn, agent, front, servers, state):
    lb = api.create_lb(front, service(servers[0], monitor={}))
    added = api.create_member(lb.pools[0], servers[1])

    assert cloud.sync("--for-reference").code == 0

    wait.becomes(lambda: state(lb, added), (backends(*servers[:2]), ["ONLINE"]))
    api.create_member(lb.pools[0], servers[2])
    assert (serving(ovn, lb), ovn.parked(lb)) == (backends(*servers), [])
