"""Reporting health to Octavia: operating statuses only, read from the rows just before sending.

* urgent statuses: those that the agent's own reconcile has just changed. They are sent at once.
* routine report: all of a load balancer's statuses that differ from those that Octavia is known to
  show, the *acknowledged* ones. See ``shown``.
* lock: of all agents, only the one that holds this Northbound lock reports.

Octavia cannot write a load balancer's status during an API call on it, which may take many seconds.
So each load balancer gets a message of its own, and several messages are under way at once. But the
driver agent forks for each. So when many load balancers wait, as after a host has died, a message
carries several: those of one project, unless many projects wait too.
"""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from oslo_log import log

from ovn_lb_provider.agent.shown import Shown, Statuses, changes_by_itself, health
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.refs import Kind, Ref
from ovn_lb_provider.model.status import Report, Status
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.repair.records import Records

LOG = log.getLogger(__name__)

_MANY = 8  # load balancers, or projects, that wait
_MOST_STATUSES = 200  # a message takes no further load balancer once it has this many
_RETRY = 1  # seconds


@dataclass
class _Due:
    """What is to be reported of one load balancer."""

    urgent: set[Ref] = field(default_factory=set)  # sent even if acknowledged
    routine: bool = False
    not_before: float = 0  # a monotonic time
    most: int = _MOST_STATUSES  # the most load balancers in its message


class Reporter:
    def __init__(
        self, engine: Engine, records: Records, shown: Shown, is_timing: Callable[[str], bool]
    ) -> None:
        """``is_timing(id)`` is true while recovery needs a load balancer's own status withheld."""
        self._engine = engine
        self._records = records
        self._shown = shown
        self._must_withhold = is_timing
        self._lock = threading.Lock()
        self._waiting: dict[str, _Due] = {}
        self._sending: set[str] = set()  # a load balancer is in one message at a time
        self._failing = False
        shown.on_fetched = lambda id: self._add(id, _Due(routine=True))

    def postpone(self, ids: Iterable[str]) -> None:
        """Put off the routine reports of these load balancers, whose rows have just changed.

        The process that changed the rows gets time to report the result itself.
        """
        self._shown.postpone(ids, self._engine.timing.poll)

    def offer(self, id: str, stored: Balancer | None, after: Balancer | None) -> None:
        """Queue the reports that follow from one of the agent's reconciles.

        ``stored`` and ``after`` are the load balancer before and after it, or None if it has no
        rows. Statuses that differ between them are urgent. If nothing is acknowledged for it yet,
        the routine report waits until Octavia's statuses are known.
        """
        if id in self._records.gone:
            return
        now, shown = health(after) if after else {}, self._shown
        was = health(stored) if stored and stored != after else now
        # These are sent even if acknowledged: an API worker may since have reported the stored one.
        if moved := {ref for ref in now if was.get(ref) != now[ref]}:
            self._add(id, _Due(moved))
        if shown.is_postponed(id) or not shown.is_followed(id, after):
            return
        if after and id not in shown.acknowledged:
            shown.learn(after, now)
        elif shown.acknowledged.get(id) != now or not changes_by_itself(after):
            self._add(id, _Due(routine=True))

    def _add(self, id: str, more: _Due) -> None:
        """Add to what is due for the load balancer, and queue its report."""
        with self._lock:
            due = self._waiting.setdefault(id, _Due(not_before=more.not_before))
            due.urgent |= more.urgent
            due.routine |= more.routine
            due.not_before = min(due.not_before, more.not_before)
            due.most = min(due.most, more.most)
            self._queue(id)

    def _queue(self, id: str) -> None:
        if (due := self._waiting.get(id)) and id not in self._sending:
            tag, delay = "report" if due.urgent else "routine", due.not_before - time.monotonic()
            job = partial(self._report, id)
            self._engine.queue.submit(("report", id), job, delay=delay, tag=tag, about=id)

    def _report(self, id: str) -> None:
        """Send one message with what is due for the load balancer, and perhaps for others.

        Statuses that could not be sent, or were withheld, are queued again after a pause. If one
        load balancer may be to blame, they go into messages of half the size, until it is alone. A
        lasting failure is logged once.
        """
        taken: dict[str, _Due] = {}
        again, most = taken, _MOST_STATUSES
        try:
            again = self._send(self._companions(id), taken)
        except Exception as error:
            if not self._failing and self._engine.nb.has_lock:
                unforeseen = not isinstance(error, Outage)
                LOG.warning("Cannot report health for now: %s", error, exc_info=unforeseen)
            self._failing = True
            if type(error) is not Outage:  # a plain one means that a service is away
                most = max(1, len(taken) // 2)
        for each, due in again.items():
            self._add(each, _Due(due.urgent, True, time.monotonic() + _RETRY, min(most, due.most)))
        with self._lock:
            self._sending -= taken.keys()
            for each in {id, *taken}:
                self._queue(each)

    def _companions(self, id: str) -> list[str]:
        """Return the load balancers that may go into one message, with ``id`` first.

        Empty if nothing is due for ``id``. Urgent and routine reports are not mixed.
        """
        projects = self._engine.queue.projects
        with self._lock:
            if not self._is_ready(id):
                return []
            own = self._waiting[id]
            kind = bool(own.urgent), own.most
            ready = [x for x, due in self._waiting.items() if (bool(due.urgent), due.most) == kind]
            ready = [each for each in ready if each != id and self._is_ready(each)]
        if len(set(map(projects.get, ready))) <= _MANY:
            ready = [each for each in ready if projects.get(each) == projects.get(id)]
        return [id, *ready][: own.most] if len(ready) > _MANY else [id]

    def _is_ready(self, id: str) -> bool:
        due = self._waiting.get(id)
        return bool(due and id not in self._sending and due.not_before <= time.monotonic())

    def _send(self, ids: list[str], taken: dict[str, _Due]) -> dict[str, _Due]:
        """Send one message about the first of these load balancers. Returns what was withheld.

        What is due for them is moved to ``taken``. Load balancers that Octavia has no record of are
        skipped. An agent without the lock sends nothing: the next holder reconciles them all.
        """
        acknowledged = self._shown.acknowledged
        message: Report = {}
        will_show: dict[str, Statuses | None] = {}  # None: stop following the load balancer
        withheld: dict[str, _Due] = {}
        for id in ids:
            if len(message) >= _MOST_STATUSES:
                break
            if not (self._take(id, taken) and self._engine.nb.has_lock):
                continue
            balancer = decode(id, self._engine.nb.read(id)).balancer
            now, due = health(balancer) if balancer else {}, taken[id]
            routine = due.routine and not self._shown.is_postponed(id)
            routine = routine and self._shown.is_followed(id, balancer)
            shown = acknowledged.setdefault(id, {}) if routine else acknowledged.get(id, {})
            to_send = {
                ref: each
                for ref, each in now.items()
                if ref in due.urgent or (routine and shown.get(ref) != each)
            }
            if to_send and not self._records.exists(id):
                will_show[id] = None
                continue
            # The load balancer's own status would move its ``updated_at``, which recovery takes
            # for progress of a pending operation.
            if (own := Ref(Kind.BALANCER, id)) in to_send and self._must_withhold(id):
                del to_send[own]
                withheld[id] = _Due({own})
            message |= {ref: Status(None, each) for ref, each in to_send.items()}
            followed = to_send or changes_by_itself(balancer)
            if routine or to_send:
                will_show[id] = (now if routine else shown | to_send) if followed else None
        if message:
            self._engine.sender.send(message, LOG.debug)
            self._failing = False
        for id, statuses in will_show.items():
            if statuses is None:
                acknowledged.pop(id, None)
            else:
                acknowledged[id] = statuses
        return withheld

    def _take(self, id: str, taken: dict[str, _Due]) -> bool:
        """Move what is due for the load balancer to ``taken``. False if another message has it."""
        with self._lock:
            if self._is_ready(id):
                self._sending.add(id)
                taken[id] = self._waiting.pop(id)
            return id in taken
