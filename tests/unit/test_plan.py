"""The planner's decisions about ports and failures."""

from dataclasses import replace

import pytest

from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import (
    Failover,
    PutListener,
    PutMember,
    PutMonitor,
    PutPool,
    Remove,
    Replace,
    SetMembers,
)
from ovn_lb_provider.model.pool import Algorithm
from ovn_lb_provider.model.refs import Kind, Operating, Ref
from ovn_lb_provider.model.status import Provisioning, Status

from .builders import balancer, build, listener, member, monitor, neutron, planned, pool, step

WEB1, WEB2 = member("web1"), member("web2", "10.0.0.12")
WEB3 = member("web3", "10.1.0.13", "b")
PLAIN = balancer(listener("l", "p"), pool("p", WEB1))
MONITORED = balancer(listener("l", "p"), pool("p", WEB1, monitor=monitor()))
ONLY_A = {"a": neutron().probe_ports["a"]}
FULL = {"probe_ports": ONLY_A, "refusals": {"b": "it is full"}}


def provisioning(plan):
    return {ref.id: each.provisioning for ref, each in plan.statuses.items() if each.provisioning}


def backends(plan):
    return plan.rows[0].vips.get("10.0.0.100:80")


def test_a_member_on_a_new_subnet_needs_a_probe_port_and_gives_it_back():
    add = PutMember(call=Call.MEMBER_CREATE, pool_id="p", member=WEB3)
    assert list(planned(build(MONITORED), add, probe_ports=ONLY_A).reserve) == ["b"]

    remove = Remove(call=Call.MEMBER_DELETE, ref=Ref(Kind.MEMBER, "web3"), pool_id="p")
    plan = planned(step(build(MONITORED), add), remove)
    assert (plan.reserve, plan.release.probe_subnets) == ({}, {"b"})


def test_a_refused_probe_port_fails_only_the_new_member_that_needed_it():
    batch = SetMembers(pool_id="p", members={"web2": WEB2, "web3": WEB3}, dropped={"web1"})

    plan = planned(build(MONITORED), batch, **FULL)

    assert provisioning(plan) == {"web1": "DELETED", "web3": "ERROR"} | dict.fromkeys(
        ["web2", "p", "l", "lb"], "ACTIVE"
    )
    assert (backends(plan), plan.reserve) == ("10.0.0.12:8080", {})


def test_a_monitor_fails_only_if_it_could_probe_nobody():
    start = PutMonitor(call=Call.MONITOR_CREATE, pool_id="p", monitor=monitor())

    plan = planned(build(balancer(listener("l", "p"), pool("p", WEB1, WEB3))), start, **FULL)
    assert set(provisioning(plan).values()) == {"ACTIVE"}
    assert plan.statuses[Ref(Kind.MEMBER, "web3")].operating == "ERROR"

    plan = planned(build(balancer(listener("l", "p"), pool("p", WEB3))), start, **FULL)
    assert provisioning(plan) == {"hm": "ERROR"} | dict.fromkeys(["p", "l", "lb"], "ACTIVE")
    assert not plan.writes


@pytest.mark.parametrize("repair", ["failover", "sync"])
def test_a_repair_starts_no_monitor_that_would_stop_its_pool(repair):
    rows = build(balancer(listener("l", "p"), pool("p", WEB3)))
    graph = balancer(listener("l", "p"), pool("p", WEB3, monitor=monitor()))
    refs = frozenset(graph.refs())
    change = Failover(id="lb") if repair == "failover" else Replace(graph=graph, pending=refs)

    plan = planned(rows, change, graph=graph, rebuild=True, **FULL)

    assert not plan.writes
    assert provisioning(plan).get("hm") == {"failover": None, "sync": "ERROR"}[repair]


def test_a_failed_pool_fails_no_call_on_its_listener():
    rows = build(balancer(listener("l", None)))
    told = {Ref(Kind.POOL, "p"): Status(Provisioning.ERROR)}
    disable = PutListener(listener=replace(PLAIN.listeners["l"], enabled=False))

    plan = planned(rows, disable, graph=PLAIN, rebuild=True, statuses=told)

    assert provisioning(plan) == {"l": "ACTIVE", "lb": "ACTIVE"}
    assert (plan.after.pools, plan.after.listeners["l"].enabled) == ({}, False)


def test_a_listener_that_only_octavia_has_ends_in_error_again():
    add = PutMember(call=Call.MEMBER_CREATE, pool_id="p", member=WEB2, listener_ids={"l", "failed"})
    assert provisioning(planned(build(PLAIN), add))["failed"] == "ERROR"


@pytest.mark.parametrize(
    ("shown", "expected"),
    [(Status(Provisioning.ERROR), None), (Status(Provisioning.ACTIVE), "10.0.0.11:8080")],
)
def test_a_rebuild_leaves_out_what_had_failed(shown, expected):
    update = PutPool(pool=pool("p"), pool_id="p")
    told = {Ref(Kind.MEMBER, "web1"): shown}
    assert backends(planned((), update, graph=PLAIN, rebuild=True, statuses=told)) == expected


@pytest.mark.parametrize(
    ("call", "pending", "rehashed"),
    [
        (Call.RECOVERY, Ref(Kind.LISTENER, "l"), False),
        (Call.RECOVERY, Ref(Kind.POOL, "p"), True),
        (Call.SYNC, Ref(Kind.LISTENER, "l"), True),
    ],
)
def test_only_a_sync_or_a_call_on_the_pool_changes_hash_and_affinity(call, pending, rehashed):
    changed = replace(PLAIN.pools["p"], algorithm=Algorithm.SOURCE_IP, affinity=30)
    change = Replace(call=call, graph=PLAIN.with_pools(changed), pending=frozenset({pending}))
    assert planned(build(PLAIN), change).writes == rehashed


@pytest.mark.parametrize(("asked", "written"), [(0, "1"), (2_147_484, "2147483"), (7, "7")])
def test_probe_times_are_those_that_ovn_can_count(asked, written):
    put = PutMonitor(pool_id="p", monitor=monitor(interval=asked, timeout=asked))
    (check,) = planned(build(PLAIN), put).rows[0].checks
    assert (check.options["interval"], check.options["timeout"]) == (written, written)


def test_a_write_without_an_answer_still_gives_back_and_reports_what_it_changed():
    remove = Remove(call=Call.MONITOR_DELETE, ref=Ref(Kind.MONITOR, "hm"), pool_id="p")
    first = planned(build(MONITORED), remove)

    second = planned(step(build(MONITORED), remove), remove).merged_with(first)

    assert (second.writes, second.release.probe_subnets) == (False, {"a"})
    assert second.statuses[Ref(Kind.MEMBER, "web1")].operating is Operating.NO_MONITOR
