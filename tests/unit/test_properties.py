"""What must hold for every load balancer, and for every order of calls."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from octavia_lib.api.drivers.exceptions import UnsupportedOptionError

from ovn_lb_provider.clients import convert
from ovn_lb_provider.driver import refusals
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.model import inherited
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import Replace
from ovn_lb_provider.model.features import Features
from ovn_lb_provider.model.health import Target
from ovn_lb_provider.model.pool import Protocol
from ovn_lb_provider.model.refs import Operating
from ovn_lb_provider.nbformat import keys, twins
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.nbformat.rows import Check, Row
from ovn_lb_provider.plan.planner import needs_graph

from . import datapath, oracle
from .builders import VIP4, build, cloud, planned, plug, step, written
from .histories import change_for, fetched, histories

FLOATING_IPS = ("172.24.4.9",)
AROUND = cloud(
    plug("R1", "a"),
    plug("R1", "a6"),
    plug("R1", "b"),
    plug("R1", "p", gateway=True),
    plug("R2", "c"),
    floating_ips={VIP4.address: FLOATING_IPS},
    hashes_ipv6=True,
    drain_timeout=300,
)
LATER = 10**6  # seconds after the calls, which all happen at 0
UNUSED_KEYS = ("0.0.0.1:", "[100::1]:")
thorough = settings(
    max_examples=150,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def play(start, calls):
    """For each call: Octavia's records before and after it, the plan, and the rows."""
    rows, before = build(convert.balancer(start), AROUND), start
    for call, fields, after in calls:
        plan = carried_out(rows, before, call, fields, after)
        rows = written(plan.rows)
        yield before, after, plan, rows
        before = after


def carried_out(rows, before, call, fields, after):
    change = change_for(before, call, fields)
    # Until it is told that they are deleted, Octavia lists what a call removes.
    shown = before if call.endswith(("delete", "batch")) else after
    asked = fetched(shown) if needs_graph(decode("lb", rows), change) else None
    return planned(rows, change, AROUND, graph=asked, agent_runs=True)


def looked_at(rows, down):
    """The agent's plan, once every probe that the rows ask for has its result."""
    probe_results = {
        Target(port_id, ip.strip("[]"), port, protocol): (
            Operating.ERROR if f"{ip}:{port}" in down else Operating.ONLINE
        )
        for protocol, port_id, ip, port in datapath.monitors(rows)
    }
    return planned(rows, environment=AROUND, probe_results=probe_results)


def outcome(history):
    """The rows long after the last call, and Octavia's graph."""
    *_, (_, last, _, rows) = play(*history)
    return step(rows, environment=AROUND, now=LATER), fetched(last)


def meaning(rows):
    """Without UUIDs, orders, and what several pools of a row may compete for."""
    parsed = {keys.SWITCH_REFS: json.loads, keys.MEMBER_STATUS: json.loads}
    parsed |= {
        keys.MONITORS: lambda v: set(json.loads(v)),
        keys.ROUTER_REFS: lambda v: set(v.split(",")),
    }
    return {
        (row.protocol, row.auxiliary, frozenset(keys.child_ids(row.external_ids, keys.POOL))): (
            {
                key: parsed.get(key, str)(value)
                for key, value in row.external_ids.items()
                if key != keys.SPLIT and not value.endswith(":")  # on whichever row came first
            },
            {key: sorted(value.split(",")) for key, value in row.vips.items()},
            row.ip_port_mappings,
            sorted(
                (c.vip, sorted(c.options.items()), sorted(c.external_ids.items()))
                for c in row.checks
            ),
            row.switches,
            row.routers,
        )
        for row in twins.merged(rows)
    }


@thorough
@given(histories() | histories(failures=True))
def test_after_every_call_and_probe_result_clients_get_what_octavia_promises(history):
    before, calls = history
    rows, told = build(convert.balancer(before), AROUND), {}
    for call, fields, lb in calls:
        plans = [] if call == "server toggle" else [carried_out(rows, before, call, fields, lb)]
        rows, before = written(plans[0].rows) if plans else rows, lb
        plans.append(looked_at(rows, lb["down"]))
        rows = written(plans[-1].rows)
        assert not looked_at(rows, lb["down"]).writes
        told |= {ref.id: x.operating for plan in plans for ref, x in plan.statuses.items()}

        promised, found = oracle.promises(lb, FLOATING_IPS), datapath.shares(rows, lb["down"])
        for front, (shares, willing) in promised.items():
            reached = found.pop(front, {})
            assert reached == shares if shares else reached.keys() <= willing
        assert all(key.startswith(UNUSED_KEYS) or not found[kind, key] for kind, key in found)
        probes = {(kind, f"{ip}:{port}") for kind, _, ip, port in datapath.monitors(rows)}
        assert oracle.targets(lb) <= probes
        assert oracle.health(lb).items() <= told.items()


@thorough
@given(histories(failures=True))
def test_no_call_cuts_a_connection_or_sends_a_client_to_an_untried_member(history):
    before, calls = history
    rows = written(looked_at(build(convert.balancer(before), AROUND), []).rows)
    used = set()  # listeners, with each backend that may have a connection through them
    for call, fields, lb in calls:
        if call != "server toggle":
            used |= oracle.connections(before)
            rows = written(carried_out(rows, before, call, fields, lb).rows)
            used = {each for each in used if oracle.is_open(lb, each[0])}
            for listener_id, backend in used:
                protocol, front = oracle.front(lb, listener_id, backend)
                assert datapath.keeps_connection(rows, protocol, front, backend, "neutron-R1")
            found = datapath.shares(rows, lb["down"])
            for front, backend in oracle.untried(before, lb):
                assert backend not in found[front]
        rows, before = written(looked_at(rows, lb["down"]).rows), lb


@thorough
@given(histories())
def test_pools_spread_as_they_ask_on_as_few_rows_as_can_be(history):
    for _, lb, _, stored in play(*history):
        rows = twins.merged(stored)
        ways = [("tp_src" in x.selection_fields, x.options.get("affinity_timeout")) for x in rows]
        found = {
            int(value.partition(":")[0]): way
            for row, way in zip(rows, ways, strict=True)
            for _, _, value in keys.children(row.external_ids, keys.LISTENER)
        }
        assert oracle.spreading(lb).items() <= found.items()
        kinds = [
            (row.protocol, way) for row, way in zip(rows, ways, strict=True) if not row.auxiliary
        ]
        assert len(set(kinds)) == len(kinds)


@thorough
@given(histories())
def test_every_call_settles_what_octavia_marked_and_deletes_what_went(history):
    for (call, fields, _), (before, after, plan, _) in zip(history[1], play(*history), strict=True):
        gone = oracle.ids(before) - oracle.ids(after)
        assert {ref.id: s.provisioning for ref, s in plan.statuses.items() if s.provisioning} == (
            dict.fromkeys(oracle.marked(before, call, fields), "ACTIVE")
            | dict.fromkeys(gone, "DELETED")
        )


@thorough
@given(histories())
def test_any_history_ends_in_the_rows_of_its_final_graph(history):
    rows, final = outcome(history)
    assert meaning(rows) == meaning(build(final, AROUND))


@thorough
@given(histories())
def test_neither_a_look_nor_a_sync_rewrites_rows_that_calls_made(history):
    rows, final = outcome(history)
    decoded = decode("lb", rows)
    assert (decoded.damage, decoded.ambiguous_members) == ((), frozenset())
    assert step(rows, environment=AROUND) == rows
    assert step(rows, Replace(graph=final), AROUND) == rows


@thorough
@given(histories())
def test_nor_do_they_while_members_start_and_drain(history):
    *_, (_, last, _, rows) = play(*history)
    assert not decode("lb", rows).ambiguous_members
    assert step(rows, environment=AROUND, agent_runs=True) == rows
    assert step(rows, Replace(graph=fetched(last)), AROUND, agent_runs=True) == rows


@thorough
@given(histories())
def test_found_subnets_stay_while_neutron_cannot_be_asked(history):
    rows, _ = outcome(history)
    assert step(rows, Replace(graph=convert.balancer(history[1][-1][2])), AROUND) == rows


@thorough
@given(histories())
def test_a_listener_is_refused_without_exactly_the_features_that_its_graph_needs(history):
    names = "accept_https", "accept_open_cidrs", "accept_allowed_cidrs"
    for *_, lb in history[1]:
        whole = fetched(lb | {"pools": []})
        for off in {names[0]}, {names[2]}, set(names[1:]):  # the last feature includes the second
            features = Features(**{name: name not in off for name in names})
            subject = SimpleNamespace(features=features, vips=whole.vips)
            with pytest.raises(UnsupportedOptionError) if off & whole.needs else nullcontext():
                for listener in lb["listeners"]:
                    refusals.listener(listener, subject)


@thorough
@given(histories())
def test_rows_for_the_reference_stay_until_a_sync_brings_back_what_was(history):
    *_, (_, _, _, fresh) = play(*history)
    rows, final = outcome(history)
    if any(each.enabled for each in final.filtered):
        with pytest.raises(ProviderError, match="would open listener"):
            step(fresh, Replace(call=Call.HANDOVER, graph=final), AROUND)
        return
    plain = step(fresh, Replace(call=Call.HANDOVER, graph=final), AROUND)

    assert len({row.protocol for row in plain}) == len(plain)
    for row in plain:
        own = {key for key in row.external_ids if key.startswith("ovn-lb-provider:")}
        assert (row.auxiliary, own) == (False, {keys.FOR_REFERENCE})
        assert not any(keys.is_parking(key) for key in row.vips)
        assert all(len(set(x)) == len(x) for x in map(keys.split, row.vips.values()))
    assert step(plain, Replace(call=Call.REPAIR, graph=final), AROUND) == plain
    assert looked_at(plain, ()).rows == plain

    synced = step(plain, Replace(graph=final), AROUND)
    if not list(inherited.held_back(final, decode("lb", synced).balancer)):
        assert meaning(synced) == meaning(rows)


_KEYS = [
    getattr(keys, name)
    for name in dir(keys)
    if name.isupper() and isinstance(getattr(keys, name), str)
]
_TEXT = st.text(max_size=12) | st.sampled_from(
    [
        "10.0.0.1",
        "80:pool_",
        "80:",
        "member_m_10.0.0.1:80_a",
        "member_m_x:1",
        "[1]",
        '{"m": []}',
        "null",
        "hm",
    ]
)
_MAPS = st.dictionaries(st.sampled_from(_KEYS) | _TEXT, _TEXT, max_size=8)


@thorough
@given(st.lists(st.tuples(st.sampled_from([None, *Protocol]), _MAPS, _MAPS), max_size=3))
def test_garbage_is_either_read_or_called_damage(columns):
    head = {keys.VIP: "10.0.0.1", keys.VIP_PORT: "port"}
    rows = tuple(
        Row(
            str(n),
            protocol,
            head | ids,
            other,
            ip_port_mappings=other,
            checks=(Check("c", "", other, other),),
        )
        for n, (protocol, ids, other) in enumerate(columns)
    )
    decoded = decode("lb", rows)
    assert decoded.balancer or decoded.damage or not rows
    assert all(isinstance(key, str) for row in rows for key in keys.mentions(row.external_ids))
