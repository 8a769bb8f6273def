"""Keeping rows in step with routers, floating IPs, ports and probe results.

An event only says which load balancer to look at, and whenever events may have been missed all of
them are looked at. A look is the one path with no change:

* a glance uses the replicas alone, so health is reported even while Neutron is down;
* an inquiry follows if something is unknown or suspect. It asks Neutron, and is repeated ever more
  rarely for as long as a member has no port or fails its probes.
"""

import threading
from collections.abc import Iterable

from oslo_log import log

from ovn_lb_provider.agent.meter import Meter
from ovn_lb_provider.agent.reporter import Reporter
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import Engine, survey, sync
from ovn_lb_provider.engine.path import Damaged, Outlook, Passage, Plan, Verdicts
from ovn_lb_provider.engine.patience import Journal, patiently
from ovn_lb_provider.engine.queue import Steps
from ovn_lb_provider.engine.repair import Repair
from ovn_lb_provider.engine.tidy import tidy
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.layout.decode import decode
from ovn_lb_provider.model import health
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.ovsdb import news
from ovn_lb_provider.ovsdb.replica import Event
from ovn_lb_provider.ovsdb.southbound import Southbound

LOG = log.getLogger(__name__)

# Seconds.
_BURST = 0.05
_FLOATING_IP_UPDATE = 1.5
_FIRST_INQUIRY = 0.5
_DURING_OUTAGE = 6
_RAREST_INQUIRY = 600

_INQUIRIES = 4  # at once
_PREFETCH = 80


class Watcher:
    def __init__(self, engine: Engine, sb: Southbound, reporter: Reporter, meter: Meter) -> None:
        self._engine = engine
        self._sb = sb
        self._reporter = reporter
        self._meter = meter
        self._lock = threading.Lock()
        self._unplugged: dict[str, frozenset[tuple[str, str]]] = {}
        self._portless: dict[str, set[str]] = {}  # the switches where a member awaits its port
        self._troubled: set[str] = set()
        self._leading = False
        self._sb_connected = False
        engine.nb.on_events = self._on_northbound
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
            self._engine.queue.submit("everything", self._look_at_everything(), tag="look")

    def _on_southbound_state(self) -> None:
        was, self._sb_connected = self._sb_connected, self._sb.connected
        if self._sb_connected and not was and self._engine.nb.has_lock:
            self._engine.queue.submit("everything", self._look_at_everything(), tag="look")

    def _on_northbound(self, events: list[Event]) -> None:
        if not self._engine.nb.has_lock:
            return
        heard = news.interpret(self._engine.nb, events)
        with self._lock:
            for id, interfaces in heard.unplugged.items():
                self._unplugged[id] = self._unplugged.get(id, frozenset()) | interfaces
            waiting = (
                [id for id, switches in self._portless.items() if switches & heard.switches]
                if heard.switches
                else []
            )
        self._glance_at(heard.changed)
        self._glance_at(heard.lost_floating_ip, _FLOATING_IP_UPDATE)
        for id in waiting:
            self._inquire(id, _FIRST_INQUIRY)

    def _on_southbound(self, events: list[Event]) -> None:
        port_ids = {str(id) for event in events for ids in event.keys["port"] for id in ids}

        def route() -> Steps[None]:  # not on this thread, which must not wait for the other replica
            deadline = Deadline(self._engine.timing.work)
            ids = yield from patiently(lambda: self._probing(port_ids), deadline, Journal("none"))
            self._glance_at(ids)

        if self._engine.nb.has_lock:
            self._engine.queue.submit("southbound", route())

    def _probing(self, port_ids: set[str]) -> list[str]:
        return self._engine.nb.probing(port_ids) if self._engine.nb.has_lock else []

    def _look_at_everything(self) -> Steps[None]:
        """In batches, so that Neutron is asked about many load balancers at once."""
        engine = self._engine
        try:
            ids = engine.nb.balancer_ids()
        except Outage:
            return  # we start over when it is back
        asking = True
        for start in range(0, len(ids), _PREFETCH):
            batch = ids[start : start + _PREFETCH]
            try:
                if asking:
                    self._prefetch(batch)
            except ProviderError:
                asking = False
            self._glance_at(batch, 0)
            yield 0

    def _prefetch(self, ids: list[str]) -> None:
        engine, deadline = self._engine, Deadline(self._engine.timing.request)
        found = [each for id in ids if (each := decode(id, engine.nb.read(id)).balancer)]
        engine.neutron.places([each.vips[0] for each in found], deadline)
        engine.neutron.subnets(
            survey.subnet_ids(m for each in found for m in each.members()), deadline
        )

    def _glance_at(self, ids: Iterable[str], delay: float = _BURST) -> None:
        for id in ids:
            self._engine.queue.submit(id, self._look(id, None), delay=delay, tag="glance")

    def _inquire(self, id: str, delay: float) -> None:
        # In a few lanes of their own, so that a slow Neutron holds up neither glances nor threads.
        lane = ("inquiry", hash(id) % _INQUIRIES)
        self._engine.queue.submit(lane, self._look(id, delay), delay=delay, tag=id)

    def _look(self, id: str, waited: float | None) -> Steps[None]:
        """An inquiry has ``waited`` some seconds; a glance has not."""
        if not self._engine.nb.has_lock:
            return
        later = _FIRST_INQUIRY if waited is None else min(waited * 4, _RAREST_INQUIRY)
        journal, settled = Journal(id), False
        try:
            with self._meter.work("glance" if waited is None else "inquiry") as work:
                settled = self._pass_through(id, journal, ask=waited is not None)
                work.outcome = "done"
            self._troubled.discard(id)
        except Damaged:
            if waited is not None:
                self._engine.queue.submit((id, "repair"), self._repair(id, journal), tag="damage")
        except Exception as error:
            later = min(later, _DURING_OUTAGE) if isinstance(error, Outage) else later
            self._complain(id, journal, error)
        if not settled:
            self._inquire(id, later)
        yield from ()

    def _complain(self, id: str, journal: Journal, error: Exception) -> None:
        if id not in self._troubled and self._engine.nb.has_lock:
            journal.failure("cannot be brought up to date for now", error)
        self._troubled.add(id)

    def _pass_through(self, id: str, journal: Journal, *, ask: bool) -> bool:
        """Returns whether there is nothing left to find out."""
        with self._lock:
            unplugged = self._unplugged.get(id, frozenset())
        outlook = Outlook(
            may_rebuild=False,
            ask_neutron=ask,
            recheck=self._suspects,
            verdicts=lambda balancer: self._verdicts(balancer) or {},
            unplugged=unplugged,
        )
        plan = Passage(self._engine, id, Change(), Deadline(self._engine.timing.request * 2)).write(
            outlook
        )
        self._reporter.offer(id, plan.stored.balancer, plan.after)
        self._meter.count_members(id, plan.after)
        if plan.writes:
            journal.info("brought up to date: %s", "; ".join(plan.differences()))
        if plan.writes or plan.probe_ports:
            self._engine.queue.submit((id, "tidy"), self._tidy(plan, journal))
        self._remember(id, plan, unplugged)
        return not plan.after or bool(plan.around.topology and not self._suspects(plan.after))

    def _remember(self, id: str, plan: Plan, unplugged: frozenset[tuple[str, str]]) -> None:
        topology = plan.around.topology
        members = [m for _, m in plan.after.monitored_members()] if plan.after else []
        subnets = topology.subnets if topology else {}
        switches = {subnets[m.subnet_id] for m in members if not m.probe and m.subnet_id in subnets}
        with self._lock:
            if (topology or not plan.after) and self._unplugged.get(id) == unplugged:
                del self._unplugged[id]
            if switches:
                self._portless[id] = switches
            else:
                self._portless.pop(id, None)

    def _tidy(self, plan: Plan, journal: Journal) -> Steps[None]:
        try:
            yield from tidy(self._engine, plan, plan, Deadline(self._engine.timing.work), journal)
        except ProviderError as error:
            journal.failure("could not tidy its probe ports", error)

    def _repair(self, id: str, journal: Journal) -> Steps[None]:
        try:
            with self._meter.work("repair") as work:
                sync.log_finding((yield from Repair(self._engine, id, revive=False).run()))
                work.outcome = "done"
        except Exception as error:
            self._complain(id, journal, error)

    def _verdicts(self, balancer: Balancer) -> Verdicts | None:
        return self._sb.verdicts({m.probe.port_id for m in balancer.members() if m.probe})

    def _suspects(self, balancer: Balancer) -> frozenset[str]:
        return health.suspects(balancer, self._verdicts(balancer))
