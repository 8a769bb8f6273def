"""A slow comparison of Octavia with OVN. It finds what no event announces."""

from collections import Counter
from concurrent.futures import CancelledError
from functools import partial

from oslo_log import log

from ovn_lb_provider import options
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.engine.meter import Meter
from ovn_lb_provider.repair import balancer, findings, orphans, sync
from ovn_lb_provider.repair.findings import Finding, Result

LOG = log.getLogger(__name__)

_POLICIES = {"report": balancer.DRY_RUN, "repair": balancer.AUDIT}


class Audit:
    def __init__(self, engine: Engine, meter: Meter) -> None:
        self._meter = meter
        self._engine = engine
        self._setting = options.value(engine.conf, "audit")
        self.enabled = self._setting in _POLICIES
        self.interval = options.value(engine.conf, "audit_interval")
        self._clusters = 1  # how many had served when the last audit began

    def after_rebuild(self) -> None:
        """Say what the backup lacks, at once, and even if audits are off."""
        if len(self._engine.nb.clusters) > self._clusters:
            LOG.warning("The Northbound cluster has been rebuilt; comparing it with Octavia")
            self.run(longest_pause=0)

    def run(self, longest_pause: float = 2) -> None:
        engine, clusters = self._engine, len(self._engine.nb.clusters)
        ids = engine.octavia.balancers(engine.deadline(sync.LISTING))
        results: Counter[Result] = Counter()
        differences = 0
        for id in ids:
            if not engine.nb.has_lock:
                return
            try:
                finding = engine.queue.future(id, partial(self._audit, id)).result()
            except CancelledError:
                return
            finding.log()
            results[finding.result] += 1
            differences += len(finding.differences)
            engine.closed.wait(min(longest_pause, self.interval / len(ids) / 2))
        self._meter.audit_differences, self._clusters = differences, max(clusters, self._clusters)
        for orphan in orphans.find(engine, ids.keys(), None, None, engine.deadline(sync.LISTING)):
            LOG.warning("Nothing owns %s", orphan)
        LOG.info("Audited %d load balancers: %s", len(ids), findings.tally(results))

    def _audit(self, id: str) -> Finding:
        engine, policy = self._engine, _POLICIES.get(self._setting, balancer.DRY_RUN)
        with self._meter.work("audit") as work:
            try:
                finding = balancer.Repair(engine, id, policy, engine.timing.look).run()
            except Exception as error:
                return findings.failed(id, error)
            work.outcome = "done"
            return finding
