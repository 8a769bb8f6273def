"""Random sequences of calls that Octavia would admit, and the change that each becomes."""

from hypothesis import strategies as st

from ovn_lb_provider.clients import graph
from ovn_lb_provider.model import changes
from ovn_lb_provider.model.balancer import Kind, Ref, canonical
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.features import Features

from . import oracle
from .builders import VIP4, VIP6

HOSTS = [
    ("10.0.0.11", "a"),
    ("10.0.0.1", "a"),
    ("10.0.0.99", "a"),
    ("10.1.0.11", "b"),
    ("10.2.0.11", "c"),
    ("fd00:0::11", "a6"),
]
_OPTIONS = Features(
    accept_https=True,
    accept_monitor_port=True,
    accept_open_cidrs=True,
    backup_members=True,
    find_member_subnets=True,
    tcp_monitors_everywhere=True,
)


@st.composite
def histories(draw):
    """The features, an empty load balancer, and each call with Octavia's records after it."""
    vips = draw(st.sampled_from([(VIP4,), (VIP4, VIP6)]))
    lb = start = oracle.new([(each.address, each.port_id) for each in vips])
    calls, weighted, apart = [], draw(st.booleans()), draw(st.booleans())
    start["flavor"] = {"separate_pools": draw(st.booleans()), "member_weights": weighted}
    for n in range(draw(st.integers(1, 25))):
        call, fields = draw(st.sampled_from(_admissible(draw, lb, n, weighted, apart)))
        lb = oracle.after(lb, call, fields)
        calls.append((call, fields, lb))
    return _OPTIONS.under(start["flavor"]), start, calls


def _admissible(draw, lb, n, weighted, apart):
    state = {"admin_state_up": draw(st.integers(0, 3)) > 0}
    protocol = draw(st.sampled_from(["TCP", "UDP", "HTTPS"]))
    timeout = draw(st.sampled_from([0, 30, None]))
    wishes = state | {
        "lb_algorithm": draw(st.sampled_from(["SOURCE_IP", "SOURCE_IP_PORT"])),
        "session_persistence": None if timeout == 0 else {"persistence_timeout": timeout},
    }

    def on_some_pool(listener):
        pools = [x["pool_id"] for x in lb["pools"] if oracle.layer4(x) == oracle.layer4(listener)]
        return listener | {
            **state,
            "default_pool_id": draw(st.sampled_from([*pools, None])),
            "allowed_cidrs": draw(st.sampled_from([None, ["0.0.0.0/0", "::/0"]])),
        }

    def new_member(pool_id):
        address, subnet = draw(st.sampled_from(HOSTS))
        second = address[:-1] + "7" if apart and draw(st.booleans()) else None
        return state | {
            "monitor_address": second,
            "monitor_port": draw(st.sampled_from([None, 9000, 1000 + n])) if apart else None,
            "member_id": f"m{n}",
            "pool_id": pool_id,
            "address": address,
            "subnet_id": draw(st.sampled_from([subnet, None])),
            "protocol_port": 1000 + n,
            "weight": draw(st.sampled_from([2, 0, 4, 6])) if weighted else 1,
            "backup": draw(st.integers(0, 4)) == 4,
        }

    listener = {"listener_id": f"l{n}", "protocol": protocol, "protocol_port": 80 + n}
    found = [
        ("pool create", {"pool_id": f"p{n}", "protocol": protocol} | wishes),
        ("listener create", on_some_pool(listener)),
        ("lb update", state),
    ]
    for each in lb["listeners"]:
        found += [("listener update", on_some_pool(each)), ("listener delete", each)]
    for pool in lb["pools"]:
        own, old = {"pool_id": pool["pool_id"]}, pool["healthmonitor"]
        kept = [each for each in pool["members"] if draw(st.booleans())]
        monitor = {"healthmonitor_id": f"h{n}", "timeout": 1, "max_retries": 2, **(old or own)}
        monitor.setdefault("type", "TCP" if apart else oracle.layer4(pool))
        found += [
            ("pool update", own | {"protocol": pool["protocol"]} | wishes),
            ("pool delete", own),
            ("member create", new_member(pool["pool_id"])),
            ("member batch", own | {"members": [*kept, new_member(pool["pool_id"])]}),
            ("monitor put", monitor | state | {"delay": n + 1}),
            *([("monitor delete", old)] if old else []),
            *(("member update", each | state) for each in kept),
            *(("member delete", each) for each in pool["members"]),
        ]
    return found


def fetched(lb, features):
    """Octavia's graph, as the engine completes it."""
    holders = {canonical(address): [subnet] for address, subnet in HOSTS}
    return graph.balancer(lb, features).with_subnets(holders)


def _admitted(member, features):
    return graph.member(member, dict(HOSTS)[member["address"]], features)


def change_for(before, call, fields, features):
    pool_id = fields.get("pool_id")
    named = Call.__members__.get(call.upper().replace(" ", "_"))
    match call.split():
        case ["lb", _]:
            return changes.SetEnabled(id="lb", enabled=fields["admin_state_up"])
        case ["pool", "delete"]:
            children = graph.pool_refs(oracle.find(before, pool_id))
            ref = Ref(Kind.POOL, pool_id)
            return changes.Remove(call=named, ref=ref, pool_id=pool_id, children=children)
        case [kind, "delete"]:
            key = "healthmonitor_id" if kind == "monitor" else f"{kind}_id"
            ref = Ref(Kind[kind.upper()], fields[key])
            return changes.Remove(call=named, ref=ref, pool_id=pool_id)
        case ["listener", _]:
            return changes.PutListener(call=named, listener=graph.listener(fields))
        case ["pool", _]:
            pool = graph.pool(fields, "a", features)
            return changes.PutPool(
                call=named, pool=pool, pool_id=pool_id, separate=features.separate_pools
            )
        case ["member", "batch"]:
            members = {each["member_id"]: _admitted(each, features) for each in fields["members"]}
            return changes.SetMembers(pool_id=pool_id, members=members)
        case ["member", _]:
            member = _admitted(fields, features)
            return changes.PutMember(call=named, pool_id=pool_id, member=member)
    return changes.PutMonitor(pool_id=pool_id, monitor=graph.monitor(fields, features))
