"""A slow comparison of Octavia with OVN, which finds what no event announces.

That is what a rolled-back API call left behind, and what was changed by hand.
"""

from collections import Counter

from oslo_log import log

from ovn_lb_provider import options
from ovn_lb_provider.agent.meter import Meter
from ovn_lb_provider.agent.tasks import Task, every
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import Engine, orphans, sync
from ovn_lb_provider.engine.queue import Steps
from ovn_lb_provider.engine.repair import Repair, Result

LOG = log.getLogger(__name__)

_LONGEST_PAUSE = 2


class Audit:
    def __init__(self, engine: Engine, meter: Meter) -> None:
        self._meter = meter
        self._engine = engine
        self._mode = options.value(engine.conf, "audit")
        self._interval = options.value(engine.conf, "audit_interval")

    def tasks(self) -> list[Task]:
        return (
            []
            if self._mode == "off"
            else [every(self._interval, self._engine, "the audit", self._run)]
        )

    def _run(self) -> Steps[None]:
        engine = self._engine
        ids = engine.octavia.balancers(Deadline(sync.LISTING))
        dry_run = self._mode == "report"
        results: Counter[Result] = Counter()
        differences = 0
        for id in ids:
            if not engine.nb.has_lock:
                return
            with self._meter.work("audit") as work:
                try:
                    # Only an operator may bring back what is in ERROR: it may be half deleted.
                    finding = yield from Repair(engine, id, dry_run=dry_run, revive=dry_run).run()
                    work.outcome = "done"
                except Exception as error:
                    finding = sync.failed(id, error)
            sync.log_finding(finding)
            results[finding.result] += 1
            differences += len(finding.differences)
            yield min(_LONGEST_PAUSE, self._interval / len(ids) / 2)
        self._meter.audit_differences = differences
        for orphan in orphans.find(engine, ids.keys(), None, None, Deadline(sync.LISTING)):
            LOG.warning("Nothing owns %s", orphan)
        LOG.info("Audited %d load balancers: %s", len(ids), sync.tally(results))
