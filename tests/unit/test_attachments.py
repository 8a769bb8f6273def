import json
from dataclasses import replace

import pytest

from ovn_lb_provider.model.changes import Change, PutMember, Remove
from ovn_lb_provider.model.refs import Kind, Ref

from .builders import VIP4, VIP6, balancer, build, cloud, member, plug, pool, step

GATEWAY = plug("R1", "p", gateway=True, pinned=True)
ON_B = balancer(pool("p", member("m", "10.1.0.11", "b")))


def attached(rows):
    (row,) = rows
    return " ".join(sorted(name.removeprefix("neutron-") for name in row.switches | row.routers))


def with_history(rows, *names):
    (row,) = rows
    routers = {f"neutron-{name}" for name in names if name.startswith("R")}
    ids = {**row.external_ids, "lr_ref": ",".join(sorted(row.routers | routers))}
    switches = {f"neutron-{name}" for name in names} - routers
    return (
        replace(
            row, external_ids=ids, routers=row.routers | routers, switches=row.switches | switches
        ),
    )


@pytest.mark.parametrize(
    ("graph", "environment", "expected"),
    [
        (balancer(), cloud(), "A"),
        (balancer(), cloud(plug("R1", "a"), plug("R1", "b"), GATEWAY), "A B R1"),
        (balancer(), cloud(plug("R1", "a"), plug("R2", "a"), plug("R2", "c")), "A C R1 R2"),
        (balancer(), cloud(plug("R1", "a6")), "A"),
        (balancer(), cloud(plug("R1", "a"), plug("R1", "p")), "A P R1"),
        (balancer(), cloud(plug("R1", "b"), GATEWAY, vip="p"), ""),
        (ON_B, cloud(plug("R1", "b"), plug("R1", "c"), GATEWAY, vip="p"), "B C R1"),
        (ON_B, cloud(plug("R2", "b")), "A B R2"),
    ],
)
def test_a_new_row_is_attached_to(graph, environment, expected):
    assert attached(build(graph, environment)) == expected


@pytest.mark.parametrize(
    ("graph", "before", "after", "expected"),
    [
        (balancer(), cloud(plug("R1", "a"), plug("R1", "b")), cloud(plug("R1", "a")), "A R1"),
        (balancer(), cloud(plug("R1", "a"), plug("R1", "b")), cloud(plug("R1", "b")), "A"),
        (balancer(), cloud(), cloud(plug("R1", "a"), plug("R1", "b")), "A B R1"),
        (ON_B, cloud(plug("R1", "a"), plug("R1", "b")), cloud(plug("R1", "b")), "A B R1"),
        (ON_B, cloud(plug("R1", "b"), GATEWAY, vip="p"), cloud(GATEWAY, vip="p"), "B"),
    ],
)
def test_a_look_catches_up_with_interfaces_that_nobody_saw_change(graph, before, after, expected):
    assert attached(step(build(graph, before), environment=after)) == expected


def test_a_router_reached_only_through_another_stays_until_it_is_seen_to_be_unplugged():
    rest = plug("R1", "a"), plug("R1", "c"), plug("R2", "c"), plug("R2", "b")
    rows = build(balancer(), cloud(*rest, plug("R2", "a")))
    assert step(rows, environment=cloud(*rest)) == rows
    rows = step(rows, Change(unplugged={("neutron-R2", "neutron-A")}), cloud(*rest))
    assert (attached(rows), rows[0].external_ids["lr_ref"]) == ("A C R1", "neutron-R1")


def test_a_router_left_by_a_deleted_member_is_adopted_unchanged():
    environment = cloud(plug("R1", "b"), GATEWAY, vip="p")
    rows = with_history(build(balancer(), environment), "R1", "B")
    assert step(rows, environment=environment) == rows


def test_a_router_goes_with_the_member_that_justified_it():
    environment = cloud(plug("R2", "b"), plug("R2", "c"))
    rows = step(
        build(ON_B, environment), Remove(ref=Ref(Kind.MEMBER, "m"), pool_id="p"), environment
    )
    assert attached(rows) == "A"
    assert "lr_ref" not in rows[0].external_ids


def test_a_switch_counts_its_vips_and_members():
    graph = balancer(pool("p", member("m"), member("n", "10.1.0.11", "b")), vips=(VIP4, VIP6))
    assert build(graph)[0].external_ids["ls_refs"] == '{"neutron-A": 3, "neutron-B": 1}'


def test_a_drifted_count_stands_until_a_call_changes_that_count():
    (row,) = build(ON_B)
    drifted = json.dumps({"neutron-A": 7, "neutron-B": 5})
    rows = (replace(row, external_ids={**row.external_ids, "ls_refs": drifted}),)
    assert step(rows) == rows
    (row,) = step(rows, PutMember(pool_id="p", member=member("n", "10.1.0.12", "b")))
    assert json.loads(row.external_ids["ls_refs"]) == {"neutron-A": 7, "neutron-B": 2}


def test_an_operators_own_switch_is_left_alone():
    (row,) = build(balancer())
    rows = (replace(row, switches=row.switches | {"test-bench"}),)
    assert step(rows) == rows
