"""Finding out which operating statuses Octavia shows, so that the agent reports only what differs.

* acknowledged statuses: those that Octavia is known to show.
* followed: a load balancer whose statuses are compared with the acknowledged ones.
* lock: of all agents, only the one that holds this Northbound lock reports.

The process that changes a load balancer's rows reports the result itself. With several Galera
writers, repeating that report could abort the tenant's next API call. So after a change the
comparison is *postponed*, and the agent first fetches the load balancer's statuses.

An agent that has just taken the lock knows no statuses. It starts from Octavia's lists, and fetches
a load balancer's statuses only if the lists disagree with the rows, or leave a doubt. No list has
members, and a new member becomes ONLINE without changing its pool's status. The last agent may have
written that and not reported it, so the load balancers that changed last are in doubt too.
"""

import heapq
import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import cachetools
from oslo_log import log

from ovn_lb_provider.clients.octavia import Listed
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.refs import Kind, Operating, Ref
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.repair.records import Records

LOG = log.getLogger(__name__)

Statuses = dict[Ref, Operating]

FEW = 20  # so many load balancers are asked about one by one
# "Changed last" are at most so many load balancers, within so many seconds of the very last.
_LAST, _SHORTLY_BEFORE = 200, 15 * 60


def health(balancer: Balancer) -> Statuses:
    """Return the operating statuses of the load balancer and its children, as the rows give them.

    Monitors are left out, because rows that ovn-octavia-provider wrote do not show whether a
    monitor is disabled.
    """
    return {r: s for r, s in status.measured(balancer).items() if r.kind is not Kind.MONITOR}


def changes_by_itself(balancer: Balancer | None) -> bool:
    """Whether statuses can change without an API call: there is a monitor, or a VIP lost its port.

    So can those of a listener with ``allowed_cidrs``, which is closed if they cannot be enforced.
    Any other load balancer's statuses change only in API calls, which report them.
    """
    return bool(balancer and (balancer.monitored or balancer.lost_vips or balancer.filtered))


def _changed_last(times: Mapping[str, float]) -> set[str]:
    """Return the ids of the load balancers that changed last, given when each of them changed."""
    last = heapq.nlargest(_LAST, times, key=times.__getitem__)
    return {id for id in last if times[id] >= times[last[0]] - _SHORTLY_BEFORE}


class Lists:
    """The statuses in Octavia's lists of load balancers, listeners and pools."""

    def __init__(self, listed: Mapping[str, Listed], not_online: Statuses) -> None:
        """``not_online`` has the listeners and pools that are not ONLINE."""
        ages = {id: each.revision.age for id, each in listed.items()}
        latest = _changed_last({id: -age for id, age in ages.items() if age < math.inf})
        self._own = {
            id: each.operating
            for id, each in listed.items()
            if id not in latest and not each.revision.provisioning.pending
        }
        self._not_online = not_online

    def agree_with(self, id: str, statuses: Statuses) -> bool:
        """Whether the lists show these statuses for the load balancer, its listeners and pools."""
        return self._own.pop(id, None) is statuses[Ref(Kind.BALANCER, id)] and all(
            self._not_online.get(ref, Operating.ONLINE) is each
            for ref, each in statuses.items()
            if ref.kind in (Kind.LISTENER, Kind.POOL)
        )


def _pools_tell_all(balancer: Balancer, statuses: Statuses) -> bool:
    """Whether every monitored member has its pool's status, which then stands for the member's."""
    return all(
        member.status is statuses.get(Ref(Kind.POOL, pool.id))
        for pool, member in balancer.monitored_members()
    )


class Shown:
    def __init__(self, engine: Engine, records: Records) -> None:
        self.acknowledged: dict[str, Statuses] = {}
        # Called when a load balancer's statuses should be compared with the acknowledged ones.
        self.on_fetched: Callable[[str], None] = lambda id: None
        self._engine = engine
        self._records = records
        self._lock = threading.RLock()
        self._postponed: dict[str, float] = {}  # by load balancer, until when
        self._lists: Lists | None = None
        self._written: cachetools.LRUCache[str, float] = cachetools.LRUCache(_LAST)
        self._doubted: set[str] = set()
        # While the lists are being read: the statuses to compare with them. Otherwise None.
        self._awaiting_lists: dict[str, Statuses] | None = None

    def forget(self) -> None:
        """Forget all statuses: another agent may have reported. ``take_lists`` must follow."""
        with self._lock:
            self.acknowledged, self._lists, self._awaiting_lists = {}, None, {}
            self._doubted = _changed_last(dict(self._written))

    def note_written(self, ids: Iterable[str]) -> None:
        """Note that these load balancers' rows have changed. An agent without the lock does too."""
        with self._lock:
            self._written.update(dict.fromkeys(ids, time.monotonic()))

    def take_lists(self, lists: Lists | None) -> None:
        """Compare the load balancers that wait for Octavia's lists. None: there will be none."""
        with self._lock:
            self._lists, waiting = lists, self._awaiting_lists or {}
            self._awaiting_lists = None
            for id, statuses in waiting.items():
                self._compare(id, statuses)

    def is_followed(self, id: str, balancer: Balancer | None) -> bool:
        """Whether the statuses can change without an API call, or some are still acknowledged."""
        return id in self.acknowledged or changes_by_itself(balancer)

    def is_postponed(self, id: str) -> bool:
        return id in self._postponed or id in (self._awaiting_lists or ())

    def learn(self, balancer: Balancer, statuses: Statuses) -> None:
        """Begin to find out whether Octavia shows these statuses, which the rows give."""
        with self._lock:
            if not _pools_tell_all(balancer, statuses):
                self.postpone([balancer.id], 0)
            elif self._awaiting_lists is None:
                self._compare(balancer.id, statuses)
            else:
                self._awaiting_lists[balancer.id] = statuses

    def _compare(self, id: str, statuses: Statuses) -> None:
        """Acknowledge the statuses if the lists agree with them, or else queue a fetch."""
        if id in self._records.gone:
            return
        if self._lists and id not in self._doubted and self._lists.agree_with(id, statuses):
            self.acknowledged[id] = statuses
        else:
            self.postpone([id], 0)

    def postpone(self, ids: Iterable[str], seconds: float) -> None:
        """Fetch the load balancers' statuses in ``seconds``, and compare nothing until then."""
        with self._lock:
            for id in ids:
                (self._awaiting_lists or {}).pop(id, None)
                self._postponed[id] = time.monotonic() + seconds
                self._queue_fetch(id)

    def _queue_fetch(self, id: str) -> None:
        """Queue ``_fetch`` for the moment when the load balancer's postponement ends."""
        job, delay = partial(self._fetch, id), self._postponed[id] - time.monotonic()
        self._engine.queue.submit(("statuses", id), job, delay=delay, tag="statuses", about=id)

    def _fetch(self, id: str) -> None:
        """End a postponement: fetch the statuses that Octavia shows, and call ``on_fetched``.

        The fetched statuses become the acknowledged ones. If the fetch fails, none count as
        acknowledged, so all are sent. While the load balancer is pending in Octavia, it is
        postponed again.
        """
        if id not in self._postponed:
            return
        engine, now = self._engine, time.monotonic()
        shown: Statuses | None = None
        pending = False
        try:
            due = self._postponed[id] <= now and engine.nb.has_lock and id not in self._records.gone
            if due and self.is_followed(id, decode(id, engine.nb.read(id)).balancer):
                shown = {}
                if tree := engine.octavia.status_tree(id, engine.request_deadline()):
                    shown = {r: x.operating for r, x in tree.statuses.items() if x.operating}
                    pending = tree.revision.provisioning.pending
                    self._records.confirm([id])
        except Exception as error:
            LOG.debug("Repeating all statuses of load balancer %s: %s", id, error)
        with self._lock:
            if pending:
                self._postponed[id] = now + engine.timing.poll
            if self._postponed[id] > now:
                self._queue_fetch(id)
                return
            del self._postponed[id]
            if shown is not None:
                self.acknowledged[id] = shown
        self.on_fetched(id)
