"""The agent's life: starting late, taking over, reconnecting, racing the API, stopping."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.southbound import Southbound

from .harness import ovsdb, wait
from .harness.layout import at, backends
from .harness.neutron import names
from .harness.octavia_models import member, service
from .harness.octavia_sockets import DriverAgentSockets
from .harness.ovn import AGENT_LOCK, SHARED_LOCK
from .harness.replicas import opened


@pytest.fixture
def upheaval(cloud, api, ovn, front, back, router):
    """A function that changes health, floating IP and topology, and returns their check."""
    server = cloud.neutron.server(front)
    lb = api.create_lb(front, service(server, monitor={}))
    old_fip = cloud.expose(lb, router)
    ovn.set_health("online", server)
    later = cloud.neutron.network("10.2.0.0/24")

    def change():
        ovn.set_health("offline", server)
        cloud.routing.disassociate(old_fip)
        fip = cloud.routing.associate(router, lb.vip_port_id)
        cloud.routing.unplug(router, back)
        cloud.routing.plug(router, later)

        def check():
            wait.becomes(lambda: set(ovn.vips(lb)), {at(lb.vip_address), at(fip.address)})
            wait.becomes(lambda: ovn.attachments(lb), names(front, later, router))
            wait.becomes(lambda: cloud.octavia.statuses(lb, *lb.members), ["ACTIVE/ERROR"] * 2)

        return check

    return change


def test_starting_catches_up_with_what_happened_meanwhile(cloud, upheaval):
    has_caught_up = upheaval()

    cloud.start_agent()

    has_caught_up()


def test_second_agent_is_idle_until_it_takes_the_lock_of_a_killed_one(cloud, ovn, upheaval):
    first = cloud.start_agent()
    wait.until(cloud.compared)
    sessions = ovn.sb.sessions()
    second = cloud.start_agent()
    wait.until(lambda: ovn.sb.sessions() > sessions)
    first.freeze()
    writes = ovn.writes()

    has_caught_up = upheaval()
    wait.stays(lambda: (ovn.writes(), cloud.sockets.records(sender=second.pid)), (writes, []))
    first.kill()

    has_caught_up()


@pytest.mark.parametrize("illness", ["stop", "refuse"])
@pytest.mark.slow
def test_an_agent_that_cannot_report_gives_way_until_it_can(cloud, ovn, upheaval, illness):
    own = DriverAgentSockets(cloud.directory / "ill", cloud.octavia)
    shared = cloud.sections["driver_agent"]
    cloud.sections["driver_agent"] = {f"{name}_socket_path": p for name, p in own.paths.items()}
    ill = cloud.start_agent(operation_timeout=5)
    wait.until(cloud.compared)
    cloud.sections["driver_agent"] = shared
    standby = cloud.start_agent(operation_timeout=5)
    try:
        if illness == "stop":
            own.stop(keep_files=True)
        own.database_is_down = True

        upheaval()()

        assert "Giving up the lock until this agent can report again" in ill.log()
        standby.stop()
        wait.stays(lambda: ill.log().count("now holds the lock"), 1, 1.5)
        own.stop()
        own.database_is_down = False
        own.start()
        wait.becomes(lambda: ill.log().count("now holds the lock"), 2)
    finally:
        own.stop()


def test_an_agent_that_cannot_recover_a_call_gives_way(cloud, front):
    lb = cloud.dying_api.create_lb(front)
    shared = cloud.sections["driver_agent"]
    cloud.sections["driver_agent"] = {name: f"{path}.missing" for name, path in shared.items()}
    cloud.start_agent(operation_timeout=2)
    cloud.sections["driver_agent"] = shared

    cloud.start_agent(operation_timeout=2)

    wait.becomes(lambda: cloud.octavia.status(lb), "ACTIVE/ONLINE")


@pytest.mark.own_ovn
@pytest.mark.parametrize("name", ["nb", "sb"])
def test_database_restart_loses_nothing(cloud, ovn, upheaval, name):
    agent = cloud.start_agent()
    wait.until(cloud.compared)
    agent.freeze()
    database = getattr(ovn, name)

    database.stop()
    database.start()
    has_caught_up = upheaval()
    agent.thaw()

    has_caught_up()


@pytest.mark.own_ovn
def test_starting_before_the_databases_and_sockets(cloud, ovn, upheaval):
    has_caught_up = upheaval()
    services = ovn.nb, ovn.sb, cloud.sockets
    for each in services:
        each.stop()
    agent = cloud.start_agent(wait_for_lock=False)
    wait.until(agent.log)

    for each in services:
        each.start()

    has_caught_up()


def test_starting_over_healthy_load_balancers_writes_nothing(
    cloud, api, ovn, front, front6, router
):
    four, disabled = cloud.neutron.servers(front, 2)
    six = cloud.neutron.server(front6)
    balancers = [
        api.create_lb(front, service(four, member(disabled, admin_state_up=False), monitor={})),
        api.create_lb(front6, service(six, monitor={}), service(six, protocol="UDP")),
        api.create_lb(front, service(four, six, monitor={}), additional=[front6]),
    ]
    cloud.expose(balancers[0], router)
    ovn.set_health("online", four, six)
    before = ovn.writes(), cloud.neutron.named("")

    cloud.start_agent()

    ids = {lb.id for lb in balancers}
    wait.until(lambda: ids <= cloud.compared())
    wait.stays(lambda: (ovn.writes(), cloud.neutron.named("")), before)


def test_a_lock_that_is_wanted_while_the_session_runs_is_asked_for(ovn):
    def eager(database):
        sb = Southbound(database)
        sb.on_state = lambda: sb.want_lock(AGENT_LOCK)  # called at the end of a run
        return sb

    with opened(eager, ovn.sb.remote) as sb:
        wait.until(lambda: sb.has_lock)


def test_an_agent_of_the_other_provider_waits_while_ours_runs(cloud, ovn):
    with opened(Northbound, ovn.nb.remote) as nb, opened(Southbound, ovn.sb.remote) as sb:
        for theirs in nb, sb:
            theirs.want_lock(SHARED_LOCK)
        wait.until(lambda: nb.has_lock and sb.has_lock)

        first, second = cloud.start_agent(), cloud.start_agent()
        wait.becomes(lambda: (nb.has_lock, sb.has_lock), (False, False))
        wait.until(lambda: "now holds" in first.log())

        ovsdb.rpc(ovn.sb.remote.removeprefix("unix:"), "steal", SHARED_LOCK)  # as a stale agent may
        wait.until(lambda: sb.has_lock)
        wait.until(lambda: not sb.has_lock)

        first.stop()
        wait.until(lambda: "now holds" in second.log())
        wait.becomes(lambda: (nb.has_lock, sb.has_lock), (False, False))

        second.stop()
        wait.until(lambda: nb.has_lock and sb.has_lock)


def _assert_left_nothing(agent, ovn, sessions):
    wait.becomes(agent.leftover_threads, [], timeout=5)
    assert not ovn.nb.lock_is_held(AGENT_LOCK)
    assert not ovn.nb.lock_is_held(SHARED_LOCK)
    assert not ovn.sb.lock_is_held(SHARED_LOCK)
    wait.becomes(lambda: (ovn.nb.sessions(), ovn.sb.sessions()), sessions)


def _idle_sessions(cloud):
    cloud.configure()
    return wait.quiet(lambda: (cloud.ovn.nb.sessions(), cloud.ovn.sb.sessions()), 0.1)


def test_stopping_leaves_no_thread_connection_or_lock(cloud, ovn, upheaval):
    sessions = _idle_sessions(cloud)
    agent = cloud.start_agent()
    upheaval()()

    agent.stop()

    _assert_left_nothing(agent, ovn, sessions)


@pytest.mark.own_ovn
def test_stopping_while_nothing_is_reachable(cloud, ovn):
    for each in (ovn.nb, ovn.sb, cloud.sockets, cloud.keystone):
        each.stop()
    agent = cloud.start_agent(wait_for_lock=False)
    wait.until(agent.log)

    agent.stop()

    wait.becomes(agent.leftover_threads, [], timeout=5)


def test_stopping_while_a_report_cannot_be_delivered(cloud, ovn, upheaval):
    sessions = _idle_sessions(cloud)
    writes = ovn.writes()
    upheaval()
    cloud.sockets.stop()
    agent = cloud.start_agent()
    wait.until(lambda: ovn.writes() > writes)

    agent.stop()

    _assert_left_nothing(agent, ovn, sessions)


def test_raising_leaves_no_thread_connection_or_lock(cloud, ovn, upheaval):
    sessions = _idle_sessions(cloud)
    agent = cloud.start_agent()
    upheaval()()

    assert "BrokenPipeError" in agent.crash()

    _assert_left_nothing(agent, ovn, sessions)


def test_bad_option_is_logged_and_leaves_the_lock_to_others(cloud, ovn):
    sessions = _idle_sessions(cloud)

    agent = cloud.start_agent(wait_for_lock=False, ovn_sb_connection="carrier-pigeon:south")

    wait.until(lambda: re.search("ovn_sb_connection.*carrier-pigeon:south", agent.log()))
    assert not ovn.nb.lock_is_held(AGENT_LOCK)
    agent.stop()
    _assert_left_nothing(agent, ovn, sessions)


@pytest.mark.slow
def test_200_rounds_of_events_racing_member_calls_lose_nothing(
    cloud, api, ovn, front, router, agent
):
    steady, *spare = cloud.neutron.servers(front, 4)
    lb = api.create_lb(front, service(steady, monitor={}))
    (pool,), members, fips = lb.pools, [], []

    def flip_floating_ip():
        if fips:
            cloud.routing.disassociate(fips.pop())
        else:
            fips.append(cloud.routing.associate(router, lb.vip_port_id))

    def listed():
        """Return the serving backends, and those that are parked until their first probe."""
        vips = ovn.row(lb).vips
        keys = vips.keys() & {at(lb.vip_address), at("0.0.0.1")}
        return sorted(backend for key in keys for backend in vips[key].split(","))

    def seen():
        keys = ovn.row(lb).external_ids
        stored = json.loads(keys["neutron:member_status"])[lb.members[0].id]
        return ovn.vips(lb), stored, *cloud.octavia.health(lb.members[0])

    with ThreadPoolExecutor(2) as threads:
        for number in range(1, 201):
            verdict, status = ("offline", "ERROR") if number % 2 else ("online", "ONLINE")
            events = (
                threads.submit(flip_floating_ip),
                threads.submit(ovn.set_health, verdict, steady),
            )
            if len(members) == 2:
                api.delete(members.pop(0))
            else:
                free = [s for s in spare if s.address not in {m.address for m in members}]
                members.append(api.create_member(pool, free[0]))
            for event in events:
                event.result()

            expected = backends(steady, *members)
            assert listed() == sorted(expected)
            if number % 25 == 0:
                ovn.set_health("online", *(s for s in spare if backends(s)[0] in expected))
                addresses = [lb.vip_address, *(fip.address for fip in fips)]
                wait.becomes(seen, ({at(a): expected for a in addresses}, status, status))

    reports = cloud.sockets.records(sender=agent.pid)
    assert reports
    assert not any("provisioning_status" in record for record in reports)
    assert cloud.sockets.provisioning_reports(lb) == ["ACTIVE"] * 201
