"""Finishing the operations whose API worker has died.

* revision: a load balancer's provisioning status and ``updated_at`` in Octavia.
* age: for how long this agent has seen a pending load balancer unchanged, by its own clock.
* old: a load balancer that had been pending for long when this agent first saw it.
* lock: of all agents, only the one that holds this Northbound lock works.
* graph: the load balancer and all its children, as Octavia holds them.

A live worker of ours finishes, or changes the revision, within its deadline. So once the age is
greater than that, the operation has been abandoned, and the agent *takes it over*.

A worker of ovn-octavia-provider has no deadline, and needs about 0.4 s for each member. So the age
also starts again when objects come or go in OVN's rows, and a load balancer gets further time for
each of its members.

An old deletion is given up instead of finished, because its object has served ever since. Only
``updated_at`` tells what is old, and a health report would move it. So an agent that has just taken
the lock *withholds* the load balancers' own operating statuses until its first poll.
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

# Seconds after which a pending operation is old. A host that runs both the worker and the agent
# has time to reboot.
_RECENT = 15 * 60


class _Clocks:
    """How long each load balancer has been seen in the same state."""

    def __init__(self) -> None:
        self._since: dict[str, tuple[Hashable, float]] = {}

    def observe(self, states: Mapping[str, Hashable]) -> dict[str, float]:
        """Return, by id, for how many seconds each load balancer has been in its present state.

        A new or changed state starts at 0. Ids that ``states`` lacks are forgotten.
        """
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
        self._children = _Clocks()  # of pending listeners and pools
        self._members = _Clocks()  # of pending members and monitors
        self._leftovers = Leftovers(engine.octavia, engine.nb, engine.deadline)
        self._pending: set[str] = set()  # at the last poll
        self._withheld: set[str] = set()  # pending and old, or pending at the last two polls
        self._due_at: dict[str, float] = {}  # the age of the takeover, if members put it off
        self._polling = threading.Lock()
        self._busy: set[str] = set()  # have a job of ours queued or running
        self._credentials_checked = False
        self._times_contended = 0
        self._old: set[str] = set()
        self._has_polled = False
        self._first_poll: Deadline | None = None  # until when statuses wait for the first poll

    def is_timing(self, id: str) -> bool:
        """Whether health reports must withhold the load balancer's own operating status.

        Sending it would move ``updated_at``, which looks like progress and puts off the takeover.
        This is true of a load balancer that stays pending. Before the first poll it is true of all,
        for a limited time.
        """
        if not self._has_polled:
            return bool(self._first_poll and self._first_poll.left)
        return id in self._withheld

    def start_over(self) -> None:
        """Queue a first poll at once, if this agent now holds the lock and has not polled yet.

        Called when the lock is gained or lost. If another agent has held the lock meanwhile, it may
        be in the middle of a recovery, so all ages start again, with a new first poll.
        """
        engine = self._engine
        if not (self.enabled and engine.nb.has_lock):
            return
        if self._times_contended != engine.nb.times_contended:  # another agent had the lock
            self._times_contended, self._balancers = engine.nb.times_contended, _Clocks()
            self._has_polled, self._first_poll, self._pending = False, None, set()
        if not self._has_polled:
            self._first_poll = self._first_poll or engine.deadline(engine.timing.takeover)
            engine.queue.submit("recovery", self._poll_at_once, tag="first poll")

    def _poll_at_once(self) -> None:
        with contextlib.suppress(ProviderError):  # the periodic poll tries again, and logs
            self.poll()

    def poll(self) -> None:
        """Queue the recovery of each load balancer that has stayed pending for too long."""
        with self._polling:  # the first poll is not a periodic one, so two could overlap
            self._poll()

    def _poll(self) -> None:
        """List Octavia's pending load balancers, and queue a recovery of those whose age is due.

        It also notes which of them are old, and whose statuses must be withheld.
        """
        engine, deadline = self._engine, self._engine.deadline()
        try:
            self._check_credentials(deadline)
            revisions = engine.octavia.pending(deadline)
            # The first poll ends the withholding, and a list can be wrongly empty, so ask twice.
            if not self._has_polled:
                revisions |= engine.octavia.pending(deadline)
        except Exception as error:
            self._withheld = set()  # a failed poll must withhold nothing
            if not isinstance(error, Outage):
                self._first_poll = Deadline(0)
            raise
        self._old &= self._pending | revisions.keys()  # dropped only when two polls lack it
        self._old.update(
            id for id in revisions.keys() - self._pending if self._is_old(id, revisions[id])
        )
        self._withheld, self._pending = (
            (self._pending | self._old) & revisions.keys(),
            set(revisions),
        )
        self._has_polled = True
        ages = self._balancers.observe(
            {id: (revisions[id], self._objects_in_rows(id)) for id in revisions}
        )
        self._meter.oldest_pending = max(ages.values(), default=0)
        takeover = engine.timing.takeover
        self._due_at = {k: v for k, v in self._due_at.copy().items() if ages.get(k, 0) >= takeover}
        for id, age in ages.items():
            if age >= self._due_at.get(id, takeover):
                self._queue_once(id, "recovery", partial(self._recover, id, revisions[id], age))

    def _is_old(self, id: str, revision: Revision) -> bool:
        """Whether a load balancer that is first seen pending has been so for over ``_RECENT``.

        Also true if that cannot be known: health reports have stopped waiting for the first poll,
        and may have moved the load balancer's ``updated_at``.
        """
        if not self._has_polled and not self.is_timing(id):
            stored = decode(id, self._engine.nb.read(id)).balancer
            if stored and (stored.monitored or stored.lost_vips):
                return True
        return revision.age > _RECENT

    def poll_children(self) -> None:
        """Queue a repair of each load balancer whose listeners or pools stay in PENDING_UPDATE.

        A lost status report can leave them so, although the load balancer itself is no longer
        pending.
        """
        engine = self._engine
        pending = engine.octavia.pending_children(engine.deadline())
        # The list does not name the provider, but only ours have rows.
        ours = {id: each for id, each in pending.items() if engine.nb.read(id)}
        self._queue_child_repairs(self._children.observe(ours))

    def poll_members(self) -> None:
        """As ``poll_children``, for pending members and monitors, and other ``Leftovers``."""
        self._queue_child_repairs(self._members.observe(self._leftovers.find()))

    def _queue_child_repairs(self, ages: Mapping[str, float]) -> None:
        """Queue a repair of each load balancer whose children have been pending for five polls.

        By then a report that was on its way has arrived. ``ages`` has the seconds by load balancer
        id. A load balancer that is itself pending is left to ``poll``.
        """
        for id, age in ages.items():
            if age >= self._engine.timing.poll * 5 and id not in self._pending:
                self._queue_once(id, "settle", partial(self._repair_children, id))

    def _check_credentials(self, deadline: Deadline) -> None:
        """Log an error, once, if our credentials cannot list other projects' load balancers."""
        if not self._credentials_checked and not self._engine.octavia.sees_all_projects(deadline):
            LOG.error("Stuck load balancers will not be recovered: %s", sync.NARROW_CREDENTIALS)
        self._credentials_checked = True

    def _objects_in_rows(self, id: str) -> Hashable:
        """Return the set of objects in the load balancer's OVN rows, or None if it has no rows.

        A change of this set shows that a worker is still making progress.
        """
        stored = decode(id, self._engine.nb.read(id)).balancer
        return stored and frozenset(stored.refs())

    def _recover(self, id: str, revision: Revision, age: float) -> None:
        """Finish the load balancer's pending operation, and report its final statuses.

        Does nothing if the revision has changed, or if the load balancer's members earn it more
        time than ``age``. Octavia admits no call on a pending load balancer, so this can run like
        the worker's own operation.
        """
        engine, logger = self._engine, Logger(id)
        # Started before Octavia is asked, so that a process frozen after the answer does nothing.
        deadline = engine.deadline()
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
            self._balancers.restart(id)  # a final status that got no answer may yet take effect

    def _unfinished(self, id: str, revision: Revision) -> Replace | None:
        """Return the change that finishes whatever Octavia shows as pending in the load balancer.

        None if the load balancer is gone, or no longer has this revision. The change gives up an
        old deletion instead of finishing it.
        """
        engine = self._engine
        tree = engine.octavia.status_tree(id, engine.deadline())
        if not tree or tree.revision != revision:
            return None
        graph = engine.graphs.fetch(id)
        stored = decode(id, engine.nb.read(id))
        delete = id not in self._old
        return replacement(tree, graph, stored, Call.RECOVERY, delete=delete) if graph else None

    def _repair_children(self, id: str) -> None:
        """Repair the load balancer, which gives its pending children a final status."""
        finding = Repair(self._engine, id, REPAIR, self._engine.timing.agent_work).run()
        if finding.differences:
            finding.log()

    def _queue_once(self, id: str, tag: str, job: Callable[[], None]) -> None:
        """Queue the job, unless the load balancer already has one of ours queued or running.

        If the job fails, the error is logged and the load balancer's age starts again.
        """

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
