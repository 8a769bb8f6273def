"""How a row spreads connections: its ``selection_fields`` and ``options``.

* hash: the ``selection_fields``, which carry out a pool's algorithm.
* affinity: OVN's session persistence, in seconds.
* part: a load balancer with only the listeners and pools of one row.

A row has one hash and one affinity for all its pools. They stay until a pool states others, since
changing either moves clients to other members.
"""

from collections.abc import Mapping
from dataclasses import replace

from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.pool import Algorithm, Pool, Protocol
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.nbformat.rows import Row, Rows

AFFINITY = "affinity_timeout"
REJECT = "reject"
FLUSH = "ct_flush"
IPV6_FIELDS = frozenset({"ipv6_src", "ipv6_dst"})

_FIELDS = {
    Algorithm.SOURCE_IP_PORT: frozenset({"ip_src", "ip_dst", "tp_src", "tp_dst"}),
    Algorithm.SOURCE_IP: frozenset({"ip_src", "ip_dst"}),
}

Way = tuple[Algorithm, int]  # and the affinity


def way(pool: Pool | None, row: Row) -> Way:
    """Return the pool's algorithm and affinity. Where it states none, the row's apply."""
    by_source = row.selection_fields - IPV6_FIELDS == _FIELDS[Algorithm.SOURCE_IP]
    algorithm = Algorithm.SOURCE_IP if by_source else Algorithm.SOURCE_IP_PORT
    affinity = int(text) if (text := row.options.get(AFFINITY, "")).isdecimal() else 0
    if not pool:
        return algorithm, affinity
    return pool.algorithm or algorithm, affinity if pool.affinity is None else pool.affinity


def in_effect(balancer: Balancer, rows: Rows) -> Balancer:
    """Return the load balancer with each pool's unstated algorithm and affinity from its row."""
    return balancer.with_pools(
        *(
            replace(pool, algorithm=algorithm, affinity=affinity)
            for row in rows
            for id in keys.child_ids(row.external_ids, keys.POOL)
            if (pool := balancer.pools.get(id))
            for algorithm, affinity in [way(pool, row)]
        )
    )


def fields_for(pool: Pool | None, row: Row, *, ipv6: bool) -> frozenset[str]:
    """Return the ``selection_fields`` that a pool needs: its row's, unless it states an algorithm.

    ``ipv6`` says that a VIP is IPv6 and that OVN can hash it: ``ip_src`` reads IPv4 headers only.
    """
    # Without fields OVN hashes into a few slots, too coarsely for weights.
    coarse = not row.selection_fields and pool and pool.shares
    if not ((pool and pool.algorithm) or coarse):
        return row.selection_fields
    fields = _FIELDS[way(pool, row)[0]]
    return fields | IPV6_FIELDS if ipv6 else fields


def selection_fields(part: Balancer, old: Row, *, ipv6: bool) -> frozenset[str]:
    """Return the row's ``selection_fields``. Its pools all need the same, so the first decides.

    A new row gets those of SOURCE_IP_PORT if nothing else is asked for.
    """
    fields = fields_for(next(iter(part.pools.values()), None), old, ipv6=ipv6)
    return fields if fields or old.uuid else _FIELDS[Algorithm.SOURCE_IP_PORT]


def own_options(old: Row, *, reject: bool | None, flush: bool) -> frozenset[str]:
    """Return the names of the boolean options that we set on the row.

    The row lists them, so that an operator's own are kept. ``reject`` sets or clears that option,
    unless it is None. A new UDP row always gets ``ct_flush``, and an existing one if ``flush`` is
    set. On a row of another protocol it would cut the connections of a draining member.
    """
    own = {name for name in _marked(old) if old.options.get(name) == "true"}
    if reject is not None:
        own = own | {REJECT} if reject else own - {REJECT}
    if old.protocol is not Protocol.UDP:
        own.discard(FLUSH)
    elif flush or not old.uuid:
        own.add(FLUSH)
    return frozenset(own if old.protocol else ())


def options(part: Balancer, old: Row, own: frozenset[str]) -> Mapping[str, str]:
    """Return the row's ``options``: the affinity, our ``own`` ones, and what others have set."""
    marked = _marked(old)
    others = {key: value for key, value in _with_affinity(part, old).items() if key not in marked}
    return others | dict.fromkeys(own, "true")


def _marked(row: Row) -> set[str]:
    """Return the names of the options that the row lists as set by us."""
    return {REJECT, FLUSH} & set(keys.split(row.external_ids.get(keys.OWN_OPTIONS)))


def _with_affinity(part: Balancer, old: Row) -> Mapping[str, str]:
    """Return the row's ``options`` with the affinity that its pools state, if they state one."""
    stated = [str(pool.affinity) for pool in part.pools.values() if pool.affinity]
    if stated:
        current = old.options.get(AFFINITY)
        return old.options if current in stated else {**old.options, AFFINITY: stated[-1]}
    if any(pool.affinity is None for pool in part.pools.values()):
        return old.options
    return {key: value for key, value in old.options.items() if key != AFFINITY}
