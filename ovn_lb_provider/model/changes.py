"""Everything that can happen to a load balancer.

A change is safe to apply twice, and says which objects Octavia marked pending for it:

==============  =====================================================
Change          Made by
==============  =====================================================
Replace         a load balancer's creation, a sync, a recovery
SetEnabled      a load balancer's update
Resync          a load balancer's failover
PutListener     a listener's creation or update
PutPool         a pool's creation or update
PutMember       a member's creation or update
SetMembers      a batch update
PutMonitor      a monitor's creation or update
Remove          every deletion
Change          the agent: nothing changes, but the surroundings have
==============  =====================================================
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ovn_lb_provider.model.balancer import (
    Balancer,
    Kind,
    Listener,
    Member,
    Monitor,
    Operating,
    Pool,
    Ref,
)
from ovn_lb_provider.model.enums import StrEnum


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    RECOVER = "recover"


@dataclass(frozen=True, kw_only=True)
class Change:
    action: Action = Action.UPDATE
    # The pool that Octavia marked pending, with its listeners, for the sake of the subjects.
    pool_id: str | None = None
    # Octavia's clients expect a pool without members to be OFFLINE after most calls, but not all.
    empty_pool_status: Operating | None = Operating.OFFLINE

    def subjects(self) -> list[Ref]:
        """The objects that the change is about, and that are in ERROR if it fails."""
        return []

    def removes(self) -> frozenset[Ref]:
        """Octavia frees a child's quota only when it is told that the child is deleted."""
        return frozenset()

    def fits(self, balancer: Balancer) -> bool:
        """Whether the rows hold all that the change builds on. If not, they need repair first."""
        return self.pool_id is None or self.pool_id in balancer.pools

    def needs_graph(self, balancer: Balancer) -> bool:
        """Whether the change depends on something that rows do not record."""
        return False

    def knowing(self, graph: Balancer) -> "Change":
        return self

    def apply(self, balancer: Balancer) -> Balancer | None:
        return balancer

    def __str__(self) -> str:
        return f"{self.action} {', '.join(map(str, self.subjects()))}"


@dataclass(frozen=True, kw_only=True)
class Replace(Change):
    """Start from this graph instead of the rows."""

    graph: Balancer
    pending: frozenset[Ref] = frozenset()
    removing: frozenset[Ref] = frozenset()
    bystanders: frozenset[Ref] = frozenset()  # pending only for the sake of a child

    def subjects(self) -> list[Ref]:
        return sorted(self.pending)

    def removes(self) -> frozenset[Ref]:
        left = self.apply(self.graph)
        return frozenset(self.graph.refs()) - frozenset(left.refs() if left else ())

    def apply(self, balancer: Balancer) -> Balancer | None:
        return None if balancer.ref in self.removing else balancer.without(self.removing)

    def __str__(self) -> str:
        return f"{self.action} {self.graph.ref}"


@dataclass(frozen=True, kw_only=True)
class SetEnabled(Change):
    id: str
    enabled: bool

    def subjects(self) -> list[Ref]:
        return [Ref(Kind.BALANCER, self.id)]

    def apply(self, balancer: Balancer) -> Balancer:
        return replace(balancer, enabled=self.enabled)


@dataclass(frozen=True, kw_only=True)
class Resync(Change):
    """Like Replace, for a call that brings no graph."""

    id: str
    graph: Balancer | None = None
    empty_pool_status: Operating | None = None

    def subjects(self) -> list[Ref]:
        return [Ref(Kind.BALANCER, self.id)]

    def needs_graph(self, balancer: Balancer) -> bool:
        return True

    def knowing(self, graph: Balancer) -> "Resync":
        return replace(self, graph=graph)

    def apply(self, balancer: Balancer) -> Balancer:
        return self.graph.succeeding(balancer) if self.graph else balancer

    def __str__(self) -> str:
        return f"repair load balancer {self.id}"


@dataclass(frozen=True, kw_only=True)
class PutListener(Change):
    listener: Listener

    def subjects(self) -> list[Ref]:
        return [Ref(Kind.LISTENER, self.listener.id)]

    def fits(self, balancer: Balancer) -> bool:
        new = self.listener
        # Octavia admits one listener to a port, so another there is one that it has forgotten.
        ports = {x.port for x in balancer.part(new.protocol).listeners.values() if x.id != new.id}
        return new.port not in ports and (new.pool_id is None or new.pool_id in balancer.pools)

    def apply(self, balancer: Balancer) -> Balancer:
        return balancer.with_listener(self.listener)


@dataclass(frozen=True, kw_only=True)
class PutPool(Change):
    """Pools of one protocol share an algorithm and an affinity. The last call to state one wins."""

    pool: Pool
    listener_id: str | None = None
    graph: Balancer | None = None

    def subjects(self) -> list[Ref]:
        return list(self.pool.refs())

    def fits(self, balancer: Balancer) -> bool:
        if self.action is Action.CREATE:
            return self.listener_id is None or self.listener_id in balancer.listeners
        return self.pool.id in balancer.pools

    def needs_graph(self, balancer: Balancer) -> bool:
        removes_affinity = self.action is Action.UPDATE and self.pool.affinity == 0
        return removes_affinity and bool(balancer.siblings(self.pool))

    def knowing(self, graph: Balancer) -> "PutPool":
        return replace(self, graph=graph)

    def apply(self, balancer: Balancer) -> Balancer:
        pool = self.pool
        if self.action is Action.UPDATE:
            old = balancer.pools[pool.id]
            pool = replace(pool, members=old.members, monitor=old.monitor)
        outvoted = [
            replace(other, algorithm=None, affinity=None if pool.affinity else other.affinity)
            for other in _with_wishes(balancer.siblings(pool), self.graph)
        ]
        balancer = balancer.with_pools(*outvoted, pool)
        if listener := balancer.listeners.get(self.listener_id or ""):
            return balancer.with_listener(replace(listener, pool_id=pool.id))
        return balancer


@dataclass(frozen=True, kw_only=True)
class _InPool(Change):
    pool_id: str = field()


@dataclass(frozen=True, kw_only=True)
class PutMember(_InPool):
    member: Member
    graph: Balancer | None = None

    def subjects(self) -> list[Ref]:
        return [Ref(Kind.MEMBER, self.member.id)]

    def needs_graph(self, balancer: Balancer) -> bool:
        members = (self.member, *balancer.pools[self.pool_id].members.values())
        return any(member.weight is not None for member in members)

    def knowing(self, graph: Balancer) -> "PutMember":
        return replace(self, graph=graph)

    def apply(self, balancer: Balancer) -> Balancer:
        pool = balancer.pools[self.pool_id].ranked_as(self.graph)
        return balancer.with_pools(pool.with_members({**pool.members, self.member.id: self.member}))


@dataclass(frozen=True, kw_only=True)
class SetMembers(_InPool):
    """Octavia does not name the members that a batch drops, and the rows may lack some of them."""

    members: Mapping[str, Member]
    dropped: tuple[str, ...] = ()

    def subjects(self) -> list[Ref]:
        return [Ref(Kind.MEMBER, id) for id in (*self.members, *self.dropped)]

    def removes(self) -> frozenset[Ref]:
        return frozenset(Ref(Kind.MEMBER, id) for id in self.dropped)

    def needs_graph(self, balancer: Balancer) -> bool:
        return True

    def knowing(self, graph: Balancer) -> "SetMembers":
        listed = graph.pools[self.pool_id].members if self.pool_id in graph.pools else {}
        return replace(self, dropped=tuple(id for id in listed if id not in self.members))

    def apply(self, balancer: Balancer) -> Balancer:
        return balancer.with_pools(balancer.pools[self.pool_id].with_members(self.members))

    def __str__(self) -> str:
        return f"set the {len(self.members)} members of pool {self.pool_id}"


@dataclass(frozen=True, kw_only=True)
class PutMonitor(_InPool):
    monitor: Monitor

    def subjects(self) -> list[Ref]:
        return [Ref(Kind.MONITOR, self.monitor.id)]

    def apply(self, balancer: Balancer) -> Balancer:
        return balancer.with_pools(replace(balancer.pools[self.pool_id], monitor=self.monitor))


@dataclass(frozen=True, kw_only=True)
class Remove(Change):
    action: Action = Action.DELETE
    ref: Ref
    children: frozenset[Ref] = frozenset()
    graph: Balancer | None = None

    def subjects(self) -> list[Ref]:
        return [self.ref]

    def removes(self) -> frozenset[Ref]:
        return self.children | {self.ref}

    def fits(self, balancer: Balancer) -> bool:
        return self.ref.kind is Kind.POOL or super().fits(balancer)

    def needs_graph(self, balancer: Balancer) -> bool:
        """What is already gone from the rows may have left ports behind."""
        return bool(self._heirs(balancer) or self.removes() - set(balancer.refs()))

    def knowing(self, graph: Balancer) -> "Remove":
        return replace(self, graph=graph)

    def apply(self, balancer: Balancer) -> Balancer | None:
        if self.ref == balancer.ref:
            return None
        heirs = _with_wishes(self._heirs(balancer), self.graph)
        return balancer.with_pools(*heirs).without({self.ref})

    def _heirs(self, balancer: Balancer) -> list[Pool]:
        """The pools that will decide the algorithm and the affinity once this one is gone."""
        pool = balancer.pools.get(self.ref.id) if self.ref.kind is Kind.POOL else None
        return balancer.siblings(pool) if pool else []


def _with_wishes(pools: list[Pool], graph: Balancer | None) -> list[Pool]:
    known = graph.pools if graph else {}
    return [
        replace(pool, algorithm=true.algorithm, affinity=true.affinity)
        for pool in pools
        for true in [known.get(pool.id, pool)]
    ]
