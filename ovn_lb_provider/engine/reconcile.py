"""The one path: read, gather, plan, reserve, write, release, report. Nothing else writes a row.

=========  ====================================  =================================================
Step       Does                                  If it fails
=========  ====================================  =================================================
read       decodes the replica's rows            wait, until the deadline
gather     asks Neutron, Octavia, the replicas   wait, until the deadline
plan       decides, without I/O                  the call's own object is in ERROR
reserve    makes probe ports, and plans again    a refusal is one more fact for the plan
write      sends one guarded transaction         on a race, read again
release    gives back ports and floating IPs     the change has succeeded; this is finished later
report     sends statuses, the unlock last       the agent's recovery
=========  ====================================  =================================================

A plan made twice writes nothing the second time, so a write that got no answer is safe to repeat.
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ovn_lb_provider.clients import rest
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import modes, unlock
from ovn_lb_provider.engine.gather import Gatherer
from ovn_lb_provider.engine.modes import Mode
from ovn_lb_provider.engine.process import Engine
from ovn_lb_provider.engine.release import SWEEPS, Releaser
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Balancer, Kind, Ref
from ovn_lb_provider.model.calls import Action
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.nbformat import spread
from ovn_lb_provider.nbformat.decode import Decoded, decode
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.plan.facts import Facts
from ovn_lb_provider.plan.planner import Plan, Resources, plan
from ovn_lb_provider.ports import probe_ports, vip_ports
from ovn_lb_provider.retry import retry

T = TypeVar("T")

_RACES = 25


class Damaged(ProviderError):
    """Only a mode that knows that no call is under way may rebuild these rows."""


class Overtaken(ProviderError):
    """The rows are no longer those of the snapshot."""


def reconcile(
    engine: Engine,
    id: str,
    change: Change,
    mode: Mode,
    deadline: Deadline,
    *,
    logger: Logger | None = None,
    snapshot: Rows | None = None,
) -> Plan:
    """Return the plan that holds, or raise. A ``snapshot`` is planned from, or nothing is."""
    return _Reconcile(engine, id, change, mode, deadline, logger or Logger(id), snapshot).run()


def operate(
    engine: Engine, id: str, change: Change, mode: Mode, deadline: Deadline, logger: Logger
) -> bool:
    """Reconcile a load balancer that is locked for us, and log one line about the outcome."""
    try:
        reconcile(engine, id, change, mode, deadline, logger=logger)
    except Exception as error:
        logger.failure(f"{change} failed after {deadline.elapsed:.3f} s", error)
        return False
    logger.info("%s done in %.3f s", change, deadline.elapsed)
    return True


class _Reconcile:
    def __init__(
        self,
        engine: Engine,
        id: str,
        change: Change,
        mode: Mode,
        deadline: Deadline,
        logger: Logger,
        snapshot: Rows | None,
    ) -> None:
        self._engine = engine
        self._id = id
        self._change = change
        self._mode = mode
        self._deadline = deadline
        self._logger = logger
        self._snapshot = snapshot
        self._gatherer = Gatherer(engine, id, change, mode, deadline)
        # What the attempts so far have learned, or may have left behind.
        self._stored: Decoded | None = None
        self._rows_gone = False
        self._unanswered: Plan | None = None
        self._reserved = Resources()

    def run(self) -> Plan:
        try:
            done = self._waiting(self._write)
            if self._mode.write:
                self._rows_gone = not done.after
                # The write may have used up the deadline, and has succeeded all the same.
                if ports := done.disown:
                    self._waiting(
                        partial(vip_ports.disown, self._engine.ports, ports, self._deadline)
                    )
                self._release(done)
        except Exception as error:
            self._sweep()
            if self._mode.unlock:
                self._report_failure(error)
            raise
        if self._mode.unlock:
            self._report(done.change, done.statuses, done.after)
        return done

    def _write(self) -> Plan:
        for _ in range(_RACES):
            planned = self._plan()
            if not (self._mode.write and (planned.writes or self._mode.confirm)):
                return planned
            if self._commit(planned):
                for refusal in planned.facts.refusals.values():
                    self._logger.warning("%s", refusal)
                if planned.ends_handover:
                    self._logger.warning("its rows are no longer kept for ovn-octavia-provider")
                earlier, self._unanswered = self._unanswered, None
                return planned.merged_with(earlier) if earlier else planned
            if self._snapshot is not None:
                raise Overtaken("the rows have changed")
        raise Outage("the rows keep changing")

    def _plan(self) -> Plan:
        engine, change = self._engine, self._change
        rows = engine.nb.read(self._id) if self._snapshot is None else self._snapshot
        stored = self._stored = decode(self._id, rows)
        if stored.damage and not self._mode.rebuild:
            raise Damaged("; ".join(stored.damage))
        facts = self._gatherer.facts(stored)
        if change.call.revives and facts.graph:
            vip_ports.require(engine.ports, facts.graph, self._deadline)
        planned = plan(stored, change, facts)
        if current := self._gatherer.with_current_routes(planned):
            planned = plan(stored, change, current)
        if planned.reserve and self._mode.write:
            return plan(stored, change, self._reserve(planned))
        return planned

    def _reserve(self, planned: Plan) -> Facts:
        # Only a call or a repair proves that Octavia has it: a restore brings back deleted rows.
        if not (self._mode.rebuild or self._gatherer.graph):
            why = "Octavia has no such load balancer, so it gets no probe port"
            return replace(planned.facts, refusals=dict.fromkeys(planned.reserve, why))
        ports, refusals = dict(planned.facts.probe_ports), {}
        for subnet_id, neighbour in planned.reserve.items():
            self._reserved |= Resources(frozenset({subnet_id}))  # first: the answer may be lost
            project_id = planned.facts.project_id or neighbour.project_id
            try:
                ports[subnet_id] = probe_ports.create(
                    self._engine.ports, project_id, neighbour.network_id, subnet_id, self._deadline
                )
            except rest.Refused as refusal:
                self._reserved -= Resources(frozenset({subnet_id}))
                refusals[subnet_id] = f"subnet {subnet_id} can get no probe port: {refusal}"
        return replace(planned.facts, probe_ports=ports, refusals=refusals)

    def _commit(self, planned: Plan) -> bool:
        old, new = planned.stored.rows, planned.rows
        try:
            return self._engine.nb.write(self._id, old, new, planned.centralise, self._deadline)
        except Outage:
            if planned.writes:
                self._unanswered = self._unanswered or planned
            raise

    def _release(self, done: Plan) -> None:
        engine, id = self._engine, self._id
        resources = done.release | (self._reserved - done.resources)
        relied_on = [port.id for port in done.facts.probe_ports.values()]
        if (gone := done.before) and not done.after:
            # Once it is DELETED nobody can ask again, so a deletion fails with its ports.
            ports = Resources(resources.probe_subnets)
            self._waiting(partial(releaser(engine).now, id, ports, self._deadline))
            if nats := resources - ports:
                releaser(engine).soon(id, nats, ())
            if not self._waiting(partial(vip_ports.delete, engine.ports, gone, self._deadline)):
                engine.vip_sweeper.later(id, len(gone.vips), self._logger)
        elif self._mode.wait_for_release:
            self._waiting(partial(releaser(engine).now, id, resources, self._deadline, relied_on))
        elif resources or relied_on:
            releaser(engine).soon(id, resources, relied_on)

    def _sweep(self) -> None:
        """A write without an answer may have ended a probe port's use. One in use is kept."""
        doubtful = self._unanswered.release.probe_subnets if self._unanswered else frozenset()
        for delay in SWEEPS:
            releaser(self._engine).later(self._id, self._reserved | Resources(doubtful), delay)

    def _report_failure(self, error: Exception) -> None:
        """ERROR must not be shown for what may be serving, so some failures are the agent's."""
        if self._unanswered or (isinstance(error, Outage) and not self._mode.blame_outage):
            raise unlock.Unfinished(error) from error
        change, graph, stored = self._change, None, self._last_known()
        if not stored and change.call.action is Action.UPDATE and not change.call.revives:
            raise unlock.Unfinished(error) from error  # nobody knows what it would have changed
        view = (
            spread.in_effect(stored.balancer, stored.rows) if stored and stored.balancer else None
        )
        try:
            # The rows may be out of reach, so Octavia is asked what it has marked pending.
            unlisted = change.call.marks_pool and change.listener_ids is None
            if unlisted or (view and change.fits(view) and change.needs_graph(view)):
                fetch = partial(self._engine.graphs.fetch, self._id, find_subnets=False)
                graph = retry(fetch, self._report_deadline, self._logger)
                change = change.with_graph(graph) if graph else change
            deleting = Ref(Kind.BALANCER, self._id) in change.removes()
            gone = deleting and (self._rows_gone or not view)
            self._report(
                change, status.failure(self._id, change, view, graph, rows_gone=gone), None
            )
        except ProviderError:
            self._logger.failure(f"{change} failed", error)
            raise

    def _last_known(self) -> Decoded | None:
        """The rows as this operation read them, or else as they were before the outage."""
        with contextlib.suppress(Outage):
            self._stored = self._stored or decode(
                self._id, self._engine.nb.read(self._id, stale=True)
            )
        return self._stored

    def _report(self, change: Change, report: status.Report, after: Balancer | None) -> None:
        view = after or (self._stored.balancer if self._stored else None)
        unlock.report(
            self._engine, self._id, change, report, view, self._report_deadline, self._logger
        )
        if after and after.monitored:
            self._engine.sender.correct(self._id, report, self._logger)

    @property
    def _report_deadline(self) -> Deadline:
        return self._deadline.extended_to(self._engine.timing.report)

    def _waiting(self, action: Callable[[], T]) -> T:
        return retry(action, self._deadline, self._logger) if self._mode.wait else action()


def releaser(engine: Engine) -> Releaser:
    return Releaser(engine.ports, engine.queue, engine.request_deadline, partial(_remap, engine))


def _remap(engine: Engine, id: str) -> None:
    reconcile(engine, id, Change(), modes.REMAP, engine.request_deadline())
