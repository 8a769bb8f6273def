"""The sync: making the OVN rows of many load balancers match Octavia.

It serves ``octavia-ovn-db-sync-util``, Neutron's plugin and the driver's ``do_sync``.

* finding: the result for one load balancer.
* orphan: rows or a Neutron port that the provider made, and that no load balancer owns.
* probe port: the Neutron port whose address OVN's health probes come from.
* inherited setting: one that Octavia holds, but that the provider which wrote the rows has ignored.
  Applying it can move traffic.
* driver agent: Octavia's service, whose socket returns a load balancer by id.
* ``for_reference``: the rows are kept in ovn-octavia-provider's simpler form, for going back.
"""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from concurrent import futures
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from oslo_config import cfg
from oslo_log import log

from ovn_lb_provider.clients.octavia import Octavia
from ovn_lb_provider.clients.rest import LISTING
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.repair import balancer, orphans
from ovn_lb_provider.repair.findings import Finding, Result, failed, tally
from ovn_lb_provider.repair.orphans import Orphan
from ovn_lb_provider.repair.replacement import Revive
from ovn_lb_provider.retry import until_known
from ovn_lb_provider.settings import Timing

LOG = log.getLogger(__name__)

T = TypeVar("T")

NARROW_CREDENTIALS = (
    "the [service_auth] credentials cannot list other projects' load balancers: give them the "
    "admin role, or the policy os_load-balancer_api:loadbalancer:get_all-global"
)

_AT_ONCE = 6  # load balancers that are repaired in parallel


@dataclass(frozen=True)
class Scope:
    """Which load balancers a sync covers, and what it may do to them."""

    ids: Sequence[str] = ()  # empty: all that match the filters
    filters: Mapping[str, Any] = field(default_factory=dict)  # for Octavia's list of load balancers
    dry_run: bool = False
    delete_orphans: bool = False
    restore_failed: bool = False  # also put back objects in ERROR that may be half deleted
    stop_foreign_probes: bool = False
    for_reference: bool = False  # write the rows as ovn-octavia-provider needs them
    apply_inherited: bool = True  # False: inherited settings are only reported

    @property
    def policy(self) -> balancer.Policy:
        """The policy for repairing each load balancer, as these flags select it."""
        usual = balancer.HANDOVER if self.for_reference else balancer.SYNC
        policy = usual._replace(
            mode=replace(usual.mode, stop_foreign_probes=self.stop_foreign_probes),
            call=usual.call if self.apply_inherited else Call.REPAIR,
            revive=Revive.ALL if self.restore_failed else usual.revive,
        )
        return policy.dry if self.dry_run else policy


@dataclass
class Summary:
    findings: list[Finding] = field(default_factory=list)
    orphans: dict[Orphan, str] = field(default_factory=dict)  # "listed", "deleted" or "failed"
    errors: list[str] = field(default_factory=list)

    @property
    def counts(self) -> dict[Result, int]:
        """The number of load balancers with each result, zeros included."""
        counted = Counter(finding.result for finding in self.findings)
        return {result: counted[result] for result in Result}

    @property
    def failed(self) -> bool:
        return bool(self.errors or self.counts[Result.FAILED])


class Sync:
    def __init__(self, engine: Engine, scope: Scope) -> None:
        self.summary = Summary()
        # Called with each finding, and the number of load balancers in the sync.
        self.on_finding: Callable[[Finding, int], None] = lambda finding, total: None
        # Called before waiting for orphans to be old enough to delete.
        self.on_wait: Callable[[float], None] = lambda seconds: None
        self._engine = engine
        self._scope = scope

    def run(self) -> Summary:
        """Repair each load balancer in the scope, list or delete orphans, and return the summary.

        One load balancer's failure is only a finding. But if a service that all the work needs is
        out of reach, the error is raised.
        """
        LOG.info("OVN Octavia DB sync start.")
        require_services(self._engine)
        ids = self._ids_in_scope()
        for finding in self._repair(ids):
            self.summary.findings.append(finding)
            self.on_finding(finding, len(ids))
        if self._scope.for_reference and (skipped := self._skipped_with_rows()):
            self.summary.errors.append(
                f"run this again for the load balancers that were skipped: {', '.join(skipped)}"
            )
        self._handle_orphans(ids)
        # Queued jobs may still be moving load balancers to other probe ports.
        self._engine.queue.drain(self._engine.timing.work)
        LOG.info("OVN Octavia DB sync finish.")
        return self.summary

    def _skipped_with_rows(self) -> list[str]:
        """Return the ids of the skipped load balancers that have rows, which were not rewritten."""
        skipped = (each.id for each in self.summary.findings if each.result is Result.SKIPPED)
        read, deadline = self._engine.nb.read, self._engine.deadline()
        return sorted(id for id in skipped if until_known(partial(read, id), deadline))

    def _ids_in_scope(self) -> list[str]:
        """Return the ids of the load balancers to sync.

        Ids that are given without filters are taken as they are. Otherwise Octavia's list is used,
        and an error is added to the summary if the credentials silently limit that list to one
        project.
        """
        scope, octavia = self._scope, self._engine.octavia
        sees_all = _ask(self._engine.timing, "Octavia", octavia.sees_all_projects)
        if scope.ids and not scope.filters:
            return list(dict.fromkeys(scope.ids))
        if not sees_all and "project_id" not in scope.filters:
            self.summary.errors.append(NARROW_CREDENTIALS)
        listed = listed_ids(self._engine, scope.filters)
        if sees_all and not scope.filters:
            listed = with_unlisted(self._engine, listed)
        return [id for id in listed if not scope.ids or id in scope.ids]

    def _repair(self, ids: list[str]) -> Iterator[Finding]:
        """Repair the load balancers, a few in parallel, and yield each finding when it is ready.

        A repair that raises yields a FAILED finding. After an outage the services are tested, and
        the sync ends with an error if one is still down.
        """
        waiting = iter(ids)
        running: dict[futures.Future[Finding], str] = {}
        while True:
            for id in itertools.islice(waiting, _AT_ONCE - len(running)):
                repair = balancer.Repair(self._engine, id, self._scope.policy)
                running[self._engine.queue.future(id, repair.run)] = id
            if not running:
                return
            for done in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                id = running.pop(done)
                if isinstance(error := done.exception(), Outage):
                    # Otherwise thousands of repairs would each wait out the same outage.
                    require_services(self._engine)
                    _ask(self._engine.timing, "Octavia", self._engine.octavia.sees_all_projects)
                yield failed(id, error) if isinstance(error, Exception) else done.result()

    def _handle_orphans(self, ids: list[str]) -> None:
        """List the scope's orphans in the summary, and delete them if the scope says so.

        ``ids`` are the load balancers that were synced. Nothing is done under a filter other than
        the project or the provider, which cannot be applied to orphans. An id that was asked for,
        and is neither a load balancer nor an orphan's, is reported as an error.
        """
        scope, engine = self._scope, self._engine
        if scope.filters.keys() - {"project_id", "provider"}:
            return
        unconfirmed = {
            f.id for f in self.summary.findings if f.result in (Result.SKIPPED, Result.FAILED)
        }
        only = set(scope.ids) if scope.ids else None
        found = orphans.find(engine, set(ids) - unconfirmed, only, scope.filters.get("project_id"))
        self.summary.orphans = dict.fromkeys(found, "listed")
        for id in sorted((only or set()) & unconfirmed - {orphan.balancer_id for orphan in found}):
            if not _is_ours(engine.octavia, id, engine.deadline()):
                self.summary.errors.append(f"Octavia has no load balancer {id} of this provider")
        if scope.delete_orphans and not scope.dry_run:
            if wait := max(
                (orphans.too_young_for(each, engine.timing) for each in found), default=0
            ):
                self.on_wait(wait)
            for orphan in found:  # rows come first in the list, since they keep probe ports in use
                self._delete(orphan)

    def _delete(self, orphan: Orphan) -> None:
        """Delete the orphan and note the outcome. If it has an owner after all, unlist it."""
        try:
            if orphans.delete(self._engine, orphan):
                self.summary.orphans[orphan] = "deleted"
            else:
                del self.summary.orphans[orphan]
        except ProviderError as error:
            self.summary.orphans[orphan] = "failed"
            self.summary.errors.append(f"could not delete {orphan}: {error}")


def require_services(engine: Engine) -> None:
    """Raise if the Northbound database, Neutron or the driver agent is out of reach."""
    engine.nb.wait_for_dump(engine.timing.request)
    _ask(engine.timing, "Neutron", engine.neutron.ping)
    _ask(engine.timing, "the driver agent", lambda _: engine.sockets.balancer("none"))


def _ask(timing: Timing, service: str, question: Callable[[Deadline], T]) -> T:
    """Return the service's answer to the question, within the time-out for one request.

    An answer that proves nothing (``Unknown``) is asked for again. Any other outage is raised at
    once, so that a service that is down fails the sync quickly.
    """
    deadline = Deadline(timing.request)
    return until_known(partial(deadline.enforce, service, question), deadline)


def with_unlisted(engine: Engine, listed: list[str], gone: Set[str] = frozenset()) -> list[str]:
    """Return the ids of all of this provider's load balancers in Octavia, given those it lists.

    Octavia's list can be incomplete. So each load balancer that is in OVN but not in the list is
    looked up by id, unless it is known to be ``gone``, and added if Octavia has it.
    """
    unlisted = set(until_known(engine.nb.balancer_ids, engine.deadline())).difference(listed, gone)
    return listed + [
        id for id in sorted(unlisted) if _is_ours(engine.octavia, id, engine.deadline())
    ]


def listed_ids(engine: Engine, filters: Mapping[str, Any]) -> list[str]:
    """Return the ids of this provider's load balancers that Octavia lists under the filters.

    An empty list may be wrong, so it is asked for a second time: nothing else would reveal a load
    balancer whose rows are lost.
    """
    ask = partial(engine.octavia.balancers, engine.deadline(LISTING), **filters)
    return list(until_known(lambda: ask() or ask(), engine.deadline()))


def _is_ours(octavia: Octavia, id: str, deadline: Deadline) -> bool:
    """Whether Octavia has a load balancer with this id, and its provider is ours."""
    return bool(until_known(partial(octavia.revision, id, deadline), deadline))


def run_logged(conf: cfg.ConfigOpts, scope: Scope) -> Summary:
    """Run a sync, log all that it finds, and return its summary. For callers without a terminal."""
    with contextlib.closing(Engine(conf).start()) as engine:
        sync = Sync(engine, scope)
        sync.on_finding = lambda finding, _: finding.log()
        summary = sync.run()
    for orphan in summary.orphans:
        LOG.warning("Nothing owns %s", orphan)
    for error in summary.errors:
        LOG.error("%s", error)
    LOG.info("Load balancers: %s", tally(summary.counts))
    return summary
