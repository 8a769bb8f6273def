"""An operation that Octavia has locked a load balancer for.

Whatever happens on the path, it ends here in one report that settles every pending object, and in
one log line. Only if that report cannot be delivered is the load balancer left to the agent.
"""

import time

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import delivery, vip_ports
from ovn_lb_provider.engine.core import Engine
from ovn_lb_provider.engine.path import Outlook, Passage, Plan, every_member
from ovn_lb_provider.engine.patience import Journal, patiently
from ovn_lb_provider.engine.queue import Steps
from ovn_lb_provider.engine.tidy import tidy
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.layout.backends import CROWDED
from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Balancer, Kind, Operating
from ovn_lb_provider.model.changes import Action, Change, Resync
from ovn_lb_provider.model.status import Report


class Operation:
    def __init__(self, engine: Engine, id: str, change: Change, journal: Journal) -> None:
        """The clock starts here, since the agent's may be running while we wait in the queue."""
        self._engine = engine
        self._id = id
        self._journal = journal
        self._began = time.monotonic()
        self._work = Deadline(engine.timing.work)
        self._report = Deadline(engine.timing.report)
        self._passage = Passage(engine, id, change, self._work)

    def run(self) -> Steps[bool]:
        """Returns whether the change was made and Octavia knows it."""
        what = str(self._passage.change)
        failure: Exception | None = None
        try:
            try:
                report, view = yield from self._attempt()
            except Exception as error:
                # A recovery can be tried again, which is better than blaming the user's objects.
                if isinstance(error, Outage) and self._passage.change.action is Action.RECOVER:
                    raise
                failure = error
                report, view = yield from self._give_up()
            yield from self._deliver(report, view)
        except Exception as error:
            if failure:
                self._journal.failure(f"{what} failed", failure)
            self._journal.failure(
                f"{what} is left to the agent's recovery after {self._took}", error
            )
            return False
        if failure:
            self._journal.failure(f"{what} failed after {self._took}", failure)
            return False
        self._journal.info("%s done in %s", what, self._took)
        if view and view.monitored:
            delivery.keep_true(self._engine, self._id, report, self._journal)
        return True

    def _attempt(self) -> Steps[tuple[Report, Balancer | None]]:
        passage = self._passage
        plan = yield from patiently(self._write, self._work, self._journal)
        first = passage.first or plan
        self._warn_of_crowds(plan)
        yield from tidy(self._engine, first, plan, self._work, self._journal)
        return status.success(
            self._id, passage.change, first.before, plan.after, plan.graph
        ), plan.after

    def _write(self) -> Plan:
        passage = self._passage
        if not isinstance(passage.change, Resync):
            return passage.write()
        if graph := passage.graph():
            vip_ports.require(self._engine, graph, self._work)
        return passage.write(Outlook(recheck=every_member))

    def _give_up(self) -> Steps[tuple[Report, Balancer | None]]:
        """The rows may be out of reach, so Octavia is asked what it has marked pending."""
        passage, change = self._passage, self._passage.change
        graph = None
        if change.pool_id:
            graph = yield from patiently(passage.graph, self._report, self._journal)
            change = change.knowing(graph) if graph else change
        stored = passage.first.stored.balancer if passage.first else passage.stored
        return status.failure(self._id, change, stored, graph), stored

    def _deliver(self, report: Report, view: Balancer | None) -> Steps[None]:
        change = self._passage.change
        own = next(each for ref, each in report.items() if ref.kind is Kind.BALANCER)
        alive: Operating | None = own.operating or (
            status.operating(view)[view.ref] if view else None
        )
        size = sum(1 for _ in view.refs()) if view else 0
        return delivery.deliver(
            self._engine,
            self._id,
            report,
            self._report,
            self._journal,
            size=size,
            alive=alive,
            barrier=status.can_outrun_commit(change),
            new=frozenset(change.subjects() if change.action is Action.CREATE else ()),
        )

    def _warn_of_crowds(self, plan: Plan) -> None:
        def largest(balancer: Balancer | None) -> int:
            return (
                max((len(p.members) for p in balancer.pools.values()), default=0) if balancer else 0
            )

        if largest(plan.after) >= CROWDED > largest(plan.stored.balancer):
            self._journal.warning(
                "a pool has %d members; from about 1,000, a dump of groups can crash ovs-vswitchd",
                largest(plan.after),
            )

    @property
    def _took(self) -> str:
        return f"{time.monotonic() - self._began:.3f} s"
