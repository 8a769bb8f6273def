"""A pool with its members and its health monitor, as frozen values.

* rows: the load balancer's rows in OVN's Northbound database. What they hold is *stored*.
* probe: a packet that OVN sends to a member for a health monitor.
* prober: the service that probes in OVN's place for an HTTP, HTTPS, TLS-HELLO or PING monitor.
* parked member: one that is listed in the rows but gets no new connections.
* starting member: one that is new to a monitored pool, and waits for its first probe result.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.enums import StrEnum
from ovn_lb_provider.model.member import Member, Weighting
from ovn_lb_provider.model.refs import Kind, Ref
from ovn_lb_provider.model.requests import Request

_MOST_SECONDS = (2**31 - 1) // 1000  # OVN counts milliseconds in 32 bits


class Protocol(StrEnum):
    TCP = "tcp"
    UDP = "udp"
    SCTP = "sctp"


class Algorithm(StrEnum):
    SOURCE_IP_PORT = "SOURCE_IP_PORT"
    SOURCE_IP = "SOURCE_IP"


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
    request: Request | None = None  # what the probers send. None: OVN probes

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
    def by_prober(self) -> bool:
        """Whether the pool has a monitor, enabled or not, that needs a prober."""
        return self.monitor is not None and self.monitor.request is not None

    @property
    def probe_rate(self) -> float:
        """The probes per second that the pool counts as for each prober, even while disabled."""
        if not (self.monitor and self.monitor.request):
            return 0
        return self.monitor.request.type.rate(self.monitor.interval, len(self.members))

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
        monitor = self.monitor
        return Protocol.TCP if monitor and (monitor.tcp or monitor.request) else self.protocol

    @property
    def has_custom_probes(self) -> bool:
        """Whether the probes go to another address, port or protocol than the clients do.

        The same holds if probers send them, if a member follows the probes of its port's owner, and
        while its probe is restarted. OVN then does not take failing members out by itself, so the
        provider must.
        """
        if not self.monitored or self.probe_protocol is Protocol.SCTP:
            return False
        custom = (
            m.monitor_address or m.monitor_port or m.owner_probes or m.probe_restart
            for m in self.members.values()
        )
        return self.by_prober or self.probe_protocol is not self.protocol or any(custom)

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
