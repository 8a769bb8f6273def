"""Giving a load balancer's rows the ``allowed_cidrs`` that Octavia has, and nothing else.

Rows with an older list admit clients that the tenant has shut out. So this does not wait for a
pending call, asks Neutron nothing, and does not depend on ``[ovn] audit``.
"""

import contextlib

from ovn_lb_provider.engine import Engine, modes
from ovn_lb_provider.engine.reconcile import Overtaken, reconcile
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model.changes import SetCidrs
from ovn_lb_provider.plan.planner import Plan


def correct(engine: Engine, id: str) -> Plan | None:
    """Write the lists if they differ, and return the plan. None: Octavia has no such load balancer.

    The lists are fetched after the rows are read, and written only if those have not changed. So no
    later call is undone.
    """
    deadline = engine.deadline(engine.timing.agent_work)
    while True:
        deadline.allow(0)
        rows = engine.nb.read(id, deadline)
        if not (graph := engine.graphs.fetch(id, find_subnets=False)):
            return None
        with contextlib.suppress(Overtaken):
            done = reconcile(engine, id, SetCidrs.of(graph), modes.CIDRS, deadline, snapshot=rows)
            if done.writes:
                Logger(id).warning("%s (repaired)", "; ".join(done.differences()))
            return done
