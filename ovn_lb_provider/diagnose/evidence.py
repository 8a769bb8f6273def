"""The facts from which ``show`` and ``list`` explain why something gets no traffic."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ovn_lb_provider.model.health import DownHosts, ProbeResults, Target, target_at
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Pool
from ovn_lb_provider.model.probers import Verdict
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.network.neutron_ports import Group, Port
from ovn_lb_provider.network.topology import Topology


@dataclass
class Evidence:
    """What OVN and Neutron say. None: the source was out of reach, so nothing is concluded."""

    client: str | None = None  # the address that the operator asks about
    rows: Rows | None = None
    topology: Topology | None = None
    ports: Mapping[tuple[str, str], Port] | None = None  # by subnet and address
    vip_ports: Mapping[str, Port | None] = field(default_factory=dict)  # by the VIP's address
    bound: frozenset[str] | None = None  # the ids of the ports that are bound to a host
    down_hosts: DownHosts = field(default_factory=dict)
    probe_results: ProbeResults | None = None
    groups: Mapping[str, Group] = field(default_factory=dict)  # security groups, if readable, by id
    foreign: frozenset[str] = frozenset()  # members not probed: their port is another project's
    probers: Mapping[str, str] | None = None  # the live ones' hosts, by id
    prober_ports: Mapping[tuple[str, str], Port] = field(default_factory=dict)  # (subnet, prober)
    # By member id, in the order of ``probers``.
    verdicts: Mapping[str, list[Verdict | None]] = field(default_factory=dict)

    def port(self, member: Member) -> Port | None:
        """Return the member's Neutron port, or None if it has none or Neutron was not asked."""
        return (self.ports or {}).get((member.subnet_id, member.ip))

    def target(self, pool: Pool, member: Member) -> Target | None:
        """Return the key of the member's probe result, or None if its port is not known."""
        port = self.port(member)
        return target_at(pool, member, port.id) if port else None
