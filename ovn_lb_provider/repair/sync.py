"""Repairing many load balancers, for the command, Neutron's plugin and ``do_sync``."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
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

_AT_ONCE = 6


@dataclass(frozen=True)
class Scope:
    ids: Sequence[str] = ()
    filters: Mapping[str, Any] = field(default_factory=dict)  # of Octavia's list
    dry_run: bool = False
    delete_orphans: bool = False
    restore_failed: bool = False  # also put back objects in ERROR that may be half deleted
    stop_foreign_probes: bool = False
    for_reference: bool = False  # write the rows as ovn-octavia-provider needs them
    apply_inherited: bool = True  # or else only report the settings of ``model.inherited``

    @property
    def policy(self) -> balancer.Policy:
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
        counted = Counter(finding.result for finding in self.findings)
        return {result: counted[result] for result in Result}

    @property
    def failed(self) -> bool:
        return bool(self.errors or self.counts[Result.FAILED])


class Sync:
    def __init__(self, engine: Engine, scope: Scope) -> None:
        self.summary = Summary()
        self.on_finding: Callable[[Finding, int], None] = lambda finding, total: None
        self.on_wait: Callable[[float], None] = lambda seconds: None
        self._engine = engine
        self._scope = scope

    def run(self) -> Summary:
        """Raises if a service that all the work needs is out of reach."""
        LOG.info("OVN Octavia DB sync start.")
        require_services(self._engine)
        ids = self._ids()
        for finding in self._repair(ids):
            self.summary.findings.append(finding)
            self.on_finding(finding, len(ids))
        if self._scope.for_reference and (skipped := self._skipped_with_rows()):
            self.summary.errors.append(
                f"run this again for the load balancers that were skipped: {', '.join(skipped)}"
            )
        self._orphans(ids)
        self._engine.queue.drain(self._engine.timing.work)  # probe ports may have been replaced
        LOG.info("OVN Octavia DB sync finish.")
        return self.summary

    def _skipped_with_rows(self) -> list[str]:
        skipped = (each.id for each in self.summary.findings if each.result is Result.SKIPPED)
        read, deadline = self._engine.nb.read, self._engine.deadline()
        return sorted(id for id in skipped if until_known(partial(read, id), deadline))

    def _ids(self) -> list[str]:
        scope, octavia = self._scope, self._engine.octavia
        wide = _ask(self._engine.timing, "Octavia", octavia.sees_all_projects)
        if scope.ids and not scope.filters:
            return list(dict.fromkeys(scope.ids))
        if not wide and "project_id" not in scope.filters:
            self.summary.errors.append(NARROW_CREDENTIALS)
        whole_cloud = wide and not scope.filters
        listed = every_id(self._engine) if whole_cloud else _listed(self._engine, scope.filters)
        return [id for id in listed if not scope.ids or id in scope.ids]

    def _repair(self, ids: list[str]) -> Iterator[Finding]:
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
                    # Do not let each of thousands wait out the same outage.
                    require_services(self._engine)
                    _ask(self._engine.timing, "Octavia", self._engine.octavia.sees_all_projects)
                yield failed(id, error) if isinstance(error, Exception) else done.result()

    def _orphans(self, ids: list[str]) -> None:
        scope, engine = self._scope, self._engine
        if scope.filters.keys() - {"project_id", "provider"}:
            return
        unknown = {
            f.id for f in self.summary.findings if f.result in (Result.SKIPPED, Result.FAILED)
        }
        only = set(scope.ids) if scope.ids else None
        found = orphans.find(engine, set(ids) - unknown, only, scope.filters.get("project_id"))
        self.summary.orphans = dict.fromkeys(found, "listed")
        for id in sorted((only or set()) & unknown - {orphan.balancer_id for orphan in found}):
            if not _is_ours(engine.octavia, id, engine.deadline()):
                self.summary.errors.append(f"Octavia has no load balancer {id} of this provider")
        if scope.delete_orphans and not scope.dry_run:
            if wait := max(
                (orphans.too_young_for(each, engine.timing) for each in found), default=0
            ):
                self.on_wait(wait)
            for orphan in found:  # rows first: they are what keeps probe ports in use
                self._delete(orphan)

    def _delete(self, orphan: Orphan) -> None:
        try:
            if orphans.delete(self._engine, orphan):
                self.summary.orphans[orphan] = "deleted"
            else:
                del self.summary.orphans[orphan]
        except ProviderError as error:
            self.summary.orphans[orphan] = "failed"
            self.summary.errors.append(f"could not delete {orphan}: {error}")


def require_services(engine: Engine) -> None:
    """Raises if the Northbound database, Neutron or the driver agent is out of reach."""
    engine.nb.wait_for_dump(engine.timing.request)
    _ask(engine.timing, "Neutron", engine.neutron.ping)
    _ask(engine.timing, "the driver agent", lambda _: engine.sockets.balancer("none"))


def _ask(timing: Timing, service: str, question: Callable[[Deadline], T]) -> T:
    """A service that is down fails the sync at once. An answer that proves nothing does not."""
    briefly = Deadline(timing.request)
    return until_known(partial(briefly.enforce, service, question), briefly)


def every_id(engine: Engine) -> list[str]:
    """The load balancers that Octavia lists, and those in OVN that it has but did not list."""
    listed = _listed(engine, {})
    unlisted = set(until_known(engine.nb.balancer_ids, engine.deadline())).difference(listed)
    return listed + [
        id for id in sorted(unlisted) if _is_ours(engine.octavia, id, engine.deadline())
    ]


def _listed(engine: Engine, filters: Mapping[str, Any]) -> list[str]:
    """An empty list is asked for a second time, since lost rows leave no other witness."""
    ask = partial(engine.octavia.balancers, engine.deadline(LISTING), **filters)
    return list(until_known(lambda: ask() or ask(), engine.deadline()))


def _is_ours(octavia: Octavia, id: str, deadline: Deadline) -> bool:
    return bool(until_known(partial(octavia.revision, id, deadline), deadline))


def run_logged(conf: cfg.ConfigOpts, scope: Scope) -> Summary:
    """For callers that have a log and no terminal."""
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
