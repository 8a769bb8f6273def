"""A load balancer as one frozen value, whether it was read from OVN or from Octavia.

* graph: the load balancer and all its children, as Octavia holds them.
* rows: its rows in OVN's Northbound database. The *stored* load balancer is what they decode to.
* probe: a packet that OVN sends to a member for a health monitor.
* parked member: one that is listed in the rows but gets no new connections.
* starting member: one that is new to a monitored pool, and waits for its first probe result.
"""

import functools
import ipaddress
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ovn_lb_provider.model.enums import StrEnum

_MOST_SECONDS = (2**31 - 1) // 1000  # OVN counts milliseconds in 32 bits


class Kind(StrEnum):
    """The kinds of object, named as in status messages, in the order that Octavia applies them."""

    MEMBER = "members"
    MONITOR = "healthmonitors"
    POOL = "pools"
    LISTENER = "listeners"
    BALANCER = "loadbalancers"

    @property
    def noun(self) -> str:
        return "load balancer" if self is Kind.BALANCER else self.name.lower()


class Ref(NamedTuple):
    """The kind and the id of one of Octavia's objects."""

    kind: Kind
    id: str

    def __str__(self) -> str:
        return f"{self.kind.noun} {self.id}"


class Protocol(StrEnum):
    TCP = "tcp"
    UDP = "udp"
    SCTP = "sctp"


class Algorithm(StrEnum):
    SOURCE_IP_PORT = "SOURCE_IP_PORT"
    SOURCE_IP = "SOURCE_IP"


class Operating(StrEnum):
    """Octavia's operating statuses."""

    ONLINE = "ONLINE"
    OFFLINE = "OFFLINE"
    DEGRADED = "DEGRADED"
    ERROR = "ERROR"
    NO_MONITOR = "NO_MONITOR"
    DRAINING = "DRAINING"


class VipLoss(StrEnum):
    """What has become of a VIP's address, now that the VIP's port no longer has it."""

    FREE = "free"
    TAKEN = "taken"  # by another port


def family(address: str) -> int:
    """Return the address's IP version: 4 or 6."""
    return 6 if ":" in address else 4


def canonical(address: str) -> str:
    """Return the address as OVN and Neutron spell it. Octavia keeps IPv6 as it was typed."""
    return _canonical_ipv6(address) if ":" in address else address


@functools.lru_cache(4096)  # about 1 MB when full
def _canonical_ipv6(address: str) -> str:
    return str(ipaddress.IPv6Address(address))


@dataclass(frozen=True, slots=True)
class Vip:
    address: str
    port_id: str


@dataclass(frozen=True, slots=True)
class Probe:
    """How OVN probes a member: the id of the member's port, and the probes' source address."""

    port_id: str
    source: str


class Weighting(NamedTuple):
    """What decides a member's share of its pool's connections."""

    weight: int
    backup: bool


class RestartPhase(StrEnum):
    """The steps by which the agent makes OVN start a probe afresh, to apply a shorter delay."""

    PAUSED = "paused"  # the member is not probed, and keeps its health
    RESUMED = "resumed"  # it is probed again, and keeps its health until the first result


@dataclass(frozen=True, slots=True)
class Member:
    id: str
    address: str
    port: int
    subnet_id: str
    enabled: bool = True
    weight: int = 1
    backup: bool = False
    monitor_address: str | None = None  # None: the member's own address
    monitor_port: int | None = None
    subnet_implied: bool = field(default=False, compare=False)  # Octavia has none: it is a guess
    # Octavia has none, and its address is in another subnet than the main VIP's.
    subnet_found: bool = field(default=False, compare=False)
    # Known to OVN only, so they outlive whatever Octavia says about the member.
    health: Operating = Operating.NO_MONITOR
    probe: Probe | None = None
    # Parked until it answers a probe, since OVN would not leave it out.
    awaiting_probe: bool = False
    # Its port is another project's, which probes the same target. We then only read the results.
    owner_probes: bool = False
    probe_restart: RestartPhase | None = None
    starting_since: int | None = None  # in seconds since the epoch

    @property
    def ip(self) -> str:
        """The member's address, in canonical spelling."""
        return canonical(self.address)

    @property
    def target(self) -> tuple[str, int]:
        """The address and the port that are probed."""
        return canonical(self.monitor_address or self.address), self.monitor_port or self.port

    @property
    def is_plain(self) -> bool:
        """Whether the member uses none of the settings that ovn-octavia-provider ignores."""
        return self.weight == 1 and not (self.backup or self.monitor_address or self.monitor_port)

    @property
    def eligible(self) -> bool:
        """Whether the member's settings let it get new connections, whatever its health."""
        return self.enabled and self.weight != 0

    @property
    def starting(self) -> bool:
        return self.starting_since is not None

    @property
    def is_up(self) -> bool:
        """Whether the member is neither failing nor starting."""
        return self.health is not Operating.ERROR and not self.starting

    @property
    def status(self) -> Operating:
        """The member's operating status. A starting member is OFFLINE, as with an amphora."""
        return Operating.OFFLINE if self.starting else self.stored_status

    @property
    def stored_status(self) -> Operating:
        """The member's status in the rows, where OFFLINE always means disabled."""
        if self.eligible:
            return self.health
        return Operating.DRAINING if self.enabled else Operating.OFFLINE

    def with_ovn_state(self, old: "Member | None") -> "Member":
        """Return this member with what only ``old``, its stored version, knows: health and probing.

        Nothing is copied if the address or the subnet has changed, since that is another server.
        """
        if old is None or old is self:
            return self
        if (old.ip, old.subnet_id) != (self.ip, self.subnet_after(old)):
            return self
        return replace(
            self,
            subnet_id=old.subnet_id,
            health=old.health,
            probe=old.probe,
            awaiting_probe=old.awaiting_probe,
            owner_probes=old.owner_probes,
            probe_restart=old.probe_restart,
            starting_since=old.starting_since,
        )

    def subnet_after(self, old: "Member") -> str:
        """Return the member's subnet id, or that of its stored version ``old`` if it is a guess."""
        return (self.subnet_implied and old.subnet_id) or self.subnet_id


class Drain(NamedTuple):
    """A member that has left a listener, but may still have open connections."""

    member: Member  # only its id, address, port and subnet are known
    since: int  # in seconds since the epoch


@dataclass(frozen=True, slots=True)
class Monitor:
    id: str
    interval: int
    timeout: int
    successes: int
    failures: int
    enabled: bool = True
    tcp: bool = False  # it probes with TCP, although its pool has another protocol
    # It is to probe with TCP, but no member has passed yet. Meanwhile it probes both ways.
    trying_tcp: bool = False

    def __post_init__(self) -> None:
        """Clamp the interval and the timeout, for which Octavia accepts any number.

        At 0 OVN probes without a pause, and very large numbers overflow.
        """
        for name in "interval", "timeout":
            object.__setattr__(self, name, min(max(getattr(self, name), 1), _MOST_SECONDS))


@dataclass(frozen=True, slots=True)
class Pool:
    id: str
    protocol: Protocol
    enabled: bool = True
    members: Mapping[str, Member] = field(default_factory=dict)
    monitor: Monitor | None = None
    # OVN keeps these per row, not per pool. None means "not known: leave it as it is".
    algorithm: Algorithm | None = None
    affinity: int | None = None  # seconds, or 0 for no persistence
    # ``sizes`` before a *surge*: growing past a limit to replace members. Known to OVN only.
    before_surge: Mapping[int, int] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        if self.monitor and self.monitor.tcp and self.protocol is Protocol.TCP:
            object.__setattr__(self, "monitor", replace(self.monitor, tcp=False))

    @property
    def monitored(self) -> bool:
        return self.monitor is not None and self.monitor.enabled

    @property
    def sizes(self) -> Counter[int]:
        """The number of members, by IP version."""
        return Counter(family(member.address) for member in self.members.values())

    @property
    def in_surge(self) -> bool:
        """Whether the pool still has more members than it had before it grew past a limit."""
        return bool(self.before_surge and self.sizes - Counter(self.before_surge))

    def surging(self) -> "Pool":
        """Return the pool with its present size in ``before_surge``, as it is about to grow.

        During a surge the earlier size is kept, so that repeated surges cannot add up.
        """
        return self if self.in_surge else replace(self, before_surge=self.sizes)

    @property
    def probe_protocol(self) -> Protocol:
        return Protocol.TCP if self.monitor and self.monitor.tcp else self.protocol

    @property
    def has_custom_probes(self) -> bool:
        """Whether the probes go to another address, port or protocol than the clients do.

        The same holds if a member follows the probes of its port's owner, and while its probe is
        restarted. OVN then does not take failing members out by itself, so the provider must.
        """
        if not self.monitored or self.probe_protocol is Protocol.SCTP:
            return False
        custom = (
            m.monitor_address or m.monitor_port or m.owner_probes or m.probe_restart
            for m in self.members.values()
        )
        return self.probe_protocol is not self.protocol or any(custom)

    @property
    def shares(self) -> dict[str, int]:
        """By member id, the weights reduced to their smallest ratio. Empty if all are then 1."""
        weights = {member.weight for member in self.members.values()}
        if weights == {1}:
            return {}
        divisor = math.gcd(*weights) or 1
        shares = {id: member.weight // divisor for id, member in self.members.items()}
        return shares if any(share != 1 for share in shares.values()) else {}

    @property
    def backups(self) -> frozenset[str]:
        """The ids of the backup members."""
        return frozenset(id for id, member in self.members.items() if member.backup)

    @property
    def weightings(self) -> dict[str, Weighting]:
        return {id: Weighting(member.weight, member.backup) for id, member in self.members.items()}

    @property
    def tries_tcp(self) -> bool:
        """Whether the monitor probes with TCP on trial, beside the pool's own protocol."""
        return self.monitor is not None and self.monitor.enabled and self.monitor.trying_tcp

    @property
    def standby(self) -> frozenset[str]:
        """The ids of the backups that are not needed: a main member of their IP version is up.

        A main member that is only starting counts as up if no backup is up.
        """
        members = self.members.values()
        if not (backups := [member for member in members if member.backup and member.eligible]):
            return frozenset()
        mains = [member for member in members if member.eligible and not member.backup]
        starting = {family(member.address) for member in mains if member.starting}
        up = starting - {family(member.address) for member in backups if member.is_up}
        up |= {family(member.address) for member in mains if member.is_up}
        return frozenset(member.id for member in backups if family(member.address) in up)

    def reduced(self) -> "Pool":
        """Return the pool with its weights in the smallest ratio, which is all that rows record."""
        shares = self.shares
        members = {id: replace(m, weight=shares.get(id, 1)) for id, m in self.members.items()}
        return replace(self, members=members)

    def with_weightings(self, weightings: Mapping[str, Weighting]) -> "Pool":
        """Return the pool with these weights and backup flags, for the members that it has."""
        weighted = {
            id: replace(member, weight=weighting.weight, backup=weighting.backup)
            for id, member in self.members.items()
            if (weighting := weightings.get(id)) and weighting != (member.weight, member.backup)
        }
        return self.with_versions(weighted)

    def with_versions(self, members: Mapping[str, Member]) -> "Pool":
        """Return the pool with these new versions of some of its members, by id."""
        changed = {id: member for id, member in members.items() if member is not self.members[id]}
        return replace(self, members={**self.members, **changed}) if changed else self

    def with_members(self, members: Mapping[str, Member]) -> "Pool":
        """Return the pool with exactly these members.

        Members that stay keep their health and their place in the order, because OVN's hash picks a
        backend by position.
        """
        order = dict.fromkeys([*(id for id in self.members if id in members), *members])
        return replace(
            self, members={id: members[id].with_ovn_state(self.members.get(id)) for id in order}
        )

    def refs(self) -> Iterator[Ref]:
        """Yield the pool's members, its monitor and the pool itself."""
        yield from (Ref(Kind.MEMBER, id) for id in self.members)
        if self.monitor:
            yield Ref(Kind.MONITOR, self.monitor.id)
        yield Ref(Kind.POOL, self.id)


@dataclass(frozen=True, slots=True)
class Listener:
    id: str
    protocol: Protocol
    port: int
    pool_id: str | None = None
    enabled: bool = True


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
        return replace(self, listeners={**self.listeners, listener.id: listener})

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

        That is the members' order and health, the pools' surges, lost VIPs and ``for_reference``.
        """
        old, lost = (stored.pools, stored.lost_vips) if stored else ({}, {})
        lost = {vip.address: lost[vip.address] for vip in self.vips if vip.address in lost}
        for_reference = bool(stored and stored.for_reference)
        return replace(self, lost_vips=lost, for_reference=for_reference).with_pools(
            *(
                replace(
                    pool, members=old[id].members, before_surge=old[id].before_surge
                ).with_members(pool.members)
                for id, pool in self.pools.items()
                if id in old
            )
        )
