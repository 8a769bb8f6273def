"""What a plan may know besides the rows and the change. The engine gathers it beforehand.

* graph: the load balancer and all its children, as Octavia holds them.
* probe port: the Neutron port whose address OVN's health probes come from.
* prober: the service that sends HTTP and similar probes. Each has probe ports of its own.
* centralise: move a member's own floating IP from its host to the gateway chassis.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.cost import Limits
from ovn_lb_provider.model.health import DownHosts, ProbeResults, Restart, Target
from ovn_lb_provider.model.status import Report
from ovn_lb_provider.nbformat.filters import FilterFacts
from ovn_lb_provider.network.neutron_ports import Port
from ovn_lb_provider.network.topology import Nat, Topology
from ovn_lb_provider.plan.lost_vips import Holders


class ForeignPorts(enum.Enum):
    """What is done about monitored members whose port belongs to another project."""

    PROBE = enum.auto()
    KEEP = enum.auto()  # go on probing those that are probed already, and no others
    STOP = enum.auto()


@dataclass(frozen=True)
class Environment:
    """What OVN has around the load balancer, and the options that shape its rows."""

    # None: Neutron has not been asked where the VIP and the members are. Attachments then stay.
    topology: Topology | None = None
    floating_ips: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by VIP address
    member_nats: Mapping[tuple[str, str], Nat] = field(default_factory=dict)  # (subnet, address)
    hashes_ipv6: bool = False
    replies_by_gateway: bool = False  # also those of a backend to its own clients
    centralise_inherited: bool = False
    reject: bool | None = None  # ``reject_without_backends``. None: the rows stay as they are
    drain_timeout: float = 0
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True)
class Facts:
    # From Octavia, and only if the rows are not enough.
    graph: Balancer | None = None
    rebuild: bool = False  # start from the graph instead of the rows
    statuses: Report = field(default_factory=dict)

    environment: Environment = field(default_factory=Environment)
    now: float = 0  # in seconds since the epoch
    agent_runs: bool | None = None  # None: the plan does not depend on it, or is a dry run
    probe_results: ProbeResults | None = None
    down_hosts: DownHosts = field(default_factory=dict)
    project_id: str | None = None  # the load balancer's
    foreign_ports: ForeignPorts = ForeignPorts.KEEP
    filter: FilterFacts | None = None  # None: no ``allowed_cidrs`` are involved, or not read yet
    probers: Mapping[str, str] = field(default_factory=dict)  # the live ones' hosts, by id

    # Only the agent finds these out.
    short_of_probers: frozenset[str] = frozenset()  # subnets where a live prober has no port
    probed_by_owner: frozenset[Target] | None = None  # None: not known
    probe_restarts: Mapping[Target, Restart] | None = None  # None: not known
    vips_in_doubt: bool = False  # a VIP's port seems to have changed, and Neutron was not asked
    unusual_vips: frozenset[str] | None = None  # the switches whose ports the agent must follow

    # From Neutron. Other members' stored mappings are believed.
    looked_up: frozenset[str] = frozenset()  # member ids
    ports: Mapping[tuple[str, str], Port] = field(default_factory=dict)  # by subnet and address
    probe_ports: Mapping[str, Port] = field(default_factory=dict)  # by subnet
    refusals: Mapping[str, str] = field(default_factory=dict)  # why a subnet gets no probe port
    prober_ports: Mapping[tuple[str, str], Port] = field(default_factory=dict)  # (subnet, prober)
    prober_refusals: Mapping[str, str] = field(default_factory=dict)  # by subnet, as ``refusals``
    vip_holders: Holders = field(default_factory=dict)  # of the VIPs that were looked up
    owner_is_harmless: bool = True  # on the VIPs' network

    @property
    def all_refusals(self) -> list[str]:
        """The reasons why probe ports were not made, whether for OVN or for a prober."""
        return [*self.refusals.values(), *self.prober_refusals.values()]
