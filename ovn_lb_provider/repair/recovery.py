"""Finishing operations whose worker has died.

One of ours that is alive ends, or writes to its load balancer's record, within its deadline. So a
load balancer that has stood still in ``PENDING_*`` for longer than that has been abandoned. The
time is counted from when this agent first saw it so, never from Octavia's clock.

ovn-octavia-provider has no deadline, and needs about 0.4 s for each member. So in case the worker
is one of its, objects that come or go in the rows are a sign of life too, and a load balancer gets
further time for each of its members.

Only for a deletion does Octavia's clock count. One that was asked for long before any agent saw it
is given up, because its object has served ever since. A health report would move that clock, so an
agent that has just taken the lock holds back the load balancers' own statuses until it has looked.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from functools import partial

from oslo_log import log

from ovn_lb_provider import settings
from ovn_lb_provider.clients.octavia import Revision
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import Engine, modes
from ovn_lb_provider.engine.meter import Meter
from ovn_lb_provider.engine.reconcile import operate
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import Replace
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.repair import sync
from ovn_lb_provider.repair.balancer import REPAIR, Repair
from ovn_lb_provider.repair.leftovers import Leftovers
from ovn_lb_provider.repair.replacement import replacement
from ovn_lb_provider.retry import retry

LOG = log.getLogger(__name__)

_RECENT = 15 * 60  # seconds; time enough for the host of both a worker and the agent to reboot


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
        self.enabled = bool(settings.value(engine.conf, "recovery"))
        self._meter = meter
        self._engine = engine
        self._balancers = _Clocks()
        self._children = _Clocks()
        self._members = _Clocks()
        self._leftovers = Leftovers(engine.octavia, engine.deadline)
        self._pending: set[str] = set()
        self._lingering: set[str] = set()
        self._due_at: dict[str, float] = {}  # the age, for those that were found to be large
        self._polling = threading.Lock()
        self._busy: set[str] = set()
        self._credentials_checked = False
        self._times_contended = 0
        self._old: set[str] = set()  # were pending long before this agent saw them
        self._has_polled = False
        self._first_poll: Deadline | None = None  # until when statuses wait for it

    def is_timing(self, id: str) -> bool:
        """Whether the load balancer's own status must be held back, as it would move a clock."""
        if not self._has_polled:
            return bool(self._first_poll and self._first_poll.left)
        return id in self._lingering

    def start_over(self) -> None:
        """The lock has come or gone."""
        engine = self._engine
        if not (self.enabled and engine.nb.has_lock):
            return
        if self._times_contended != engine.nb.times_contended:  # another may be in mid-recovery
            self._times_contended, self._balancers = engine.nb.times_contended, _Clocks()
            self._has_polled, self._first_poll, self._pending = False, None, set()
        if not self._has_polled:
            self._first_poll = self._first_poll or engine.deadline(engine.timing.takeover)
            engine.queue.submit("recovery", self._poll_at_once, tag="first poll")

    def _poll_at_once(self) -> None:
        with contextlib.suppress(ProviderError):  # the periodic poll tries again, and logs
            self.poll()

    def poll(self) -> None:
        with self._polling:  # the first poll runs outside the schedule
            self._poll()

    def _poll(self) -> None:
        engine, deadline = self._engine, self._engine.deadline()
        try:
            self._check_credentials(deadline)
            revisions = engine.octavia.pending(deadline)
            if not self._has_polled:  # nothing can confirm these lists, and much depends on them
                revisions |= engine.octavia.pending(deadline)
        except Exception as error:
            self._lingering = set()  # a failed poll must withhold nothing
            if not isinstance(error, Outage):
                self._first_poll = Deadline(0)
            raise
        self._old &= self._pending | revisions.keys()  # one empty list is not believed
        self._old.update(
            id for id in revisions.keys() - self._pending if self._is_old(id, revisions[id])
        )
        self._lingering, self._pending = (
            (self._pending | self._old) & revisions.keys(),
            set(revisions),
        )
        self._has_polled = True
        ages = self._balancers.observe({id: (revisions[id], self._objects(id)) for id in revisions})
        self._meter.oldest_pending = max(ages.values(), default=0)
        takeover = engine.timing.takeover
        self._due_at = {k: v for k, v in self._due_at.copy().items() if ages.get(k, 0) >= takeover}
        for id, age in ages.items():
            if age >= self._due_at.get(id, takeover):
                self._start(id, "recovery", partial(self._recover, id, revisions[id], age))

    def _is_old(self, id: str, revision: Revision) -> bool:
        """Also true if its age is unknown, because our own reports may have moved its clock."""
        if not self._has_polled and not self.is_timing(id):
            stored = decode(id, self._engine.nb.read(id)).balancer
            if stored and (stored.monitored or stored.lost_vips):
                return True
        return revision.age > _RECENT

    def poll_children(self) -> None:
        """A lost report can leave a listener or a pool pending under an unlocked load balancer."""
        engine = self._engine
        pending = engine.octavia.pending_children(engine.deadline())
        # The list does not name the provider, but only ours have rows.
        ours = {id: each for id, each in pending.items() if engine.nb.read(id)}
        self._settle(self._children.observe(ours))

    def poll_members(self) -> None:
        self._settle(self._members.observe(self._leftovers.find()))

    def _settle(self, ages: Mapping[str, float]) -> None:
        for id, age in ages.items():
            if age >= self._engine.timing.poll * 5 and id not in self._pending:
                self._start(id, "settle", partial(self._settle_children, id))

    def _check_credentials(self, deadline: Deadline) -> None:
        if not self._credentials_checked and not self._engine.octavia.sees_all_projects(deadline):
            LOG.error("Stuck load balancers will not be recovered: %s", sync.NARROW_CREDENTIALS)
        self._credentials_checked = True

    def _objects(self, id: str) -> Hashable:
        stored = decode(id, self._engine.nb.read(id)).balancer
        return stored and frozenset(stored.refs())

    def _recover(self, id: str, revision: Revision, age: float) -> None:
        """Nobody else can start a call on it, so this is an ordinary operation."""
        engine, logger = self._engine, Logger(id)
        deadline = engine.deadline()  # started before the question, in case we are frozen after it
        if not (change := retry(partial(self._unfinished, id, revision), deadline, logger)):
            return
        members = sum(1 for _ in change.graph.members())
        if age < (due_at := engine.timing.takeover + members * engine.timing.per_member):
            self._due_at[id] = due_at
            return
        logger.warning("taking over an operation that was left %s", revision.provisioning)
        for ref in sorted(change.abandoned):
            logger.warning("the deletion of %s is too old to finish, so it stays, in ERROR", ref)
        with self._meter.work("recovery") as work:
            if operate(engine, id, change, modes.RECOVERY, deadline, logger):
                work.outcome = "done"
                self._old.discard(id)
            self._meter.recoveries[work.outcome] += 1
            self._balancers.restart(id)  # an unlock that went unanswered may yet arrive

    def _unfinished(self, id: str, revision: Revision) -> Replace | None:
        engine = self._engine
        tree = engine.octavia.status_tree(id, engine.deadline())
        if not tree or tree.revision != revision:
            return None
        graph = engine.graphs.fetch(id)
        stored = decode(id, engine.nb.read(id))
        delete = id not in self._old
        return replacement(tree, graph, stored, Call.RECOVERY, delete=delete) if graph else None

    def _settle_children(self, id: str) -> None:
        finding = Repair(self._engine, id, REPAIR, self._engine.timing.look).run()
        if finding.differences:
            finding.log()

    def _start(self, id: str, tag: str, job: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                job()
            except Exception as error:
                Logger(id).failure("could not be recovered", error)
                self._balancers.restart(id)
            finally:
                self._busy.discard(id)

        if id not in self._busy:
            self._busy.add(id)
            self._engine.queue.submit(id, guarded, tag=tag)
