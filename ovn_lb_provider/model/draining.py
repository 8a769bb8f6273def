"""Members that are *draining*: gone from a listener, but finishing their open connections.

A router translates the replies of a connection only while OVN lists its member as a backend. So a
member that leaves a listener stays listed for ``[ovn] drain_timeout``, under a key that no client
uses. It leaves when it is disabled or deleted, when its pool is, or when the listener gets another
pool.

Octavia knows nothing of a drain. A drain ends early:

* when its listener or the load balancer is disabled or deleted;
* when its address and port are a member of that listener again;
* oldest first, when the load balancer would otherwise be past a limit of ``model.cost``.

UDP flows move to another member at once. A UDP member drains all the same, since that keeps the
rows on its routers: a flow that passed them untranslated would never reach the next member.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from ovn_lb_provider.model import cost
from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.member import Drain, Member
from ovn_lb_provider.model.pool import Pool

Drains = Mapping[str, tuple[Drain, ...]]  # by listener id
_Backends = Mapping[tuple[str, int], Member]  # by address and port


def updated(
    stored: Balancer | None,
    after: Balancer,
    now: float,
    timeout: float,
    limits: cost.Limits,
    reused: Collection[tuple[str, str]],
    *,
    may_end: bool,
) -> Balancer:
    """Return ``after`` with the ``stored`` drains that go on, and new ones for those that leave.

    ``reused`` has the subnet id and the address of servers that are known to be new. A drain at
    such an address is for a server that is gone. Without ``may_end``, such drains and those past
    the time-out go on too.
    """

    def is_over(drain: Drain) -> bool:
        place = drain.member.subnet_id, drain.member.address
        return may_end and (drain.since + timeout <= now or place in reused)

    if not (stored and timeout):
        return replace(after, drains={}) if after.drains else after
    versions, drains = set(map(family, after.addresses)), {}
    for id, staying, leaving in _moves(stored, after):
        new = (Drain(Member(m.id, m.address, m.port, m.subnet_id), math.ceil(now)) for m in leaving)
        going_on = {
            backend: each
            for each in (*stored.drains.get(id, ()), *new)
            if (backend := (each.member.address, each.member.port)) not in staying
            and family(each.member.address) in versions
            and not is_over(each)
        }
        if going_on:
            drains[id] = tuple(going_on.values())
    if not (drains or after.drains):
        return after
    return replace(after, drains=_within(limits, after, drains) if drains else {})


def ending_at(drains: Drains, timeout: float) -> Iterator[float]:
    """Yield the time at which each of the drains ends."""
    return (each.since + timeout for own in drains.values() for each in own)


def _is_open(balancer: Balancer, listener_id: str) -> bool:
    listener = balancer.listeners.get(listener_id)
    return bool(listener and listener.enabled and balancer.enabled)


def _pool_of(balancer: Balancer, listener_id: str) -> Pool | None:
    return balancer.pools.get(balancer.listeners[listener_id].pool_id or "")


def _moves(stored: Balancer, after: Balancer) -> Iterator[tuple[str, _Backends, list[Member]]]:
    """Yield the id, the backends and the leaving members of each listener that may have drains."""
    by_pools: dict[tuple[str | None, str | None], tuple[_Backends, list[Member]]] = {}
    for id, listener in after.listeners.items():
        if not _is_open(after, id):
            continue
        old, new = _pool_of(stored, id) if _is_open(stored, id) else None, _pool_of(after, id)
        if old is new and id not in stored.drains:
            continue
        if (key := (old.id if old else None, listener.pool_id)) not in by_pools:
            staying = _backends(new)
            by_pools[key] = staying, [m for x, m in _backends(old).items() if x not in staying]
        yield id, *by_pools[key]


def _backends(pool: Pool | None) -> _Backends:
    """Return the members that may have connections through a listener of the pool."""
    members = pool.members.values() if pool and pool.enabled else ()
    return {(member.address, member.port): member for member in members if member.enabled}


def _within(limits: cost.Limits, balancer: Balancer, drains: Drains) -> Drains:
    """Return the newest of the drains that fit within the limits on members and on backends.

    A drain counts as one more member of its listener's pool, unless that pool still has the member.
    """
    at, figures = cost.addresses(balancer), cost.figures(balancer)
    backends = figures["max_backends", None]
    in_pool = Counter[tuple[str, int]]()
    kept: dict[str, list[Drain]] = {}
    listed = [(id, each) for id, own in drains.items() for each in own]
    for id, each in sorted(listed, key=lambda item: -item[1].since):
        pool, version = _pool_of(balancer, id), family(each.member.address)
        if not (pool and each.member.id in pool.members):
            option = f"max_pool_members_ipv{version}"
            size = figures[option, pool.id if pool else None] + in_pool[id, version]
            if size >= getattr(limits, option) or backends + at[version] > limits.max_backends:
                continue
            in_pool[id, version] += 1
            backends += at[version]
        kept.setdefault(id, []).append(each)
    return {id: tuple(own) for id, own in kept.items()}
