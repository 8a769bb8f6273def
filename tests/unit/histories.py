"""Random sequences of calls that Octavia would admit, and the change that each becomes."""

from dataclasses import replace

from hypothesis import strategies as st

from ovn_lb_provider.clients import convert
from ovn_lb_provider.model import changes
from ovn_lb_provider.model.addresses import canonical
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.member import Weighting
from ovn_lb_provider.model.refs import Kind, Ref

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


@st.composite
def histories(draw, *, failures=False):
    """An empty load balancer, and each call with Octavia's records after it.

    With ``failures``, a member's server can also stop or start answering its probes.
    """
    vips = draw(st.sampled_from([(VIP4,), (VIP4, VIP6)]))
    lb = start = oracle.new([(each.address, each.port_id) for each in vips])
    calls, weighted, custom = [], draw(st.booleans()), draw(st.booleans())
    for n in range(draw(st.integers(1, 25)) + 8 * failures):
        found = _admissible(draw, lb, n, weighted, custom)
        if failures:
            found = _towards_probes(lb, found)
        call, fields = draw(st.sampled_from(found))
        lb = oracle.after(lb, call, fields)
        calls.append((call, fields, lb))
    return start, calls


def _towards_probes(lb, admissible):
    """First a monitored pool that serves, since random calls would seldom build one."""
    pool = next(iter(lb["pools"]), None)
    for name, wanted in [
        ("pool create", not pool),
        ("listener create", not lb["listeners"]),
        ("monitor put", pool and not pool["healthmonitor"]),
        ("member create", pool and len(pool["members"]) < 3),
    ]:
        if wanted:
            fields = next(fields for call, fields in admissible if call == name)
            link = (
                {"protocol": pool["protocol"], "default_pool_id": pool["pool_id"]} if pool else {}
            )
            return [
                (name, fields | {"admin_state_up": True} | (link if "listener" in name else {}))
            ]
    return admissible + [("server toggle", m) for x in lb["pools"] for m in x["members"]] * 2


def _admissible(draw, lb, n, weighted, custom):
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
            "allowed_cidrs": draw(st.sampled_from([None, ["0.0.0.0/0", "::/0"], ["10.0.0.0/8"]])),
        }

    def weighting():
        weight = draw(st.sampled_from([2, 0, 4, 6])) if weighted else 1
        return {"weight": weight, "backup": draw(st.integers(0, 4)) == 4}

    def new_member(pool_id):
        address, subnet = draw(st.sampled_from(HOSTS))
        second = address[:-1] + "7" if custom and draw(st.booleans()) else None
        return state | {
            "monitor_address": second,
            "monitor_port": draw(st.sampled_from([None, 9000, 1000 + n])) if custom else None,
            "member_id": f"m{n}",
            "pool_id": pool_id,
            "address": address,
            "subnet_id": draw(st.sampled_from([subnet, None])),
            "protocol_port": 1000 + n,
            **weighting(),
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
        monitor.setdefault("type", draw(st.sampled_from(["TCP", oracle.layer4(pool)])))
        found += [
            ("pool update", own | {"protocol": pool["protocol"]} | wishes),
            ("pool delete", own),
            ("member create", new_member(pool["pool_id"])),
            ("member batch", own | {"members": [*kept, new_member(pool["pool_id"])]}),
            ("monitor put", monitor | state | {"delay": n + 1}),
            *([("monitor delete", old)] if old else []),
            *(("member update", each | state | weighting()) for each in kept),
            *(("member delete", each) for each in pool["members"]),
        ]
    return found


def fetched(lb):
    """Octavia's graph, as the engine completes it."""
    holders = {canonical(address): [subnet] for address, subnet in HOSTS}
    return convert.balancer(lb).with_subnets(holders)


def _admitted(member):
    return convert.member(member, dict(HOSTS)[member["address"]])


def change_for(before, call, fields):
    """The change, with what the driver reads in Octavia's open transaction."""
    members = (oracle.find(before, fields.get("pool_id")) or {"members": []})["members"]
    weightings = {each["member_id"]: Weighting(each["weight"], each["backup"]) for each in members}
    drains = call == "member update" and not fields["weight"]
    drained = frozenset([fields["member_id"]] if drains else [])
    return replace(_change(before, call, fields), weightings=weightings, drained=drained)


def _change(before, call, fields):
    pool_id = fields.get("pool_id")
    named = Call.__members__.get(call.upper().replace(" ", "_"))
    match call.split():
        case ["lb", _]:
            return changes.SetEnabled(id="lb", enabled=fields["admin_state_up"])
        case ["pool", "delete"]:
            children = convert.pool_refs(oracle.find(before, pool_id))
            ref = Ref(Kind.POOL, pool_id)
            return changes.Remove(call=named, ref=ref, pool_id=pool_id, children=children)
        case [kind, "delete"]:
            key = "healthmonitor_id" if kind == "monitor" else f"{kind}_id"
            ref = Ref(Kind[kind.upper()], fields[key])
            return changes.Remove(call=named, ref=ref, pool_id=pool_id)
        case ["listener", _]:
            return changes.PutListener(call=named, listener=convert.listener(fields))
        case ["pool", _]:
            pool = convert.pool(fields, "a")
            return changes.PutPool(call=named, pool=pool, pool_id=pool_id)
        case ["member", "batch"]:
            members = {each["member_id"]: _admitted(each) for each in fields["members"]}
            had = frozenset(each["member_id"] for each in oracle.find(before, pool_id)["members"])
            return changes.SetMembers(pool_id=pool_id, members=members, dropped=had - set(members))
        case ["member", _]:
            member = _admitted(fields)
            return changes.PutMember(call=named, pool_id=pool_id, member=member)
    return changes.PutMonitor(pool_id=pool_id, monitor=convert.monitor(fields))
