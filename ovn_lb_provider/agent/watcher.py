"""Keeping load balancers' rows in step with routers, floating IPs, ports and probe results.

* replica: this process's live copy of an OVN database. An *event* is a change of one row in it.
* lock: of all agents, only the one that holds this Northbound lock does any work.
* reconcile: work out what a load balancer's rows should be (the *plan*), and write the difference.
* cached reconcile: one that uses only replicas and caches, so that health is reported even while
  Neutron is down.
* full reconcile: one that also asks Neutron.
* probe port: the Neutron port whose address OVN's health probes come from.

An event only says which load balancer needs a cached reconcile. One that follows a change of health
does not wait for the others. Whenever events may have been missed, ``catch_up`` gives all load
balancers one.

A full reconcile follows if the load balancer is not *settled*: something is unknown, a member has
no port or fails its probes, or a VIP has no port. It is repeated at growing intervals until the
load balancer is settled, or is found to be gone from Octavia.
"""

import math
import threading
from collections.abc import Callable, Iterable
from functools import partial

from oslo_log import log

from ovn_lb_provider.agent.memory import Memory
from ovn_lb_provider.agent.networks import Networks
from ovn_lb_provider.agent.reporter import Reporter
from ovn_lb_provider.agent.shown import Shown
from ovn_lb_provider.backoff import Backoff
from ovn_lb_provider.engine import Engine, modes
from ovn_lb_provider.engine.meter import Meter
from ovn_lb_provider.engine.reconcile import Damaged, reconcile, releaser
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model import health
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.ovsdb import affected, southbound
from ovn_lb_provider.ovsdb.replica import Event
from ovn_lb_provider.ovsdb.southbound import Southbound
from ovn_lb_provider.plan import probing
from ovn_lb_provider.plan.planner import Plan
from ovn_lb_provider.repair.balancer import REPAIR, Repair
from ovn_lb_provider.repair.records import Records

LOG = log.getLogger(__name__)

# Seconds.
_BURST = 0.02  # a reconcile waits this long, so that a burst of events causes only one
_FLOATING_IP_UPDATE = 1.5  # Neutron updates a floating IP by deleting its row and adding another
_WHILE_REFUSED = 20  # after Neutron has refused a probe port; no event says that a quota has room
_WHILE_UNSETTLED = Backoff(0.5, 600, factor=4)
_DURING_OUTAGE = Backoff(0.5, 6)


class Watcher:
    def __init__(
        self,
        engine: Engine,
        sb: Southbound,
        reporter: Reporter,
        shown: Shown,
        records: Records,
        meter: Meter,
    ) -> None:
        self.on_restore: Callable[[], None] = lambda: None  # the server has replaced all its rows
        self._engine = engine
        self._sb = sb
        self._reporter = reporter
        self._meter = meter
        self._records = records
        self._memory = Memory()
        self.networks = Networks(engine, self._memory)
        self._follow_lock = threading.Lock()
        self._failure_logged: set[str] = set()  # load balancers, until a reconcile succeeds
        self._shown = shown
        self._had_lock = False
        self._held_lock = threading.Lock()
        self._held: set[str] | None = None  # see ``hold_unknown``
        engine.nb.on_events = self._on_northbound
        engine.subnets.on_change = lambda ids: self.reconcile_cached(
            self._memory.routed_through(ids)
        )
        sb.on_events = self._on_southbound

    def start_over(self) -> None:
        """Drop what was counted. Called when the connection or the lock comes or goes."""
        before, self._had_lock = self._had_lock, self._engine.nb.has_lock
        if self._had_lock != before:
            LOG.info("This agent %s the lock", "now holds" if self._had_lock else "no longer holds")
        self._meter.forget_gauges()

    def hold_unknown(self) -> None:
        """Until ``release_unknown``, give no full reconcile to load balancers of unknown projects.

        Each would cost a question to the driver agent, which Octavia's list is about to answer.
        """
        with self._held_lock:
            self._held = self._held or set()

    def release_unknown(self) -> None:
        with self._held_lock:
            held, self._held = self._held or set(), None
        self.reconcile_cached(held - self._records.gone, 0)

    def _holds(self, id: str, plan: Plan) -> bool:
        """Whether the load balancer's full reconcile must wait. If so, it is remembered."""
        with self._held_lock:
            if self._held is None or plan.facts.project_id or self._records.is_confirmed(id):
                return False
            self._held.add(id)
            return True

    def _on_northbound(self, events: list[Event]) -> None:
        """Queue a reconcile of each load balancer that these Northbound events may affect.

        If a member lacks a port and its switch has changed, the reconcile is a full one, since only
        Neutron can name the new port. An agent without the lock only notes which rows came and
        went.
        """
        self._records.follow(events)
        self._shown.note_written(affected.written(self._engine.nb, events))
        if not self._engine.nb.has_lock:
            return
        if affected.is_restore(events):
            self.on_restore()
        found = affected.by_events(self._engine.nb, events)
        self._memory.note_unplugged(found.unplugged)
        self._reporter.postpone(found.written)  # whoever wrote the rows reports on them first
        # No row names a VIP's provider network, so memory tells whom its routers' changes concern.
        self.reconcile_cached(found.changed | self._memory.with_vip_on(found.rewired))
        # Where a VIP has lost its port, a new port may have taken the address.
        self.reconcile_cached(self._memory.with_unusual_vip_on(found.readdressed))
        self.networks.note(found.switches)  # their subnets and routes may have changed too
        self.reconcile_cached(found.lost_floating_ip, _FLOATING_IP_UPDATE)
        for id in self._memory.awaiting_port_on(found.switches):
            self._reconcile_fully(id, _WHILE_UNSETTLED.first)

    def _on_southbound(self, events: list[Event]) -> None:
        """Queue a cached reconcile of each load balancer that probes a port in these events.

        The events are changes of probe results, of probers' verdicts and of port bindings.
        """
        pool_ids = southbound.judged_pools(events)
        port_ids = {str(id) for each in events for ids in each.keys.get("port", ()) for id in ids}

        def dispatch() -> None:
            """Find the load balancers that probe the ports, and queue their reconciles.

            This is a queued job, because the Southbound session's thread must not wait for the
            Northbound replica. It tries again after an outage.
            """
            try:
                self.reconcile_health(self._balancers_probing(port_ids, pool_ids))
            except Outage:
                self._engine.queue.submit("southbound", dispatch, delay=_DURING_OUTAGE.first)

        if (port_ids or pool_ids) and self._engine.nb.has_lock:
            self._engine.queue.submit("southbound", dispatch)
            # OVN may insert a new monitor as "offline". If its probes then fail, no event follows,
            # so dispatch again when that status starts to count as a probe result.
            for delay in {math.ceil(self._sb.undecided_for(event.uuid)) for event in events} - {0}:
                self._engine.queue.submit(object(), dispatch, delay=delay)

    def _balancers_probing(self, port_ids: set[str], pool_ids: set[str]) -> list[str]:
        """Return the ids of the load balancers that probe these ports, or have these pools.

        Empty without the lock.
        """
        if not (nb := self._engine.nb).has_lock:
            return []
        return [*nb.probing(port_ids), *(id for each in pool_ids for id in nb.mentioning(each))]

    def reconcile_health(self, ids: Iterable[str]) -> None:
        """Queue a cached reconcile of each load balancer, which waits for no other event's."""
        self.reconcile_cached(ids, tag="health")

    def reconcile_cached(
        self, ids: Iterable[str], delay: float = _BURST, tag: str = "cached"
    ) -> None:
        for id in ids:
            job = partial(self._run, id, modes.CACHED, delay)
            self._engine.queue.submit(id, job, delay=delay, tag=tag)

    def _reconcile_fully(self, id: str, delay: float) -> None:
        job = partial(self._run, id, modes.FULL, delay)
        self._engine.queue.submit(id, job, delay=delay, tag="full")

    def _run(self, id: str, mode: modes.Mode, waited: float) -> None:
        """Reconcile one load balancer, and queue a full reconcile unless it ends up settled.

        ``waited`` is this run's delay in seconds, from which the next, longer delay is computed. If
        a full reconcile finds the rows damaged, a repair is queued too. A cached reconcile that
        meets an outage is also repeated as a cached one, which needs no Neutron.
        """
        if not self._engine.nb.has_lock:
            return
        full = mode is modes.FULL
        later = _WHILE_UNSETTLED.after(waited if full else 0)
        try:
            with self._meter.work("inquiry" if full else "glance") as work:
                plan = self._reconcile(id, mode)
                work.outcome = "done"
            self._failure_logged.discard(id)
            if full and plan.after and not plan.facts.environment.topology:
                self._records.ask_if_gone(id)
            if self._is_settled(plan) or id in self._records.gone or self._holds(id, plan):
                return
            if plan.facts.all_refusals and plan.facts.environment.topology:
                later = min(later, _WHILE_REFUSED)
        except Damaged:
            if full:
                self._engine.queue.submit(id, partial(self._repair, id), tag="repair")
        except Outage as error:
            later = min(later, _DURING_OUTAGE.longest)
            self._log_failure_once(id, error)
            if not full:
                self.reconcile_cached([id], _DURING_OUTAGE.after(waited))
        except Exception as error:
            self._log_failure_once(id, error)
        self._reconcile_fully(id, later)

    def _reconcile(self, id: str, mode: modes.Mode) -> Plan:
        """Reconcile the load balancer, and return the plan that was carried out.

        The result also goes to the health reporter, the metrics and the agent's memory. Ports and
        floating IPs that the load balancer no longer needs are queued for release.
        """
        engine, change = self._engine, Change(unplugged=self._memory.unplugged(id))
        plan = reconcile(engine, id, change, mode, engine.deadline(engine.timing.agent_work))
        if not plan.after:
            engine.queue.projects.pop(id, None)
        elif plan.facts.project_id:
            engine.queue.projects[id] = plan.facts.project_id
        self._reporter.offer(id, plan.stored.balancer, plan.after)
        self._meter.count_members(id, plan.after)
        self._meter.filter_repairs += bool(plan.filter_differences)
        if plan.writes:
            _log_changes(id, plan)
        # If a probe port was deleted, move the probes to another. OVN goes on answering ARP for
        # their source address, and would cut off a server that Neutron gives that address to.
        if self._memory.has_lost_source(id, engine.nb.unreserved(probing.sources(plan.after))):
            releaser(engine).remap_soon(id)
        # The process that changed the rows normally releases these, but it may fail or die.
        releaser(engine).later(id, self._memory.update(id, plan), engine.timing.poll * 2)
        with self._follow_lock:
            engine.nb.follow_switches(self._memory.unusual_vip_switches())
        if (due_in := plan.due_in) is not None:  # no event tells that time has passed
            job = partial(self.reconcile_cached, [id], 0)
            engine.queue.submit(id, job, delay=due_in + _BURST, tag="due")
        return plan

    def _is_settled(self, plan: Plan) -> bool:
        """Whether the load balancer needs no further full reconcile: it is gone, or all is well.

        False if the plan lacked some fact, if a VIP's address has no port, or if a monitored member
        has no port, no probe result or failing probes. Asking Neutron may then change the plan. The
        same goes if a prober lacks a port.
        """
        if not (after := plan.after):
            return True
        facts = plan.facts
        unknown = (
            not facts.environment.topology or facts.vips_in_doubt or facts.probed_by_owner is None
        )
        lacks_port = after.has_free_vip or facts.short_of_probers
        return not (unknown or lacks_port or health.suspects(after, facts.probe_results))

    def _repair(self, id: str) -> None:
        """Rebuild the load balancer's damaged rows from Octavia's records, and log the outcome."""
        try:
            with self._meter.work("repair") as work:
                Repair(self._engine, id, REPAIR, self._engine.timing.agent_work).run().log()
                work.outcome = "done"
        except Exception as error:
            self._log_failure_once(id, error)

    def _log_failure_once(self, id: str, error: Exception) -> None:
        """Log the error, unless the load balancer has failed already since its last success."""
        if id not in self._failure_logged and self._engine.nb.has_lock:
            Logger(id).failure("cannot be brought up to date for now", error)
        self._failure_logged.add(id)


def _log_changes(id: str, plan: Plan) -> None:
    """Log the plan's changes: a line for each member whose health moved, and one for the rest."""
    logger, others = Logger(id), plan.differences()
    if plan.before and plan.after:
        for member, was, why in health.transitions(plan.before, plan.after, plan.probe_facts):
            where = keys.endpoint(member.ip, member.port)
            logger.info("member %s at %s: %s -> %s: %s", member.id, where, was, member.health, why)
            others = [each for each in others if f"{member.id} has operating_status" not in each]
    if others:
        logger.info("brought up to date: %s", "; ".join(others))
