"""A load balancer as one frozen value, whether it was read from OVN or from Octavia.

* graph: the load balancer and all its children, as Octavia holds them.
* rows: its rows in OVN's Northbound database. The *stored* load balancer is what they decode to.
* probe: a packet that OVN sends to a member for a health monitor.
* parked member: one that is listed in the rows but gets no new connections.
* starting member: one that is new to a monitored pool, and waits for its first probe result.
* filtered listener: one whose ``allowed_cidrs`` keep some client out.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ovn_lb_provider.model import cidrs
from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.enums import StrEnum
from ovn_lb_provider.model.member import Drain, Member
from ovn_lb_provider.model.pool import Pool, Protocol
from ovn_lb_provider.model.refs import Kind, Ref


class VipLoss(StrEnum):
    """What has become of a VIP's address, now that the VIP's port no longer has it."""

    FREE = "free"
    TAKEN = "taken"  # by another port


class Closure(StrEnum):
    """Why the filtered listeners admit nobody: their filter would leak, or cost too much."""

    TRANSLATION = "acl_ct_translation"  # that option of OVN is on
    POLICY = "router_policy"  # somebody else's policy conflicts with the filter
    COST = "cost"  # networks or routers were added after the list was accepted


@dataclass(frozen=True, slots=True)
class Vip:
    address: str
    port_id: str


@dataclass(frozen=True, slots=True)
class Listener:
    id: str
    protocol: Protocol
    port: int
    pool_id: str | None = None
    enabled: bool = True
    allowed_cidrs: cidrs.Cidrs = ()  # in a ``Balancer``, empty unless the listener is filtered

    def at(self, vips: Iterable[Vip]) -> "Listener":
        """Return the listener, without ``allowed_cidrs`` that admit every client of these VIPs."""
        versions = (family(vip.address) for vip in vips)
        if self.allowed_cidrs and not any(
            cidrs.count_denied(self.allowed_cidrs, v) for v in versions
        ):
            return replace(self, allowed_cidrs=())
        return self


@dataclass(frozen=True, slots=True)
class Balancer:
    id: str
    vips: tuple[Vip, ...]  # the main one first
    enabled: bool = True
    listeners: Mapping[str, Listener] = field(default_factory=dict)
    pools: Mapping[str, Pool] = field(default_factory=dict)
    flavor: Mapping[str, bool] = field(default_factory=dict)
    # Known to Octavia only: the features without which its objects would have been refused.
    needs: frozenset[str] = field(default=frozenset(), compare=False)
    lost_vips: Mapping[str, VipLoss] = field(default_factory=dict)  # by address. Known to OVN only
    # Its rows are kept as ovn-octavia-provider would write them. Known to OVN only.
    for_reference: bool = False
    # By listener id. Known to OVN only.
    drains: Mapping[str, tuple[Drain, ...]] = field(default_factory=dict)
    closed: Closure | None = None  # known to OVN only
    # ``listeners`` by the id of their pool. It is filled on first use, and no copy inherits it.
    _by_pool: dict[str | None, list[Listener]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def addresses(self) -> list[str]:
        """The VIP addresses that are served: all but those that another port has taken."""
        return [x.address for x in self.vips if self.lost_vips.get(x.address) is not VipLoss.TAKEN]

    @property
    def has_free_vip(self) -> bool:
        """Whether a VIP is served without a port, so that Neutron may give its address away."""
        return VipLoss.FREE in self.lost_vips.values()

    @property
    def ref(self) -> Ref:
        return Ref(Kind.BALANCER, self.id)

    @property
    def monitored(self) -> bool:
        return any(pool.monitored for pool in self.pools.values())

    @property
    def prober_pools(self) -> list[Pool]:
        """The pools that the probers probe: enabled ones, under an enabled monitor for probers."""
        pools = self.pools.values() if self.enabled else ()
        return [pool for pool in pools if pool.by_prober and pool.monitored and pool.enabled]

    @property
    def filtered(self) -> list[Listener]:
        return [each for each in self.listeners.values() if each.allowed_cidrs]

    @property
    def protocols(self) -> list[Protocol]:
        used = {listener.protocol for listener in self.listeners.values()}
        used |= {pool.protocol for pool in self.pools.values()}
        return [protocol for protocol in Protocol if protocol in used]

    def refs(self) -> Iterator[Ref]:
        """Yield every child, and last the load balancer itself."""
        for pool in self.pools.values():
            yield from pool.refs()
        yield from (Ref(Kind.LISTENER, id) for id in self.listeners)
        yield self.ref

    def refs_below(self, ref: Ref) -> set[Ref]:
        """Return the objects that are deleted together with ``ref``."""
        if ref == self.ref:
            return set(self.refs()) - {ref}
        pool = self.pools.get(ref.id) if ref.kind is Kind.POOL else None
        return set(pool.refs()) - {ref} if pool else set()

    def members(self) -> Iterator[Member]:
        for pool in self.pools.values():
            yield from pool.members.values()

    def members_and_draining(self) -> Iterator[Member]:
        """Yield all members, and then those that have left but may still have open connections."""
        yield from self.members()
        yield from (each.member for drains in self.drains.values() for each in drains)

    def monitored_members(self) -> Iterator[tuple[Pool, Member]]:
        """Yield the eligible members of pools with an enabled monitor, each with its pool."""
        for pool in self.pools.values():
            if pool.monitored:
                yield from ((pool, member) for member in pool.members.values() if member.eligible)

    def listeners_of(self, pool_id: str | None) -> list[Listener]:
        if not self._by_pool:
            by_pool: dict[str | None, list[Listener]] = {}
            for each in self.listeners.values():
                by_pool.setdefault(each.pool_id, []).append(each)
            self._by_pool.update(by_pool)  # in one step, so that no other thread sees a part of it
        return list(self._by_pool.get(pool_id, ())) if pool_id else []

    def serves(self, pool: Pool) -> bool:
        """Whether traffic can reach the pool. OVN probes no other."""
        listeners = self.listeners_of(pool.id)
        enabled = self.enabled and pool.enabled and any(each.enabled for each in listeners)
        return enabled and bool(self.addresses)

    def part(self, protocol: Protocol | None) -> "Balancer":
        """Return the load balancer with only the listeners and pools of one protocol."""
        listeners = {id: x for id, x in self.listeners.items() if x.protocol == protocol}
        pools = {id: x for id, x in self.pools.items() if x.protocol == protocol}
        drains = {id: x for id, x in self.drains.items() if id in listeners}
        if (listeners, pools, drains) == (self.listeners, self.pools, self.drains):
            return self
        return replace(self, listeners=listeners, pools=pools, drains=drains)

    def with_listener(self, listener: Listener) -> "Balancer":
        return replace(self, listeners={**self.listeners, listener.id: listener.at(self.vips)})

    def with_pools(self, *pools: Pool) -> "Balancer":
        """Return the load balancer with these pools added or replaced. Other pools stay."""
        if all(self.pools.get(pool.id) is pool for pool in pools):
            return self
        return replace(self, pools={**self.pools, **{pool.id: pool for pool in pools}})

    def with_each_member(self, change: Callable[[Pool, Member], Member]) -> "Balancer":
        """Return the load balancer with each member replaced by what ``change`` makes of it."""
        return self.with_pools(
            *(
                pool.with_versions({id: change(pool, m) for id, m in pool.members.items()})
                for pool in self.pools.values()
            )
        )

    def with_subnets(self, holders: Mapping[str, Sequence[str]]) -> "Balancer":
        """Return the load balancer with a subnet for each member that named none.

        ``holders`` gives, by address, the ids of the subnets that contain it. Unless there is
        exactly one, the member keeps the subnet that was guessed for it.
        """

        def placed(_: Pool, member: Member) -> Member:
            if member.subnet_implied and len(ids := holders[member.ip]) == 1:
                return replace(
                    member,
                    subnet_id=ids[0],
                    subnet_implied=False,
                    subnet_found=ids[0] != member.subnet_id,
                )
            return member

        return self.with_each_member(placed)

    def without(self, refs: Collection[Ref]) -> "Balancer":
        """Return the load balancer without these children.

        A pool takes its members and its monitor along. Its listeners stay, without a default pool.
        """
        pools = {
            id: replace(
                pool,
                members={m: x for m, x in pool.members.items() if (Kind.MEMBER, m) not in refs},
                monitor=None
                if pool.monitor and (Kind.MONITOR, pool.monitor.id) in refs
                else pool.monitor,
            )
            for id, pool in self.pools.items()
            if (Kind.POOL, id) not in refs
        }
        listeners = {
            id: listener if listener.pool_id in pools else replace(listener, pool_id=None)
            for id, listener in self.listeners.items()
            if (Kind.LISTENER, id) not in refs
        }
        return replace(self, listeners=listeners, pools=pools)

    def with_ovn_state(self, stored: "Balancer | None") -> "Balancer":
        """Return this graph with what only the ``stored`` load balancer knows.

        That is the members' order and health, the pools' surges, lost VIPs, ``for_reference`` and
        ``closed``.
        """
        old, lost = (stored.pools, stored.lost_vips) if stored else ({}, {})
        lost = {vip.address: lost[vip.address] for vip in self.vips if vip.address in lost}
        for_reference = bool(stored and stored.for_reference)
        closed = stored.closed if stored else None
        return replace(self, lost_vips=lost, for_reference=for_reference, closed=closed).with_pools(
            *(
                replace(
                    pool, members=old[id].members, before_surge=old[id].before_surge
                ).with_members(pool.members)
                for id, pool in self.pools.items()
                if id in old
            )
        )
