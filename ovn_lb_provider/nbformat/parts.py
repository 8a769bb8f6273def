"""Which listeners and pools each ``Load_Balancer`` row holds. That share is the row's *part*.

There is one row for each protocol, or a single one without. A row has one hash and one affinity,
which are OVN's algorithm and session persistence. So pools of one protocol that differ in those are
split over several rows.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ovn_lb_provider.model.balancer import Balancer, Listener
from ovn_lb_provider.model.pool import Pool, Protocol
from ovn_lb_provider.nbformat import keys, spread
from ovn_lb_provider.nbformat.rows import Row, Rows


class Part(NamedTuple):
    old: Row  # to start from. One that splits off starts as a copy, so it is attached alike
    protocol: Protocol | None
    balancer: Balancer
    further: bool = False  # not the first of its protocol


def parts(rows: Rows, balancer: Balancer, *, ipv6: bool) -> list[Part]:
    """Return a part for each row that the load balancer needs, given its stored ``rows``.

    Rows that stay keep their order, and new ones follow.
    """
    if not (protocols := balancer.protocols):
        return [Part(rows[0] if rows else Row(), None, balancer)]
    blank = (row for row in rows if not row.protocol)
    found: list[Part] = []
    for protocol in protocols:
        own = [row for row in rows if row.protocol == protocol]
        firsts = [row for row in own if keys.SPLIT not in row.external_ids]
        further = [row for row in own if keys.SPLIT in row.external_ids]
        own = firsts[:1] + further or [next(blank, Row())]
        found += _of_protocol(own, protocol, balancer.part(protocol), ipv6=ipv6)
    order = {row.uuid: position for position, row in enumerate(rows)}
    return sorted(found, key=lambda part: order.get(part.old.uuid, len(rows)))


def _of_protocol(
    rows: list[Row], protocol: Protocol, whole: Balancer, *, ipv6: bool
) -> Iterator[Part]:
    """Yield the parts of one protocol, whose listeners and pools are in ``whole``.

    A listener goes with its pool. One without a pool is on the first row.
    """
    groups = _groups(rows, list(whole.pools.values()), ipv6=ipv6) or [(rows[0], [])]
    positions = {pool.id: n for n, (_, pools) in enumerate(groups) for pool in pools}
    listeners: list[dict[str, Listener]] = [{} for _ in groups]
    for id, listener in whole.listeners.items():
        listeners[positions.get(listener.pool_id or "", 0)][id] = listener
    for position, (row, pools) in enumerate(groups):
        part = replace(whole, listeners=listeners[position], pools={x.id: x for x in pools})
        yield Part(row, protocol, part, bool(position))


def _groups(rows: list[Row], pools: list[Pool], *, ipv6: bool) -> list[tuple[Row, list[Pool]]]:
    """Return the pools grouped by the hash and the affinity that they need, each group with a row.

    A pool that states neither keeps those of the row that it is on. A group that no stored row
    suits gets a copy of one, without a UUID.
    """
    positions = {
        id: n for n, row in enumerate(rows) for id in keys.child_ids(row.external_ids, keys.POOL)
    }
    residents: list[list[Pool]] = [[] for _ in rows]
    for pool in pools:
        residents[positions.get(pool.id, 0)].append(pool)

    def home(pool: Pool) -> Row:
        return rows[positions.get(pool.id, 0)]

    def needs(pool: Pool | None, row: Row) -> tuple[frozenset[str], int]:
        return spread.fields_for(pool, row, ipv6=ipv6), spread.way(pool, row)[1]

    def moved(pool: Pool, to: Row) -> Pool:
        """Return the pool with its algorithm and affinity stated, if the row ``to`` has others."""
        algorithm, affinity = spread.way(pool, home(pool))
        stays = needs(pool, home(pool)) == needs(pool, to)
        return pool if stays else replace(pool, algorithm=algorithm, affinity=affinity)

    stated = any(pool.algorithm or pool.affinity is not None for pool in pools)
    if not stated and all(needs(pool, home(pool)) == needs(None, home(pool)) for pool in pools):
        # Rows that are alike are joined only by a call on a pool, or a sync.
        return [(row, own) for row, own in zip(rows, residents, strict=True) if own]
    ways: dict[tuple[frozenset[str], int], list[Pool]] = {}
    for pool in pools:
        ways.setdefault(needs(pool, home(pool)), []).append(pool)
    # A row keeps the pools that spread as it does; failing that, some that it has.
    order = {way: n for n, way in enumerate(ways)}
    kept = [ways.pop(needs(None, row), None) for row in rows]
    groups = []
    for row, own, its_pools in zip(rows, kept, residents, strict=True):
        if not own and (its_ways := ways.keys() & {needs(pool, row) for pool in its_pools}):
            own = ways.pop(min(its_ways, key=order.__getitem__))
        groups += [(row, own)] if own else []
    groups += [(replace(home(own[0]), uuid=None, checks=()), own) for own in ways.values()]
    return [(row, [moved(pool, row) for pool in own]) for row, own in groups]
