"""Weights, draining and backup members, as lists of backends."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ovn_lb_provider.model.pool import Protocol
from ovn_lb_provider.model.refs import Operating
from ovn_lb_provider.nbformat import backends, parking
from ovn_lb_provider.nbformat.decode import decode

from .builders import balancer, build, listener, member, pool


def weighted(*weights):
    return pool("p", *(member(f"m{n}", port=n, weight=w) for n, w in enumerate(weights, 1)))


def ports(of, version=4):
    return [int(each.rpartition(":")[2]) for each in serving(of, version)]


def serving(of, version):
    front = listener("l", of.id)
    return backends.of(
        parking.Placement(balancer(front, of), sticky=False).of(front, version).serving
    )


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ((60, 30, 10), [1, 2, 3, 1, 1, 1, 1, 1, 2, 2]),
        ((7, 7), [1, 2]),
        ((4, 0, 2), [1, 3, 1]),
        ((0, 0), []),
    ],
)
def test_members_repeat_in_the_smallest_ratio_after_all_have_a_place(weights, expected):
    assert ports(weighted(*weights)) == expected


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(1, 256), min_size=1, max_size=20), st.integers(1, 30))
def test_repetition_stops_at_the_limit_and_keeps_every_share(some, times):
    weights = some * times
    counts = backends.repeats(weights)
    assert min(counts) >= 1
    assert sum(counts) <= max(backends.CROWDED, len(weights))
    ordered = [count for _, count in sorted(zip(weights, counts, strict=True))]
    assert ordered == sorted(ordered)
    if len(weights) <= 20:
        for weight, count in zip(weights, counts, strict=True):
            assert count / sum(counts) == pytest.approx(weight / sum(weights), abs=0.04)


def test_equal_weights_give_the_rows_of_no_weights():
    rows = [build(balancer(listener("l", "p"), weighted(w, w)))[0] for w in (5, 1)]
    assert replace(rows[0], uuid=None) == replace(rows[1], uuid=None)


@pytest.mark.parametrize(
    ("primary", "expected"),
    [
        ({}, [1]),
        ({"health": Operating.ONLINE}, [1]),
        ({"health": Operating.ERROR}, [1, 2]),
        ({"enabled": False}, [2]),
        ({"weight": 0}, [2]),
        ({"address": "fd00::11"}, [2]),
    ],
)
def test_a_backup_is_listed_only_while_no_other_member_of_its_version_is_up(primary, expected):
    both = pool("p", member("main", port=1, **primary), member("spare", port=2, backup=True))
    assert ports(both) == expected


def test_weights_that_the_backends_contradict_are_doubted():
    (row,) = build(balancer(listener("l", "p"), weighted(2, 1)))
    assert not decode("lb", (row,)).ambiguous_members
    flattened = replace(row, vips={"10.0.0.100:80": "10.0.0.11:1,10.0.0.11:2"})
    assert decode("lb", (flattened,)).ambiguous_members == {"m1", "m2"}


def wide(count, *others):
    """Two members whose weights have no common divisor, behind this many listeners."""
    ports = (listener(f"l{n}", "p", port=n + 1) for n in range(count))
    return balancer(weighted(256, 127), *ports, *others)


def lengths(rows):
    return [len(text.split(",")) for row in rows for text in row.vips.values()]


@pytest.mark.parametrize(("count", "entries"), [(1, 383), (5, 383), (25, 102), (500, 7)])
def test_weights_get_coarser_as_listeners_share_the_budget(count, entries):
    rows = build(wide(count))
    assert max(lengths(rows)) <= entries
    assert count > 5 or set(lengths(rows)) == {entries}
    assert 2 * sum(length - 2 for length in lengths(rows)) <= backends.REPEATS
    assert min(lengths(rows)) > 2
    assert not decode("lb", rows).ambiguous_members


def test_the_rows_of_all_protocols_share_one_budget():
    members = member("u1", port=1, weight=256), member("u2", port=2, weight=127)
    ports = [listener(f"u{n}", "u", port=n + 1, protocol=Protocol.UDP) for n in range(250)]
    rows = build(wide(250, pool("u", *members, protocol=Protocol.UDP), *ports))
    assert set(lengths(rows)) == {7}
    assert not decode("lb", rows).ambiguous_members


def test_rows_from_before_the_budget_decode_whole():
    (row,) = build(wide(50))
    fine = ",".join(["10.0.0.11:1"] * 256 + ["10.0.0.11:2"] * 127)
    decoded = decode("lb", (replace(row, vips=dict.fromkeys(row.vips, fine)),))
    assert (decoded.damage, decoded.ambiguous_members) == ((), set())
    assert decoded.balancer == decode("lb", (row,)).balancer
