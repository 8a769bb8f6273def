"""Making one load balancer's rows match Octavia's graph, beside live API calls.

A call writes its rows, and commits in Octavia, in either order. So a difference is believed only
if it is still there when things are done in this order:

1. read the rows;
2. wait until any call that had written them has committed;
3. see that the load balancer is not pending;
4. fetch the graph;
5. write, guarded by the rows of step 1.

After writing it all starts again, which undoes the repair of something that was being deleted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from ovn_lb_provider.clients.octavia import Stamp, Standing
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import delivery, path, vip_ports
from ovn_lb_provider.engine.core import Engine
from ovn_lb_provider.engine.operation import Operation
from ovn_lb_provider.engine.path import Outlook, Passage, Plan
from ovn_lb_provider.engine.patience import Journal, patiently
from ovn_lb_provider.engine.queue import Steps
from ovn_lb_provider.engine.tidy import tidy
from ovn_lb_provider.layout.decode import decode
from ovn_lb_provider.layout.rows import Rows
from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Balancer, Kind, Operating, Ref
from ovn_lb_provider.model.changes import Action, Replace
from ovn_lb_provider.model.enums import StrEnum
from ovn_lb_provider.model.status import Provisioning, Report, Status

T = TypeVar("T")

_ROUNDS = 6
_SETTLE = 2  # seconds that a dry run, which may send no barrier, gives a call to commit


class Result(StrEnum):
    RIGHT = "right"
    DIFFERENT = "different"  # in a dry run
    REPAIRED = "repaired"
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    id: str
    result: Result
    differences: tuple[str, ...] = ()
    reason: str | None = None  # for skipping or failing


@dataclass(frozen=True)
class _Sight:
    standing: Standing
    passage: Passage
    plan: Plan
    unsettled: frozenset[Ref]
    differences: tuple[str, ...]


class _Skip(Exception):
    def __init__(self, reason: str, *, leaving: bool) -> None:
        super().__init__(reason)
        self.leaving = leaving


class Repair:
    def __init__(
        self, engine: Engine, id: str, *, dry_run: bool = False, revive: bool = True
    ) -> None:
        """``revive`` also puts objects in ERROR into OVN, and reports them ACTIVE."""
        self._engine = engine
        self._id = id
        self._dry_run = dry_run
        self._revive = revive
        self._journal = Journal(id)
        self._deadline = Deadline(engine.timing.work)
        self._mended: list[str] = []
        self._recreated: Plan | None = None

    def run(self) -> Steps[Finding]:
        self._deadline = self._deadline.renewed()
        try:
            return (yield from self._converge())
        except _Skip as skip:
            if skip.leaving and self._recreated:
                yield from self._withdraw(self._recreated)
            if self._mended and not skip.leaving:
                return Finding(self._id, Result.REPAIRED, tuple(self._mended))
            return Finding(self._id, Result.SKIPPED, reason=str(skip))

    def _converge(self) -> Steps[Finding]:
        sight = yield from self._patiently(lambda: self._look(self._read(), dry_run=True))
        for _ in range(_ROUNDS):
            if not sight.differences:
                yield from self._report_health(sight)
                return Finding(
                    self._id, Result.REPAIRED if self._mended else Result.RIGHT, tuple(self._mended)
                )
            earlier = sight
            rows = yield from self._patiently(self._read)
            yield from self._barrier(earlier)
            self._deadline = self._deadline.renewed()
            sight = yield from self._patiently(partial(self._look, rows, dry_run=self._dry_run))
            if not sight.differences or sight.unsettled != earlier.unsettled:
                continue
            if self._dry_run:
                if lasting := tuple(
                    each for each in sight.differences if each in earlier.differences
                ):
                    return Finding(self._id, Result.DIFFERENT, lasting)
            elif (yield from self._patiently(partial(sight.passage.commit, sight.plan))):
                yield from self._conclude(sight)
                sight = yield from self._patiently(lambda: self._look(self._read(), dry_run=True))
        raise _Skip("it keeps changing", leaving=False)

    def _read(self) -> Rows:
        self._engine.nb.catch_up(self._deadline)
        return self._engine.nb.read(self._id)

    def _look(self, rows: Rows, *, dry_run: bool) -> _Sight:
        standing = self._engine.octavia.standing(self._id, self._deadline)
        if standing and (now := standing.stamp.provisioning).pending:
            raise _Skip(f"it is {now}", leaving=now is Provisioning.PENDING_DELETE)
        if standing and now is Provisioning.ERROR and not (rows or self._revive):
            raise _Skip("it is in ERROR, perhaps from a deletion", leaving=False)
        graph = standing and path.fetch_graph(self._engine, self._id)
        if not standing or not graph:
            raise _Skip("Octavia has no such load balancer of this provider", leaving=True)
        change = _replacement(standing, graph, rows, revive=self._revive)
        passage = Passage(self._engine, self._id, change, self._deadline)
        plan = passage.plan(rows, Outlook(dry_run=dry_run, recheck=path.every_member))
        found = plan.differences()
        found += [
            f"{ref} is {standing.statuses[ref].provisioning} in Octavia"
            for ref in change.subjects()
        ]
        if graph.ref in change.pending:
            vip_ports.require(self._engine, graph, self._deadline)
        return _Sight(standing, passage, plan, change.pending, tuple(found))

    def _barrier(self, sight: _Sight) -> Steps[None]:
        if self._dry_run:
            yield _SETTLE
            return
        ref = Ref(Kind.BALANCER, self._id)
        report = {ref: Status(None, sight.standing.statuses[ref].operating or Operating.ONLINE)}
        yield from self._deliver(report)

    def _conclude(self, sight: _Sight) -> Steps[None]:
        plan, change = sight.plan, sight.passage.change
        self._mended += [each for each in sight.differences if each not in self._mended]
        self._recreated = self._recreated if plan.rows else plan
        yield from tidy(self._engine, plan, plan, self._deadline, self._journal)
        # No call has locked anything for us, so no provisioning status but a stuck one is touched.
        stuck = sight.unsettled | change.removes()
        settled = status.success(self._id, change, plan.before, plan.after)
        report = {ref: each for ref, each in settled.items() if ref in stuck}
        if plan.writes and plan.after:
            report = {
                ref: Status(None, each) for ref, each in status.measured(plan.after).items()
            } | report
        if stuck:
            stamp = yield from self._patiently(
                partial(self._engine.octavia.stamp, self._id, self._deadline)
            )
            if stamp != sight.standing.stamp:
                return
        yield from self._deliver(report)

    def _report_health(self, sight: _Sight) -> Steps[None]:
        if self._dry_run or not sight.plan.after:
            return
        told = sight.standing.statuses
        report = {
            ref: Status(None, each)
            for ref, each in status.measured(sight.plan.after).items()
            if ref in told
            and told[ref].operating != each
            and told[ref].provisioning is Provisioning.ACTIVE
        }
        yield from self._deliver(report)

    def _deliver(self, report: Report) -> Steps[None]:
        if report:
            yield from delivery.deliver(
                self._engine, self._id, report, self._deadline, self._journal
            )
            if any(each.operating for each in report.values()):
                delivery.keep_true(self._engine, self._id, report, self._journal)

    def _withdraw(self, plan: Plan) -> Steps[None]:
        """We gave rows back to a load balancer whose deletion had already found none."""
        if graph := plan.after:
            change = Replace(graph=graph, removing=frozenset({graph.ref}))
            passage = Passage(self._engine, self._id, change, self._deadline)
            removal = yield from self._patiently(passage.write)
            yield from tidy(self._engine, removal, removal, self._deadline, self._journal)

    def _patiently(self, action: Callable[[], T]) -> Steps[T]:
        return patiently(action, self._deadline, self._journal)


def recover(engine: Engine, id: str, stamp: Stamp) -> Steps[bool]:
    """Finish the operation that has kept a load balancer pending, and untouched, since ``stamp``.

    Nobody else can start a call on it, so this is an ordinary operation.
    """
    journal, deadline = Journal(id), Deadline(engine.timing.work)

    def prepare() -> Replace | None:
        standing = engine.octavia.standing(id, deadline)
        graph = path.fetch_graph(engine, id) if standing and standing.stamp == stamp else None
        if not standing or not graph:
            return None
        return _replacement(standing, graph, engine.nb.read(id), revive=False)

    if not (change := (yield from patiently(prepare, deadline, journal))):
        return False
    journal.warning("taking over an operation that was left %s", stamp.provisioning)
    return (yield from Operation(engine, id, change, journal).run())


def _replacement(standing: Standing, graph: Balancer, rows: Rows, *, revive: bool) -> Replace:
    removing = standing.having(Provisioning.PENDING_DELETE)
    failed = standing.having(Provisioning.ERROR)
    if not revive and not removing & {graph.ref}:
        # What failed and is not in OVN stays out: its user may have been deleting it.
        stored = decode(graph.id, rows).balancer
        doomed = set(graph.refs()) - set(graph.without(removing).refs())
        graph = graph.without(failed - doomed - set(stored.refs() if stored else ()))
    pending = standing.pending | failed if revive else standing.pending
    pending &= set(graph.refs())
    deepest = next((kind for kind in Kind if any(ref.kind is kind for ref in pending)), None)
    bystanders = frozenset(
        ref for ref in standing.having(Provisioning.PENDING_UPDATE) if ref.kind is not deepest
    )
    return Replace(
        action=Action.RECOVER,
        graph=graph,
        pending=pending,
        removing=removing,
        bystanders=bystanders,
    )
