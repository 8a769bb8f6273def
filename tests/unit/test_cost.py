"""The cost of a load balancer, and which calls its limits refuse."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ovn_lb_provider.model import cost
from ovn_lb_provider.model.balancer import Vip
from ovn_lb_provider.model.changes import SetMembers
from ovn_lb_provider.model.cost import Limits
from ovn_lb_provider.model.pool import Protocol
from ovn_lb_provider.nbformat.decode import decode

from .builders import VIP4, VIP6, balancer, build, listener, member, monitor, pool, step

DEFAULTS = Limits()


def sized(id, size, address="10.0.0.11", **fields):
    return pool(id, *(member(f"{id}-{n}", address, port=n + 1) for n in range(size)), **fields)


def listeners(count, pool_id="p"):
    return [listener(f"l{n}", pool_id, port=n + 1) for n in range(count)]


def cluster(nodes):
    pools = [sized(f"p{n}", nodes, monitor=monitor(f"hm{n}")) for n in range(10)]
    return balancer(*pools, *(listener(f"l{n}", f"p{n}", port=n + 1) for n in range(10)))


def refused(before, after, limits=DEFAULTS):
    found = cost.refused(before, after, limits)
    return {each.option: each.figure for each in found}


def figure(of, option):
    return cost.figures(of).get((option, None), 0)


def test_a_cluster_of_500_nodes_is_the_largest_that_is_admitted():
    assert refused(None, cluster(500)) == {}
    assert refused(cluster(500), cluster(501)).keys() == {"max_monitored_members"}
    assert refused(cluster(500), cluster(551)).keys() == {"max_backends", "max_monitored_members"}


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (balancer(sized("p", 1100), *listeners(1)), {"max_pool_members_ipv4": 1100}),
        (balancer(sized("p", 800, "fd00::11"), vips=(VIP6,)), {"max_pool_members_ipv6": 800}),
        (
            balancer(
                sized("p", 100, affinity=360),
                *listeners(50),
                vips=tuple(Vip(f"10.0.{n}.100", f"vip{n}") for n in range(4)),
            ),
            {"max_backends": 40000, "max_persistent_backends": 40000},
        ),
        (balancer(*listeners(501, None)), {"max_frontends": 1002}),
        (balancer(*(sized(f"p{n}", 0) for n in range(501))), {"max_frontends": 1002}),
    ],
)
def test_what_the_defaults_refuse(new, expected):
    assert refused(None, new) == expected


def test_the_figures_are_those_of_the_rows_with_a_floating_ip():
    both = pool("p", member("a"), member("b", port=1), member("c", "fd00::11", "a6"))
    dual = balancer(both, *listeners(3), vips=(VIP4, VIP6))
    (row,) = build(dual)
    lists = [text.split(",") for key, text in row.vips.items()]
    lists += [text.split(",") for key, text in row.vips.items() if key.startswith(VIP4.address)]
    assert figure(dual, "max_frontends") == len(lists) == 9
    assert figure(dual, "max_backends") == sum(map(len, lists)) == 15


def test_what_is_disabled_or_has_no_listener_counts_already():
    on = balancer(sized("p", 3, monitor=monitor(), affinity=9), *listeners(1))
    members = {id: replace(each, enabled=False) for id, each in on.pools["p"].members.items()}
    idle = replace(on.pools["p"], enabled=False, members=members, monitor=monitor(enabled=False))
    off = balancer(idle, enabled=False)
    assert cost.figures(off) == cost.figures(on)


def test_persistence_counts_for_its_own_pool():
    three = balancer(sized("a", 1, affinity=9), sized("b", 2), sized("c", 4, protocol=Protocol.UDP))
    assert figure(three, "max_persistent_backends") == 2


@pytest.mark.parametrize("size", [2, 5, 7, 10, 13, 50, 100, 500, 800, 1000, 1100, 2000])
def test_a_pool_past_its_limit_has_a_small_surge(size):
    limits, old = Limits(max_pool_members_ipv4=1), balancer(sized("p", size))
    assert refused(old, balancer(sized("p", size + 1)), limits) == {}
    assert refused(old, balancer(sized("p", size + max(3, size // 20) + 1)), limits)


@settings(deadline=None, derandomize=True, database=None)
@given(st.integers(1, 60), st.lists(st.integers(-3, 8), max_size=40))
def test_no_sequence_of_calls_ratchets_a_pool_upwards(first, steps):
    limits, rows = Limits(max_pool_members_ipv4=20), build(balancer(sized("p", first)))
    for growth in steps:
        stored = decode("lb", rows).balancer
        wanted = sized("p", max(0, len(stored.pools["p"].members) + growth))
        if refused(
            stored, stored.with_pools(replace(wanted, algorithm=None, affinity=None)), limits
        ):
            assert growth > 0
            continue
        surges = growth > 0 and len(wanted.members) > 20
        rows = step(rows, SetMembers(pool_id="p", members=wanted.members, surges=surges))
        assert len(wanted.members) <= (20 if first <= 20 else first + 3)


def test_a_surge_is_only_for_the_members_of_pools_that_have_some():
    limits, old = Limits(max_backends=4), balancer(sized("p", 5), sized("empty", 0), *listeners(1))
    assert refused(old, old.with_pools(sized("empty", 1)), limits)
    assert refused(old, old.with_pools(sized("new", 1)), limits)
    assert refused(old, old.with_listener(listener("more", "p", port=9)), limits)
    assert refused(old, old.with_pools(sized("p", 5, affinity=9)), limits) == {}
    tight = replace(limits, max_persistent_backends=4, max_monitored_members=4)
    assert refused(old, old.with_pools(sized("p", 5, affinity=9)), tight)
    assert refused(old, old.with_pools(sized("p", 5, monitor=monitor())), tight)
