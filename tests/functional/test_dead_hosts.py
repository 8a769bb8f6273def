"""Members whose compute host is removed or crashes. OVN keeps their last verdict for ever."""

import contextlib
import threading
import time

import pytest

from ovn_lb_provider.ovsdb.southbound import Southbound

from .harness import ovsdb, wait
from .harness.layout import backends
from .harness.octavia_models import member, persistence, service
from .harness.ovn import SHARED_LOCK
from .harness.replicas import opened
from .harness.status import Status
from .harness.traffic import serving

TIMEOUT = 1.5
DETECTING = {"dead_host_timeout": TIMEOUT}


@pytest.fixture
def answering(ovn):
    """The hosts whose ``ovn-controller`` runs. A host crashes when it is taken out."""
    names, stop = {"hv0", "hv1", "hv2", "hv3"}, threading.Event()
    for name in names:
        ovn.chassis(name)

    def answer():
        while not stop.wait(0.05):
            try:
                now = {"nb_cfg": ovn.sb.one("SB_Global").nb_cfg}
                now["nb_cfg_timestamp"] = int(time.time() * 1000)
                ovn.sb.transact(*(ovsdb.update("Chassis_Private", now, name=x) for x in {*names}))
            except (OSError, ValueError):  # a test has stopped the database
                continue

    thread = threading.Thread(target=answer)
    thread.start()
    yield names
    stop.set()
    thread.join()


@pytest.fixture
def servers(ovn, neutron, front, answering):
    found = [neutron.server(front, **{"binding:host_id": f"hv{n}"}) for n in range(2)]
    for number, server in enumerate(found):
        ovn.bind(server, host=f"hv{number}")
    return found


@pytest.fixture
def lb(api, ovn, front, servers):
    lb = api.create_lb(front, service(*servers, monitor={}))
    ovn.set_health("online", *servers)
    return lb


@pytest.fixture
def state(ovn, octavia):
    return lambda lb: lambda: (octavia.health(*lb.members), serving(ovn, lb))


def why(cloud, lb, **options):
    run = Status(cloud, "show", lb.id, **options)
    assert run.code == 0, run.out
    return run.out


@pytest.mark.parametrize("fields", [{}, {"session_persistence": persistence()}])
@pytest.mark.parametrize("version", [4, 6])
def test_a_removed_host_s_members_are_parked_until_they_are_evacuated(
    cloud, api, ovn, neutron, agent, front, front6, state, fields, version
):
    subnet = front if version == 4 else front6
    first, second = (neutron.server(subnet, **{"binding:host_id": x}) for x in ("hv0", "hv1"))
    lb = api.create_lb(subnet, service(first, second, monitor={}, **fields))
    ovn.bind(second, host="hv1")
    ovn.set_health("online", first, second)
    healthy = ovn.snapshot(lb)

    ovn.sb.transact(ovsdb.delete("Chassis", name="hv1"))

    wait.becomes(state(lb), (["ONLINE", "ERROR"], backends(first)))
    assert "ONLINE -> ERROR: its port has lost its host" in agent.log()
    assert "host hv1" in why(cloud, lb)
    api.update(lb, name="changes nothing")
    assert (cloud.sync("--dry-run").code, ovn.parked(lb)) == (0, backends(second))

    ovn.bind(second, host="hv2")
    wait.becomes(state(lb), (["ONLINE", "ONLINE"], backends(first, second)))
    assert ovn.snapshot(lb) == healthy


def test_a_backup_takes_over_from_a_removed_host(cloud, api, ovn, agent, front, servers, state):
    lb = api.create_lb(front, service(servers[0], member(servers[1], backup=True), monitor={}))
    ovn.set_health("online", *servers)

    ovn.sb.transact(ovsdb.delete("Chassis", name="hv0"))

    wait.becomes(state(lb), (["ERROR", "ONLINE"], backends(servers[1])))


def test_a_crash_is_noticed_unless_that_is_turned_off(cloud, ovn, lb, servers, answering, state):
    before = ovn.nb.one("NB_Global").nb_cfg
    agent = cloud.start_agent(**DETECTING, detect_dead_hosts=False)
    answering.remove("hv1")
    wait.stays(state(lb), (["ONLINE", "ONLINE"], backends(*servers)), TIMEOUT * 2)
    assert ovn.nb.one("NB_Global").nb_cfg == before
    agent.stop()
    writes = len(ovn.sb.provider_writes())

    agent = cloud.start_agent(**DETECTING)

    wait.becomes(state(lb), (["ONLINE", "ERROR"], backends(servers[0])))
    assert "ONLINE -> ERROR: its host hv1 is dead" in agent.log()
    assert "its host hv1 has stopped answering OVN" in why(cloud, lb, **DETECTING)
    answering.add("hv1")
    wait.becomes(state(lb), (["ONLINE", "ONLINE"], backends(*servers)))
    assert len(ovn.sb.provider_writes()) == writes


@pytest.mark.slow
def test_a_dead_host_stays_dead_for_the_next_agent(cloud, ovn, lb, servers, answering, state):
    agent = cloud.start_agent(**DETECTING)
    answering.remove("hv1")
    parked = ["ONLINE", "ERROR"], backends(servers[0])
    wait.becomes(state(lb), parked)
    agent.stop()
    cloud.octavia_rest.requests.clear()

    agent = cloud.start_agent(**DETECTING)

    wait.until(cloud.compared)
    wait.stays(state(lb), parked, TIMEOUT)
    assert "ERROR -> ONLINE" not in agent.log()
    ovn.bind(servers[1], host="hv2")
    wait.becomes(state(lb), (["ONLINE", "ONLINE"], backends(*servers)))


def test_a_member_added_on_a_dead_host_is_parked(cloud, api, ovn, front, servers, answering, state):
    lb = api.create_lb(front, service(servers[0], monitor={}))
    agent = cloud.start_agent(**DETECTING)
    answering.remove("hv1")
    wait.until(lambda: "Host hv1 has stopped answering" in agent.log())

    lb.members.append(api.create_member(lb.pools[0], servers[1]))

    wait.becomes(state(lb), (["ONLINE", "ERROR"], backends(servers[0])))


@pytest.mark.slow
def test_the_last_member_that_serves_is_never_parked(cloud, ovn, lb, servers, answering, state):
    cloud.start_agent(**DETECTING)
    answering.remove("hv1")
    wait.becomes(state(lb), (["ONLINE", "ERROR"], backends(servers[0])))

    answering.remove("hv0")

    wait.becomes(state(lb), (["ERROR", "ERROR"], backends(servers[0])))
    wait.stays(state(lb), (["ERROR", "ERROR"], backends(servers[0])))


def test_a_parked_member_returns_when_the_others_fail(cloud, ovn, lb, servers, answering, state):
    cloud.start_agent(**DETECTING)
    answering.remove("hv1")
    wait.becomes(state(lb), (["ONLINE", "ERROR"], backends(servers[0])))

    ovn.set_health("offline", servers[0])

    wait.becomes(state(lb), (["ERROR", "ERROR"], backends(*servers)))


@pytest.mark.slow
def test_nobody_is_parked_when_most_hosts_look_dead(cloud, lb, servers, answering, state):
    answering -= {"hv1", "hv2", "hv3"}
    cloud.start_agent(**DETECTING)
    wait.stays(state(lb), (["ONLINE", "ONLINE"], backends(*servers)), TIMEOUT * 2)

    answering.add("hv3")

    wait.becomes(state(lb), (["ONLINE", "ERROR"], backends(servers[0])))


def rolls(ovn):
    return ovn.nb.one("NB_Global").nb_cfg


def hosts_check(cloud, timeout=TIMEOUT):
    checks = Status(cloud, "check", "--format=json", dead_host_timeout=timeout).json["checks"]
    return next((x["result"], x["detail"]) for x in checks if x["name"] == "hosts")


def send_heartbeat(ovn):
    number = rolls(ovn) + 1
    ovn.nb.transact(ovsdb.update("NB_Global", {"nb_cfg": number}))
    return number


@pytest.mark.parametrize(
    ("late", "blame"), [("hosts", "stopped answering OVN together"), ("northd", "ovn-northd")]
)
def test_check_gives_a_heartbeat_time_to_be_answered(cloud, ovn, answering, late, blame):
    first = send_heartbeat(ovn)
    wait.becomes(lambda: {row.nb_cfg for row in ovn.sb.find("Chassis_Private")}, {first})
    wait.becomes(lambda: ovn.nb.one("NB_Global").sb_cfg, first)
    answering.clear()
    with ovn.northd_paused() if late == "northd" else contextlib.nullcontext():
        second = send_heartbeat(ovn)
        wait.becomes(lambda: ovn.nb.one("NB_Global").sb_cfg, first if late == "northd" else second)

        assert hosts_check(cloud, timeout=300)[0] == "ok"

        wait.until(lambda: hosts_check(cloud)[0] == "warning")
        assert blame in hosts_check(cloud)[1]


def test_hosts_that_fall_silent_together_stop_the_roll_and_lose_nobody(
    cloud, ovn, lb, servers, answering, state
):
    relayed = {"hv1", "hv4", "hv5", "hv6"}
    for name in [*relayed, "hv7", "hv8"]:
        ovn.chassis(name)
        answering.add(name)
    agent, first = cloud.start_agent(**DETECTING), rolls(ovn)
    wait.until(lambda: rolls(ovn) > first)

    answering -= relayed

    wait.until(lambda: "hv1, hv4, hv5 and 1 more stopped answering OVN together" in agent.log())
    last = wait.quiet(lambda: rolls(ovn))
    healthy = ["ONLINE", "ONLINE"], backends(*servers)
    wait.stays(lambda: (state(lb)(), rolls(ovn)), (healthy, last), TIMEOUT * 2)
    assert hosts_check(cloud)[0] == "warning"

    answering |= relayed - {"hv1"}
    wait.becomes(state(lb), (["ONLINE", "ERROR"], backends(servers[0])))
    assert rolls(ovn) > last


def test_chassis_that_were_silent_long_before_do_not_hide_a_crash(
    cloud, ovn, lb, servers, answering, state
):
    for number in range(5):
        ovn.chassis(f"gone{number}")
    ovn.nb.transact(ovsdb.update("NB_Global", {"nb_cfg": rolls(ovn) + 100}))
    wait.until(lambda: ovn.sb.one("Chassis_Private", name="hv1").nb_cfg == rolls(ovn))
    cloud.start_agent(**DETECTING)

    answering.remove("hv1")

    wait.becomes(state(lb), (["ONLINE", "ERROR"], backends(servers[0])))
    assert hosts_check(cloud)[0] == "ok"


def test_no_roll_is_called_without_monitored_members(cloud, api, ovn, front, servers):
    lb = api.create_lb(front, service(*servers))
    before = rolls(ovn)
    cloud.start_agent(**DETECTING)
    wait.stays(lambda: rolls(ovn), before, TIMEOUT)

    api.create_monitor(lb.pools[0])
    wait.until(lambda: rolls(ovn) > before + 1)


@pytest.mark.own_ovn
def test_no_roll_is_called_while_the_answers_are_switched_off(
    cloud, ovn, lb, servers, answering, state
):
    ovn.nb.transact(ovsdb.add("NB_Global", "options", {"enable_chassis_nb_cfg_update": "False"}))
    answering.remove("hv1")
    ovn.nb.transact(ovsdb.update("NB_Global", {"nb_cfg": 1}))  # as Neutron may

    agent = cloud.start_agent(**DETECTING)

    healthy = ["ONLINE", "ONLINE"], backends(*servers)
    wait.stays(lambda: (state(lb)(), rolls(ovn)), (healthy, 1), TIMEOUT * 2)
    assert "Dead hosts are not detected for now" in agent.log()
    result, detail = hosts_check(cloud)
    assert (result, "enable_chassis_nb_cfg_update" in detail) == ("warning", True)


def test_a_crash_is_noticed_while_another_has_the_southbound_lock(
    cloud, ovn, lb, servers, answering, state
):
    with opened(Southbound, ovn.sb.remote) as other:
        other.want_lock(SHARED_LOCK)
        wait.until(lambda: other.has_lock)
        cloud.start_agent(**DETECTING)

        answering.remove("hv1")

        wait.becomes(state(lb), (["ONLINE", "ERROR"], backends(servers[0])))


def test_without_northd_nobody_is_parked_and_neutron_sees_no_backlog(
    cloud, ovn, lb, servers, answering, state
):
    with ovn.northd_paused():
        before = ovn.nb.one("NB_Global").nb_cfg
        cloud.start_agent(**DETECTING)
        wait.becomes(lambda: ovn.nb.one("NB_Global").nb_cfg, before + 1)
        wait.stays(state(lb), (["ONLINE", "ONLINE"], backends(*servers)), TIMEOUT * 2)
        assert ovn.nb.one("NB_Global").nb_cfg == before + 1


@pytest.mark.own_ovn
@pytest.mark.slow
def test_time_without_the_southbound_database_does_not_count(
    cloud, ovn, lb, servers, answering, state
):
    timeout = 4
    agent = cloud.start_agent(**DETECTING | {"dead_host_timeout": timeout})
    answering.remove("hv1")
    wait.until(lambda: len({row.nb_cfg for row in ovn.sb.find("Chassis_Private")}) == 2)
    wait.stays(state(lb), (["ONLINE", "ONLINE"], backends(*servers)), timeout / 8)
    ovn.sb.stop()
    wait.stays(state(lb), (["ONLINE", "ONLINE"], backends(*servers)), timeout)
    ovn.sb.start()
    wait.until(lambda: agent.log().count("Connected to the Southbound") == 2)

    wait.stays(state(lb), (["ONLINE", "ONLINE"], backends(*servers)), timeout / 8)
    wait.becomes(state(lb), (["ONLINE", "ERROR"], backends(servers[0])))
