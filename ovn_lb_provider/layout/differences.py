"""How rows differ from what they should be, in Octavia's terms."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from ovn_lb_provider.layout import keys, spread
from ovn_lb_provider.layout.decode import Decoded
from ovn_lb_provider.layout.rows import Row, Rows
from ovn_lb_provider.model.balancer import Balancer, Kind, Ref

_WORDS = {
    "enabled": "admin_state_up",
    "port": "protocol_port",
    "pool_id": "default_pool_id",
    "interval": "delay",
    "successes": "max_retries",
    "failures": "max_retries_down",
    "health": "operating_status",
    "weight": "relative weight",
    "tcp": "tcp_monitors_everywhere",
}
# Children are compared one by one, and the rest is compared on the rows.
_CHILDREN = {"listeners", "pools", "members", "monitor"}
_SKIPPED = _CHILDREN | {
    "algorithm",
    "affinity",
    "probe",
    "silent",
    "owner_probes",
    "vips",
    "lost_vips",
}
_PARKED = "the parked members are wrong"
_OPTIONS = {spread.REJECT: "reject_without_backends", spread.FLUSH: "flush_udp_connections"}


def describe(stored: Decoded, wanted: Rows, after: Balancer | None) -> list[str]:
    """Empty exactly when there is nothing to write."""
    rows = stored.rows
    if rows == wanted:
        return []
    if after and all(row.annex for row in rows):
        return ["the load balancer is missing from OVN"]
    if not after:
        return ["the load balancer is still in OVN"]
    found = [f"the rows are damaged: {why}" for why in stored.damage]
    if stored.balancer:
        found += _objects(stored.balancer, after)
    explained = bool(found)
    old = {row.uuid: row for row in rows if not row.annex}
    for row in wanted:
        if row.uuid in old:
            found += _surroundings(old[row.uuid], row)
        found += (each for was in old.values() for each in _spreading(was, row))
        if row.uuid in old and not explained:
            found += _forwarding(old[row.uuid], row)
    had, has = ([row for row in each if row.annex] for each in (rows, wanted))
    if not found and had != has:
        probing = any(keys.is_probing(key) for row in had + has for key in row.vips)
        found.append(f"{_PARKED}, or the targets of its probes" if probing else _PARKED)
    return list(dict.fromkeys(found)) or ["the rows' bookkeeping is out of date"]


def _objects(stored: Balancer, wanted: Balancer) -> Iterator[str]:
    have, want = _by_ref(stored), _by_ref(wanted)
    yield from (f"{ref} is missing from OVN" for ref in want if ref not in have)
    yield from (f"{ref} is in OVN but not in Octavia" for ref in have if ref not in want)
    if set(stored.vips) != set(wanted.vips):
        yield f"the VIPs are {_addresses(stored)} in OVN, not {_addresses(wanted)}"
    if stored.lost_vips != wanted.lost_vips:
        yield "the rows do not record which ports have the VIPs' addresses"
    for ref in (ref for ref in want if ref in have):
        for name in (x.name for x in fields(want[ref]) if x.compare and x.name not in _SKIPPED):
            if (old := getattr(have[ref], name)) != (new := getattr(want[ref], name)):
                yield f"{ref} has {_WORDS.get(name, name)} {old} in OVN, not {new}"
        if ref.kind is Kind.MEMBER and have[ref].probe != want[ref].probe:
            yield f"{ref} {_probe(have[ref].probe is not None, want[ref].probe is not None)}"
        if ref.kind is Kind.MEMBER and have[ref].owner_probes != want[ref].owner_probes:
            whose = "its port's owner's" if want[ref].owner_probes else "its own"
            yield f"{ref} must follow {whose} monitor"


def _probe(has: bool, wants: bool) -> str:
    if has and wants:
        return "is probed through a port that has changed"
    return "is not probed" if wants else "should not be probed"


def _addresses(balancer: Balancer) -> str:
    return ", ".join(f"{vip.address} (port {vip.port_id})" for vip in balancer.vips)


def _by_ref(balancer: Balancer) -> dict[Ref, Any]:
    found: dict[Ref, Any] = {balancer.ref: balancer}
    found |= {Ref(Kind.LISTENER, id): each for id, each in balancer.listeners.items()}
    for pool in balancer.pools.values():
        found[Ref(Kind.POOL, pool.id)] = pool
        found |= {Ref(Kind.MEMBER, id): each for id, each in pool.reduced().members.items()}
        if pool.monitor:
            found[Ref(Kind.MONITOR, pool.monitor.id)] = pool.monitor
    return found


def _surroundings(old: Row, new: Row) -> Iterator[str]:
    had, has = set(keys.floating_ips(old.external_ids)), set(keys.floating_ips(new.external_ids))
    yield from (f"floating IP {ip} is missing from OVN" for ip in sorted(has - had))
    yield from (f"floating IP {ip} is no longer on a VIP" for ip in sorted(had - has))
    for noun, was, now in (
        ("network", old.switches, new.switches),
        ("router", old.routers, new.routers),
    ):
        for name in sorted(was ^ now):
            verb = "is not" if name in now else "should not be"
            yield f"it {verb} attached to {noun} {name.removeprefix(keys.NEUTRON_PREFIX)}"
    for name, option in _OPTIONS.items():
        if old.options.get(name) != new.options.get(name):
            yield f"{option} {'is not' if name in new.options else 'should not be'} in effect"


def _spreading(old: Row, new: Row) -> Iterator[str]:
    had, has = (keys.child_ids(row.external_ids, keys.POOL) for row in (old, new))
    if not (pools := ", ".join(id for id in has if id in had)):
        return
    if old.selection_fields != new.selection_fields:
        yield f"the lb_algorithm of pool {pools} is not in effect"
    if old.options.get(spread.AFFINITY) != new.options.get(spread.AFFINITY):
        yield f"the session_persistence of pool {pools} is not in effect"


def _forwarding(old: Row, new: Row) -> Iterator[str]:
    for key in sorted({*old.vips, *new.vips}):
        if old.vips.get(key) != new.vips.get(key):
            yield _PARKED if keys.is_parking(key) else f"the members behind {key} are wrong"
    for check in (*old.checks, *new.checks):
        if (check in old.checks) != (check in new.checks):
            yield f"the health checks of monitor {check.external_ids[keys.CHECK_MONITOR]} are wrong"
