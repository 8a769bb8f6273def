"""Settings that Octavia holds and ovn-octavia-provider has ignored, and going back to it."""

import json
from collections import Counter

import pytest

from .harness import wait
from .harness.layout import ADDRESSES_ONLY, FIVE_TUPLE, at, backends
from .harness.octavia_models import member, persistence, service
from .harness.status import Status
from .harness.traffic import serving

EVEN, RANKED = [1, 1, 1], [3, 1, 0]


@pytest.fixture
def servers(ovn, neutron, front, router):
    found = neutron.servers(front, 3)
    ovn.bind(*found)
    return found


@pytest.fixture
def shares(ovn, servers):
    def of(lb, port=80):
        counts = Counter(ovn.vips(lb)[at(lb.vip_address, port)])
        return [counts[each] for each in backends(*servers)]

    return of


@pytest.fixture
def lb(api, ovn, octavia, front, servers):
    """Two TCP pools and a monitored UDP one, with settings that never reached the rows."""
    services = service(*servers), service(*servers, ports=[81])
    lb = api.create_lb(front, *services, service(*servers, ports=[53], protocol="UDP", monitor={}))
    ovn.edit(lb, "options", "udp", drop=["ct_flush"])
    ovn.edit(lb, "external_ids", "udp", drop=["ovn-lb-provider:options"])
    for first in 0, 3:
        octavia.write(lb.members[first].id, weight=3)
        octavia.write(lb.members[first + 2].id, backup=True)
    octavia.write(lb.pools[1].id, lb_algorithm="SOURCE_IP")
    octavia.write(lb.monitors[0].id, type="TCP")
    return lb


def listed(cloud):
    run = Status(cloud, "list", "--format=json")
    assert run.code == bool(run.json["loadbalancers"]), run.err
    return {each["id"]: each for each in run.json["loadbalancers"]}


def hashes(ovn, lb):
    rows = [row for row in ovn.rows(lb) if row.protocol == "tcp"]
    return {int(key[-2:]): row.selection_fields for row in rows for key in row.vips}


def test_the_agent_and_its_audit_only_report_them(cloud, api, ovn, lb, servers):
    rows, writes = ovn.snapshot(lb), ovn.writes()

    agent = cloud.start_agent(audit="repair", audit_interval=1)
    wait.until(lambda: "Audited 1 load balancers: 1 right" in agent.log())

    assert "awaits a sync" in agent.log()
    assert (ovn.snapshot(lb), ovn.writes()) == (rows, writes)
    awaiting = "\n".join(listed(cloud)[lb.id]["awaiting_sync"])
    for text in [
        f"member {lb.members[0].id} has relative weight 1 in OVN, not 3",
        f"member {lb.members[5].id} has backup False in OVN, not True",
        f"the lb_algorithm of pool {lb.pools[1].id} is not in effect",
        f"monitor {lb.monitors[0].id} does not probe with TCP",
        "UDP flows do not move when their member leaves",
    ]:
        assert text in awaiting


def test_a_repair_of_other_damage_leaves_them_alone(cloud, api, ovn, lb, shares):
    ovn.edit(lb, protocol="tcp", put={f"listener_{lb.listeners[0].id}": "unreadable"})
    api.update(lb, name="rebuilds the rows")
    assert (shares(lb), shares(lb, 81), hashes(ovn, lb)[81]) == (EVEN, EVEN, FIVE_TUPLE)

    ovn.edit(
        lb, protocol="tcp", put={"neutron:member_status": json.dumps({lb.members[1].id: "OFFLINE"})}
    )
    cloud.start_agent()
    wait.until(lambda: "OFFLINE" not in ovn.row(lb, "tcp").external_ids["neutron:member_status"])
    assert (shares(lb), ovn.annexes(lb)) == (EVEN, [])


def test_show_tells_what_the_packets_do(cloud, octavia, lb):
    octavia.write(lb.members[1].id, weight=0)
    run = Status(cloud, "show", lb.id)
    assert (run.code, "no traffic" in run.out, "SOURCE_IP " in run.out) == (1, False, False)
    assert "has backup False in OVN, not True, until a sync" in run.out


@pytest.mark.parametrize("call", ["member", "deletion", "pool", "monitor"])
def test_a_call_applies_those_of_its_own_pool_alone(api, ovn, neutron, front, lb, shares, call):
    if call == "member":
        api.update(lb.members[1], name="renamed")
    elif call == "deletion":
        api.delete(lb.members[1])
    elif call == "pool":
        api.update(lb.pools[0], name="renamed")
    else:
        api.create_monitor(lb.pools[0])

    assert shares(lb) == ([1, 0, 0] if call == "deletion" else RANKED)
    assert (shares(lb, 81), hashes(ovn, lb)[81]) == (EVEN, FIVE_TUPLE)


def test_a_pool_s_hash_and_persistence_wait_for_a_call_on_the_pool_itself(api, ovn, octavia, lb):
    octavia.write(lb.pools[1].id, session_persistence=persistence())
    api.update(lb.members[3], name="renamed")
    api.delete(api.create_pool(lb, lb_algorithm="SOURCE_IP"))
    assert (hashes(ovn, lb)[81], ovn.row(lb, "tcp").options) == (FIVE_TUPLE, {})

    api.update(lb.pools[1], name="renamed")

    assert (hashes(ovn, lb)[80], hashes(ovn, lb)[81]) == (FIVE_TUPLE, ADDRESSES_ONLY)
    (sticky,) = [row for row in ovn.rows(lb) if "affinity_timeout" in row.options]
    assert list(sticky.vips) == [at(lb.vip_address, 81)]


@pytest.mark.parametrize("way", ["sync", "failover"])
def test_a_sync_that_somebody_asked_for_applies_them_all(cloud, api, ovn, lb, servers, shares, way):
    if way == "sync":
        assert cloud.sync().code == 0
    else:
        cloud.configure(failover_as_repair=True)
        api.failover(lb)

    assert (shares(lb), shares(lb, 81), hashes(ovn, lb)[81]) == (RANKED, RANKED, ADDRESSES_ONLY)
    assert ovn.row(lb, "udp").options == {"ct_flush": "true"}
    wait.becomes(lambda: ovn.probes(servers[0]), {("udp", 8080), ("tcp", 8080)})
    assert cloud.sync("--dry-run").code == 0


def test_a_dry_run_puts_changes_that_move_traffic_first(cloud, api, ovn, front, lb):
    quiet = [api.create_lb(front, service(protocol="UDP")) for _ in range(3)]
    for each in quiet:
        ovn.edit(each, "options", drop=["ct_flush"])

    lines = cloud.sync("--dry-run").out.splitlines()
    found = json.loads(cloud.sync("--dry-run", "--format=json").out)["loadbalancers"]

    assert lines[0] == f"load balancer {lb.id}: different, and repairing that moves traffic"
    own = lines[1 : lines.index(f"load balancer {min(x.id for x in quiet)}: different")]
    assert own[-1] == "  UDP flows do not move when their member leaves"
    assert [each["moves_traffic"] for each in found] == [True, False, False, False]


def test_a_monitor_turns_to_tcp_with_a_call_on_it_once_a_member_passes(
    cloud, api, ovn, octavia, lb, servers, shares, agent
):
    first, *others = servers
    members = lb.members[6:]
    ovn.set_health("online", *servers, protocol="udp")
    api.update(lb.pools[2], name="renamed")
    api.update(members[0], name="renamed")
    assert ovn.annexes(lb) == []

    api.update(lb.monitors[0], delay=6)
    ovn.set_health("offline", *servers)
    wait.stays(lambda: (shares(lb, 53), octavia.health(*members)), (EVEN, ["ONLINE"] * 3))
    assert "held back until a member passes" in listed(cloud)[lb.id]["without_effect"][0]

    ovn.set_health("online", *others)
    wait.becomes(lambda: octavia.health(*members), ["ERROR", "ONLINE", "ONLINE"])
    wait.becomes(lambda: (shares(lb, 53), ovn.probes(first)), ([0, 1, 1], {("tcp", 8080)}))
    assert listed(cloud)[lb.id]["without_effect"] == []


def test_weights_that_would_empty_a_pool_are_held_back(cloud, api, octavia, front, servers, shares):
    lb = api.create_lb(front, service(*servers))
    for each in lb.members:
        octavia.write(each.id, weight=0)

    synced = cloud.sync()
    api.update(lb.members[0], name="resent", weight=0)
    api.set_members(lb.pools[0], [member(each, weight=0) for each in servers])
    api.update(lb.pools[0], name="renamed")

    assert (synced.code, shares(lb), octavia.health(lb)) == (0, EVEN, ["ONLINE"])
    assert "is held back" in synced.out
    assert "would have no member left" in listed(cloud)[lb.id]["without_effect"][0]
    api.update(lb.members[1], weight=0)
    assert shares(lb) == [1, 0, 1]
    api.update(lb.members[2], weight=5)
    assert shares(lb) == [0, 0, 1]
    assert (octavia.health(*lb.members[:2]), listed(cloud)) == (["DRAINING"] * 2, {})


def test_a_recovery_applies_those_of_the_unfinished_call(cloud, api, lb, shares):
    cloud.dying_api.update(lb.members[1], name="renamed")
    cloud.start_agent(operation_timeout=1)
    api.settle(lb.id)
    assert (shares(lb), shares(lb, 81)) == (RANKED, EVEN)


def test_a_recovery_finishes_the_draining_of_a_last_member(cloud, api, front, servers, shares):
    lb = api.create_lb(front, service(servers[0]))
    cloud.dying_api.update(lb.members[0], weight=0)
    cloud.start_agent(operation_timeout=1)
    api.settle(lb.id)
    assert shares(lb) == [0, 0, 0]


@pytest.fixture
def rich(cloud, api, ovn, front, servers, agent):
    """With a split row, two annexes, and members that are weighted, idle and parked for failing."""
    ranked = member(servers[0], weight=3), servers[1], member(servers[2], backup=True)
    sticky = service(*servers, ports=[81], session_persistence=persistence(), monitor={})
    dns = service(*servers, ports=[53], protocol="UDP", monitor={"type": "TCP"})
    lb = api.create_lb(front, service(*ranked), sticky, dns)
    ovn.set_health("offline", servers[0])
    wait.becomes(lambda: ovn.vips(lb)[at(lb.vip_address, 81)], backends(*servers[1:]))
    return lb


def test_rows_for_the_reference_stay_until_a_sync(cloud, api, ovn, rich, servers, shares, agent):
    before, writes = ovn.vips(rich), ovn.writes()
    dry = cloud.sync("--for-reference", "--dry-run")
    assert (dry.code, ovn.writes()) == (3, writes)
    for text in "the weights of pool", "backup members", "will share", "will not probe with TCP":
        assert text in dry.out

    assert cloud.sync("--for-reference").code == 0
    agent.stop()
    agent = cloud.start_agent(audit="repair", audit_interval=1)
    api.update(rich.listeners[0], name="renamed")
    for each in rich.members[0], rich.members[4], rich.pools[0], rich.monitors[1]:
        api.update(each, name="renamed")
    ovn.set_health("offline", servers[1])
    wait.becomes(lambda: cloud.octavia.health(rich.members[4]), ["ERROR"])
    wait.until(lambda: "Audited" in agent.log())

    assert (sorted(row.protocol for row in ovn.rows(rich)), ovn.annexes(rich)) == (
        ["tcp", "udp"],
        [],
    )
    assert ([shares(rich, port) for port in (80, 81, 53)], ovn.parked(rich)) == ([EVEN] * 3, [])
    assert ovn.checked(rich, "udp") == [at(rich.vip_address, 53)]
    assert cloud.sync("--for-reference", "--dry-run").code == 0
    assert "still kept for ovn-octavia-provider" in listed(cloud)[rich.id]["awaiting_sync"][-1]

    assert cloud.sync().code == 0
    ovn.set_health("online", *servers[1:])
    wait.becomes(lambda: ovn.vips(rich), before)


def test_a_call_that_those_rows_cannot_hold_is_still_carried_out(cloud, api, rich, shares):
    assert cloud.sync("--for-reference").code == 0
    api.update(rich.members[1], weight=0)
    assert shares(rich) == [1, 0, 0]
    assert cloud.sync("--for-reference", "--dry-run").code == 3


def test_going_back_fails_while_a_load_balancer_is_pending(cloud, api, ovn, front, servers):
    lb = api.create_lb(front, service(servers[0], member(servers[1], backup=True)))
    cloud.dying_api.update(lb, name="pending")
    run = cloud.sync("--for-reference")
    assert (run.code, serving(ovn, lb)) == (1, backends(servers[0]))
    assert f"run this again for the load balancers that were skipped: {lb.id}" in run.log()
