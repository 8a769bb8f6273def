"""``octavia-ovn-db-sync-util`` makes NB match Octavia."""

import json
import re
import subprocess
import sys

import pytest

from .harness import ovsdb, wait
from .harness.layout import at, backends
from .harness.neutron import new_id
from .harness.octavia_models import member, persistence, service
from .harness.octavia_session import act_early


def counts(run):
    """Return the counts of a ``--format json`` run that are not zero."""
    return {name: count for name, count in json.loads(run.out)["counts"].items() if count}


@pytest.fixture
def elaborate(cloud, api, front, front6, back, router):
    """Two protocols and families, a floating IP, a disabled member and an empty pool."""
    four, disabled = cloud.neutron.servers(back, 2)
    six = cloud.neutron.server(front6)
    cloud.configure(refuse_ineffective=False)  # this OVN may be unable to hash IPv6 addresses
    lb = api.create_lb(
        front,
        service(four, six, member(disabled, admin_state_up=False), ports=[80, 81], monitor={}),
        service(ports=[82]),
        service(four, protocol="UDP", lb_algorithm="SOURCE_IP", session_persistence=persistence()),
        additional=[front6],
    )
    cloud.expose(lb, router)
    assert len(cloud.ovn.checks(lb, "tcp")) == 6
    return lb


@pytest.fixture
def broken(cloud, api, ovn, front):
    """Make a load balancer whose only member is missing from NB."""

    def make(**fields):
        lb = api.create_lb(front, service(cloud.neutron.server(front)), **fields)
        ovn.edit(lb, put={f"pool_{lb.pools[0].id}": ""})
        ovn.assign(lb, vips={})
        return lb

    return make


def test_erased_rows_return_and_a_second_run_writes_nothing(cloud, ovn, octavia, elaborate):
    with_members = elaborate.pools[::2]
    everything = [elaborate, *elaborate.listeners, *with_members, *elaborate.members]
    before = ovn.snapshot(elaborate), octavia.statuses(*everything), cloud.provider_ports()
    ovn.erase(elaborate)
    for thing in everything:
        octavia.write(thing.id, operating_status="ERROR")

    first = cloud.sync("--format", "json")
    assert (first.code, counts(first)) == (0, {"repaired": 1})
    assert (
        ovn.snapshot(elaborate),
        octavia.statuses(*everything),
        cloud.provider_ports(),
    ) == before

    writes = ovn.writes()
    second = cloud.sync("--format", "json")
    assert (second.code, counts(second), ovn.writes()) == (0, {"right": 1}, writes)


def test_mending_is_one_transaction_that_leaves_the_rest(cloud, ovn, elaborate, back):
    before = ovn.snapshot(elaborate)
    checks = ovn.checks(elaborate, "tcp")
    gone = new_id()
    leftovers = {f"listener_{new_id()}:D": "99:", f"pool_{gone}": "", "neutron:vip_fip": "1.2.3.4"}
    ovn.edit(elaborate, protocol="udp", put=leftovers)
    udp, tcp = (ovn.row(elaborate, protocol).uuid for protocol in ("udp", "tcp"))
    orphan = {"octavia:healthmonitor": new_id(), "octavia:pool_id": gone}
    ovn.nb.transact(
        ovsdb.insert("Load_Balancer_Health_Check", {"vip": "10.0.0.9:99", "external_ids": orphan}),
        ovsdb.add("Load_Balancer", "health_check", [ovsdb.new("row")], _uuid=udp),
        ovsdb.remove("Logical_Switch", "load_balancer", [tcp], name=back.nb_name),
    )
    writes = ovn.writes()

    assert cloud.sync().code == 0

    assert ovn.snapshot(elaborate) == before
    assert ovn.checks(elaborate, "tcp") == checks
    (write,) = ovn.nb.provider_writes()[writes:]
    assert list(write["Load_Balancer"]) == [str(udp)]


def test_failing_member_keeps_its_status(cloud, api, ovn, octavia, front):
    server = cloud.neutron.server(front)
    lb = api.create_lb(front, service(server, monitor={}))
    agent = cloud.start_agent()
    ovn.set_health("offline", server)
    wait.becomes(lambda: octavia.status(lb), "ACTIVE/ERROR")
    agent.stop()
    writes = ovn.writes()

    assert cloud.sync().code == 0

    assert (octavia.statuses(lb, *lb.members), ovn.writes()) == (["ACTIVE/ERROR"] * 2, writes)


def test_dry_run_names_each_difference_and_changes_nothing(cloud, ovn, broken, elaborate):
    lb = broken()
    ovn.erase(elaborate)
    cloud.neutron.delete_port(cloud.probe_ports()[0]["id"])

    def state():
        return ovn.writes(), cloud.neutron.named(""), len(cloud.sockets.messages)

    before = state()
    run = cloud.sync("--dry-run")

    assert run.code == 3
    assert all(thing.id in run.out for thing in (lb, *lb.members, elaborate))
    assert state() == before
    assert [cloud.sync().code, cloud.sync("--dry-run").code] == [0, 0]


def test_flags_narrow_the_run(cloud, ovn, broken):
    named, also_named, in_project, left = broken(), broken(), broken(project_id="other"), broken()

    run = cloud.sync("--loadbalancer", named.id, "--loadbalancer", also_named.id)
    assert run.code == 0
    mended = [bool(ovn.vips(lb)) for lb in (named, also_named, in_project, left)]
    assert mended == [True, True, False, False]

    assert cloud.sync("--project", "other").code == 0
    assert [bool(ovn.vips(lb)) for lb in (in_project, left)] == [True, False]


def test_unknown_load_balancer_is_a_failure(cloud):
    unknown = new_id()

    run = cloud.sync("--loadbalancer", unknown)

    assert run.code == 1
    assert unknown in run.out + run.err


def test_every_page_is_read_and_other_providers_are_left(cloud, ovn, front, broken):
    cloud.octavia_rest.page_size = 2
    ours = []
    for _ in range(3):
        ours.append(broken())
        foreign = cloud.dying_api.create_lb(front, provider="amphora")
        cloud.octavia.write(foreign.id, provisioning_status="ACTIVE")

    run = cloud.sync("--format", "json")

    assert (run.code, counts(run)) == (0, {"repaired": 3})
    assert {row.name for row in ovn.rows() if row.vips} == {lb.id for lb in ours}
    assert len(ovn.rows()) == 3


def test_one_failure_does_not_stop_the_others(cloud, api, ovn, front, back, broken):
    first = broken()
    failing = api.create_lb(front, service(cloud.neutron.server(back), monitor={}))
    last = broken()
    ovn.erase(failing)
    cloud.neutron.delete_port(cloud.probe_ports()[0]["id"])

    with cloud.neutron_api.fault("fail", "POST"):
        run = cloud.sync("--format", "json", operation_timeout=3)

    assert (run.code, counts(run)) == (1, {"repaired": 2, "failed": 1})
    assert ovn.vips(first) and ovn.vips(last)


@pytest.mark.parametrize("failed", ["creation", "update"])
def test_load_balancer_in_error_is_revived(cloud, api, ovn, octavia, front, failed):
    lb = api.create_lb(front, service(cloud.neutron.server(front)))
    octavia.fail(lb, *lb.members)
    if failed == "creation":
        octavia.fail(*lb.listeners, *lb.pools)
        ovn.erase(lb)

    assert cloud.sync().code == 0

    assert ovn.vips(lb)
    assert octavia.provisioning(lb) == {"ACTIVE"}


def test_pending_load_balancer_is_skipped(cloud, ovn, octavia, broken):
    lb = broken()
    cloud.dying_api.update(lb, name="renamed")
    writes = ovn.writes()

    run = cloud.sync("--format", "json")

    assert (run.code, counts(run), ovn.writes()) == (0, {"skipped": 1}, writes)
    assert octavia.get(lb).provisioning_status == "PENDING_UPDATE"


def _when_graph_is_fetched(cloud, lb, action):
    """Run ``action`` once, after sync has been handed a graph and before it can use it."""
    pending = [action]
    cloud.sockets.after_get = lambda request: request["id"] == lb.id and pending and pending.pop()()
    return pending


def test_call_that_overtakes_sync_is_not_undone(cloud, api, ovn, front):
    first, second = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(first))
    ovn.assign(lb, vips={})
    waiting = _when_graph_is_fetched(cloud, lb, lambda: api.create_member(lb.pools[0], second))

    assert cloud.sync().code == 0

    assert not waiting
    assert ovn.vips(lb) == {at(lb.vip_address): backends(first, second)}


def test_sync_does_not_unlock_a_call_that_began_meanwhile(cloud, octavia, broken):
    lb = broken()
    waiting = _when_graph_is_fetched(cloud, lb, lambda: cloud.dying_api.update(lb, name="renamed"))

    assert cloud.sync().code == 0

    assert not waiting
    assert octavia.get(lb).provisioning_status == "PENDING_UPDATE"


def test_load_balancer_deleted_meanwhile_is_not_resurrected(cloud, api, ovn, octavia, broken):
    lb = broken()
    ovn.erase(lb)
    waiting = _when_graph_is_fetched(cloud, lb, lambda: api.delete(lb))

    assert cloud.sync().code == 0

    assert not waiting
    assert (octavia.status(lb), ovn.rows()) == ("DELETED", [])


def test_call_that_octavia_has_yet_to_commit_is_not_undone(cloud, api, ovn, octavia, front):
    first, second = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(first))
    runs = []

    def sync_during_the_commit():
        act_early()
        wait.until(lambda: second.address in repr(ovn.vips(lb)))
        runs.append(cloud.start_sync())
        wait.until(lambda: cloud.is_done_or_waiting(runs[0]))

    api.but(before_commit=sync_during_the_commit).create_member(lb.pools[0], second)

    assert runs[0].finish().code == 0
    assert ovn.writes() == 2, "one for the load balancer, one for the member, none by sync"
    assert ovn.vips(lb) == {at(lb.vip_address): backends(first, second)}
    assert octavia.provisioning(lb) == {"ACTIVE"}


def test_what_a_rolled_back_call_wrote_is_undone(cloud, api, ovn, front):
    first, second = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(first))
    before = ovn.snapshot(lb)

    def fail():
        act_early()
        wait.until(lambda: ovn.snapshot(lb) != before)
        raise ConnectionError("the commit failed")

    with pytest.raises(ConnectionError):
        api.but(before_commit=fail).create_member(lb.pools[0], second)
    cloud.configure()
    assert ovn.snapshot(lb) != before

    assert cloud.sync().code == 0
    assert ovn.snapshot(lb) == before


@pytest.mark.own_ovn
@pytest.mark.parametrize(
    ("name", "word"),
    [
        ("nb", "NB|Northbound"),
        ("neutron_api", "Neutron"),
        ("octavia_rest", "Octavia"),
        ("keystone", "Keystone|Neutron|Octavia"),
        ("sockets", "socket|driver.agent"),
    ],
)
def test_unreachable_service_is_one_line_and_exit_1(cloud, ovn, broken, name, word):
    broken(), broken()
    cloud.configure()
    getattr(ovn if name == "nb" else cloud, name).stop()

    run = cloud.sync(operation_timeout=2, request_timeout=1)

    assert run.code == 1
    (line,) = [x for x in (run.out + run.err).splitlines() if " INFO " not in x]
    assert re.search(word, line)


def test_bad_flags_exit_2(cloud):
    assert [cloud.sync("--no-such-flag").code, cloud.sync("--format", "xml").code] == [2, 2]


def test_command_ends_with_counts_and_the_log_lines_of_runbooks(cloud, api, ovn, front, broken):
    lb = broken()
    api.create_lb(front)
    log = cloud.directory / "sync.log"
    flags = ["--config-file", cloud.conf("command"), "--log-file", log]

    run = subprocess.run(
        [sys.executable, "-m", "ovn_lb_provider.cmd.sync", *flags],
        capture_output=True,
        text=True,
        timeout=2 * wait.PATIENCE,
    )

    assert run.returncode == 0, run.stderr
    assert ovn.vips(lb)
    for count in ("1 right", "1 repaired", "0 skipped", "0 failed"):
        assert count in run.stdout.splitlines()[-1]
    assert "OVN Octavia DB sync start." in log.read_text()
    assert "OVN Octavia DB sync finish." in log.read_text()


def test_do_sync_takes_octavias_filters(api, ovn, broken):
    chosen, other = broken(project_id="chosen"), broken()

    api.driver().do_sync(provider="ovn", project_id="chosen")
    assert [bool(ovn.vips(lb)) for lb in (chosen, other)] == [True, False]

    api.driver().do_sync()
    assert ovn.vips(other)
