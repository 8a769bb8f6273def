"""The differential run's judge, on made-up transcripts: it must pass right ones, and only those."""

import copy

import pytest

from tests.differential import compare, sequences
from tests.differential.calls import Call
from tests.differential.cli import SHORT_SEEDS, SHORT_STEPS
from tests.differential.sequences import Sequence, Step
from tests.differential.world import Balancer, Listener, Member, Pool, World

LB = Balancer(
    "lb1",
    {"a4": "10.0.1.100"},
    listeners={"l1": Listener("TCP", 80, "p1")},
    pools={"p1": Pool("TCP", "SOURCE_IP", members={"m1": Member("10.0.1.11", 9001, "a4")})},
)
CREATION = Step(Call("loadbalancer", "create", "lb1"), "lb1", World(), World(LB), None)
RIGHT = {
    "answer": "accepted",
    "statuses": {
        **{label: ["ACTIVE", "ONLINE"] for label in ("lb1", "l1", "p1")},
        "m1": ["ACTIVE", "NO_MONITOR"],
    },
    "ports": [{"id": "vip0", "name": "ovn-lb-vip-lb1"}],
    "rows": [
        {
            "name": "lb1",
            "protocol": "tcp",
            "external_ids": {
                "enabled": "True",
                "listener_l1": "80:pool_p1",
                "pool_p1": "member_m1_10.0.1.11:9001_a4",
                "lr_ref": "neutron-r1",
                "ls_refs": '{"neutron-net-a": 2}',
                "neutron:member_status": '{"m1": "NO_MONITOR"}',
                "neutron:vip": "10.0.1.100",
                "neutron:vip_port_id": "vip0",
            },
            "vips": {"10.0.1.100:80": "10.0.1.11:9001"},
            "options": {},
            "ip_port_mappings": {},
            "selection_fields": ["ip_dst", "ip_src"],
            "checks": [],
            "switches": ["neutron-net-a", "neutron-net-b"],
            "routers": ["neutron-r1"],
        }
    ],
}


def changed(statuses=(), **columns):
    record = copy.deepcopy(RIGHT)
    record["statuses"].update(statuses)
    record["rows"][0].update(columns)
    return record


def judged(theirs, ours):
    tally = compare.Tally()
    tally.add(Sequence(1, (CREATION,)), [theirs], [ours])
    return tally


def test_a_seed_always_gives_the_same_calls():
    assert sequences.generate(7, 30) == sequences.generate(7, 30) != sequences.generate(8, 30)


def test_the_short_run_has_no_step_that_the_reference_spoils():
    steps = [step for seed in SHORT_SEEDS for step in sequences.generate(seed, SHORT_STEPS).steps]
    assert not any(step.hazard for step in steps)


@pytest.mark.parametrize(
    ("wrong", "excused"),
    [
        (changed(options={"affinity_timeout": "5"}), True),
        (changed(vips={"10.0.1.100:80": "10.0.1.12:9001"}), False),
    ],
)
def test_an_excuse_covers_only_its_own_fields_and_only_if_ours_is_right(wrong, excused):
    assert judged(wrong, RIGHT).passed == excused
    assert not judged(RIGHT, wrong).passed


@pytest.mark.parametrize(
    ("wrong", "field"),
    [
        (changed(vips={"10.0.1.100:80": "10.0.1.12:9001"}), "tcp vips 10.0.1.100:80"),
        (changed(vips={}), "tcp vips 10.0.1.100:80"),
        (changed(options={"affinity_timeout": "5"}), "tcp option affinity_timeout p1"),
        (changed(switches=["neutron-net-a"]), "tcp switch neutron-net-b"),
        (changed({"m1": ["ACTIVE", "ONLINE"]}), "operating m1"),
        (changed({"l1": ["PENDING_UPDATE", "ONLINE"]}), "provisioning l1"),
        (changed({"l1": ["DELETED", "ONLINE"]}), "provisioning l1"),
    ],
)
def test_a_wrong_value_fails_although_both_providers_have_it(wrong, field):
    tally = judged(wrong, wrong)
    assert not tally.passed
    assert [line.split(": both")[0].strip() for line in tally.findings[1:]] == [field]


@pytest.mark.parametrize(
    "harmless",
    [
        RIGHT,
        changed({"lb0": ["DELETED", "OFFLINE"]}),
        changed(switches=["neutron-net-a", "neutron-net-b", "neutron-net-c"]),
    ],
    ids=["nothing", "a deleted load balancer's record", "a switch too many"],
)
def test_what_earlier_calls_may_leave_behind_is_no_mistake(harmless):
    assert judged(harmless, harmless).passed
