"""All that a plan may know, besides the rows and the change."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from ovn_lb_provider.layout.lost_vips import Holders
from ovn_lb_provider.layout.ports import Port
from ovn_lb_provider.layout.surroundings import Surroundings
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.health import Stranded, Target, Verdicts
from ovn_lb_provider.model.status import Report


class ForeignPorts(enum.Enum):
    """What is done about monitored members whose port belongs to another project."""

    PROBE = enum.auto()
    KEEP = enum.auto()  # go on probing those that are probed already, and no others
    STOP = enum.auto()


@dataclass(frozen=True)
class Facts:
    # From Octavia, and only if the rows are not enough.
    graph: Balancer | None = None
    rebuild: bool = False  # start from the graph instead of the rows
    statuses: Report = field(default_factory=dict)

    around: Surroundings = field(default_factory=Surroundings)
    verdicts: Verdicts | None = None
    stranded: Stranded = field(default_factory=dict)
    project_id: str | None = None  # the load balancer's
    foreign_ports: ForeignPorts = ForeignPorts.KEEP

    # Only the agent finds these out.
    probed_by_owner: frozenset[Target] | None = None  # None: not known
    vips_in_doubt: bool = False  # a VIP's port seems to have changed, and Neutron was not asked
    unusual_vips: frozenset[str] | None = None  # the switches whose ports the agent must follow

    # From Neutron. Other members' stored mappings are believed.
    looked_up: frozenset[str] = frozenset()  # member ids
    ports: Mapping[tuple[str, str], Port] = field(default_factory=dict)  # by subnet and address
    probe_ports: Mapping[str, Port] = field(default_factory=dict)  # by subnet
    refusals: Mapping[str, str] = field(default_factory=dict)  # why a subnet gets no probe port
    vip_holders: Holders = field(default_factory=dict)  # of the VIPs that were looked up
    owner_is_harmless: bool = True  # on the VIPs' network
