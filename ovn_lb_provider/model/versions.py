"""Two versions of one load balancer: what they agree on, and correcting one by the other.

* graph: the load balancer and all its children, as Octavia holds them.
* rows: its rows in OVN's Northbound database. The *stored* load balancer is what they decode to.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Pool
from ovn_lb_provider.model.refs import Kind, Ref


def unchanged(before: Balancer, after: Balancer) -> set[Ref]:
    """Return the objects whose own settings are the same in both. Their children may differ."""
    same = {before.ref} if before.enabled == after.enabled else set()
    same |= {
        Ref(Kind.LISTENER, id) for id, x in before.listeners.items() if after.listeners.get(id) == x
    }
    for id in before.pools.keys() & after.pools.keys():
        same.update(_unchanged_in_pool(before.pools[id], after.pools[id]))
    return same


def _unchanged_in_pool(before: Pool, after: Pool) -> Iterator[Ref]:
    """Yield the pool, its monitor and each member, if its settings are alike in both."""
    if (
        after.enabled == before.enabled
        and after.algorithm in (None, before.algorithm)
        and after.affinity in (None, before.affinity)
    ):
        yield Ref(Kind.POOL, before.id)
    if before.monitor and before.monitor == after.monitor:
        yield Ref(Kind.MONITOR, before.monitor.id)
    # Rows hold only the ratio of the weights, which a member that comes or goes would shift.
    both = before.members.keys() & after.members.keys()
    old, new = (
        replace(pool, members={id: pool.members[id] for id in both}).reduced().members
        for pool in (before, after)
    )
    yield from (Ref(Kind.MEMBER, id) for id in both if old[id] == new[id])


def corrected(stored: Balancer, member_ids: Collection[str], graph: Balancer) -> Balancer:
    """Return ``stored`` with ``graph``'s admin state and subnet for these members.

    Their pools get ``graph``'s weights and backup flags too. This is for members about which the
    rows contradict themselves.
    """
    truth = {member.id: member for member in graph.members() if member.id in member_ids}

    def correct(member: Member) -> Member:
        true = truth.get(member.id, member)
        return replace(member, enabled=true.enabled, subnet_id=true.subnet_after(member))

    return stored.with_pools(
        *(
            replace(
                pool, members={id: correct(m) for id, m in pool.members.items()}
            ).with_weightings(graph.pools[pool.id].weightings if pool.id in graph.pools else {})
            for pool in stored.pools.values()
            if not pool.members.keys().isdisjoint(member_ids)
        )
    )
