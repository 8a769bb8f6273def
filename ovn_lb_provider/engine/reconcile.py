"""``reconcile``: the one path from a change to a load balancer's rows, ports and statuses.

* graph: the load balancer as Octavia has it. Damaged rows are rebuilt from it.
* facts: all that the planner needs to know besides the rows and the change.
* probe port: the Neutron port whose address OVN's probes come from.
* resources: the probe ports and members' centralised floating IPs that a load balancer holds.
* guarded transaction: one that fails if the rows have changed since they were read.
* unlock: the load balancer's final provisioning status, after which Octavia admits the next call.
* recovery: the provider agent finishes an operation that has been pending for too long.

=========  ====================================  =================================================
Step       Does                                  If it fails
=========  ====================================  =================================================
read       reads and decodes the rows            wait, until the deadline
gather     asks Neutron, Octavia and OVN         wait, until the deadline
plan       decides, without I/O                  the call's own object is in ERROR
reserve    makes probe ports, and plans again    a refusal is one more fact for the plan
write      sends one guarded transaction         on a race, read again
release    gives back unused resources           the change has succeeded; this is finished later
report     sends statuses, the unlock last       the agent's recovery
=========  ====================================  =================================================

No other code writes a load balancer's rows. Reconciling twice writes nothing the second time, so a
write that got no answer is safe to repeat. One kind of change takes two transactions: a UDP row
that lacks ``ct_flush`` gets that option before it loses a backend. See ``plan.udp_flows``.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import modes, reserve, unlock
from ovn_lb_provider.engine.gather import Gatherer
from ovn_lb_provider.engine.modes import Mode
from ovn_lb_provider.engine.process import Engine
from ovn_lb_provider.engine.release import SWEEPS, Releaser
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.calls import Action
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.model.refs import Kind, Ref
from ovn_lb_provider.nbformat import spread
from ovn_lb_provider.nbformat.decode import Decoded, decode
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.ovsdb import filter_operations, northbound, operations
from ovn_lb_provider.ovsdb.filter_rows import FilterRows
from ovn_lb_provider.plan.facts import Facts
from ovn_lb_provider.plan.planner import Plan, Resources, plan
from ovn_lb_provider.ports import vip_ports
from ovn_lb_provider.retry import retry

T = TypeVar("T")

_RACES = 25  # times that a write may lose to another writer before it counts as an outage
_STEP = 1  # seconds for OVN to see ``ct_flush`` before a backend goes: see ``plan.udp_flows``


class Damaged(ProviderError):
    """The rows are damaged, and the mode may not rebuild them because a call may be under way."""


class Overtaken(ProviderError):
    """The rows have changed since the caller took its ``snapshot`` of them."""


def reconcile(
    engine: Engine,
    id: str,
    change: Change,
    mode: Mode,
    deadline: Deadline,
    *,
    logger: Logger | None = None,
    snapshot: Rows | None = None,
    seen: Rows | None = None,
) -> Plan:
    """Apply the change to load balancer ``id``, and return the plan that was carried out.

    A dry run returns the plan without carrying it out. If ``snapshot`` is given, the plan is made
    from those rows only, and ``Overtaken`` is raised if the write finds that they have changed.
    ``seen`` are rows that were read a moment ago. They serve for the first attempt only.
    """
    return _Reconcile(
        engine, id, change, mode, deadline, logger or Logger(id), snapshot, seen
    ).run()


def operate(
    engine: Engine,
    id: str,
    change: Change,
    mode: Mode,
    deadline: Deadline,
    logger: Logger,
    seen: Rows | None = None,
) -> Plan | None:
    """Reconcile a load balancer that Octavia has left pending. Returns the plan, or else None.

    The outcome is logged in one line, and no error is raised.
    """
    try:
        done = reconcile(engine, id, change, mode, deadline, logger=logger, seen=seen)
    except Exception as error:
        logger.failure(f"{change} failed after {deadline.elapsed:.3f} s", error)
        return None
    logger.info("%s done in %.3f s", change, deadline.elapsed)
    return done


class _Reconcile:
    """One run of ``reconcile``, with the state that it keeps between attempts."""

    def __init__(
        self,
        engine: Engine,
        id: str,
        change: Change,
        mode: Mode,
        deadline: Deadline,
        logger: Logger,
        snapshot: Rows | None,
        seen: Rows | None,
    ) -> None:
        self._engine = engine
        self._id = id
        self._change = change
        self._mode = mode
        self._deadline = deadline
        self._logger = logger
        self._snapshot = snapshot
        self._seen = seen
        self._gatherer = Gatherer(engine, id, change, mode, deadline)
        # What the attempts so far have learned, or may have left behind.
        self._stored: Decoded | None = None
        self._filter: FilterRows | None = None  # the rules for ``allowed_cidrs``, as last read
        self._rows_gone = False  # the write has succeeded, and the load balancer has no rows
        self._unanswered: Plan | None = None  # the first plan whose write got no answer
        self._reserver = reserve.Reserver(engine.ports, deadline)

    def run(self) -> Plan:
        """Run all the steps, and return the plan that was carried out.

        On a failure, clean-up is queued, Octavia is told if the mode unlocks, and an error is
        raised.
        """
        try:
            done = self._with_retries(self._write)
            if self._mode.write:
                self._rows_gone = not done.after
                # Only if there are such ports: retrying raises once the deadline has passed, and
                # a write that used up the deadline has succeeded all the same.
                if ports := done.disown:
                    self._with_retries(
                        partial(vip_ports.disown, self._engine.ports, ports, self._deadline)
                    )
                self._release(done)
        except Exception as error:
            self._queue_cleanup()
            if self._mode.unlock:
                self._report_failure(error)
            raise
        if self._mode.unlock:
            self._report(done.change, done.statuses, done.after)
        return done

    def _write(self) -> Plan:
        """Plan and commit, starting over whenever another writer wins. Returns the final plan.

        Nothing is sent in a dry run, nor if there is nothing to write and the mode does not
        ``confirm``.
        """
        for _ in range(_RACES):
            planned = self._plan()
            if not (self._mode.write and (planned.writes or self._mode.confirm)):
                return planned
            if self._commit(planned):
                for refusal in planned.facts.all_refusals:
                    self._logger.warning("%s", refusal)
                if planned.ends_handover:
                    self._logger.warning("its rows are no longer kept for ovn-octavia-provider")
                earlier, self._unanswered = self._unanswered, None
                return planned.merged_with(earlier) if earlier else planned
            if self._snapshot is not None:
                raise Overtaken("the rows have changed")
        raise Outage("the rows keep changing")

    def _plan(self) -> Plan:
        """Read the rows, gather the facts, and return a plan.

        The plan is made again if it needs fresh subnet routes, if ``allowed_cidrs`` are involved,
        and after making the probe ports that it lacks. Raises ``Damaged`` if the rows are damaged
        and the mode may not rebuild them.
        """
        engine, change = self._engine, self._change
        view = engine.nb.view(self._deadline)
        rows, self._seen = self._seen if self._snapshot is None else self._snapshot, None
        if rows is None:
            rows = northbound.read(view, self._id)
        stored = self._stored = decode(self._id, rows)
        if stored.damage and not self._mode.rebuild:
            raise Damaged("; ".join(stored.damage))
        facts = self._gatherer.facts(stored, view)
        if change.call.revives and facts.graph:
            vip_ports.require(engine.ports, facts.graph, self._deadline)
        planned = plan(stored, change, facts)
        if current := self._gatherer.with_current_routes(planned, view):
            planned = plan(stored, change, current)
        self._filter = self._gatherer.filter_rows(planned, view)
        if self._filter:
            planned = plan(stored, change, replace(planned.facts, filter=self._filter.facts))
        if (planned.reserve or planned.reserve_for_probers) and self._mode.write:
            return plan(stored, change, self._reserve(planned))
        return planned

    def _reserve(self, planned: Plan) -> Facts:
        """Create the probe ports that the plan lacks, and return the facts to plan again with."""
        # A restored database brings back deleted load balancers' rows. So ask Octavia whether this
        # one exists, unless a call or a repair (the modes that rebuild) has proved it already.
        if not (self._mode.rebuild or self._gatherer.graph):
            why = "Octavia has no such load balancer, so it gets no probe port"
            return reserve.refused(planned, why)
        return self._reserver.reserve(planned)

    def _commit(self, planned: Plan) -> bool:
        """Send the plan's transaction. Returns False if the rows must be read and planned again.

        That is so if another writer changed them first, or if only the plan's first step was sent.
        After an outage the write may have taken effect, so the plan is kept in ``_unanswered``.
        """
        old, new = planned.stored.rows, planned.rows
        if first := planned.first_step:
            if self._engine.nb.write(self._id, old, first, (), self._deadline):
                self._deadline.sleep(_STEP)
            return False
        further = list(map(operations.centralise, planned.centralise))
        if self._filter and planned.filter:
            further += filter_operations.guard(self._filter)
            further += filter_operations.writes(self._filter, planned.filter, new)
        try:
            return self._engine.nb.write(self._id, old, new, further, self._deadline)
        except Outage:
            if planned.writes:
                self._unanswered = self._unanswered or planned
            raise

    def _release(self, done: Plan) -> None:
        """Release the resources that are no longer needed, and a deleted load balancer's VIP ports.

        The probe ports that the plan has started to use are checked too: another process may have
        just deleted one.
        """
        engine, id = self._engine, self._id
        resources = done.release | (self._reserver.made - done.resources)
        facts = done.facts
        relied_on = [x.id for x in (*facts.probe_ports.values(), *facts.prober_ports.values())]
        if (gone := done.before) and not done.after:
            # The tenant cannot repeat a deletion that was reported DELETED, so a failure to
            # delete the ports must fail the whole deletion.
            ports = resources.ports
            self._with_retries(partial(releaser(engine).now, id, ports, self._deadline))
            if nats := resources - ports:
                releaser(engine).soon(id, nats, ())
            if not self._with_retries(
                partial(vip_ports.delete, engine.ports, gone, self._deadline)
            ):
                engine.vip_sweeper.later(id, len(gone.vips), self._logger)
        elif self._mode.wait_for_release:
            self._with_retries(
                partial(releaser(engine).now, id, resources, self._deadline, relied_on)
            )
        elif resources or relied_on:
            releaser(engine).soon(id, resources, relied_on)

    def _queue_cleanup(self) -> None:
        """After a failure, queue delayed jobs that delete the probe ports which may now be unused.

        These are the ports that this run made, and those that an unanswered write may have stopped
        using. The jobs keep any port that is in use.
        """
        maybe_unused = self._unanswered.release.ports if self._unanswered else Resources()
        for delay in SWEEPS:
            releaser(self._engine).later(self._id, self._reserver.made | maybe_unused, delay)

    def _report_failure(self, error: Exception) -> None:
        """Report the call's objects as ERROR and unlock, or else raise ``Unfinished``.

        ERROR must not be shown for something that may be serving. So the load balancer is left
        pending, for the agent's recovery, if a write got no answer, if the mode does not turn an
        outage into ERROR, or if nothing tells what an update would have changed.
        """
        if self._unanswered or (isinstance(error, Outage) and not self._mode.blame_outage):
            raise unlock.Unfinished(error) from error
        change, graph, stored = self._change, None, self._stored
        if not stored:
            in_ovn = change.previous
        else:
            in_ovn = stored.balancer and spread.in_effect(stored.balancer, stored.rows)
        updates = change.call.action is Action.UPDATE and not change.call.revives
        if updates and not (stored or in_ovn):
            raise unlock.Unfinished(error) from error
        try:
            # Only a completed change can tell which of its objects the failure has left as asked.
            if in_ovn and change.fits(in_ovn) and change.needs_graph(in_ovn):
                fetch = partial(self._engine.graphs.fetch, self._id, find_subnets=False)
                graph = retry(fetch, self._report_deadline, self._logger)
                change = change.with_graph(graph) if graph else change
            deleting = Ref(Kind.BALANCER, self._id) in change.removes()
            gone = deleting and (self._rows_gone or bool(stored and not in_ovn))
            self._report(
                change, status.failure(self._id, change, in_ovn, graph, rows_gone=gone), None
            )
        except ProviderError:
            self._logger.failure(f"{change} failed", error)
            raise

    def _report(self, change: Change, report: status.Report, after: Balancer | None) -> None:
        """Send the statuses and unlock. Then correct any health status that changed meanwhile."""
        in_ovn = after or (self._stored.balancer if self._stored else None)
        unlock.report(
            self._engine, self._id, change, report, in_ovn, self._report_deadline, self._logger
        )
        if after and after.monitored:
            self._engine.sender.correct(self._id, report, self._logger)

    @property
    def _report_deadline(self) -> Deadline:
        """The deadline for reporting: later than the work's, so that a time-out can be reported."""
        return self._deadline.extended_to(self._engine.timing.report)

    def _with_retries(self, action: Callable[[], T]) -> T:
        """Return the action's result. If the mode waits, outages are retried until the deadline."""
        return retry(action, self._deadline, self._logger) if self._mode.wait else action()


def releaser(engine: Engine) -> Releaser:
    """Return a ``Releaser``, which gives back resources using the engine's clients and queue."""
    return Releaser(engine.ports, engine.queue, engine.request_deadline, partial(_remap, engine))


def _remap(engine: Engine, id: str) -> None:
    """Find another probe port for a load balancer whose probe port has gone."""
    reconcile(engine, id, Change(), modes.REMAP, engine.request_deadline())
