"""What must hold for every load balancer, and for every order of calls."""

import json
from dataclasses import replace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ovn_lb_provider.layout import keys
from ovn_lb_provider.layout.decode import decode
from ovn_lb_provider.layout.rows import Check, Row
from ovn_lb_provider.model import changes, health, status
from ovn_lb_provider.model.balancer import Algorithm, Kind, Protocol, Ref
from ovn_lb_provider.model.changes import Action
from ovn_lb_provider.model.status import Provisioning

from .builders import (
    VIP4,
    VIP6,
    balancer,
    build,
    cloud,
    listener,
    member,
    monitor,
    plug,
    pool,
    step,
    with_ports,
)

AROUND = cloud(
    plug("R1", "a"),
    plug("R1", "a6"),
    plug("R1", "b"),
    plug("R1", "p", gateway=True),
    plug("R2", "c"),
    floating_ips={VIP4.address: ("172.24.4.9",)},
    hashes_ipv6=True,
)
HOSTS = [
    ("10.0.0.11", "a"),
    ("10.0.0.1", "a"),
    ("10.0.0.99", "a"),
    ("10.1.0.11", "b"),
    ("10.2.0.11", "c"),
    ("fd00:0::11", "a6"),
]
thorough = settings(
    max_examples=150,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@st.composite
def histories(draw):
    """An empty load balancer, calls that Octavia would admit, and the graph after each."""
    graph = start = balancer(vips=draw(st.sampled_from([(VIP4,), (VIP4, VIP6)])))
    calls, weights = [], draw(st.sampled_from([[None], [0, 2, 4, 6]]))
    for n in range(draw(st.integers(1, 25))):
        change = draw(st.sampled_from(_admissible(draw, graph, n, weights)))
        graph = _as_octavia(graph, change)
        calls.append((change, graph))
    return start, calls


def _admissible(draw, graph, n, weights):
    on, protocol = draw(st.integers(0, 3)) > 0, draw(st.sampled_from([Protocol.TCP, Protocol.UDP]))
    wishes = {
        "algorithm": draw(st.sampled_from(Algorithm)),
        "affinity": draw(st.sampled_from([0, 30, 360])),
    }

    def some_pool(of):
        return draw(
            st.sampled_from([None, *(p.id for p in graph.pools.values() if p.protocol == of)])
        )

    def some_member(id):
        rank = {"weight": draw(st.sampled_from(weights)), "backup": draw(st.integers(0, 4)) == 0}
        host = draw(st.sampled_from(HOSTS))
        return member(id, *host, port=1000 + int(id[1:]), enabled=on, **rank)

    new_pool = pool(f"p{n}", protocol=protocol, enabled=on, **wishes)
    found = [
        changes.SetEnabled(id="lb", enabled=on),
        changes.PutPool(action=Action.CREATE, pool=new_pool, pool_id=new_pool.id),
        changes.PutListener(
            action=Action.CREATE, listener=listener(f"l{n}", some_pool(protocol), 80 + n, protocol)
        ),
    ]
    for each in graph.listeners.values():
        found.append(
            changes.PutListener(
                listener=replace(each, enabled=on, pool_id=some_pool(each.protocol))
            )
        )
        found.append(changes.Remove(ref=Ref(Kind.LISTENER, each.id)))
    for each in graph.pools.values():
        kept = {id: m for id, m in each.members.items() if draw(st.booleans())}
        hm = monitor(each.monitor.id if each.monitor else f"h{n}", interval=n + 1, enabled=on)
        found += [
            changes.PutPool(
                pool=pool(each.id, protocol=each.protocol, enabled=on, **wishes), pool_id=each.id
            ),
            changes.PutMember(action=Action.CREATE, pool_id=each.id, member=some_member(f"m{n}")),
            changes.SetMembers(pool_id=each.id, members=kept | {f"m{n}": some_member(f"m{n}")}),
            changes.PutMonitor(pool_id=each.id, monitor=hm),
            *(
                changes.PutMember(pool_id=each.id, member=replace(m, enabled=on))
                for m in kept.values()
            ),
            *(changes.Remove(ref=ref, pool_id=each.id) for ref in each.refs()),
        ]
    return found


def _as_octavia(graph, change):
    """Unlike the rows, Octavia remembers every pool's own algorithm and persistence."""
    wishes = graph.pools | (
        {change.pool.id: change.pool} if isinstance(change, changes.PutPool) else {}
    )
    after = change.apply(graph)
    return after.with_pools(
        *(
            replace(p, algorithm=wishes[p.id].algorithm, affinity=wishes[p.id].affinity)
            for p in after.pools.values()
        )
    )


def play(start, calls):
    rows, graph = build(start, AROUND), start
    for change, following in calls:
        if change.needs_graph(decode("lb", rows).balancer):
            change = change.knowing(graph)
        rows, graph = step(rows, change, AROUND), following
    return rows, graph


def meaning(rows):
    """Without UUIDs, orders, and what several pools of a row may compete for."""
    parsed = {keys.SWITCH_REFS: json.loads, keys.MEMBER_STATUS: json.loads}
    parsed |= {
        keys.MONITORS: lambda v: set(json.loads(v)),
        keys.ROUTER_REFS: lambda v: set(v.split(",")),
    }
    return {
        row.protocol: (
            {key: parsed.get(key, str)(value) for key, value in row.external_ids.items()},
            {key: sorted(value.split(",")) for key, value in row.vips.items()},
            row.ip_port_mappings,
            sorted(
                (c.vip, sorted(c.options.items()), sorted(c.external_ids.items()))
                for c in row.checks
            ),
            row.switches,
            row.routers,
        )
        for row in rows
    }


@thorough
@given(histories())
def test_any_history_ends_in_the_rows_of_its_final_graph(history):
    rows, graph = play(*history)
    assert meaning(rows) == meaning(build(graph, AROUND))


@thorough
@given(histories())
def test_neither_a_look_nor_a_sync_rewrites_rows_that_calls_made(history):
    rows, graph = play(*history)
    assert step(rows, around=AROUND) == rows
    assert step(rows, changes.Replace(graph=graph), AROUND) == rows


@thorough
@given(histories())
def test_decoding_inverts_rendering(history):
    graph = history[1][-1][1]
    decoded = decode("lb", build(graph, AROUND))
    assert (decoded.damage, decoded.doubts) == ((), frozenset())

    def recorded(lb):
        lb = health.assess(lb, with_ports(lb))
        return lb.with_pools(
            *(replace(p.reduced(), algorithm=None, affinity=None) for p in lb.pools.values())
        )

    assert recorded(decoded.balancer) == recorded(graph)


@thorough
@given(histories())
def test_every_call_unlocks_and_reports_what_it_removed(history):
    before, calls = history
    for change, after in calls:
        change = change.knowing(before)
        if isinstance(change, changes.Remove) and change.ref.kind is Kind.POOL:
            change = replace(change, children=frozenset(before.pools[change.ref.id].refs()))
        report = status.success("lb", change, before, after)
        deleted = {ref for ref, each in report.items() if each.provisioning is Provisioning.DELETED}
        assert deleted == set(before.refs()) - set(after.refs())
        assert report[after.ref].provisioning is Provisioning.ACTIVE
        before = after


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
