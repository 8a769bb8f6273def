"""Refuses ``allowed_cidrs`` that this cloud could not enforce, or that would cost it too much.

A *filtered* listener is one whose ``allowed_cidrs`` keep some client out.
"""

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import limits, refusals
from ovn_lb_provider.engine import Engine, gather
from ovn_lb_provider.model import cost
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.ovsdb import filter_rows, routers


def check(engine: Engine, before: Balancer | None, after: Balancer, rows: Rows) -> None:
    """Check a call that takes the load balancer from ``before`` to ``after``. Raises ``Outage``.

    A call passes unseen unless it gives some listener a new list. One that lowers the cost passes
    the limit. ``before`` is None in a creation.
    """
    old = {each.id: each.allowed_cidrs for each in before.filtered} if before else {}
    if all(old.get(each.id) == each.allowed_cidrs for each in after.filtered):
        return
    deadline = Deadline(engine.timing.request)
    places, enforceable = deadline.enforce("OVN", lambda left: _survey(engine, after, rows, left))
    # A list that is in place may always change: its listener is closed already.
    if not enforceable and any(each.id not in old for each in after.filtered):
        refusals.refuse(
            "OVN provider cannot enforce allowed_cidrs here, because of a setting of the cloud. "
            "Ask its operator, or filter clients in the members' security groups."
        )
    flows, limit = cost.filter_flows(after, places), engine.limits.max_filter_flows
    if flows > max(limit, cost.filter_flows(before, places) if before else 0):
        refusals.refuse(limits.sentence(cost.Excess("max_filter_flows", None, flows, limit)))


def _survey(engine: Engine, balancer: Balancer, rows: Rows, deadline: Deadline) -> tuple[int, bool]:
    """Return in how many places the filter would be, and whether it would hold there.

    The places are networks, routers and router ports.
    """
    nb = engine.nb
    nb.wait(deadline.left)
    view, members = nb.view(deadline), gather.subnet_ids(balancer.members())
    engine.subnets.by_id(members, deadline)  # so that their switches are known
    vips = filter(None, engine.places.of(balancer.vips, deadline).values())
    subnets = engine.subnets.switches(members) | dict(vips)
    near = routers.nearby(view, rows, subnets)
    names = {name for row in rows for name in row.routers}.union(*map(near.routers_on, subnets))
    ports = [each for each in near.interfaces if each.router in names]
    switches = {*subnets.values(), *(each.switch for each in ports if not each.gateway)}
    facts = filter_rows.read(nb, view, balancer.id, names).facts
    holds = not (facts.translates or facts.with_foreign_policy & names)
    return len(switches) + len(names) + len(ports), holds
