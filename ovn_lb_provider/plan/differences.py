"""How Northbound rows differ from what they should be, in words that use Octavia's terms.

* parked backend: one that is listed under a key that no client uses.
* auxiliary row: one that serves no client, and lists parked, draining or probed backends.
* ``for_reference``: the rows are kept in ovn-octavia-provider's simpler form, for going back.
"""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any, NamedTuple

from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.refs import Kind, Ref
from ovn_lb_provider.nbformat import keys, spread, twins
from ovn_lb_provider.nbformat.decode import Decoded
from ovn_lb_provider.nbformat.rows import Row, Rows
from ovn_lb_provider.plan.filtering import WHY_CLOSED

_WORDS = {
    "enabled": "admin_state_up",
    "port": "protocol_port",
    "pool_id": "default_pool_id",
    "interval": "delay",
    "successes": "max_retries",
    "failures": "max_retries_down",
    "health": "operating_status",
    "weight": "relative weight",
}
# The fields that decide where a new connection goes.
_MOVING = {"enabled", "address", "port", "protocol", "pool_id", "weight", "backup"}
_MOVING |= {"monitor_address", "monitor_port", "request"}
# Children are compared one by one, and the rest is compared on the rows.
_CHILDREN = {"listeners", "pools", "members", "monitor"}
_SKIPPED = _CHILDREN | {
    "algorithm",
    "affinity",
    "probe",
    "awaiting_probe",
    "owner_probes",
    "probe_restart",
    "starting_since",
    "drains",
    "vips",
    "lost_vips",
    "for_reference",
    "closed",
    "allowed_cidrs",
    "tcp",
    "trying_tcp",
}
_PARKED = "the parked members are wrong"


class Difference(NamedTuple):
    text: str
    moves: bool = False  # whether repairing it can send a client elsewhere


def describe(stored: Decoded, wanted: Rows, after: Balancer | None) -> list[Difference]:
    """Return the differences between the stored rows and the ``wanted`` ones, which hold ``after``.

    The list is empty exactly when there is nothing to write.
    """
    if stored.rows == wanted:
        return []
    rows, wanted = twins.merged(stored.rows), twins.merged(wanted)
    if after and rows == wanted:
        return [Difference("the rows of its listeners with allowed_cidrs are wrong", moves=True)]
    if after and all(row.auxiliary for row in rows):
        return [Difference("the load balancer is missing from OVN", moves=True)]
    if not after:
        return [Difference("the load balancer is still in OVN", moves=True)]
    found = [Difference(f"the rows are damaged: {why}", moves=True) for why in stored.damage]
    if stored.balancer:
        found += _objects(stored.balancer, after)
    explained = bool(found)
    old = {row.uuid: row for row in rows if not row.auxiliary}
    for row in wanted:
        if row.uuid in old:
            found += _around(old[row.uuid], row)
        found += (each for was in old.values() for each in _spreading(was, row))
        if row.uuid in old and not explained:
            found += _forwarding(old[row.uuid], row)
    had, has = ([row for row in each if row.auxiliary] for each in (rows, wanted))
    if not found and had != has:
        probing = any(keys.is_probing(key) for row in had + has for key in row.vips)
        found.append(Difference(f"{_PARKED}, or the targets of its probes" if probing else _PARKED))
    if stored.balancer and stored.balancer.for_reference != after.for_reference:
        state = "not yet" if after.for_reference else "still"
        found.append(Difference(f"the rows are {state} kept for ovn-octavia-provider"))
    return list(dict.fromkeys(found)) or [Difference("the rows' bookkeeping is out of date")]


def _objects(stored: Balancer, wanted: Balancer) -> Iterator[Difference]:
    """Yield the objects that are missing or left over, and those whose settings differ."""
    have, want = _by_ref(stored), _by_ref(wanted)
    for ref in (ref for ref in want if ref not in have):
        yield Difference(f"{ref} is missing from OVN", moves=True)
    for ref in (ref for ref in have if ref not in want):
        yield Difference(f"{ref} is in OVN but not in Octavia", moves=True)
    if set(stored.vips) != set(wanted.vips):
        text = f"the VIPs are {_addresses(stored)} in OVN, not {_addresses(wanted)}"
        yield Difference(text, moves=True)
    if stored.lost_vips != wanted.lost_vips:
        text = "the rows do not record which ports have the VIPs' addresses"
        yield Difference(text, moves=stored.addresses != wanted.addresses)
    if stored.closed != wanted.closed:
        state = f"be closed: {WHY_CLOSED[wanted.closed]}" if wanted.closed else "open again"
        yield Difference(f"its listeners with allowed_cidrs must {state}", moves=True)
    old, new = ({x.member.id for own in b.drains.values() for x in own} for b in (stored, wanted))
    yield from (Difference(f"the drain of member {id} is over") for id in sorted(old - new))
    for ref in (ref for ref in want if ref in have):
        yield from _settings(ref, have[ref], want[ref])


def _settings(ref: Ref, have: Any, want: Any) -> Iterator[Difference]:
    """Yield the differences between one object as OVN has it, and as it should be."""
    # A member that is to drain loses its health and its probe for that reason alone.
    drains = ref.kind is Kind.MEMBER and have.weight and not want.weight
    skipped = _SKIPPED | {"health"} if drains else _SKIPPED
    for name in (x.name for x in fields(want) if x.compare and x.name not in skipped):
        if (old := getattr(have, name)) != (new := getattr(want, name)):
            text = f"{ref} has {_WORDS.get(name, name)} {old} in OVN, not {new}"
            yield Difference(text, moves=name in _MOVING)
    if ref.kind is Kind.LISTENER and have.allowed_cidrs != want.allowed_cidrs:
        old, new = (" ".join(each.allowed_cidrs) or "everyone" for each in (have, want))
        yield Difference(f"{ref} admits {old} in OVN, not {new}", moves=True)
    if ref.kind is Kind.MONITOR and (have.tcp, have.trying_tcp) != (want.tcp, want.trying_tcp):
        verb = "does not" if want.tcp or want.trying_tcp else "should not"
        yield Difference(f"{ref} {verb} probe with TCP", moves=True)
    if ref.kind is Kind.MEMBER and have.probe != want.probe and not drains:
        text = f"{ref} {_probe(have.probe is not None, want.probe is not None)}"
        yield Difference(text, moves=not (have.probe and want.probe))
    if ref.kind is Kind.MEMBER and have.owner_probes != want.owner_probes:
        whose = "its port's owner's" if want.owner_probes else "its own"
        yield Difference(f"{ref} must follow {whose} monitor")
    if ref.kind is Kind.MEMBER and have.probe_restart != want.probe_restart:
        phase = want.probe_restart or "restarted"
        yield Difference(f"the probe of {ref} is {phase}, to apply a shorter delay")


def _probe(has: bool, wants: bool) -> str:
    """Return the words for a member that ``has`` a probe or not, and ``wants`` another or none."""
    if has and wants:
        return "is probed through a port that has changed"
    return "is not probed" if wants else "should not be probed"


def _addresses(balancer: Balancer) -> str:
    return ", ".join(f"{vip.address} (port {vip.port_id})" for vip in balancer.vips)


def _by_ref(balancer: Balancer) -> dict[Ref, Any]:
    """Return the load balancer and its children by reference, with weights as rows record them."""
    found: dict[Ref, Any] = {balancer.ref: balancer}
    found |= {Ref(Kind.LISTENER, id): each for id, each in balancer.listeners.items()}
    for pool in balancer.pools.values():
        found[Ref(Kind.POOL, pool.id)] = pool
        found |= {Ref(Kind.MEMBER, id): each for id, each in pool.reduced().members.items()}
        if pool.monitor:
            found[Ref(Kind.MONITOR, pool.monitor.id)] = pool.monitor
    return found


def _around(old: Row, new: Row) -> Iterator[Difference]:
    """Yield the differences in a row's floating IPs, attachments and options."""
    had, has = set(keys.floating_ips(old.external_ids)), set(keys.floating_ips(new.external_ids))
    texts = [f"floating IP {ip} is missing from OVN" for ip in sorted(has - had)]
    texts += [f"floating IP {ip} is no longer on a VIP" for ip in sorted(had - has)]
    for noun, was, now in (
        ("network", old.switches, new.switches),
        ("router", old.routers, new.routers),
    ):
        for name in sorted(was ^ now):
            verb = "is not" if name in now else "should not be"
            texts.append(f"it {verb} attached to {noun} {name.removeprefix(keys.NEUTRON_PREFIX)}")
    yield from (Difference(text, moves=True) for text in texts)
    if old.options.get(spread.REJECT) != new.options.get(spread.REJECT):
        verb = "is not" if spread.REJECT in new.options else "should not be"
        yield Difference(f"reject_without_backends {verb} in effect")
    if old.options.get(spread.FLUSH) != new.options.get(spread.FLUSH):
        verb = "do not" if spread.FLUSH in new.options else "should not"
        yield Difference(f"UDP flows {verb} move when their member leaves")


def _spreading(old: Row, new: Row) -> Iterator[Difference]:
    """Yield the differences in algorithm and persistence, for the pools that both rows have."""
    had, has = (keys.child_ids(row.external_ids, keys.POOL) for row in (old, new))
    if not (pools := ", ".join(id for id in has if id in had)):
        return
    if old.selection_fields != new.selection_fields:
        yield Difference(f"the lb_algorithm of pool {pools} is not in effect", moves=True)
    if old.options.get(spread.AFFINITY) != new.options.get(spread.AFFINITY):
        yield Difference(f"the session_persistence of pool {pools} is not in effect", moves=True)


def _forwarding(old: Row, new: Row) -> Iterator[Difference]:
    """Yield the differences in a row's backends and health checks."""
    # A listener whose pool changes rows takes its keys along; _spreading has said why.
    pools = (set(keys.child_ids(row.external_ids, keys.POOL)) for row in (old, new))
    if set.symmetric_difference(*pools):
        return
    for key in sorted({*old.vips, *new.vips}):
        if old.vips.get(key) == new.vips.get(key):
            continue
        wrong = Difference(f"the members behind {key} are wrong", moves=True)
        yield wrong if keys.is_serving(key) else Difference(_PARKED)
    for check in (*old.checks, *new.checks):
        if (check in old.checks) != (check in new.checks):
            monitor_id = check.external_ids[keys.CHECK_MONITOR]
            yield Difference(f"the health checks of monitor {monitor_id} are wrong", moves=True)
