"""Making one load balancer's rows match Octavia's graph, while API calls may be running.

* rows: the load balancer's rows in OVN's Northbound database.
* graph: the load balancer with all its children, as Octavia has it.
* status tree: the statuses that Octavia shows for all of those objects.
* stuck: left in a ``PENDING_*`` status although no call is running.
* inherited setting: one that Octavia holds, but that the provider which wrote the rows has ignored.
  Applying it can move traffic.
* plan: the rows, ports and statuses that a change should lead to.
* ``for_reference``: the rows are kept in ovn-octavia-provider's simpler form, for going back.

ovn-octavia-provider may write a call's rows before Octavia has committed the call. So a difference
is believed only if it is still there when things are done in this order:

1. read the rows;
2. wait until any call that had written them has committed;
3. see that the load balancer is not pending;
4. fetch the graph;
5. write, in a transaction that fails if the rows have changed since step 1.

After a write the comparison starts again. That takes out anything that the repair has put back
while a call was deleting it.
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
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import Change, Replace
from ovn_lb_provider.model.features import RETIRED
from ovn_lb_provider.model.refs import Kind, Operating, Ref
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
_ROUNDS = 6  # before a load balancer that keeps changing is skipped
_DRY_RUN_WAIT = 2  # seconds that a dry run gives an open call to commit


class Policy(NamedTuple):
    """What one kind of repair may do."""

    mode: modes.Mode
    call: Call  # decides whether inherited settings are applied
    revive: Revive = Revive.NONE  # which objects in ERROR are made ACTIVE
    # Objects whose settings are taken from Octavia, even those that look inherited.
    suspect_refs: frozenset[Ref] = frozenset()

    def after(self, change: Change) -> "Policy":
        """Return this policy, for undoing a ``change`` that outlasted its operation's deadline.

        The objects of that change may have settings in the rows that Octavia does not hold. So they
        get all of Octavia's settings, and none is kept as inherited.
        """
        return self._replace(suspect_refs=change.concerns())

    @property
    def dry(self) -> "Policy":
        """This policy as a dry run, which finds the differences and changes nothing."""
        return self._replace(mode=self.mode.dry)


SYNC = Policy(modes.SYNC, Call.SYNC, Revive.WHOLE)
HANDOVER = Policy(modes.AUDIT, Call.HANDOVER)
AUDIT = Policy(modes.AUDIT, Call.REPAIR)
REPAIR = Policy(modes.REPAIR, Call.REPAIR)


@dataclass(frozen=True)
class _Comparison:
    """The result of comparing the rows with Octavia once."""

    tree: StatusTree
    graph: Balancer  # complete, whereas ``change.graph`` lacks the objects that are not put back
    change: Replace
    plan: Plan
    differences: tuple[str, ...]


def _shown_wrongly(seen: _Comparison) -> Report:
    """Return the right operating status of each ACTIVE object for which Octavia shows another."""
    shown, after = seen.tree.statuses, seen.plan.after
    return {
        ref: Status(None, each)
        for ref, each in (status.measured(after) if after else {}).items()
        if ref in shown
        and shown[ref].operating != each
        and shown[ref].provisioning is Provisioning.ACTIVE
    }


class _Skip(Exception):
    """The repair must stop. ``leaving``: the load balancer is deleted, or is being deleted."""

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
        self._repaired: list[str] = []  # the differences that have been repaired so far
        self._recreated: Balancer | None = None  # set if this repair wrote rows where none were
        self._first: _Comparison | None = None
        self._last: _Comparison | None = None

    def run(self) -> Finding:
        """Repair the load balancer, or in a dry run only compare it, and return what was found.

        A load balancer that is pending, is gone or keeps changing is SKIPPED. A failure, such as a
        lasting outage, is raised.
        """
        self._deadline = self._deadline.renewed()
        try:
            return self._annotated(self._converge())
        except _Skip as skip:
            if skip.leaving and (graph := self._recreated):
                # We recreated the rows while a deletion was running, which may have missed them.
                removal = Replace(graph=graph, removing=frozenset({graph.ref}))
                reconcile(self._engine, self._id, removal, self._policy.mode, self._deadline)
            if self._repaired and not skip.leaving:
                return Finding(self._id, Result.REPAIRED, tuple(self._repaired))
            return Finding(self._id, Result.SKIPPED, reason=str(skip))

    def _annotated(self, finding: Finding) -> Finding:
        """Return the finding with its notes filled in.

        The notes say whether the differences move traffic, and what this repair leaves as it is:
        features that are switched off, objects that are not put back, and settings that are not
        applied.
        """
        assert self._first and self._last
        graph, plan = self._last.graph, self._last.plan
        stored = plan.stored.balancer
        used = graph.needs | {name for name, on in graph.flavor.items() if on} - RETIRED
        for_reference = self._policy.call is Call.HANDOVER
        held_back = inherited.held_back(graph, stored) if stored and not for_reference else ()
        return replace(
            finding,
            needs=tuple(sorted(x for x in used if not getattr(self._engine.features, x, False))),
            left_out=tuple(
                map(str, sorted(set(graph.refs()) - set(self._last.change.graph.refs())))
            ),
            moves_traffic=bool(finding.differences) and self._first.plan.moves_traffic,
            wrong_health=bool(_shown_wrongly(self._last)),
            awaiting_sync=tuple(plan.awaiting_sync()),
            held_back=tuple(text for _, text in held_back),
            cannot_go_back=tuple(
                handover.losses(graph, self._first.plan.stored.balancer) if for_reference else ()
            ),
        )

    def _converge(self) -> Finding:
        """Compare and write until the rows match Octavia, and return the finding.

        A difference is acted on only after waiting for open calls and comparing again. The result
        is RIGHT or REPAIRED, DIFFERENT in a dry run, or FAILED if all that remains is a lost VIP
        port. Raises ``_Skip`` if the load balancer keeps changing.
        """
        seen = self._compare(self._read())
        for _ in range(_ROUNDS):
            if not seen.differences:
                self._report_health(seen)
                result = Result.REPAIRED if self._repaired else Result.RIGHT
                return Finding(self._id, result, tuple(self._repaired))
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
                    return Finding(self._id, Result.FAILED, tuple(self._repaired + lost), _LOST)
                with contextlib.suppress(Overtaken):
                    self._write_and_report(seen, rows)
                    self._deadline = self._deadline.renewed()
                    seen = self._compare(self._read())
            elif lasting := [each for each in seen.differences if each in earlier.differences]:
                return Finding(self._id, Result.DIFFERENT, tuple(lasting))
        raise _Skip("it keeps changing", leaving=False)

    def _read(self) -> Rows:
        """Return the load balancer's rows, once our copy of the database has caught up."""

        def read() -> Rows:
            self._engine.nb.catch_up(self._deadline)
            return self._engine.nb.read(self._id, self._deadline)

        return self._retry(read)

    def _compare(self, rows: Rows) -> _Comparison:
        """Fetch Octavia's statuses and graph, and return how ``rows`` differ. Nothing is written.

        Stuck objects count as differences too. Raises ``_Skip`` if the load balancer is pending or
        gone, or if it is in ERROR without rows, as after a failed deletion, and the policy does not
        revive it.
        """
        engine, id, policy = self._engine, self._id, self._policy
        tree = self._retry(partial(engine.octavia.status_tree, id, self._deadline))
        if tree and (provisioning := tree.revision.provisioning).pending:
            raise _Skip(
                f"it is {provisioning}", leaving=provisioning is Provisioning.PENDING_DELETE
            )
        stored = decode(id, rows)
        if tree and provisioning is Provisioning.ERROR and not stored.balancer:
            creation_failed = policy.revive is Revive.WHOLE and never_existed(tree, stored)
            if not (creation_failed or policy.revive is Revive.ALL):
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
        """Wait until any open API call on the load balancer has committed or rolled back.

        This sends the operating status that Octavia already shows: Octavia cannot write it while a
        call is open. The status may be out of date by then, so it is corrected afterwards. A dry
        run may send nothing, and only sleeps.
        """
        if not self._policy.mode.write:
            return self._deadline.sleep(_DRY_RUN_WAIT)
        ref = Ref(Kind.BALANCER, self._id)
        shown = tree.statuses[ref].operating or Operating.ONLINE
        self._retry(partial(self._engine.sender.wait_for_commit, self._id, shown))
        return self._engine.sender.correct(self._id, {ref: Status(None, shown)}, self._logger)

    def _write_and_report(self, seen: _Comparison, rows: Rows) -> None:
        """Write the compared change to OVN, and report the resulting statuses to Octavia.

        Raises ``Overtaken`` if the rows are no longer ``rows``, and ``ProviderError`` after the
        report if Neutron has refused a port for health probes.
        """
        engine, id, change = self._engine, self._id, seen.change
        self._recreated = self._recreated if rows else change.graph
        plan = reconcile(engine, id, change, self._policy.mode, self._deadline, snapshot=rows)
        known = {*self._repaired, *plan.beyond_repair()}
        self._repaired += [each for each in seen.differences if each not in known]
        # Only stuck objects get a provisioning status. Any other could unlock a call that has
        # begun meanwhile.
        stuck = change.pending | change.removes() | change.abandoned
        health = status.measured(plan.after) if plan.writes and plan.after else {}
        report = {ref: Status(None, each) for ref, each in health.items()}
        report |= {ref: each for ref, each in plan.statuses.items() if ref in stuck}

        def is_due() -> bool:
            """Whether the report is still safe to send.

            With provisioning statuses in it, that requires Octavia's record of the load balancer to
            be unchanged since the comparison.
            """
            return not stuck or engine.octavia.revision(id, self._deadline) == seen.tree.revision

        self._deadline = self._deadline.renewed()
        with contextlib.suppress(Abandoned):
            if self._retry(is_due):  # ``_deliver`` asks only before a report's last message
                self._deliver(report, is_due)
        if plan.facts.refusals:
            raise ProviderError("; ".join(plan.facts.refusals.values()))

    def _report_health(self, seen: _Comparison) -> None:
        """Send the operating statuses that Octavia shows wrongly for ACTIVE objects.

        A dry run sends nothing.
        """
        if self._policy.mode.write:
            self._deliver(_shown_wrongly(seen))

    def _deliver(self, report: Report, is_due: Callable[[], bool] = lambda: True) -> None:
        """Send the statuses, if any, and then correct those that have changed meanwhile.

        Raises ``Abandoned`` if ``is_due`` returns False before the last message.
        """
        if report:
            sender = self._engine.sender
            sender.deliver(Delivery(self._id, report, is_due=is_due), self._deadline, self._logger)
            sender.correct(self._id, report, self._logger)

    def _retry(self, action: Callable[[], T]) -> T:
        return retry(action, self._deadline, self._logger)
