"""From Northbound rows to a load balancer. Nothing raises: what is unreadable is *damage*.

* main row: a row that serves clients. An *auxiliary* one only lists backends that get none.
* head: the load balancer without its children. Every main row repeats it.
* part: the load balancer with only the listeners and pools of one row.
* parked backend: one that is listed under a key that no client uses.
* ``for_reference``: the rows are kept in ovn-octavia-provider's simpler form, for going back.
* surge: the few members by which a pool that is past a limit may grow, to replace others.
"""

import contextlib
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace

from ovn_lb_provider.model import cidrs
from ovn_lb_provider.model.addresses import canonical, family
from ovn_lb_provider.model.balancer import Balancer, Closure, Listener, Vip, VipLoss
from ovn_lb_provider.model.member import Member, RestartPhase
from ovn_lb_provider.model.pool import Pool, Protocol
from ovn_lb_provider.model.refs import Operating
from ovn_lb_provider.nbformat import backends, drains, health_checks, keys, parking, probers, twins
from ovn_lb_provider.nbformat.rows import Row, Rows

_HEALTH = {"ONLINE": Operating.ONLINE, "ERROR": Operating.ERROR}
_CLOSURES = {each.value: each for each in Closure}
_PHASES = {phase.value: phase for phase in RestartPhase}


@dataclass(frozen=True)
class Decoded:
    """A load balancer's rows, and what they hold. ``balancer`` is None if none is readable."""

    id: str
    rows: Rows
    balancer: Balancer | None
    # Why the rows cannot be trusted. Only Octavia's graph can say what they should hold.
    damage: tuple[str, ...] = ()
    # The members whose admin state, subnet or weight the rows leave open.
    ambiguous_members: frozenset[str] = frozenset()


def decode(id: str, rows: Rows) -> Decoded:
    """Return what the rows of the load balancer ``id`` hold, with their damage."""
    damage: list[str] = []
    main = [row for row in twins.merged(rows) if not row.auxiliary]
    heads = [head for row in main if (head := _head(id, row, damage))]
    if not heads:
        return Decoded(id, rows, None, tuple(damage))
    if any(head != heads[0] for head in heads):
        damage.append("the rows disagree about the VIPs, the admin state or the flavor")
    firsts = [row.protocol for row in main if keys.SPLIT not in row.external_ids]
    if len(set(firsts)) < len(firsts):
        damage.append("two rows have the same protocol")

    marked = any(keys.FOR_REFERENCE in row.external_ids for row in main)
    head = heads[0]
    if (lost_vips := _lost_vips(head, main)) or marked:
        head = replace(head, lost_vips=lost_vips, for_reference=marked)
    listeners: dict[str, Listener] = {}
    pools: dict[str, Pool] = {}
    parts: list[tuple[Balancer, Row]] = []
    for row in main:
        if row.protocol is None:
            if any(key.startswith((keys.LISTENER, keys.POOL)) for key in row.external_ids):
                damage.append("a row without a protocol has listeners or pools")
            continue
        part = _part(head, row, row.protocol, damage)
        if part.listeners.keys() & listeners.keys() or part.pools.keys() & pools.keys():
            damage.append("a listener or a pool is on two rows")
        listeners |= part.listeners
        pools |= part.pools
        parts.append((part, row))
    if len({(each.protocol, each.port) for each in listeners.values()}) < len(listeners):
        damage.append("two listeners have the same port")
    closures = (_CLOSURES.get(row.external_ids.get(keys.CLOSED, "")) for row in main)
    balancer = replace(
        head,
        listeners=listeners,
        pools=pools,
        drains=drains.read(rows),
        closed=next(filter(None, closures), None),
    )
    ambiguous_members: set[str] = set()
    repeats = backends.repeats_per_key(balancer)
    parked = {
        protocol: backends.Listing((x for x in rows if x.protocol == protocol), parked=True)
        for protocol in {row.protocol for _, row in parts}
    }
    for part, row in parts:
        ambiguous_members.update(_ambiguous_members(part, row, parked[row.protocol], repeats))
    return Decoded(id, rows, balancer, tuple(dict.fromkeys(damage)), frozenset(ambiguous_members))


def _head(id: str, row: Row, damage: list[str]) -> Balancer | None:
    """Return the row's head. If its VIPs are unreadable, add to ``damage`` and return None."""
    ids = row.external_ids
    addresses = [ids.get(keys.VIP, ""), *keys.split(ids.get(keys.ADDITIONAL_VIPS))]
    ports = [ids.get(keys.VIP_PORT, ""), *keys.split(ids.get(keys.ADDITIONAL_VIP_PORTS))]
    if len(addresses) != len(ports) or not all(ports) or not all(map(keys.is_address, addresses)):
        damage.append("a row's VIPs are unreadable")
        return None
    vips, flavor = map(Vip, addresses, ports), keys.flavor(keys.json_object(ids.get(keys.FLAVOR)))
    return Balancer(id, tuple(vips), ids.get(keys.ENABLED) != "False", flavor=flavor)


def _lost_vips(head: Balancer, rows: list[Row]) -> dict[str, VipLoss]:
    """Return, by address, the VIPs that any row marks as having lost their port.

    One row is enough, since ovn-octavia-provider adds rows without the mark.
    """
    marks = [keys.json_object(row.external_ids.get(keys.LOST_VIPS)) for row in rows]
    if not any(marks):
        return {}
    return {
        vip.address: loss
        for vip in head.vips
        for loss in VipLoss
        if any(each.get(vip.address) == loss for each in marks)
    }


def _part(head: Balancer, row: Row, protocol: Protocol, damage: list[str]) -> Balancer:
    """Return ``head`` with the row's listeners, pools and monitors. Faults go to ``damage``."""
    pools: dict[str, Pool] = {}
    surges = keys.json_object(row.external_ids.get(keys.SURGES))
    requests = probers.requests(row.external_ids, damage)
    for id, enabled, members in _pools(row, requests.keys(), damage):
        if id in pools:
            damage.append(f"pool {id} is both enabled and disabled")
        pools[id] = Pool(id, protocol, enabled, members, before_surge=_sizes(surges.get(id)))

    listeners: dict[str, Listener] = {}
    lists = _allowed_cidrs(row, damage)
    for id, enabled, value in keys.children(row.external_ids, keys.LISTENER):
        try:
            port, pool_id = keys.parse_listener(value)
        except ValueError:
            damage.append(f"listener {id} is unreadable")
            continue
        if id in listeners:
            damage.append(f"listener {id} is both enabled and disabled")
        if pool_id and pool_id not in pools:
            damage.append(f"listener {id} names a pool that is not there")
        pool_id = pool_id if pool_id in pools else None
        listeners[id] = Listener(id, protocol, port, pool_id, enabled, lists.get(id, ()))

    part = replace(head, listeners=listeners, pools=pools)
    monitors = health_checks.read(part, row, damage)
    monitors |= {
        id: replace(monitors[id], request=x) for id, x in requests.items() if id in monitors
    }
    return part.with_pools(*(replace(pools[id], monitor=each) for id, each in monitors.items()))


def _allowed_cidrs(row: Row, damage: list[str]) -> dict[str, cidrs.Cidrs]:
    """Return the listeners' ``allowed_cidrs`` by id. If they are unreadable, add to ``damage``."""
    if (text := row.external_ids.get(keys.ALLOWED_CIDRS)) is None:
        return {}
    with contextlib.suppress(TypeError, ValueError):
        lists = {id: cidrs.merged(each) for id, each in keys.json_object(text).items()}
        if lists and all(lists.values()):
            return lists
    damage.append("a row's allowed_cidrs are unreadable")
    return {}


def _sizes(stored: object) -> dict[int, int]:
    """Return the numbers of members by IP version, from JSON. Malformed entries are skipped."""
    items = stored.items() if isinstance(stored, dict) else ()
    return {int(key): size for key, size in items if key in ("4", "6") and type(size) is int}


def _pools(
    row: Row, by_prober: Set[str], damage: list[str]
) -> Iterator[tuple[str, bool, Mapping[str, Member]]]:
    """Yield the id, the admin state and the members of each pool on the row.

    ``by_prober`` has the ids of the pools that the probers probe, instead of OVN.
    """
    statuses = keys.json_object(row.external_ids.get(keys.MEMBER_STATUS))
    by_address, by_id = keys.parse_mappings(row.ip_port_mappings), probers.probes(row.external_ids)
    stored = keys.json_object(row.external_ids.get(keys.WEIGHTS))
    weights = {id: weight for id, weight in stored.items() if type(weight) is int and weight >= 0}
    backups = set(keys.json_list(row.external_ids.get(keys.BACKUPS)))
    awaiting_probe = set(keys.json_list(row.external_ids.get(keys.AWAITING_PROBE)))
    owner_probes = set(keys.json_list(row.external_ids.get(keys.OWNER_PROBES)))
    stored = keys.json_object(row.external_ids.get(keys.MONITOR_ADDRESSES))
    addresses = {id: x for id, x in stored.items() if type(x) is str and keys.is_address(x)}
    stored = keys.json_object(row.external_ids.get(keys.MONITOR_PORTS))
    ports = {id: port for id, port in stored.items() if type(port) is int and 0 < port < 2**16}
    restarts = keys.json_object(row.external_ids.get(keys.PROBE_RESTARTS))
    stored = keys.json_object(row.external_ids.get(keys.STARTING))
    starting = {id: since for id, since in stored.items() if type(since) is int}
    for pool_id, enabled, value in keys.children(row.external_ids, keys.POOL):
        members = {}
        for parsed in map(keys.parse_member, keys.split(value)):
            if parsed is None:
                damage.append(f"a member of pool {pool_id} is unreadable")
                continue
            id, address, port, subnet_id = parsed
            status = str(statuses.get(id))
            members[id] = Member(
                id,
                address,
                port,
                subnet_id,
                enabled=status != Operating.OFFLINE,
                weight=weights.get(id, 1),
                backup=id in backups,
                monitor_address=addresses.get(id),
                monitor_port=ports.get(id),
                health=_HEALTH.get(status, Operating.NO_MONITOR),
                probe=by_id.get(id) if pool_id in by_prober else by_address.get(canonical(address)),
                # These two marks lapse when somebody else has given the member another status.
                awaiting_probe=id in awaiting_probe and status == Operating.ERROR,
                starting_since=starting.get(id) if status == Operating.NO_MONITOR else None,
                owner_probes=id in owner_probes,
                probe_restart=_PHASES.get(str(restarts.get(id))),
            )
        yield pool_id, enabled, members


def _ambiguous_members(
    part: Balancer, row: Row, parked: backends.Listing, repeats: int
) -> Iterator[str]:
    """Yield the ids of the members about which only Octavia can tell the truth.

    ovn-octavia-provider can lose a disabled member's OFFLINE, and give one to an enabled member.
    Either shows as a status that the backends or the mappings contradict. A member without a subnet
    is ambiguous too, and so are all members of a pool whose weights are not in effect.

    ``parked`` has the parked backends of all rows of this protocol, the auxiliary one included.
    """
    mapped = {member.ip for _, member in part.monitored_members()}
    serving = backends.Listing([row])
    for pool in part.pools.values():
        listeners = part.listeners_of(pool.id)
        listed, kept_apart = serving.of(listeners), parked.of(listeners)
        if _has_lost_weightings(part, pool, row, repeats):
            yield from pool.members
        unlisted = set()
        for member in pool.members.values():
            backend = keys.endpoint(member.address, member.port)
            if not member.subnet_id:
                yield member.id
            elif not member.enabled:
                if backend in listed or (member.probe and member.ip not in mapped):
                    yield member.id
            elif backend not in listed and backend not in kept_apart:
                unlisted.add(member.id)
        if unlisted and part.serves(pool):
            placement = parking.Placement(part, sticky=False)
            for version in set(map(family, part.addresses)):
                carriers = placement.of(listeners[0], version).serving
                yield from (member.id for member in carriers if member.id in unlisted)


def _has_lost_weightings(part: Balancer, pool: Pool, row: Row, repeats: int) -> bool:
    """Whether the pool's backends contradict the weights and backup flags that the row records.

    ovn-octavia-provider rewrites the backends and leaves those records as they are. Lists that are
    bounded only by ``CROWDED``, as release 1.0 wrote them, count as right.
    """
    if not any(member.weight != 1 or member.backup for member in pool.members.values()):
        return False
    placement = parking.Placement(part, sticky=parking.is_sticky(part, row.options))
    listeners = part.listeners_of(pool.id)
    return any(
        sorted(keys.split(row.vips[key])) not in right
        for vip in part.vips
        for first in listeners[:1]
        for serving in [placement.of(first, family(vip.address)).serving]
        for right in [[sorted(backends.of(serving, most)) for most in (repeats, backends.CROWDED)]]
        for listener in listeners
        if row.vips.get(key := keys.endpoint(vip.address, listener.port))
    )
