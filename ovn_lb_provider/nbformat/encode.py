"""From a load balancer's listeners and pools to the columns of one ``Load_Balancer`` row.

* parked backend: one that is listed under a key that no client uses.
* ``for_reference``: the rows are kept in ovn-octavia-provider's simpler form, for going back.
* surge: the few members by which a pool that is past a limit may grow, to replace others.

Encoding starts from the stored row. It keeps all that is foreign to us, and every value that
already means the right thing in another spelling. So encoding twice changes nothing, and neither
does encoding a healthy row of ovn-octavia-provider.
"""

import json
from collections.abc import Mapping
from dataclasses import replace

from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.refs import Operating
from ovn_lb_provider.nbformat import backends, health_checks, keys, parking, probers, spread
from ovn_lb_provider.nbformat.rows import Row


def row(
    old: Row,
    part: Balancer,
    floating_ips: Mapping[str, tuple[str, ...]],
    repeats: int,
    *,
    reject: bool | None,
    flush: bool,
    ipv6: bool,
) -> Row:
    """Return ``old``, rewritten to hold ``part``: a load balancer with only this row's children.

    ``floating_ips`` are by VIP address, and ``repeats`` bounds the extra backends that weights add
    to a key. ``reject`` sets or clears OVN's option of that name, unless it is None. ``flush``
    gives an existing UDP row ``ct_flush``, and so does a failing member, whose flows must move.
    ``ipv6`` adds IPv6 addresses to the hash.
    """
    failing = any(member.health is Operating.ERROR for member in part.members())
    own = spread.own_options(old, reject=reject, flush=flush or failing)
    own = frozenset() if part.for_reference else own
    ids = _external_ids(old.external_ids, part, floating_ips, own)
    addresses = part.addresses + keys.floating_ips(ids)
    options = spread.options(part, old, own)
    sticky = parking.is_sticky(part, options)
    placement = parking.Placement(part, sticky=sticky)
    parked_backends = [] if sticky else list(placement.parked_backends())
    # Under a key without backends OVN rejects, if told to, and otherwise drops. Without the key, it
    # would track a UDP flow untranslated, and keep it from the members that come later.
    vips = _vips(old.vips, part, placement, addresses, repeats, keep_empty=bool(own))
    return replace(
        old,
        external_ids=ids,
        vips=vips | {group.key: group.backends for group in parked_backends},
        options=options,
        selection_fields=spread.selection_fields(part, old, ipv6=ipv6),
        ip_port_mappings=dict(
            keys.mapping_entry(member.ip, member.probe)
            for member in reversed(list(part.members()))  # of two with one address, the first wins
            if member.probe and member.probe.source
        ),
        checks=health_checks.render(
            part, addresses, {x.key: x.probed_for.id for x in parked_backends if x.probed_for}, old
        ),
    )


def _external_ids(
    old: Mapping[str, str],
    part: Balancer,
    floating_ips: Mapping[str, tuple[str, ...]],
    own_options: frozenset[str],
) -> dict[str, str]:
    """Return the row's ``external_ids``: ``old``, with our keys brought up to date."""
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

    members = list(part.members())
    statuses = {member.id: member.stored_status for member in members}
    stored = keys.json_object(old.get(keys.MEMBER_STATUS))
    if dict.fromkeys(statuses, Operating.NO_MONITOR) | stored != statuses or _pools_changed(
        old, ids
    ):
        statuses = {id: statuses[id] for id in [*stored, *statuses] if id in statuses}
        put(keys.MEMBER_STATUS, json.dumps(statuses) if statuses else "")

    monitors = dict.fromkeys(pool.monitor.id for pool in part.pools.values() if pool.monitor)
    known = keys.json_list(old.get(keys.MONITORS))
    if set(known) != set(monitors):
        in_order = [id for id in dict.fromkeys([*known, *monitors]) if id in monitors]
        put(keys.MONITORS, json.dumps(in_order) if in_order else "")

    weights = {id: share for pool in part.pools.values() for id, share in pool.shares.items()}
    put(keys.WEIGHTS, json.dumps(weights, sort_keys=True) if weights else "")
    backups = sorted(member.id for member in members if member.backup)
    put(keys.BACKUPS, json.dumps(backups) if backups else "")
    awaiting_probe = sorted(member.id for member in members if member.awaiting_probe)
    put(keys.AWAITING_PROBE, json.dumps(awaiting_probe) if awaiting_probe else "")
    addresses = {m.id: m.monitor_address for m in members if m.monitor_address}
    put(keys.MONITOR_ADDRESSES, json.dumps(addresses, sort_keys=True) if addresses else "")
    ports = {m.id: m.monitor_port for m in members if m.monitor_port}
    put(keys.MONITOR_PORTS, json.dumps(ports, sort_keys=True) if ports else "")
    with_owner_probes = sorted(member.id for member in members if member.owner_probes)
    put(keys.OWNER_PROBES, json.dumps(with_owner_probes) if with_owner_probes else "")
    restarts = {m.id: m.probe_restart for m in members if m.probe_restart}
    put(keys.PROBE_RESTARTS, json.dumps(restarts, sort_keys=True) if restarts else "")
    starting = {member.id: member.starting_since for member in members if member.starting}
    put(keys.STARTING, json.dumps(starting, sort_keys=True) if starting else "")
    surges = {id: pool.before_surge for id, pool in part.pools.items() if pool.in_surge}
    put(keys.SURGES, json.dumps(surges, sort_keys=True) if surges else "")
    put(keys.LOST_VIPS, json.dumps(part.lost_vips, sort_keys=True) if part.lost_vips else "")
    lists = {each.id: each.allowed_cidrs for each in part.filtered}
    put(keys.ALLOWED_CIDRS, json.dumps(lists, sort_keys=True) if lists else "")
    put(keys.CLOSED, part.closed if lists and part.closed else "")
    put(keys.FOR_REFERENCE, "True" if part.for_reference else "")
    put(keys.FLAVOR, json.dumps(part.flavor, sort_keys=True) if part.flavor else "")
    put(keys.OWN_OPTIONS, ",".join(sorted(own_options)))
    for key, value in probers.row_entries(part).items():
        put(key, value)
    return ids


def _pools_changed(old: Mapping[str, str], new: Mapping[str, str]) -> bool:
    """Whether a pool's entry differs. A missing member status is filled in only then."""
    return any(old.get(key) != value for key, value in new.items() if key.startswith(keys.POOL))


def _vips(
    old: Mapping[str, str],
    part: Balancer,
    placement: parking.Placement,
    addresses: list[str],
    repeats: int,
    *,
    keep_empty: bool,
) -> dict[str, str]:
    """Return the ``vips`` entries that clients use: one for each enabled listener and address.

    A stored list with the right backends keeps its order, so that no client moves.
    """
    vips = {}
    lists: dict[tuple[str | None, int], str] = {}  # by pool id and IP version
    for listener in part.listeners.values():
        if not (listener.enabled and part.enabled):
            continue
        for address in addresses:
            placed = placement.of(listener, version := family(address))
            # OVN tracks open connections only for a key that is there.
            if any(placed) or keep_empty:
                if (listener.pool_id, version) not in lists:
                    lists[listener.pool_id, version] = ",".join(
                        backends.of(placed.serving, repeats)
                    )
                wanted = lists[listener.pool_id, version]
                key = keys.endpoint(address, listener.port)
                vips[key] = old[key] if key in old and _same_backends(old[key], wanted) else wanted
    return vips


def _same_backends(one: str, other: str) -> bool:
    """Whether two lists have the same backends equally often, in any order."""
    return one == other or sorted(keys.split(one)) == sorted(keys.split(other))
