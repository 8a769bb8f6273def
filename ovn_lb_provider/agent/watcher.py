"""Keeping rows in step with routers, floating IPs, ports and probe results.

An event only says which load balancer to look at, and whenever events may have been missed all of
them are looked at. A look is a reconcile with no change:

* a glance uses the replicas alone, so health is reported even while Neutron is down;
* an inquiry follows if something is unknown or suspect. It asks Neutron, and is repeated ever more
  rarely for as long as a member has no port or fails its probes, or a VIP has no port.

Whatever fails is tried again, and a glance as a glance, so that it still needs no Neutron.
"""

import math
import threading
from collections.abc import Iterable
from functools import partial

from oslo_log import log

from ovn_lb_provider.agent.memory import Memory
from ovn_lb_provider.agent.networks import Networks
from ovn_lb_provider.agent.records import Records
from ovn_lb_provider.agent.reporter import Reporter
from ovn_lb_provider.backoff import Backoff
from ovn_lb_provider.engine import Engine, gather, modes
from ovn_lb_provider.engine.meter import Meter
from ovn_lb_provider.engine.reconcile import Damaged, reconcile, releaser
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model import health
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.ovsdb import affected, routers
from ovn_lb_provider.ovsdb.replica import Event
from ovn_lb_provider.ovsdb.southbound import Southbound
from ovn_lb_provider.plan import probing
from ovn_lb_provider.plan.planner import Plan
from ovn_lb_provider.repair.balancer import REPAIR, Repair

LOG = log.getLogger(__name__)

# Seconds.
_BURST = 0.02
_FLOATING_IP_UPDATE = 1.5
_WHILE_REFUSED = 20  # nothing announces that a quota has room again
_WHILE_UNSETTLED = Backoff(0.5, 600, factor=4)
_DURING_OUTAGE = Backoff(0.5, 6)

_PREFETCH = 80


class Watcher:
    def __init__(
        self, engine: Engine, sb: Southbound, reporter: Reporter, records: Records, meter: Meter
    ) -> None:
        self._engine = engine
        self._sb = sb
        self._reporter = reporter
        self._meter = meter
        self._records = records
        self._memory = Memory()
        self.networks = Networks(engine, self._memory)
        self._following = threading.Lock()
        self._troubled: set[str] = set()
        self._leading = False
        self._sb_connected = False
        engine.nb.on_events = self._on_northbound
        engine.subnets.on_change = lambda ids: self._reconcile_cached(
            self._memory.routed_through(ids)
        )
        sb.on_events = self._on_southbound
        sb.on_state = self._on_southbound_state

    def start_over(self) -> None:
        """The session or the lock has come or gone."""
        leading, self._leading = self._leading, self._engine.nb.has_lock
        if self._leading != leading:
            LOG.info("This agent %s the lock", "now holds" if self._leading else "no longer holds")
        self._reporter.forget()
        self._meter.step_down()
        if self._leading:
            self._reconcile_all_after(0)

    def _on_southbound_state(self) -> None:
        was, self._sb_connected = self._sb_connected, self._sb.connected
        if self._sb_connected and not was and self._engine.nb.has_lock:
            self._reconcile_all_after(0)

    def _on_northbound(self, events: list[Event]) -> None:
        self._records.follow(events)
        if not self._engine.nb.has_lock:
            return
        heard = affected.by_events(self._engine.nb, events)
        self._memory.note_unplugged(heard.unplugged)
        self._reporter.postpone(heard.written)
        self._reconcile_cached(heard.changed | self._memory.with_vip_on(heard.rewired))
        self._reconcile_cached(self._memory.with_unusual_vip_on(heard.readdressed))
        self.networks.note(heard.switches)
        self._reconcile_cached(heard.lost_floating_ip, _FLOATING_IP_UPDATE)
        for id in self._memory.awaiting_port_on(heard.switches):
            self._reconcile_fully(id, _WHILE_UNSETTLED.first)

    def _on_southbound(self, events: list[Event]) -> None:
        port_ids = {str(id) for each in events for ids in each.keys.get("port", ()) for id in ids}

        def route() -> None:  # not on this thread, which must not wait for the other replica
            try:
                self._reconcile_cached(self._probing(port_ids))
            except Outage:
                self._engine.queue.submit("southbound", route, delay=_DURING_OUTAGE.first)

        if port_ids and self._engine.nb.has_lock:
            self._engine.queue.submit("southbound", route)
            # Nothing announces that a monitor's first "offline" has become its verdict.
            for delay in {math.ceil(self._sb.undecided_for(event.uuid)) for event in events} - {0}:
                self._engine.queue.submit(object(), route, delay=delay)

    def _probing(self, port_ids: set[str]) -> list[str]:
        return self._engine.nb.probing(port_ids) if self._engine.nb.has_lock else []

    def _reconcile_all_after(self, delay: float) -> None:
        self._engine.queue.submit("everything", self._reconcile_all, delay=delay, tag="look")

    def _reconcile_all(self) -> None:
        """In batches, so that Neutron is asked about many load balancers at once."""
        engine = self._engine
        try:
            ids = engine.nb.balancer_ids()
        except Outage:
            if engine.nb.has_lock:  # or else we start over when it is back
                self._reconcile_all_after(_DURING_OUTAGE.first)
            return
        asking = True
        for start in range(0, len(ids), _PREFETCH):
            batch = ids[start : start + _PREFETCH]
            try:
                if asking:
                    self._prefetch(batch)
            except ProviderError:
                asking = False  # each load balancer's own inquiry asks instead
            self._reconcile_cached(batch, 0)

    def _prefetch(self, ids: list[str]) -> None:
        engine, deadline = self._engine, self._engine.request_deadline()
        found = [each for id in ids if (each := decode(id, engine.nb.read(id)).balancer)]
        places = engine.places.of([vip for each in found for vip in each.vips], deadline)
        subnet_ids = gather.subnet_ids(m for each in found for m in each.members())
        subnet_ids.update(place.subnet_id for place in places.values() if place)
        subnet_ids |= routers.subnets_near(engine.nb, (), subnet_ids)
        engine.subnets.by_id(subnet_ids, deadline)

    def _reconcile_cached(self, ids: Iterable[str], delay: float = _BURST) -> None:
        for id in ids:
            job = partial(self._run, id, modes.CACHED, delay)
            self._engine.queue.submit(id, job, delay=delay, tag="cached")

    def _reconcile_fully(self, id: str, delay: float) -> None:
        job = partial(self._run, id, modes.FULL, delay)
        self._engine.queue.submit(id, job, delay=delay, tag="full")

    def _run(self, id: str, mode: modes.Mode, waited: float) -> None:
        """``waited`` is for how many seconds this look was put off."""
        if not self._engine.nb.has_lock:
            return
        full = mode is modes.FULL
        later = _WHILE_UNSETTLED.after(waited if full else 0)
        try:
            with self._meter.work("inquiry" if full else "glance") as work:
                plan = self._reconcile(id, mode)
                work.outcome = "done"
            self._troubled.discard(id)
            if self._is_settled(plan):
                return
            if plan.facts.refusals and plan.facts.environment.topology:
                later = min(later, _WHILE_REFUSED)
        except Damaged:
            if full:
                self._engine.queue.submit(id, partial(self._repair, id), tag="repair")
        except Outage as error:
            later = min(later, _DURING_OUTAGE.longest)
            self._complain(id, error)
            if not full:
                self._reconcile_cached([id], _DURING_OUTAGE.after(waited))
        except Exception as error:
            self._complain(id, error)
        self._reconcile_fully(id, later)

    def _reconcile(self, id: str, mode: modes.Mode) -> Plan:
        engine, change = self._engine, Change(unplugged=self._memory.unplugged(id))
        plan = reconcile(engine, id, change, mode, engine.deadline(engine.timing.look))
        self._reporter.offer(id, plan.stored.balancer, plan.after)
        self._meter.count_members(id, plan.after)
        if plan.writes:
            _log(id, plan)
        # OVN answers for a probe's source whoever has it, and would cut off a server there.
        if self._memory.has_lost_source(id, engine.nb.unreserved(probing.sources(plan.after))):
            releaser(engine).remap_soon(id)
        # Whoever changed the rows gives these back, unless it fails or dies.
        releaser(engine).later(id, self._memory.update(id, plan), engine.timing.poll * 2)
        with self._following:
            engine.nb.follow_switches(self._memory.unusual_vip_switches())
        return plan

    def _is_settled(self, plan: Plan) -> bool:
        if not (after := plan.after):
            return True
        facts = plan.facts
        unknown = (
            not facts.environment.topology or facts.vips_in_doubt or facts.probed_by_owner is None
        )
        return not (unknown or after.has_free_vip or health.suspects(after, facts.probe_results))

    def _repair(self, id: str) -> None:
        try:
            with self._meter.work("repair") as work:
                Repair(self._engine, id, REPAIR, self._engine.timing.look).run().log()
                work.outcome = "done"
        except Exception as error:
            self._complain(id, error)

    def _complain(self, id: str, error: Exception) -> None:
        if id not in self._troubled and self._engine.nb.has_lock:
            Logger(id).failure("cannot be brought up to date for now", error)
        self._troubled.add(id)


def _log(id: str, plan: Plan) -> None:
    logger, others = Logger(id), plan.differences()
    if plan.before and plan.after:
        for member, was, why in health.transitions(plan.before, plan.after, plan.probe_facts):
            where = keys.endpoint(member.ip, member.port)
            logger.info("member %s at %s: %s -> %s: %s", member.id, where, was, member.health, why)
            others = [each for each in others if f"{member.id} has operating_status" not in each]
    if others:
        logger.info("brought up to date: %s", "; ".join(others))
