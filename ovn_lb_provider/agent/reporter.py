"""Telling Octavia about health: operating statuses only, and many load balancers to a message.

Statuses are read from the rows just before they are sent. *News* is what the agent itself has
changed, and goes at once. A *routine* report has all that differs from what Octavia is known to
show. It is sent only when no news is waiting.

Whoever changes rows reports the result. With several Galera writers, saying it again could abort
the tenant's next call. So after a change the routine report waits, and first asks what is shown.
A new lock holder asks too.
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

_RECORDS = 1000
_LINGER = 0.02
_RETRY = 1


def _health(balancer: Balancer) -> Statuses:
    """Not of monitors: the rows of ovn-octavia-provider do not show that one is disabled."""
    return {r: s for r, s in status.measured(balancer).items() if r.kind is not Kind.MONITOR}


def _changes_by_itself(balancer: Balancer | None) -> bool:
    """Otherwise only API calls change its statuses, and they report them."""
    return bool(balancer and (balancer.monitored or balancer.lost_vips))


class Reporter:
    def __init__(self, engine: Engine, records: Records, is_timing: Callable[[str], bool]) -> None:
        self._engine = engine
        self._records = records
        self._is_timing = is_timing
        self._changed = threading.Condition()
        self._acknowledged: dict[str, Statuses] = {}
        # By load balancer, in order of arrival: what to send even if it was acknowledged.
        self._urgent: dict[str, set[Ref]] = {}
        self._routine: dict[str, set[Ref]] = {}
        self._postponed: dict[str, float] = {}  # until when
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
        """Another agent may have spoken since."""
        self._acknowledged = {}

    def postpone(self, ids: Iterable[str]) -> None:
        """Their rows have just changed."""
        with self._changed:
            for id in ids:
                self._routine.pop(id, None)
                self._postponed[id] = time.monotonic() + self._engine.timing.poll
                self._ask_later(id)

    def _ask_later(self, id: str) -> None:
        job, delay = partial(self._ask, id), self._postponed[id] - time.monotonic()
        self._engine.queue.submit(("statuses", id), job, delay=delay, tag="statuses")

    def _ask(self, id: str) -> None:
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
                self._ask_later(id)
                return
            del self._postponed[id]
            if shown is not None:
                self._acknowledged[id] = shown
            self._routine[id] = set()
            self._changed.notify()

    def offer(self, id: str, stored: Balancer | None, after: Balancer | None) -> None:
        now = _health(after) if after else {}
        was = _health(stored) if stored and stored != after else now
        # A worker may have reported the stored status since we last reported this one.
        moved = {ref for ref in now if was.get(ref) != now[ref]}
        with self._changed:
            if moved:
                self._urgent.setdefault(id, set()).update(moved)
            if id not in self._postponed and self._is_followed(id, after):
                if id in self._acknowledged:
                    self._routine[id] = set()
                else:
                    self._postponed[id] = time.monotonic()
                    self._ask_later(id)
            self._changed.notify()

    def _is_followed(self, id: str, balancer: Balancer | None) -> bool:
        return id in self._acknowledged or _changes_by_itself(balancer)

    def _run(self) -> None:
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
        """Send one message. Leaves in ``unfinished`` whatever it must come back to."""
        acknowledged = self._acknowledged
        message: Report = {}
        covered: dict[str, Statuses | None] = {}
        withheld: dict[str, set[Ref]] = {}
        for waiting in (self._urgent, self._routine):
            while len(message) < _RECORDS and (id := self._take(waiting, unfinished)):
                balancer = decode(id, self._engine.nb.read(id)).balancer
                now = _health(balancer) if balancer else {}
                routine = waiting is self._routine and self._is_followed(id, balancer)
                told = acknowledged.setdefault(id, {}) if routine else acknowledged.get(id, {})
                untold = {
                    ref: each
                    for ref, each in now.items()
                    if ref in unfinished[id] or (routine and told.get(ref) != each)
                }
                if untold and not self._records.exists(id):
                    covered[id] = None
                    continue
                # Writing its record would restart the clock of the recovery that it waits for.
                if (own := Ref(Kind.BALANCER, id)) in untold and self._is_timing(id):
                    del untold[own]
                    withheld[id] = {own}
                message |= {ref: Status(None, each) for ref, each in untold.items()}
                followed = untold or _changes_by_itself(balancer)
                if routine or untold:
                    covered[id] = (now if routine else told | untold) if followed else None
            if message:
                break
        self._engine.sender.send(dict(message), LOG.debug)
        for id, statuses in covered.items():
            if statuses is None:
                acknowledged.pop(id, None)
            else:
                acknowledged[id] = statuses
        unfinished.clear()
        unfinished.update(withheld)

    def _take(self, waiting: dict[str, set[Ref]], taken: dict[str, set[Ref]]) -> str | None:
        with self._changed:
            if not self._engine.nb.has_lock:
                waiting.clear()  # whoever takes the lock looks at everything
            if id := next(iter(waiting), None):
                taken.setdefault(id, set()).update(waiting.pop(id))
            return id
