"""Finishing operations whose worker has died.

An operation that is alive ends, or writes to its load balancer's record, within its deadline. So a
load balancer whose record has stood still in ``PENDING_*`` for longer than that has been abandoned.
The time is counted from when this agent first saw the record, never from Octavia's clock.
"""

import time
from collections.abc import Hashable, Mapping

from oslo_log import log

from ovn_lb_provider import options
from ovn_lb_provider.agent.meter import Meter
from ovn_lb_provider.agent.tasks import Task, every
from ovn_lb_provider.clients.octavia import Stamp
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import Engine, repair, sync
from ovn_lb_provider.engine.patience import Journal
from ovn_lb_provider.engine.queue import Steps

LOG = log.getLogger(__name__)


class _Clocks:
    """How long each load balancer has been seen in the same state."""

    def __init__(self) -> None:
        self._since: dict[str, tuple[Hashable, float]] = {}

    def observe(self, states: Mapping[str, Hashable]) -> dict[str, float]:
        now = time.monotonic()
        self._since = {
            id: old if (old := self._since.get(id)) and old[0] == state else (state, now)
            for id, state in states.items()
        }
        return {id: now - since for id, (_, since) in self._since.items()}

    def restart(self, id: str) -> None:
        if seen := self._since.get(id):
            self._since[id] = seen[0], time.monotonic()


class Recovery:
    def __init__(self, engine: Engine, meter: Meter) -> None:
        self._meter = meter
        self._engine = engine
        self._balancers = _Clocks()
        self._children = _Clocks()
        self._pending: set[str] = set()
        self._lingering: set[str] = set()
        self._busy: set[str] = set()
        self._credentials_checked = False
        self._yields = 0

    def tasks(self) -> list[Task]:
        if not options.value(self._engine.conf, "recovery"):
            return []
        poll = self._engine.timing.poll
        return [
            every(poll, self._engine, "recovery", self._poll),
            every(
                poll * 6, self._engine, "the recovery of listeners and pools", self._poll_children
            ),
        ]

    def is_timing(self, id: str) -> bool:
        """Whether the load balancer has been pending in two polls running."""
        return id in self._lingering

    def _poll(self) -> None:
        engine = self._engine
        deadline = Deadline(engine.timing.work)
        if self._yields != engine.nb.times_contended:  # another agent may be in mid-recovery
            self._yields, self._balancers = engine.nb.times_contended, _Clocks()
        self._lingering = set()  # a failed poll must withhold nothing
        if not self._credentials_checked and not engine.octavia.sees_all_projects(deadline):
            LOG.error("Stuck load balancers will not be recovered: %s", sync.NARROW_CREDENTIALS)
        self._credentials_checked = True
        stamps = engine.octavia.pending(deadline)
        self._lingering, self._pending = self._pending & stamps.keys(), set(stamps)
        ages = self._balancers.observe(stamps)
        self._meter.oldest_pending = max(ages.values(), default=0)
        for id, age in ages.items():
            if age >= engine.timing.takeover:
                self._start(id, self._recover(id, stamps[id]))

    def _recover(self, id: str, stamp: Stamp) -> Steps[None]:
        with self._meter.work("recovery") as work:
            try:
                if (yield from repair.recover(self._engine, id, stamp)):
                    work.outcome = "done"
            finally:
                self._meter.recoveries[work.outcome] += 1
                self._balancers.restart(id)  # an unlock that went unanswered may yet arrive

    def _poll_children(self) -> None:
        """A lost report can leave a listener or a pool pending under an unlocked load balancer."""
        engine = self._engine
        pending = engine.octavia.pending_children(Deadline(engine.timing.work))
        for id, age in self._children.observe(pending).items():
            if age >= engine.timing.poll * 5 and id not in self._pending:
                self._start(id, self._settle_children(id))

    def _settle_children(self, id: str) -> Steps[None]:
        finding = yield from repair.Repair(self._engine, id, revive=False).run()
        if finding.differences:
            sync.log_finding(finding)

    def _start(self, id: str, job: Steps[None]) -> None:
        def guarded() -> Steps[None]:
            try:
                yield from job
            except Exception as error:
                Journal(id).failure("could not be recovered", error)
            finally:
                self._busy.discard(id)

        if id not in self._busy:
            self._busy.add(id)
            self._engine.queue.submit((id, "repair"), guarded())
