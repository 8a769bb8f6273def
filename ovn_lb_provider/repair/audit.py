"""The audit: the agent's slow, periodic comparison of Octavia's load balancers with OVN's rows.

It finds the differences that cause no event. It logs them, and with ``[ovn] audit = repair`` also
repairs them. It logs *orphans* too: rows and ports of ours that no load balancer owns.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Set
from concurrent.futures import CancelledError
from functools import partial

from oslo_log import log

from ovn_lb_provider import settings
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.engine.meter import Meter
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.repair import balancer, findings, orphans, sync
from ovn_lb_provider.repair.findings import Finding, Result
from ovn_lb_provider.repair.records import Records
from ovn_lb_provider.retry import until_known

LOG = log.getLogger(__name__)


class Audit:
    def __init__(self, engine: Engine, meter: Meter, records: Records) -> None:
        # Called with the ids of load balancers for which Octavia shows a wrong operating status.
        self.on_wrong_health: Callable[[list[str]], None] = lambda ids: None
        self._records = records
        self._meter = meter
        self._engine = engine
        setting = settings.value(engine.conf, "audit")
        self._policy = balancer.AUDIT if setting == "repair" else balancer.AUDIT.dry
        self.enabled = setting != "off"
        self.interval = settings.value(engine.conf, "audit_interval")

    def run(self, longest_pause: float = 2) -> set[str]:
        """Audit all load balancers, and return the ids of those that could not be compared.

        The cause is an outage, or that this agent has lost the lock or is stopping. It pauses for
        up to ``longest_pause`` seconds after each load balancer, to spread the load. Only a
        complete run updates the metric and looks for orphans.
        """
        engine = self._engine
        listed = list(until_known(self._records.listed, engine.deadline()))
        ids = sync.with_unlisted(engine, listed, self._records.gone)
        pause = min(longest_pause, self.interval / max(1, len(ids)) / 2)
        found = list(self._findings(ids, pause))
        if len(found) == len(ids):
            self._meter.audit_differences = sum(len(each.differences) for each in found)
            try:
                self._log_orphans(set(ids), None)
            except ProviderError as error:  # no reason to compare them all again
                LOG.warning("Cannot look for orphans: %s", error)
            tally = findings.tally(Counter(each.result for each in found))
            LOG.info("Audited %d load balancers: %s", len(ids), tally)
        return _unfinished(ids, found)

    def compare(self, ids: Set[str]) -> set[str]:
        """Audit these load balancers without pauses, and return the ids that must be tried again.

        Octavia need not have them: the remains of a load balancer that it lacks are logged as
        orphans.
        """
        asked = ids - self._records.gone
        found = list(self._findings(sorted(asked), 0))
        owned = {each.id for each in found if each.result is not Result.SKIPPED}
        try:
            self._log_orphans(owned, ids)
        except ProviderError as error:
            LOG.warning("Cannot look for orphans: %s", error)
            if isinstance(error, Outage):
                return _unfinished(asked, found) | (ids - owned)
        return _unfinished(asked, found)

    def _findings(self, ids: Collection[str], pause: float) -> Iterator[Finding]:
        """Audit the load balancers one at a time, and log and yield each finding.

        Stops early if this agent loses the lock or is shutting down.
        """
        engine = self._engine
        for id in ids:
            if not engine.nb.has_lock:
                return
            try:
                finding = engine.queue.future(id, partial(self._audit, id)).result()
            except CancelledError:
                return
            finding.log()
            if finding.wrong_health:
                self.on_wrong_health([id])
            yield finding
            engine.closed.wait(pause)

    def _audit(self, id: str) -> Finding:
        """Compare, or repair, one load balancer and return the finding. An error gives FAILED."""
        engine = self._engine
        with self._meter.work("audit") as work:
            try:
                finding = balancer.Repair(engine, id, self._policy, engine.timing.agent_work).run()
            except Exception as error:
                return findings.failed(id, error)
            work.outcome = "done"
            return finding

    def _log_orphans(self, owned: Set[str], only: Set[str] | None) -> None:
        """Log each orphan. ``owned`` ids are known to exist, and ``only`` limits the search."""
        for orphan in orphans.find(self._engine, owned, only, None, self._records.gone):
            LOG.warning("Nothing owns %s", orphan)


def _unfinished(ids: Collection[str], found: list[Finding]) -> set[str]:
    """Return the ids that have no finding, or whose comparison failed because of an outage."""
    return set(ids) - {each.id for each in found if not each.outage}
