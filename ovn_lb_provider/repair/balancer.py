"""Making one load balancer's rows match Octavia's graph, beside live API calls.

Another provider's call, or an older release's, may write its rows before Octavia has committed it.
So a difference is believed only if it is still there when things are done in this order:

1. read the rows;
2. wait until any call that had written them has committed;
3. see that the load balancer is not pending;
4. fetch the graph;
5. write, guarded by the rows of step 1.

After writing it all starts again, which undoes the repair of something that was being deleted.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

from ovn_lb_provider.clients.octavia import StatusTree
from ovn_lb_provider.engine import Engine, modes
from ovn_lb_provider.engine.reconcile import Overtaken, reconcile
from ovn_lb_provider.engine.status_sender import Abandoned, Delivery
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model import inherited, status
from ovn_lb_provider.model.balancer import Balancer, Kind, Operating, Ref
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import Change, Replace
from ovn_lb_provider.model.features import RETIRED
from ovn_lb_provider.model.status import Provisioning, Report, Status
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.plan import handover
from ovn_lb_provider.plan.planner import Plan
from ovn_lb_provider.ports import vip_ports
from ovn_lb_provider.repair.findings import Finding, Result
from ovn_lb_provider.repair.replacement import Revive, never_existed, replacement
from ovn_lb_provider.retry import retry

T = TypeVar("T")

_LOST = "a VIP port cannot be replaced: delete the load balancer, and create it again"
_ROUNDS = 6
_SETTLE = 2  # seconds that a dry run, which may send no barrier, gives a call to commit


class Policy(NamedTuple):
    mode: modes.Mode
    call: Call
    revive: Revive = Revive.NONE
    suspect_refs: frozenset[Ref] = frozenset()

    def after(self, change: Change) -> "Policy":
        """For the repair that follows a call which may have written what Octavia does not hold."""
        return self._replace(suspect_refs=change.concerns())

    @property
    def dry(self) -> "Policy":
        """Names what this policy would change."""
        return self._replace(mode=self.mode.dry)


SYNC = Policy(modes.SYNC, Call.SYNC, Revive.WHOLE)
HANDOVER = Policy(modes.AUDIT, Call.HANDOVER)
AUDIT = Policy(modes.AUDIT, Call.REPAIR)
REPAIR = Policy(modes.REPAIR, Call.REPAIR)


@dataclass(frozen=True)
class _Comparison:
    tree: StatusTree
    graph: Balancer  # with the objects that the change leaves out
    change: Replace
    plan: Plan
    differences: tuple[str, ...]


class _Skip(Exception):
    def __init__(self, reason: str, *, leaving: bool) -> None:
        super().__init__(reason)
        self.leaving = leaving


class Repair:
    def __init__(self, engine: Engine, id: str, policy: Policy, timeout: float | None = None):
        self._engine = engine
        self._id = id
        self._policy = policy
        self._logger = Logger(id)
        self._deadline = engine.deadline(timeout)
        self._mended: list[str] = []
        self._recreated: Balancer | None = None
        self._first: _Comparison | None = None
        self._last: _Comparison | None = None

    def run(self) -> Finding:
        self._deadline = self._deadline.renewed()
        try:
            return self._annotated(self._converge())
        except _Skip as skip:
            if skip.leaving and (graph := self._recreated):
                # We gave rows back to a load balancer whose deletion had already found none.
                removal = Replace(graph=graph, removing=frozenset({graph.ref}))
                reconcile(self._engine, self._id, removal, self._policy.mode, self._deadline)
            if self._mended and not skip.leaving:
                return Finding(self._id, Result.REPAIRED, tuple(self._mended))
            return Finding(self._id, Result.SKIPPED, reason=str(skip))

    def _annotated(self, finding: Finding) -> Finding:
        """The finding, with what is worth knowing although this repair does not change it."""
        assert self._first and self._last
        graph, plan = self._last.graph, self._last.plan
        stored = plan.stored.balancer
        used = graph.needs | {name for name, on in graph.flavor.items() if on} - RETIRED
        going_back = self._policy.call is Call.HANDOVER
        held_back = inherited.held_back(graph, stored) if stored and not going_back else ()
        return replace(
            finding,
            needs=tuple(sorted(x for x in used if not getattr(self._engine.features, x, False))),
            left_out=tuple(
                map(str, sorted(set(graph.refs()) - set(self._last.change.graph.refs())))
            ),
            moves_traffic=bool(finding.differences) and self._first.plan.moves_traffic,
            awaiting_sync=tuple(plan.awaiting_sync()),
            held_back=tuple(text for _, text in held_back),
            cannot_go_back=tuple(
                handover.losses(graph, self._first.plan.stored.balancer) if going_back else ()
            ),
        )

    def _converge(self) -> Finding:
        seen = self._compare(self._read())
        for _ in range(_ROUNDS):
            if not seen.differences:
                self._report_health(seen)
                result = Result.REPAIRED if self._mended else Result.RIGHT
                return Finding(self._id, result, tuple(self._mended))
            earlier, rows = seen, self._read()
            self._wait_for_commit(earlier.tree)
            self._deadline = self._deadline.renewed()
            seen = self._compare(rows)
            self._deadline = self._deadline.renewed()
            if not seen.differences or seen.change.pending != earlier.change.pending:
                continue
            if self._policy.mode.write:
                if list(seen.differences) == (lost := seen.plan.beyond_repair()):
                    self._report_health(seen)
                    return Finding(self._id, Result.FAILED, tuple(self._mended + lost), _LOST)
                with contextlib.suppress(Overtaken):
                    self._mend(seen, rows)
                    self._deadline = self._deadline.renewed()
                    seen = self._compare(self._read())
            elif lasting := [each for each in seen.differences if each in earlier.differences]:
                return Finding(self._id, Result.DIFFERENT, tuple(lasting))
        raise _Skip("it keeps changing", leaving=False)

    def _read(self) -> Rows:
        def read() -> Rows:
            self._engine.nb.catch_up(self._deadline)
            return self._engine.nb.read(self._id)

        return self._retry(read)

    def _compare(self, rows: Rows) -> _Comparison:
        engine, id, policy = self._engine, self._id, self._policy
        tree = self._retry(partial(engine.octavia.status_tree, id, self._deadline))
        if tree and (now := tree.revision.provisioning).pending:
            raise _Skip(f"it is {now}", leaving=now is Provisioning.PENDING_DELETE)
        stored = decode(id, rows)
        if tree and now is Provisioning.ERROR and not stored.balancer:
            new = policy.revive is Revive.WHOLE and never_existed(tree, stored)
            if not (new or policy.revive is Revive.ALL):
                raise _Skip("it is in ERROR, perhaps from a deletion", leaving=False)
        if not (tree and (graph := self._retry(partial(engine.graphs.fetch, id)))):
            raise _Skip("Octavia has no such load balancer of this provider", leaving=True)
        change = replacement(
            tree, graph, stored, policy.call, revive=policy.revive, delete=policy.mode.requested
        )
        change = replace(change, suspect_refs=policy.suspect_refs)
        plan = reconcile(engine, id, change, policy.mode.dry, self._deadline, snapshot=rows)
        stuck = [
            f"{r} is {tree.statuses[r].provisioning} in Octavia"
            for r in sorted(change.pending | change.abandoned)
        ]
        if graph.ref in change.pending:
            self._retry(partial(vip_ports.require, engine.ports, graph, self._deadline))
        self._last = _Comparison(tree, graph, change, plan, (*plan.differences(), *stuck))
        self._first = self._first or self._last
        return self._last

    def _wait_for_commit(self, tree: StatusTree) -> None:
        if not self._policy.mode.write:
            return self._deadline.sleep(_SETTLE)
        ref = Ref(Kind.BALANCER, self._id)
        shown = tree.statuses[ref].operating or Operating.ONLINE
        self._retry(partial(self._engine.sender.wait_for_commit, self._id, shown))
        return self._engine.sender.correct(self._id, {ref: Status(None, shown)}, self._logger)

    def _mend(self, seen: _Comparison, rows: Rows) -> None:
        engine, id, change = self._engine, self._id, seen.change
        self._recreated = self._recreated if rows else change.graph
        plan = reconcile(engine, id, change, self._policy.mode, self._deadline, snapshot=rows)
        known = {*self._mended, *plan.beyond_repair()}
        self._mended += [each for each in seen.differences if each not in known]
        # No call has locked anything for us, so no provisioning status but a stuck one is touched.
        stuck = change.pending | change.removes() | change.abandoned
        health = status.measured(plan.after) if plan.writes and plan.after else {}
        report = {ref: Status(None, each) for ref, each in health.items()}
        report |= {ref: each for ref, each in plan.statuses.items() if ref in stuck}

        def is_due() -> bool:
            return not stuck or engine.octavia.revision(id, self._deadline) == seen.tree.revision

        self._deadline = self._deadline.renewed()
        with contextlib.suppress(Abandoned):
            if self._retry(is_due):  # a long report has parts before the last
                self._deliver(report, is_due)
        if plan.facts.refusals:
            raise ProviderError("; ".join(plan.facts.refusals.values()))

    def _report_health(self, seen: _Comparison) -> None:
        if self._policy.mode.write and seen.plan.after:
            told = seen.tree.statuses
            self._deliver(
                {
                    ref: Status(None, each)
                    for ref, each in status.measured(seen.plan.after).items()
                    if ref in told
                    and told[ref].operating != each
                    and told[ref].provisioning is Provisioning.ACTIVE
                }
            )

    def _deliver(self, report: Report, is_due: Callable[[], bool] = lambda: True) -> None:
        if report:
            statuses = self._engine.sender
            statuses.deliver(
                Delivery(self._id, report, is_due=is_due), self._deadline, self._logger
            )
            statuses.correct(self._id, report, self._logger)

    def _retry(self, action: Callable[[], T]) -> T:
        return retry(action, self._deadline, self._logger)
