"""Settings that Octavia holds, but that the provider which wrote the rows has ignored.

* graph: the load balancer and all its children, as Octavia holds them.

Such a setting is *inherited*. Putting it into effect moves clients, so it waits for a sync that
somebody has asked for, or for a call:

=============================================  ==========================================
Setting                                        Takes effect with a call on
=============================================  ==========================================
weights and backup flags                       the pool, one of its members, or its monitor
algorithm and persistence                      the pool
TCP as the protocol of a UDP or SCTP monitor   the monitor
a member's monitor address and port            the member
the subnet of a member that names none         nothing: only a sync
a monitor's type that needs a prober           nothing: the monitor must be created anew
=============================================  ==========================================

Even then it is *held back* if it would leave a serving pool without members.
"""

from collections.abc import Iterator, Set
from dataclasses import replace

from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.member import Member, Weighting
from ovn_lb_provider.model.pool import Pool
from ovn_lb_provider.model.refs import Kind, Operating, Ref


def in_effect(
    graph: Balancer, stored: Balancer | None, concerned: Set[Ref] = frozenset()
) -> Balancer:
    """Return Octavia's ``graph`` without the settings that the ``stored`` rows have ignored.

    The ``concerned`` objects, which a call is about, keep theirs.
    """
    old = stored.pools if stored else {}
    return graph.with_pools(
        *(_in_effect(pool, old[id], concerned) for id, pool in graph.pools.items() if id in old)
    )


def _in_effect(pool: Pool, old: Pool, concerned: Set[Ref]) -> Pool:
    """Return Octavia's ``pool`` without the settings that its stored version ``old`` ignores."""
    pool = _without_ignored_request(pool, old)
    if concerned.isdisjoint(pool.refs()):
        pool = pool.with_weightings(_weightings_in_effect(pool, old))
    if Ref(Kind.POOL, pool.id) not in concerned:
        pool = replace(pool, algorithm=None, affinity=None)
    new, was = pool.monitor, old.monitor
    if new and was and new.id == was.id and Ref(Kind.MONITOR, new.id) not in concerned:
        pool = replace(pool, monitor=replace(new, tcp=was.tcp, trying_tcp=was.trying_tcp))
    members = {
        id: _member_in_effect(member, old.members[id], Ref(Kind.MEMBER, id) in concerned)
        for id, member in pool.members.items()
        if id in old.members
    }
    return replace(pool, members={**pool.members, **members})


def _without_ignored_request(pool: Pool, old: Pool) -> Pool:
    """Return the pool with OVN's own probes, if its stored version ``old`` has them instead.

    The probers might be missing or kept out by security groups, which only a new monitor may risk.
    """
    new, was = pool.monitor, old.monitor
    ignored = new and was and new.id == was.id and new.request and not was.request
    return replace(pool, monitor=replace(new, request=None)) if new and ignored else pool


def _weightings_in_effect(pool: Pool, old: Pool) -> dict[str, Weighting]:
    """Return, by member id, the weights and backup flags that apply without a call on the pool.

    If the stored pool ``old`` has no weights although Octavia has some for its members, they are
    inherited, and all count as 1. The same goes for backup flags. Once the rows have any, the pool
    follows Octavia.
    """
    both = replace(pool, members={id: m for id, m in pool.members.items() if id in old.members})
    weights, backups = old.shares or not both.shares, old.backups or not both.backups
    # A weight of 0 that the rows lack may have been held back.
    held = {id for id, m in both.members.items() if not m.weight and old.members[id].weight}
    return {
        id: Weighting(m.weight if weights and id not in held else 1, m.backup if backups else False)
        for id, m in pool.members.items()
    }


def _member_in_effect(member: Member, old: Member, concerned: bool) -> Member:
    """Return Octavia's ``member`` with the settings that the rows' ``old`` one has in effect.

    If its subnet was looked up and not given, the stored one stays. A monitor address or port that
    the rows never had is left out, unless the member is ``concerned``: a call is about it.
    """
    if member.subnet_found and old.subnet_id:
        member = replace(member, subnet_id=old.subnet_id)
    if concerned or old.monitor_address or old.monitor_port:
        return member
    return replace(member, monitor_address=None, monitor_port=None)


def holding_back(stored: Balancer | None, after: Balancer, drained: Set[str]) -> Balancer:
    """Return ``after`` without the inherited settings that would leave a serving pool empty.

    A weight of 0 becomes 1, and a monitor that turns to TCP only tries it. ``drained`` has the
    members whose weight of 0 is not inherited, since the call itself sets it.
    """
    if not stored:
        return after
    pools = []
    for id, pool in after.pools.items():
        if not (old := stored.pools.get(id)):
            continue
        pool = _without_ignored_request(pool, old)
        held = _last_with_weight_zero(old, pool) - drained
        new, was = pool.monitor, old.monitor
        turns_tcp = new and was and new.id == was.id and new.tcp and not was.tcp and old.members
        if (held or turns_tcp) and stored.serves(old):
            pool = pool.with_weightings({m: Weighting(1, pool.members[m].backup) for m in held})
            if new and turns_tcp:  # only probes can tell whether the members listen on TCP
                pool = replace(pool, monitor=replace(new, tcp=False, trying_tcp=True))
        pools.append(pool)
    return after.with_pools(*pools)


def _last_with_weight_zero(old: Pool, new: Pool) -> set[str]:
    """Return the ids of members newly drained by weight 0, if their IP version has none up."""
    members = new.members.values()
    if not (zero := [m for m in members if m.enabled and not m.weight and m.id in old.members]):
        return set()
    up = {family(m.address) for m in members if m.eligible and m.health is not Operating.ERROR}
    return {m.id for m in zero if old.members[m.id].eligible and family(m.address) not in up}


def held_back(graph: Balancer, stored: Balancer) -> Iterator[tuple[Ref, str]]:
    """Yield each object with a setting that not even a sync puts into effect, with the reason."""
    for id, pool in graph.with_ovn_state(stored).pools.items():
        if not (old := stored.pools.get(id)) or not stored.serves(old):
            continue
        if held := ", ".join(sorted(_last_with_weight_zero(old, pool))):
            why = f"pool {id} would have no member left"
            yield Ref(Kind.POOL, id), f"the weight 0 of member {held} is held back, since {why}"
        if (monitor := old.monitor) and old.tries_tcp:
            text = f"the type TCP of monitor {monitor.id} is held back until a member passes"
            yield Ref(Kind.MONITOR, monitor.id), text
        if (monitor := pool.monitor) and _without_ignored_request(pool, old) is not pool:
            text = f"monitor {monitor.id} only tests the port: create it anew to apply its type"
            yield Ref(Kind.MONITOR, monitor.id), text
