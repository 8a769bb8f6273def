from dataclasses import replace

import pytest

from ovn_lb_provider.model import health, status
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import PutMember, SetMembers
from ovn_lb_provider.model.member import Probe
from ovn_lb_provider.model.pool import Protocol
from ovn_lb_provider.model.refs import Kind, Operating, Ref

from .builders import balancer, listener, member, monitor, pool

PROBE = Probe("port", "10.0.0.2")
TARGET = health.Target("port", "10.0.0.11", 8080, Protocol.TCP)


def told(report):
    return {ref.id: "/".join(filter(None, each)) for ref, each in report.items()}


def serving(*healths):
    members = [
        member(f"m{n}", port=n, enabled=each != "OFFLINE", health=Operating(each))
        for n, each in enumerate(healths)
    ]
    return balancer(listener("l", "p"), pool("p", *members))


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        (["NO_MONITOR"], "ONLINE"),
        (["ONLINE", "OFFLINE"], "ONLINE"),
        (["ONLINE", "ERROR"], "DEGRADED"),
        (["ERROR", "ERROR"], "ERROR"),
        (["ERROR", "OFFLINE"], "ERROR"),
    ],
)
def test_health_rises_to_the_load_balancer(members, expected):
    statuses = status.operating(serving(*members))
    assert {each for ref, each in statuses.items() if ref.kind is not Kind.MEMBER} == {expected}


def test_the_worst_protocol_decides():
    graph = serving("ONLINE", "ERROR").with_listener(listener("u", protocol=Protocol.UDP))
    assert status.operating(graph)[graph.ref] == "DEGRADED"


@pytest.mark.parametrize(
    ("stored", "probe_facts", "expected"),
    [
        ("NO_MONITOR", health.ProbeFacts(), "ONLINE"),
        ("ERROR", health.ProbeFacts(probe_results={TARGET: None}), "ERROR"),
        ("ERROR", health.ProbeFacts(probe_results={TARGET: Operating.ONLINE}), "ONLINE"),
        ("ONLINE", health.ProbeFacts(probe_results={TARGET: Operating.ERROR}), "ERROR"),
        (
            "ONLINE",
            health.ProbeFacts(probe_results={TARGET._replace(ip="10.0.0.1"): Operating.ERROR}),
            "ONLINE",
        ),
        (
            "ONLINE",
            health.ProbeFacts(probe_results={TARGET._replace(port=80): Operating.ERROR}),
            "ONLINE",
        ),
        ("ONLINE", health.ProbeFacts(probes={"m": None}), "ERROR"),
        ("ONLINE", health.ProbeFacts(disabled_ports=frozenset({"port"})), "ERROR"),
    ],
)
def test_a_monitored_members_health(stored, probe_facts, expected):
    graph = balancer(
        pool("p", member("m", health=Operating(stored), probe=PROBE), monitor=monitor())
    )
    assert health.assess(graph, probe_facts).pools["p"].members["m"].status == expected


def test_adding_a_member_to_a_large_pool_reports_only_it_and_its_parents():
    before = serving(*["NO_MONITOR"] * 200)
    change = PutMember(call=Call.MEMBER_CREATE, pool_id="p", member=member("new"))
    assert told(status.success("lb", change, before, change.apply(before))) == {
        "new": "ACTIVE/NO_MONITOR",
        "p": "ACTIVE/ONLINE",
        "l": "ACTIVE/ONLINE",
        "lb": "ACTIVE/ONLINE",
    }


def test_a_failed_batch_marks_only_the_members_that_it_would_have_changed():
    stored = serving("NO_MONITOR", "NO_MONITOR", "NO_MONITOR")
    m0, m1, _ = stored.pools["p"].members.values()
    wanted = {"m0": m0, "m1": replace(m1, enabled=False), "new": member("new")}
    report = status.failure(
        "lb", SetMembers(pool_id="p", members=wanted, dropped={"m2"}), stored, None
    )
    assert told(report) == dict.fromkeys(["m0", "p", "l", "lb"], "ACTIVE") | dict.fromkeys(
        ["m1", "m2", "new"], "ERROR"
    )


def test_a_failure_with_the_rows_out_of_reach_frees_the_listeners_that_octavia_names():
    change = PutMember(call=Call.MEMBER_CREATE, pool_id="p", member=member("new"))
    assert (
        status.failure("lb", change, None, serving())[Ref(Kind.LISTENER, "l")].provisioning
        == "ACTIVE"
    )
