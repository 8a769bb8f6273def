"""Refuses a call that would start to probe a *foreign* port: a Neutron port of another project.

* graph: the load balancer and all its children, as Octavia holds them.

OVN's probes pass every security group, so a member's status would reveal what the other project
hides. A *mapping* is the entry in OVN's ``ip_port_mappings`` that says at which port an address is
probed.
"""

from collections.abc import Mapping
from functools import partial

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import refusals
from ovn_lb_provider.engine import gather
from ovn_lb_provider.engine.graphs import Graphs
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.model.balancer import Balancer, Member, Pool, Protocol
from ovn_lb_provider.ports.lookup import PortLookup
from ovn_lb_provider.ports.places import VipPlaces

_PATIENCE = 2  # seconds


def refuse_probing(
    lookup: PortLookup,
    places: VipPlaces,
    graphs: Graphs,
    timeout: float,
    before: Balancer | None,
    after: Balancer,
) -> None:
    """Refuse the call if it newly probes a member whose port is foreign.

    ``before`` and ``after`` are the load balancer without and with the call. Neutron is asked only
    about members that are probed in a new way.

    If Neutron does not answer, the call goes on, and the planner later puts such a member in ERROR.
    The exception is an address that already has a mapping: OVN would probe any port number there
    whatever the planner does, so the outage is raised.
    """
    old = (
        {_probe_key(pool, member) for pool, member in before.monitored_members()}
        if before
        else set()
    )
    new = [
        member for pool, member in after.monitored_members() if _probe_key(pool, member) not in old
    ]
    if not new:
        return
    # A mapping is by address alone, whatever the subnet, so a new member can inherit its port.
    probes = {m.ip: m.probe for m in before.members() if m.probe} if before else {}
    mapped = {member.ip: probes[member.ip].port_id for member in new if member.ip in probes}
    deadline = Deadline(timeout if mapped else min(timeout, _PATIENCE))
    try:
        foreign = deadline.enforce(
            "Neutron", partial(_foreign, lookup, places, graphs, after, new, mapped)
        )
    except Outage:
        if mapped:
            raise
        return
    if foreign:
        refusals.refuse(
            f"OVN provider does not probe {foreign[0].address}, whose port belongs to another "
            "project. Use a pool without a health monitor, or ask the cloud's operator for "
            "[ovn] probe_other_projects."
        )


def _probe_key(pool: Pool, member: Member) -> tuple[str, str, tuple[str, int], Protocol]:
    """Return all that decides how the member is probed, for telling whether a call changes that."""
    return member.subnet_id, member.ip, member.target, pool.probe_protocol


def _foreign(
    lookup: PortLookup,
    places: VipPlaces,
    graphs: Graphs,
    balancer: Balancer,
    members: list[Member],
    mapped: Mapping[str, str],
    deadline: Deadline,
) -> list[Member]:
    """Return the members whose own port is foreign, or whose address is mapped to a foreign port.

    ``mapped`` has port ids by address. A port that Neutron itself uses, such as a router's, does
    not count as a member's own.
    """
    ports = gather.member_ports(lookup, members, deadline)
    owners = places.port_projects(set(mapped.values()), deadline)
    allowed = {None, graphs.project(balancer, deadline)}

    def projects(member: Member) -> set[str | None]:
        port = ports.get((member.subnet_id, member.ip))
        own = port.project_id if port and not port.is_neutrons else None
        return {own, owners.get(mapped.get(member.ip, ""))}

    return [member for member in members if projects(member) - allowed]
