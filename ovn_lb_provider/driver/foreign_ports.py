"""Refuses a call that would start to probe a port of another project.

OVN's probes pass every security group, so a member's status would tell what a neighbour hides.
"""

from functools import partial

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import refusals
from ovn_lb_provider.engine import Engine, gather, graphs
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.model.balancer import Balancer, Member, Pool, Protocol

_PATIENCE = 2  # seconds


def vet(engine: Engine, before: Balancer | None, after: Balancer) -> None:
    """Asks Neutron only about members that the call has probed in a new way.

    If Neutron does not answer, the call goes on, and the planner fails such a member instead. It
    cannot for an address that is probed already: OVN then probes any port number of that address.
    """
    if engine.probes_other_projects:
        return
    old = {_probe(pool, member) for pool, member in before.monitored_members()} if before else set()
    new = [member for pool, member in after.monitored_members() if _probe(pool, member) not in old]
    if not new:
        return
    mapped = {member.ip for member in before.members() if member.probe} if before else set()
    strict = any(member.ip in mapped for member in new)
    deadline = Deadline(engine.timing.request if strict else min(engine.timing.request, _PATIENCE))
    try:
        foreign = deadline.enforce("Neutron", partial(_foreign, engine, after, new))
    except Outage:
        if strict:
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
    engine: Engine, balancer: Balancer, members: list[Member], deadline: Deadline
) -> list[Member]:
    ports = gather.member_ports(engine.ports, members, deadline)
    project_id = graphs.project(engine, balancer, deadline)
    return [
        member
        for member in members
        if (port := ports.get((member.subnet_id, member.ip)))
        and not port.is_neutrons
        and port.project_id != project_id
    ]
