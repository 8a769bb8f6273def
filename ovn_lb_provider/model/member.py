"""A pool's member, as a frozen value.

* probe: a packet that OVN sends to a member for a health monitor.
* parked member: one that is listed in OVN's rows but gets no new connections.
* starting member: one that is new to a monitored pool, and waits for its first probe result.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ovn_lb_provider.model.addresses import canonical
from ovn_lb_provider.model.enums import StrEnum
from ovn_lb_provider.model.refs import Operating


@dataclass(frozen=True, slots=True)
class Probe:
    """How a member is probed: at which Neutron port, and from where.

    OVN's probes have a ``source`` address. The probers' have none: each prober uses a port of its
    own in the member's project.
    """

    port_id: str
    source: str
    project_id: str = ""  # only for the probers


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
