"""Refuses a call that would start to probe a Neutron port that must not be probed.

* A *foreign* port belongs to another project. OVN's probes pass every security group, so a member's
  status would reveal what that project hides.
* A bare-metal port gets no probe from OVN, so its member would stop serving.

The same ports are closed to the *probers*, which send HTTP and similar probes, and no option opens
a foreign one to them.

A *mapping* is the entry in OVN's ``ip_port_mappings`` that says at which port an address is probed.
"""

from collections.abc import Mapping
from functools import partial

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import refusals
from ovn_lb_provider.engine import Engine, gather
from ovn_lb_provider.engine.graphs import Graphs
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Pool, Protocol
from ovn_lb_provider.network.neutron_ports import Port
from ovn_lb_provider.ports.places import VipPlaces

_PATIENCE = 2  # seconds


def check(
    engine: Engine, before: Balancer | None, after: Balancer, *, has_read_ovn: bool = True
) -> None:
    """Refuse the call if it newly probes a member whose port is bare metal, or foreign.

    ``before`` and ``after`` are the load balancer without and with the call. Neutron is asked only
    about members that are probed in a new way. The operator may allow foreign ports.

    If Neutron does not answer, the call goes on, and such a member shows ERROR. The exception is an
    address that already has a mapping and may be foreign: OVN would probe any port number there
    whatever the planner does, so the outage is raised. That is done too if the address may have a
    mapping, and ``before`` cannot tell because OVN has not been read.
    """
    old = (
        {_probe_key(pool, member) for pool, member in before.monitored_members()}
        if before
        else set()
    )
    added = [
        (x, member) for x, member in after.monitored_members() if _probe_key(x, member) not in old
    ]
    if not added:
        return
    new = [member for _, member in added]
    by_prober = [member for pool, member in added if pool.by_prober]
    guarded = by_prober if engine.probes_other_projects else new
    # A mapping is by address alone, whatever the subnet, so a new member can inherit its port.
    probes = (
        {m.ip: m.probe for m in before.members() if m.probe and m.probe.source} if before else {}
    )
    mapped = {
        m.ip: probes[m.ip].port_id for pool, m in added if m.ip in probes and not pool.by_prober
    }
    if engine.probes_other_projects:
        mapped = {}
    elif not has_read_ovn and {ip for _, ip, *_ in old} & {member.ip for member in new}:
        raise Outage("the Northbound database did not tell at which port an address is probed")
    deadline = Deadline(engine.timing.request if mapped else min(engine.timing.request, _PATIENCE))
    foreign: list[Member] = []
    try:
        ports = deadline.enforce("Neutron", partial(gather.member_ports, engine.ports, new))
        if guarded:
            ask = partial(_foreign, engine.places, engine.graphs, after, guarded, ports, mapped)
            foreign = deadline.enforce("Neutron", ask)
    except Outage:
        if mapped:
            raise
        return
    if foreign:
        option = ", or ask the cloud's operator for [ovn] probe_other_projects"
        option = "" if foreign[0] in by_prober else option
        refusals.refuse(
            f"OVN provider does not probe {foreign[0].address}, whose port belongs to another "
            f"project. Use a pool without a health monitor{option}."
        )
    for member in new:
        if (port := ports.get((member.subnet_id, member.ip))) and port.bare_metal:
            refusals.refuse(
                f"OVN provider cannot probe {member.address}, which is a bare-metal port. Use a "
                "pool without a health monitor."
            )


def _probe_key(pool: Pool, member: Member) -> tuple[str, str, tuple[str, int], Protocol, bool]:
    """Return all that decides how the member is probed, for telling whether a call changes that."""
    return member.subnet_id, member.ip, member.target, pool.probe_protocol, pool.by_prober


def _foreign(
    places: VipPlaces,
    graphs: Graphs,
    balancer: Balancer,
    members: list[Member],
    ports: Mapping[tuple[str, str], Port],
    mapped: Mapping[str, str],
    deadline: Deadline,
) -> list[Member]:
    """Return the members whose own port is foreign, or whose address is mapped to a foreign port.

    ``ports`` has the members' ports, and ``mapped`` port ids by address. A port that Neutron itself
    uses, such as a router's, does not count as a member's own.
    """
    owners = places.port_projects(set(mapped.values()), deadline)
    allowed = {None, graphs.project(balancer, deadline)}

    def projects(member: Member) -> set[str | None]:
        port = ports.get((member.subnet_id, member.ip))
        own = port.project_id if port and not port.is_neutrons else None
        return {own, owners.get(mapped.get(member.ip, ""))}

    return [member for member in members if projects(member) - allowed]
