"""Telling Octavia about health: operating statuses only, and many load balancers to a message.

Statuses are read from the rows just before they are sent, and what is sent is what differs from
Octavia's last acknowledgement to this agent. Having none yet, a new lock holder sends the statuses
of everything monitored, but only when no news is waiting.
"""

import threading
from collections.abc import Callable

from oslo_log import log

from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.layout.decode import decode
from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Balancer, Kind, Operating, Ref
from ovn_lb_provider.model.status import Report, Status

LOG = log.getLogger(__name__)

Statuses = dict[Ref, Operating]

_RECORDS = 1000
_LINGER = 0.02
_RETRY = 1


def _health(balancer: Balancer) -> Statuses:
    """Not of monitors: the rows of ovn-octavia-provider do not show that one is disabled."""
    return {r: s for r, s in status.measured(balancer).items() if r.kind is not Kind.MONITOR}


class Reporter:
    def __init__(self, engine: Engine, is_timing: Callable[[str], bool]) -> None:
        self._engine = engine
        self._is_timing = is_timing
        self._changed = threading.Condition()
        self._acknowledged: dict[str, Statuses] = {}
        # By load balancer, in order of arrival: what to send even if it was acknowledged.
        self._news: dict[str, set[Ref]] = {}
        self._routine: dict[str, set[Ref]] = {}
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

    def offer(self, id: str, stored: Balancer | None, after: Balancer | None) -> None:
        now = _health(after) if after else {}
        was = _health(stored) if stored and stored != after else now
        # A worker may have reported the stored status since we last reported this one.
        moved = {ref for ref in now if was.get(ref) != now[ref]}
        with self._changed:
            if moved or id in self._acknowledged:
                self._news.setdefault(id, set()).update(moved)
            elif after and after.monitored:
                self._routine[id] = set()
            self._changed.notify()

    def _run(self) -> None:
        failing = False
        unfinished: dict[str, set[Ref]] = {}
        while not self._closed.is_set():
            with self._changed:
                self._changed.wait_for(
                    lambda: self._news or self._routine or self._closed.is_set(),
                    _RETRY if unfinished else None,
                )
                for id in list(unfinished):
                    self._news.setdefault(id, set()).update(unfinished.pop(id))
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
        for waiting in (self._news, self._routine):
            while len(message) < _RECORDS and (id := self._take(waiting, unfinished)):
                balancer = decode(id, self._engine.nb.read(id)).balancer
                now = _health(balancer) if balancer else {}
                told = acknowledged.setdefault(id, {})
                untold = {r: s for r, s in now.items() if r in unfinished[id] or told.get(r) != s}
                # Writing its record would restart the clock of the recovery that it waits for.
                if (own := Ref(Kind.BALANCER, id)) in untold and self._is_timing(id):
                    del untold[own]
                    withheld[id] = {own}
                message |= {ref: Status(None, each) for ref, each in untold.items()}
                # Without a monitor only API calls change statuses, and they report them.
                covered[id] = now if untold or (balancer and balancer.monitored) else None
            if message:
                break
        self._engine.statuses.send(dict(message), LOG.debug)
        for id, statuses in covered.items():
            if statuses is None:
                del acknowledged[id]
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
