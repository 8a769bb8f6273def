"""Refuses a call that would start to probe a port of another project.

OVN's probes pass every security group, so a member's status would tell what a neighbour hides.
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


def vet(
    lookup: PortLookup,
    places: VipPlaces,
    graphs: Graphs,
    timeout: float,
    before: Balancer | None,
    after: Balancer,
) -> None:
    """Asks Neutron only about members that the call has probed in a new way.

    If Neutron does not answer, the call goes on, and the planner fails such a member instead. It
    cannot for an address that is probed already: OVN then probes any port number of that address.
    """
    old = {_probe(pool, member) for pool, member in before.monitored_members()} if before else set()
    new = [member for pool, member in after.monitored_members() if _probe(pool, member) not in old]
    if not new:
        return
    # Rows map an address to a port whatever its subnet, so a new member can inherit that port.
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


def _probe(pool: Pool, member: Member) -> tuple[str, str, tuple[str, int], Protocol]:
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
    """The members whose own port, or the port that ``mapped`` has for the address, is foreign."""
    ports = gather.member_ports(lookup, members, deadline)
    owners = places.port_projects(set(mapped.values()), deadline)
    allowed = {None, graphs.project(balancer, deadline)}

    def projects(member: Member) -> set[str | None]:
        port = ports.get((member.subnet_id, member.ip))
        own = port.project_id if port and not port.is_neutrons else None
        return {own, owners.get(mapped.get(member.ip, ""))}

    return [member for member in members if projects(member) - allowed]
