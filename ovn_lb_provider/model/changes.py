"""Everything that can happen to a load balancer. A change is safe to apply twice.

* subjects: the objects that a change is about.
* graph: the load balancer and all its children, as Octavia holds them.
* rows: the load balancer's rows in OVN. Most changes start from what those decode to.
* inherited setting: one that Octavia holds, but that the provider which wrote the rows ignored.
* probe port: the Neutron port whose address OVN's health probes come from.
* surge: the few members by which a pool that is past a limit may grow, to replace others.

The planner calls ``apply``. Subclasses override the other methods of ``Change`` to tell it what to
fetch first, and which statuses to report.

==============  =====================================================
Change          Made by
==============  =====================================================
Replace         a load balancer's creation, a sync, a recovery
SetEnabled      a load balancer's update
Failover        a load balancer's failover
PutListener     a listener's creation or update
SetCidrs        the agent, when the rows have lost a listener's list
PutPool         a pool's creation or update
PutMember       a member's creation or update
SetMembers      a batch update
PutMonitor      a monitor's creation or update
Remove          every deletion
Change          the agent, when only networks or health have changed
==============  =====================================================
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ovn_lb_provider.model import versions
from ovn_lb_provider.model.balancer import Balancer, Listener
from ovn_lb_provider.model.calls import Action, Call
from ovn_lb_provider.model.cidrs import Cidrs
from ovn_lb_provider.model.member import Member, Weighting
from ovn_lb_provider.model.pool import Monitor, Pool, Protocol
from ovn_lb_provider.model.refs import Kind, Ref


@dataclass(frozen=True, kw_only=True)
class Change:
    call: Call = Call.REFRESH
    pool_id: str | None = None  # of the subjects
    # The pool's listeners in Octavia, which the driver fills in. The rows may lack some.
    listener_ids: frozenset[str] | None = None
    # The weights and backup flags of the pool's members in Octavia, which the driver fills in.
    # The rows hold only the ratio of the weights, and neither if another provider wrote them.
    weightings: Mapping[str, Weighting] | None = None
    # The members whose weight this very call sets to 0.
    drained: frozenset[str] = frozenset()
    # It is an update that leaves the subject's weight, algorithm and the like as Octavia has them.
    restates: bool = False
    # Router interfaces that the agent saw go, as (router, switch).
    unplugged: frozenset[tuple[str, str]] = frozenset()
    # What OVN should hold before the call, as Octavia tells it. Set only if OVN is out of reach.
    previous: Balancer | None = None
    # Objects whose pending deletion is given up. They stay as they are, and end in ERROR.
    abandoned: frozenset[Ref] = frozenset()

    @property
    def origin(self) -> Balancer | None:
        """The graph to start from, or None to start from the rows."""
        return None

    def subjects(self) -> list[Ref]:
        """Return the objects that the change is about. They end in ERROR if it fails."""
        return []

    def concerns(self) -> frozenset[Ref]:
        """Return the objects whose inherited settings this change puts into effect."""
        return frozenset(self.subjects())

    def parents(self, *views: Balancer | None) -> set[Ref]:
        """Return the pool and the listeners that Octavia has marked pending besides the subjects.

        Unless ``listener_ids`` is known, the listeners are those that any of the ``views`` has for
        the pool.
        """
        if not (self.call.marks_pool and self.pool_id):
            return set()
        listed = {each.id for view in views if view for each in view.listeners_of(self.pool_id)}
        ids = listed if self.listener_ids is None else self.listener_ids
        return {Ref(Kind.POOL, self.pool_id), *(Ref(Kind.LISTENER, id) for id in ids)}

    def untouched(self, balancer: Balancer | None) -> set[Ref]:
        """Return the subjects that an update would not alter. Its failure leaves them ACTIVE."""
        if not (balancer and self.call.action is Action.UPDATE and self.fits(balancer)):
            return set()
        return versions.unchanged(balancer, self.apply(balancer) or balancer) & set(self.subjects())

    def removes(self) -> frozenset[Ref]:
        """Return the objects that the change deletes, children included.

        Octavia frees a child's quota only when it is told that the child is deleted.
        """
        return frozenset()

    def applies_to(self, balancer: Balancer) -> bool:
        """Whether the load balancer has the pool that the change needs, if it needs one."""
        return self.pool_id is None or self.pool_id in balancer.pools

    def fits(self, balancer: Balancer) -> bool:
        """Whether the stored load balancer agrees with the call. If not, its rows are rebuilt."""
        return self.applies_to(balancer)

    def needs_graph(self, balancer: Balancer) -> bool:
        """Whether Octavia's graph must be fetched, for something that rows do not record."""
        if not (pool := balancer.pools.get(self.pool_id or "")):
            return False
        if self.weightings is None or pool.members.keys() - self.weightings.keys():
            return True
        # If the rows say otherwise, ``weightings`` may be older than they are.
        weighted = pool.with_weightings(self.weightings)
        return (weighted.shares, weighted.backups) != (pool.shares, pool.backups)

    def with_graph(self, graph: Balancer) -> "Change":
        """Return the change, completed with what it needs from Octavia's graph."""
        pool = graph.pools.get(self.pool_id or "")
        return replace(self, weightings=pool.weightings) if pool else self

    def asks_beyond_reference(self) -> bool:
        """Whether the call itself may ask for something that ovn-octavia-provider cannot hold.

        An operator who is going back to that provider has the rows kept in its simpler form. Such a
        call ends that for its load balancer, since an accepted call must be carried out.
        """
        return False

    def restricts_clients(self) -> bool:
        """Whether the change sets ``allowed_cidrs``, which must hold even if the change fails."""
        return False

    def apply(self, balancer: Balancer) -> Balancer | None:
        """Return the load balancer after the change, or None if the change deletes it."""
        return balancer

    def _weighted(self, balancer: Balancer) -> Balancer:
        """Return the load balancer with Octavia's weights and backup flags in the change's pool."""
        pool = balancer.pools.get(self.pool_id or "")
        return (
            balancer.with_pools(pool.with_weightings(self.weightings))
            if pool and self.weightings
            else balancer
        )

    def __str__(self) -> str:
        return f"{self.call.action} {', '.join(map(str, self.subjects()))}"


@dataclass(frozen=True, kw_only=True)
class Replace(Change):
    """Start from ``graph`` instead of the rows, and leave out the objects in ``removing``."""

    call: Call = Call.SYNC
    graph: Balancer
    pending: frozenset[Ref] = frozenset()
    removing: frozenset[Ref] = frozenset()
    bystanders: frozenset[Ref] = frozenset()  # pending only for the sake of a child
    # The subjects of a call that may have written wrongly.
    suspect_refs: frozenset[Ref] = frozenset()

    @property
    def origin(self) -> Balancer:
        return self.graph

    def subjects(self) -> list[Ref]:
        return sorted(self.pending - self.bystanders)

    def concerns(self) -> frozenset[Ref]:
        """Return the pending objects in a recovery, and otherwise ``suspect_refs``."""
        return super().concerns() if self.call is Call.RECOVERY else self.suspect_refs

    def parents(self, *views: Balancer | None) -> set[Ref]:
        return set(self.bystanders)

    def removes(self) -> frozenset[Ref]:
        """Return the objects in ``removing``, with the children that go with them."""
        left = self.apply(self.graph)
        return frozenset(self.graph.refs()) - frozenset(left.refs() if left else ())

    def apply(self, balancer: Balancer) -> Balancer | None:
        return None if balancer.ref in self.removing else balancer.without(self.removing)

    def __str__(self) -> str:
        return f"{self.call.action} {self.graph.ref}"


@dataclass(frozen=True, kw_only=True)
class SetEnabled(Change):
    call: Call = Call.BALANCER_UPDATE
    id: str
    enabled: bool

    def subjects(self) -> list[Ref]:
        return [Ref(Kind.BALANCER, self.id)]

    def apply(self, balancer: Balancer) -> Balancer:
        return replace(balancer, enabled=self.enabled)


@dataclass(frozen=True, kw_only=True)
class Failover(Change):
    call: Call = Call.FAILOVER
    id: str

    def subjects(self) -> list[Ref]:
        return [Ref(Kind.BALANCER, self.id)]

    def fits(self, balancer: Balancer) -> bool:
        """Never, so that a failover always rebuilds the rows from Octavia's graph."""
        return False

    def __str__(self) -> str:
        return f"repair load balancer {self.id}"


@dataclass(frozen=True, kw_only=True)
class PutListener(Change):
    call: Call = Call.LISTENER_UPDATE
    listener: Listener
    # False if the call does not name ``allowed_cidrs``. The listener then has those that Octavia
    # had just before the call, which may be one call behind.
    states_cidrs: bool = True

    def subjects(self) -> list[Ref]:
        return [Ref(Kind.LISTENER, self.listener.id)]

    def restricts_clients(self) -> bool:
        return bool(self.listener.allowed_cidrs)

    def fits(self, balancer: Balancer) -> bool:
        """Whether the rows have the listener's pool, and no other listener on its port."""
        new = self.listener
        # Octavia admits one listener to a port, so another there is one that it has forgotten.
        ports = {x.port for x in balancer.part(new.protocol).listeners.values() if x.id != new.id}
        return new.port not in ports and new.pool_id in (None, *balancer.pools)

    def needs_graph(self, balancer: Balancer) -> bool:
        """Whether the call leaves ``allowed_cidrs`` alone, and the rows have others than it."""
        stored = balancer.listeners.get(self.listener.id)
        known = self.listener.at(balancer.vips).allowed_cidrs
        return not self.states_cidrs and known != (stored.allowed_cidrs if stored else ())

    def with_graph(self, graph: Balancer) -> Change:
        """Return the change with the graph's ``allowed_cidrs``, unless the call states them."""
        if self.states_cidrs or not (true := graph.listeners.get(self.listener.id)):
            return self
        return replace(self, listener=replace(self.listener, allowed_cidrs=true.allowed_cidrs))

    def apply(self, balancer: Balancer) -> Balancer:
        """Add or replace the listener, without its default pool if the rows lack that.

        Octavia still names a pool whose creation failed.
        """
        pool_id = self.listener.pool_id if self.listener.pool_id in balancer.pools else None
        return balancer.with_listener(replace(self.listener, pool_id=pool_id))


@dataclass(frozen=True, kw_only=True)
class SetCidrs(Change):
    """Give listeners these ``allowed_cidrs``, by protocol and port.

    Not by id, since rows from a backup may have an earlier listener on the same port.
    """

    lists: Mapping[tuple[Protocol, int], Cidrs]

    @classmethod
    def of(cls, source: Balancer) -> "SetCidrs":
        return cls(lists={(x.protocol, x.port): x.allowed_cidrs for x in source.listeners.values()})

    def apply(self, balancer: Balancer) -> Balancer:
        listeners = {
            id: replace(x, allowed_cidrs=self.lists.get((x.protocol, x.port), x.allowed_cidrs))
            for id, x in balancer.listeners.items()
        }
        return replace(balancer, listeners={k: x.at(balancer.vips) for k, x in listeners.items()})


@dataclass(frozen=True, kw_only=True)
class PutPool(Change):
    call: Call = Call.POOL_UPDATE
    pool: Pool  # its affinity is None in an update that does not state the persistence
    listener_id: str | None = None

    def subjects(self) -> list[Ref]:
        return list(self.pool.refs())

    def asks_beyond_reference(self) -> bool:
        return not self.restates

    def parents(self, *views: Balancer | None) -> set[Ref]:
        own = {Ref(Kind.LISTENER, self.listener_id)} if self.listener_id else set()
        return super().parents(*views) | own

    def applies_to(self, balancer: Balancer) -> bool:
        return self.call.action is Action.CREATE or self.pool.id in balancer.pools

    def fits(self, balancer: Balancer) -> bool:
        return self.applies_to(balancer) and self.listener_id in (None, *balancer.listeners)

    def needs_graph(self, balancer: Balancer) -> bool:
        """Also true if an update does not state the persistence, which rows may have ignored."""
        return self.pool.affinity is None or super().needs_graph(balancer)

    def with_graph(self, graph: Balancer) -> Change:
        """Return the change with the graph's weights, and its persistence if none was stated."""
        known, true = super().with_graph(graph), graph.pools.get(self.pool.id)
        if not (true and self.pool.affinity is None):
            return known
        return replace(
            self, weightings=known.weightings, pool=replace(self.pool, affinity=true.affinity)
        )

    def apply(self, balancer: Balancer) -> Balancer:
        """Add the pool, or update its own settings. Make it ``listener_id``'s default pool."""
        pool = self.pool
        if self.call.action is Action.UPDATE:
            old = self._weighted(balancer).pools[pool.id]
            pool = replace(
                pool, members=old.members, monitor=old.monitor, before_surge=old.before_surge
            )
        balancer = balancer.with_pools(pool)
        if listener := balancer.listeners.get(self.listener_id or ""):
            return balancer.with_listener(replace(listener, pool_id=pool.id))
        return balancer


@dataclass(frozen=True, kw_only=True)
class _InPool(Change):
    """A change to the members or the monitor of one pool."""

    pool_id: str = field()
    surges: bool = False  # the driver has let the pool grow although it is past a limit

    def _pool(self, balancer: Balancer) -> Pool:
        """Return the change's pool with Octavia's weights.

        In a surge its present size is noted, so that the next call cannot add a further surge to
        it.
        """
        pool = self._weighted(balancer).pools[self.pool_id]
        return pool.surging() if self.surges else pool


@dataclass(frozen=True, kw_only=True)
class PutMember(_InPool):
    call: Call = Call.MEMBER_UPDATE
    member: Member

    def subjects(self) -> list[Ref]:
        return [Ref(Kind.MEMBER, self.member.id)]

    def asks_beyond_reference(self) -> bool:
        return not (self.restates or self.member.is_plain)

    def apply(self, balancer: Balancer) -> Balancer:
        pool = self._pool(balancer)
        return balancer.with_pools(pool.with_members({**pool.members, self.member.id: self.member}))


@dataclass(frozen=True, kw_only=True)
class SetMembers(_InPool):
    """A batch update: the pool gets exactly ``members``.

    Octavia's call does not name the members that it deletes, and the rows may lack some of them. So
    the driver looks their ids up, for ``dropped``.
    """

    call: Call = Call.MEMBER_BATCH
    members: Mapping[str, Member]
    dropped: frozenset[str] = frozenset()

    def subjects(self) -> list[Ref]:
        return [Ref(Kind.MEMBER, id) for id in (*self.members, *sorted(self.dropped))]

    def removes(self) -> frozenset[Ref]:
        return frozenset(Ref(Kind.MEMBER, id) for id in self.dropped)

    def needs_graph(self, balancer: Balancer) -> bool:
        """Whether the rows have a member that the batch neither lists nor drops."""
        stored = balancer.pools[self.pool_id].members.keys()
        return bool(stored - self.members.keys() - self.dropped)

    def with_graph(self, graph: Balancer) -> "SetMembers":
        """Return the batch with the graph's other members added, unless they are dropped.

        A member that was created just before the batch is neither listed nor dropped, and must
        stay.
        """
        listed = graph.pools[self.pool_id].members if self.pool_id in graph.pools else {}
        kept = {id: member for id, member in listed.items() if id not in self.dropped}
        return replace(self, members={**self.members, **kept, **self.members})

    def asks_beyond_reference(self) -> bool:
        return not all(member.is_plain for member in self.members.values())

    def apply(self, balancer: Balancer) -> Balancer:
        return balancer.with_pools(self._pool(balancer).with_members(self.members))

    def __str__(self) -> str:
        return f"set the {len(self.members)} members of pool {self.pool_id}"


@dataclass(frozen=True, kw_only=True)
class PutMonitor(_InPool):
    call: Call = Call.MONITOR_UPDATE
    monitor: Monitor

    def subjects(self) -> list[Ref]:
        return [Ref(Kind.MONITOR, self.monitor.id)]

    def asks_beyond_reference(self) -> bool:
        return self.call.action is Action.CREATE and self.monitor.tcp

    def apply(self, balancer: Balancer) -> Balancer:
        return balancer.with_pools(replace(self._pool(balancer), monitor=self.monitor))


@dataclass(frozen=True, kw_only=True)
class Remove(Change):
    call: Call = Call.BALANCER_DELETE
    ref: Ref
    children: frozenset[Ref] = frozenset()

    def subjects(self) -> list[Ref]:
        return [self.ref]

    def removes(self) -> frozenset[Ref]:
        return self.children | {self.ref}

    def applies_to(self, balancer: Balancer) -> bool:
        return self.ref.kind is Kind.POOL or super().applies_to(balancer)

    def needs_graph(self, balancer: Balancer) -> bool:
        """Also true if the rows already lack an object that is being deleted.

        The planner then learns from the graph which subnets' probe ports the object may have left
        in Neutron, and deletes them.
        """
        gone = self.removes() - set(balancer.refs())
        return bool(gone) or (self.ref.kind is not Kind.POOL and super().needs_graph(balancer))

    def apply(self, balancer: Balancer) -> Balancer | None:
        return None if self.ref == balancer.ref else self._weighted(balancer).without({self.ref})
