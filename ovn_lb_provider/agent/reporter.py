"""Reporting health to Octavia: operating statuses only, and many load balancers in one message.

* urgent statuses: those that the agent's own reconcile has just changed. They are sent at once.
* acknowledged statuses: those that Octavia is known to show.
* routine report: all of a load balancer's statuses that differ from the acknowledged ones. It is
  sent only when no urgent status is waiting.
* followed: a load balancer that gets routine reports.
* lock: of all agents, only the one that holds this Northbound lock reports.

Statuses are read from OVN's rows just before they are sent.

The process that changes a load balancer's rows reports the result itself. With several Galera
writers, repeating that report could abort the tenant's next API call. So after a change the routine
report is *postponed*, and the agent first fetches what Octavia shows. An agent that has just taken
the lock fetches that too.
"""

import threading
import time
from collections.abc import Callable, Iterable
from functools import partial

from oslo_log import log

from ovn_lb_provider.agent.records import Records
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Balancer, Kind, Operating, Ref
from ovn_lb_provider.model.status import Report, Status
from ovn_lb_provider.nbformat.decode import decode

LOG = log.getLogger(__name__)

Statuses = dict[Ref, Operating]

_MOST_STATUSES = 1000  # a message takes no further load balancer once it has this many
_LINGER = 0.02  # seconds in which more statuses can join a message
_RETRY = 1  # seconds


def _health(balancer: Balancer) -> Statuses:
    """Return the operating statuses of the load balancer and its children, as the rows give them.

    Monitors are left out, because rows that ovn-octavia-provider wrote do not show whether a
    monitor is disabled.
    """
    return {r: s for r, s in status.measured(balancer).items() if r.kind is not Kind.MONITOR}


def _changes_by_itself(balancer: Balancer | None) -> bool:
    """Whether statuses can change without an API call: there is a monitor, or a VIP lost its port.

    Any other load balancer's statuses change only in API calls, which report them.
    """
    return bool(balancer and (balancer.monitored or balancer.lost_vips))


class Reporter:
    def __init__(self, engine: Engine, records: Records, is_timing: Callable[[str], bool]) -> None:
        """``is_timing(id)`` is true while recovery needs a load balancer's own status withheld."""
        self._engine = engine
        self._records = records
        self._must_withhold = is_timing
        self._changed = threading.Condition()
        self._acknowledged: dict[str, Statuses] = {}
        # The two queues, by load balancer and in order of arrival. The values are the objects
        # whose status must be sent even if it was acknowledged.
        self._urgent: dict[str, set[Ref]] = {}
        self._routine: dict[str, set[Ref]] = {}
        self._postponed: dict[str, float] = {}  # by load balancer, until when
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ovn-reporter", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        with self._changed:
            self._changed.notify()
        if self._thread.is_alive():
            self._thread.join(2)

    def forget(self) -> None:
        """Forget the acknowledged statuses, since another agent may have reported meanwhile."""
        self._acknowledged = {}

    def postpone(self, ids: Iterable[str]) -> None:
        """Put off the routine reports of these load balancers, whose rows have just changed.

        The process that changed the rows gets time to report the result itself.
        """
        with self._changed:
            for id in ids:
                self._routine.pop(id, None)
                self._postponed[id] = time.monotonic() + self._engine.timing.poll
                self._queue_fetch(id)

    def _queue_fetch(self, id: str) -> None:
        """Queue ``_fetch_shown`` for the moment when the load balancer's postponement ends."""
        job, delay = partial(self._fetch_shown, id), self._postponed[id] - time.monotonic()
        self._engine.queue.submit(("statuses", id), job, delay=delay, tag="statuses")

    def _fetch_shown(self, id: str) -> None:
        """End a postponement: fetch the statuses that Octavia shows, and queue a routine report.

        The fetched statuses become the acknowledged ones. If the fetch fails, none count as
        acknowledged, so all are sent. While the load balancer is pending in Octavia, the report is
        postponed again.
        """
        if id not in self._postponed:
            return
        engine, now = self._engine, time.monotonic()
        shown: Statuses | None = None
        pending = False
        try:
            due = self._postponed[id] <= now and engine.nb.has_lock
            if due and self._is_followed(id, decode(id, engine.nb.read(id)).balancer):
                shown = {}
                if tree := engine.octavia.status_tree(id, engine.request_deadline()):
                    shown = {
                        r: each.operating for r, each in tree.statuses.items() if each.operating
                    }
                    pending = tree.revision.provisioning.pending
                    self._records.confirm([id])
        except Exception as error:
            LOG.debug("Repeating all statuses of load balancer %s: %s", id, error)
        with self._changed:
            if pending:
                self._postponed[id] = now + engine.timing.poll
            if self._postponed[id] > now:
                self._queue_fetch(id)
                return
            del self._postponed[id]
            if shown is not None:
                self._acknowledged[id] = shown
            self._routine[id] = set()
            self._changed.notify()

    def offer(self, id: str, stored: Balancer | None, after: Balancer | None) -> None:
        """Queue the reports that follow from one of the agent's reconciles.

        ``stored`` and ``after`` are the load balancer before and after it, or None if it has no
        rows. Statuses that differ between them are urgent. A followed load balancer also gets a
        routine report; if nothing is acknowledged for it yet, Octavia's statuses are fetched first.
        """
        now = _health(after) if after else {}
        was = _health(stored) if stored and stored != after else now
        # These are sent even if acknowledged: an API worker may since have reported the stored one.
        moved = {ref for ref in now if was.get(ref) != now[ref]}
        with self._changed:
            if moved:
                self._urgent.setdefault(id, set()).update(moved)
            if id not in self._postponed and self._is_followed(id, after):
                if id in self._acknowledged:
                    self._routine[id] = set()
                else:
                    self._postponed[id] = time.monotonic()
                    self._queue_fetch(id)
            self._changed.notify()

    def _is_followed(self, id: str, balancer: Balancer | None) -> bool:
        """Whether the load balancer gets routine reports.

        It does if its statuses can change without an API call, or if some are still recorded as
        acknowledged.
        """
        return id in self._acknowledged or _changes_by_itself(balancer)

    def _run(self) -> None:
        """The reporter's thread: send a message whenever statuses are waiting, until ``close``.

        Statuses that could not be sent, or were withheld, are queued again after a pause. A lasting
        failure is logged once.
        """
        failing = False
        unfinished: dict[str, set[Ref]] = {}
        while not self._closed.is_set():
            with self._changed:
                self._changed.wait_for(
                    lambda: self._urgent or self._routine or self._closed.is_set(),
                    _RETRY if unfinished else None,
                )
                for id in list(unfinished):
                    self._urgent.setdefault(id, set()).update(unfinished.pop(id))
                    if id not in self._postponed:
                        self._routine[id] = set()
            self._closed.wait(_RETRY if failing else _LINGER)
            try:
                self._report(unfinished)
                failing = False
            except Exception as error:
                if not failing and self._engine.nb.has_lock:
                    unforeseen = not isinstance(error, Outage)
                    LOG.warning("Cannot report health for now: %s", error, exc_info=unforeseen)
                failing = True

    def _report(self, unfinished: dict[str, set[Ref]]) -> None:
        """Send one message, of urgent statuses or else of routine ones, and note them as shown.

        ``unfinished`` is left with what must be tried again: the withheld statuses or, if this
        raises, all that was taken from the queues. Load balancers that Octavia has no record of are
        skipped.
        """
        acknowledged = self._acknowledged
        message: Report = {}
        will_show: dict[str, Statuses | None] = {}  # None: stop following the load balancer
        withheld: dict[str, set[Ref]] = {}
        for waiting in (self._urgent, self._routine):
            while len(message) < _MOST_STATUSES and (id := self._take(waiting, unfinished)):
                balancer = decode(id, self._engine.nb.read(id)).balancer
                now = _health(balancer) if balancer else {}
                routine = waiting is self._routine and self._is_followed(id, balancer)
                shown = acknowledged.setdefault(id, {}) if routine else acknowledged.get(id, {})
                to_send = {
                    ref: each
                    for ref, each in now.items()
                    if ref in unfinished[id] or (routine and shown.get(ref) != each)
                }
                if to_send and not self._records.exists(id):
                    will_show[id] = None
                    continue
                # The load balancer's own status would move its ``updated_at``, which recovery
                # takes for progress of a pending operation.
                if (own := Ref(Kind.BALANCER, id)) in to_send and self._must_withhold(id):
                    del to_send[own]
                    withheld[id] = {own}
                message |= {ref: Status(None, each) for ref, each in to_send.items()}
                followed = to_send or _changes_by_itself(balancer)
                if routine or to_send:
                    will_show[id] = (now if routine else shown | to_send) if followed else None
            if message:
                break
        self._engine.sender.send(dict(message), LOG.debug)
        for id, statuses in will_show.items():
            if statuses is None:
                acknowledged.pop(id, None)
            else:
                acknowledged[id] = statuses
        unfinished.clear()
        unfinished.update(withheld)

    def _take(self, waiting: dict[str, set[Ref]], taken: dict[str, set[Ref]]) -> str | None:
        """Move the first load balancer from ``waiting`` to ``taken``, and return its id.

        None if no load balancer is waiting. An agent without the lock empties ``waiting`` instead.
        """
        with self._changed:
            if not self._engine.nb.has_lock:
                waiting.clear()  # the next lock holder reconciles every load balancer
            if id := next(iter(waiting), None):
                taken.setdefault(id, set()).update(waiting.pop(id))
            return id
