"""What the agent does when it may have missed events: at its start, and after a reconnection.

* lock: of all agents, only the one that holds this Northbound lock does any work.
* cached reconcile: one that uses only the agent's copies of OVN's databases, and caches.

Every load balancer gets a cached reconcile. Those with failing members, ``allowed_cidrs`` or a
monitor for the probers go first. The rest wait until the ``allowed_cidrs`` have been compared with
Octavia's. In a large cloud, what the reconciles need from Neutron and Octavia comes from lists, so
that the number of requests grows with the lists' pages.
"""

import contextlib
import threading
from functools import partial

from oslo_log import log

from ovn_lb_provider.agent.cidr_check import CidrCheck
from ovn_lb_provider.agent.restores import Restores
from ovn_lb_provider.agent.shown import FEW, Lists, Shown
from ovn_lb_provider.agent.watcher import Watcher
from ovn_lb_provider.clients.octavia import Listed
from ovn_lb_provider.clients.rest import LISTING
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import Engine, gather
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.ovsdb import roster, routers
from ovn_lb_provider.ovsdb.southbound import Southbound
from ovn_lb_provider.repair.records import Records

LOG = log.getLogger(__name__)

_PREFETCH = 80  # load balancers about which Neutron is asked at once
_MOMENT = 0.5  # seconds


class CatchUp:
    def __init__(
        self,
        engine: Engine,
        sb: Southbound,
        watcher: Watcher,
        shown: Shown,
        records: Records,
        restores: Restores,
        cidrs: CidrCheck,
    ) -> None:
        self._engine = engine
        self._sb = sb
        self._watcher = watcher
        self._shown = shown
        self._records = records
        self._restores = restores
        self._cidrs = cidrs
        self._lock = threading.Lock()
        self._due = False  # no reconcile of all has begun since events may have been missed
        self._turn = 0  # counts how often the lock was gained or lost
        self._listing = False
        self._listed = False  # at least once
        self._sb_connected = False
        sb.on_state = self._on_southbound_state

    def start_over(self) -> None:
        """Catch up, if this agent has the lock. Called when the session or the lock comes or goes.

        Events may have been missed, and another agent may have worked meanwhile.
        """
        with self._lock:
            self._turn += 1
            self._listing = self._engine.nb.has_lock
            self._shown.forget()
            if self._listing:
                self._cidrs.start()
                self._watcher.hold_unknown()
                patience = self._engine.deadline(self._engine.timing.takeover)
                self._engine.queue.submit("lists", partial(self._list, self._turn, patience))
                self._queue_all()

    def _on_southbound_state(self) -> None:
        """Reconcile everything after a Southbound reconnection: probe results may have changed."""
        was, self._sb_connected = self._sb_connected, self._sb.connected
        if self._sb_connected and not was and self._engine.nb.has_lock:
            self._queue_all()

    def _queue_all(self, delay: float = 0) -> None:
        self._due = True
        self._engine.queue.submit("everything", self._reconcile_all, delay=delay, tag="look")

    def _reconcile_all(self) -> None:
        """Queue a cached reconcile of every load balancer in the Northbound database.

        The caches are filled first, in batches, so that one request to Neutron covers many load
        balancers. If Neutron fails, the reconciles are queued all the same.
        """
        engine, failing = self._engine, set[str]()
        if not self._due:
            return
        self._due = False
        with contextlib.suppress(Outage):
            if not self._sb.interrupted:  # its first dump would otherwise trigger a second pass
                self._sb.wait_for_dump(_MOMENT)
            with self._sb.reading():
                self._due, failing = False, self._sb.failing_ports()
        try:
            urgent = {*engine.nb.probing(failing), *roster.balancer_ids(engine.nb)}
            self._watcher.reconcile_health(urgent | engine.nb.filtered_ids())
            self._cidrs.wait()
            turn, ids = self._turn, engine.nb.balancer_ids()
        except Outage:
            if engine.nb.has_lock:  # otherwise ``start_over`` does this when the lock is back
                self._queue_all(_MOMENT)
            return
        if len(ids) <= FEW:
            self._go_on(turn, None)
        prefetching = True
        for start in range(0, len(ids), _PREFETCH):
            batch = ids[start : start + _PREFETCH]
            try:
                if prefetching:
                    self._prefetch(batch)
            except ProviderError:
                prefetching = False  # each load balancer's full reconcile asks instead
            self._watcher.reconcile_cached(batch, 0)

    def _prefetch(self, ids: list[str]) -> None:
        """Fetch these load balancers' VIP ports and subnets from Neutron into the caches."""
        engine, deadline = self._engine, self._engine.request_deadline()
        found = [each for id in ids if (each := decode(id, engine.nb.read(id)).balancer)]
        asked = [vip for each in found if each.id not in self._records.gone for vip in each.vips]
        places = engine.places.of(asked, deadline)
        projects = {each.id: engine.places.project(each) for each in found}
        engine.queue.projects.update({id: each for id, each in projects.items() if each})
        members = (m for each in found if projects[each.id] for m in each.members_and_draining())
        subnet_ids = gather.subnet_ids(members) | {x.subnet_id for x in places.values() if x}
        subnet_ids |= routers.inner_subnets(
            routers.nearby(engine.nb, (), dict.fromkeys(subnet_ids))
        )
        engine.subnets.by_id(subnet_ids, deadline)

    def _list(self, turn: int, patience: Deadline, *, warn: bool = True) -> None:
        """Read Octavia's lists, and let the work that waits for them go on.

        After an outage it tries again later. If ``patience`` is over by then, the work goes on
        without the lists.
        """
        engine, lists = self._engine, None
        if turn != self._turn:
            return
        try:
            self._cidrs.wait()
            many = self._listing and len(engine.nb.balancer_ids()) > FEW
            if many or not self._listed:
                listed = self._records.listed()
                self._note(listed)
                if many:
                    lists = Lists(listed, engine.octavia.not_online(engine.deadline(LISTING)))
        except Exception as error:
            if warn and engine.nb.has_lock:
                unforeseen = not isinstance(error, ProviderError)
                LOG.warning("Cannot list Octavia's load balancers: %s", error, exc_info=unforeseen)
            if isinstance(error, Outage):
                again = partial(self._list, turn, patience, warn=False)
                engine.queue.submit("lists", again, delay=engine.timing.poll)
                if patience.left:
                    return
        self._go_on(turn, lists)

    def _go_on(self, turn: int, lists: Lists | None) -> None:
        """End the wait for Octavia's lists, unless the lock has come or gone since ``turn``."""
        with self._lock:
            if turn == self._turn and self._listing:
                self._listing = False
                self._shown.take_lists(lists)
                self._watcher.release_unknown()

    def _note(self, listed: dict[str, Listed]) -> None:
        """Remember each load balancer's project and main VIP. The first list may show a restore."""
        for id, each in listed.items():
            self._engine.queue.projects[id] = each.project_id
            self._engine.places.remember(id, each.project_id, {each.vip: each.place})
        if not self._listed:
            self._restores.compare_lists(listed.keys())
        self._listed = True
