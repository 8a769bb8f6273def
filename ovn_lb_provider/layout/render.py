"""From a load balancer and its surroundings to the rows that should exist.

Rendering starts from the rows that are there and keeps all that is foreign to us, and every value
that already means the right thing in another spelling. So rendering twice changes nothing, and
neither does rendering a healthy row of ovn-octavia-provider.
"""

import json
from collections.abc import Mapping
from dataclasses import replace

from ovn_lb_provider.layout import (
    annexes,
    attachments,
    backends,
    checks,
    keys,
    parking,
    parts,
    spread,
)
from ovn_lb_provider.layout.rows import Row, Rows
from ovn_lb_provider.layout.surroundings import Surroundings
from ovn_lb_provider.model.balancer import Balancer, Operating, family
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.model.cost import MOST_FLOATING_IPS


def render(
    rows: Rows,
    before: Balancer | None,
    after: Balancer | None,
    around: Surroundings,
    change: Change,
) -> Rows:
    """``before`` is what ``rows`` decode to. Rows that stay keep their order; new ones follow."""
    if after is None:
        return ()
    rendered = []
    around = replace(around, floating_ips=_served(around.floating_ips, rows))
    repeats = backends.repeats_per_key(after)
    flush = change.call.adopts or bool(change.concerns())  # taking over writes nothing
    main = tuple(row for row in rows if not row.annex)
    for old, protocol, part, further in parts.parts(main, after, ipv6=_hashes_ipv6(after, around)):
        ids = {key: value for key, value in old.external_ids.items() if key != keys.SPLIT}
        ids |= {keys.SPLIT: "True"} if further else {}
        row = _row(
            replace(old, protocol=protocol, external_ids=ids), part, around, repeats, flush=flush
        )
        if around.topology:
            # A protocol's rows are attached alike, so that no client is lost by a split.
            was = before.part(old.protocol) if before and old.external_ids else None
            row = attachments.attach(
                row, was, after.part(protocol), around.topology, change.unplugged
            )
        rendered.append((row, part))
    return (*(row for row, _ in rendered), *annexes.render(after, rendered, rows))


def _hashes_ipv6(balancer: Balancer, around: Surroundings) -> bool:
    return around.hashes_ipv6 and any(family(vip.address) == 6 for vip in balancer.vips)


def _served(floating_ips: Mapping[str, tuple[str, ...]], rows: Rows) -> dict[str, tuple[str, ...]]:
    """Each VIP's floating IPs that the rows have, and others up to ``MOST_FLOATING_IPS``."""
    stored = {ip for row in rows for ip in keys.floating_ips(row.external_ids)}
    served = {}
    for vip, ips in floating_ips.items():
        kept = sorted(stored.intersection(ips))
        served[vip] = (*kept, *sorted(set(ips) - stored)[: max(0, MOST_FLOATING_IPS - len(kept))])
    return served


def _row(old: Row, part: Balancer, around: Surroundings, repeats: int, *, flush: bool) -> Row:
    own = spread.own_options(old, reject=around.reject, flush=flush)
    own = frozenset() if part.for_reference else own
    ids = _external_ids(old.external_ids, part, around.floating_ips, own)
    addresses = part.addresses + keys.floating_ips(ids)
    options = spread.options(part, old, own)
    sticky = parking.is_sticky(part, options)
    lots = [] if sticky else list(parking.lots(part, sticky=False))
    vips = _vips(old.vips, part, addresses, repeats, sticky=sticky, rejecting=spread.REJECT in own)
    return replace(
        old,
        external_ids=ids,
        vips=vips | {lot.key: lot.backends for lot in lots},
        options=options,
        selection_fields=spread.selection_fields(part, old, ipv6=_hashes_ipv6(part, around)),
        ip_port_mappings=dict(
            keys.mapping_entry(member.ip, member.probe)
            for member in reversed(list(part.members()))  # of two with one address, the first wins
            if member.probe
        ),
        checks=checks.render(part, addresses, {x.key: x.pool.id for x in lots if x.probed}, old),
    )


def _external_ids(
    old: Mapping[str, str],
    part: Balancer,
    floating_ips: Mapping[str, tuple[str, ...]],
    own_options: frozenset[str],
) -> dict[str, str]:
    main, *additional = part.vips
    ids = {k: v for k, v in old.items() if not k.startswith((keys.LISTENER, keys.POOL))}
    ids |= {keys.VIP: main.address, keys.VIP_PORT: main.port_id, keys.ENABLED: str(part.enabled)}
    ids.update(map(keys.listener_entry, part.listeners.values()))
    ids.update(map(keys.pool_entry, part.pools.values()))

    def put(key: str, value: str) -> None:
        if value:
            ids[key] = value
        else:
            ids.pop(key, None)

    put(keys.ADDITIONAL_VIPS, ",".join(vip.address for vip in additional))
    put(keys.ADDITIONAL_VIP_PORTS, ",".join(vip.port_id for vip in additional))

    # The main VIP's key holds one address; any further ones join the additional VIPs'.
    ours = floating_ips.get(main.address, ())
    first = old[keys.FLOATING_IP] if old.get(keys.FLOATING_IP) in ours else min(ours, default="")
    put(keys.FLOATING_IP, first)
    others = {ip for vip in part.vips for ip in floating_ips.get(vip.address, ())} - {first}
    listed = keys.split(old.get(keys.ADDITIONAL_FLOATING_IPS))
    kept = [ip for ip in listed if ip in others]
    put(keys.ADDITIONAL_FLOATING_IPS, ",".join(kept + sorted(others - set(kept))))

    statuses = {member.id: member.status for member in part.members()}
    stored = keys.json_object(old.get(keys.MEMBER_STATUS))
    if dict.fromkeys(statuses, Operating.NO_MONITOR) | stored != statuses or _joined(old, ids):
        statuses = {id: statuses[id] for id in [*stored, *statuses] if id in statuses}
        put(keys.MEMBER_STATUS, json.dumps(statuses) if statuses else "")

    monitors = [pool.monitor.id for pool in part.pools.values() if pool.monitor]
    known = keys.json_list(old.get(keys.MONITORS))
    if set(known) != set(monitors):
        monitors = [id for id in dict.fromkeys(known + monitors) if id in monitors]
        put(keys.MONITORS, json.dumps(monitors) if monitors else "")

    weights = {id: share for pool in part.pools.values() for id, share in pool.shares.items()}
    put(keys.WEIGHTS, json.dumps(weights, sort_keys=True) if weights else "")
    backups = sorted(member.id for member in part.members() if member.backup)
    put(keys.BACKUPS, json.dumps(backups) if backups else "")
    silent = sorted(member.id for member in part.members() if member.silent)
    put(keys.SILENT, json.dumps(silent) if silent else "")
    addresses = {m.id: m.monitor_address for m in part.members() if m.monitor_address}
    put(keys.MONITOR_ADDRESSES, json.dumps(addresses, sort_keys=True) if addresses else "")
    ports = {m.id: m.monitor_port for m in part.members() if m.monitor_port}
    put(keys.MONITOR_PORTS, json.dumps(ports, sort_keys=True) if ports else "")
    deferring = sorted(member.id for member in part.members() if member.owner_probes)
    put(keys.OWNER_PROBES, json.dumps(deferring) if deferring else "")
    surges = {id: pool.before_surge for id, pool in part.pools.items() if pool.in_surge}
    put(keys.SURGES, json.dumps(surges, sort_keys=True) if surges else "")
    put(keys.LOST_VIPS, json.dumps(part.lost_vips, sort_keys=True) if part.lost_vips else "")
    put(keys.FOR_REFERENCE, "True" if part.for_reference else "")
    put(keys.FLAVOR, json.dumps(part.flavor, sort_keys=True) if part.flavor else "")
    put(keys.OWN_OPTIONS, ",".join(sorted(own_options)))
    return ids


def _joined(old: Mapping[str, str], new: Mapping[str, str]) -> bool:
    """A member may go without a stored status, but only until its pool is written anyway."""
    return any(old.get(key) != value for key, value in new.items() if key.startswith(keys.POOL))


def _vips(
    old: Mapping[str, str],
    part: Balancer,
    addresses: list[str],
    repeats: int,
    *,
    sticky: bool,
    rejecting: bool,
) -> dict[str, str]:
    vips = {}
    for listener in part.listeners.values():
        if not (listener.enabled and part.enabled):
            continue
        pool = part.pools.get(listener.pool_id or "")
        for address in addresses:
            serving, parked = (
                parking.placed(pool, family(address), sticky=sticky)
                if pool and pool.enabled
                else ([], [])
            )
            wanted = backends.of(serving, repeats)
            # OVN rejects, and tracks open connections, only for a key that is there.
            if wanted or parked or rejecting:
                key = keys.endpoint(address, listener.port)
                same = key in old and sorted(keys.split(old[key])) == sorted(wanted)
                vips[key] = old[key] if same else ",".join(wanted)
    return vips
