"""Starting and stopping the provider agent, and the schedule of its periodic tasks.

Every controller runs an agent. Only the agent that holds the *lock*, an OVSDB lock in the
Northbound database, writes rows or reports statuses. The others are *standbys*.
"""

import contextlib
from collections.abc import Iterator
from typing import Protocol

from oslo_config import cfg
from oslo_log import log

from ovn_lb_provider import settings
from ovn_lb_provider.agent import probers
from ovn_lb_provider.agent.catch_up import CatchUp
from ovn_lb_provider.agent.cidr_check import CidrCheck
from ovn_lb_provider.agent.host_monitor import HostMonitor
from ovn_lb_provider.agent.lock_guard import LockGuard
from ovn_lb_provider.agent.maintenance import Maintenance
from ovn_lb_provider.agent.reporter import Reporter
from ovn_lb_provider.agent.restores import Restores
from ovn_lb_provider.agent.shown import Shown
from ovn_lb_provider.agent.tasks import Tasks
from ovn_lb_provider.agent.watcher import Watcher
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.engine.meter import Meter
from ovn_lb_provider.engine.queue import Queue
from ovn_lb_provider.errors import ConfigError
from ovn_lb_provider.ovsdb.northbound import LOCK, SHARED_LOCK, Northbound
from ovn_lb_provider.ovsdb.southbound import Southbound
from ovn_lb_provider.repair.audit import Audit
from ovn_lb_provider.repair.records import Records
from ovn_lb_provider.repair.recovery import Recovery

LOG = log.getLogger(__name__)

_RETRY_BAD_OPTIONS = 30  # seconds


class ExitEvent(Protocol):
    """The event that Octavia sets when the agent must stop."""

    def wait(self, timeout: float | None = None) -> bool: ...


def run(exit_event: ExitEvent) -> None:
    """Run the agent until ``exit_event`` is set. With a bad option, keep trying to start.

    If this raises, Octavia calls it again in the same process. So it leaves no thread or connection
    behind.
    """
    while True:
        try:
            with _running(cfg.CONF):
                exit_event.wait()
                return
        except ConfigError as error:  # a missing certificate may yet be installed
            LOG.error("The agent cannot start: %s", error)
            if exit_event.wait(_RETRY_BAD_OPTIONS):
                return


@contextlib.contextmanager
def _running(conf: cfg.ConfigOpts) -> Iterator[None]:
    """Build and connect the agent's parts, and run them for the length of the ``with`` block."""
    engine = Engine(conf, watching=True)
    assert engine.sb
    sb, meter, timing = engine.sb, Meter(), engine.timing
    recovery, records = Recovery(engine, meter), Records(engine)
    audit, shown = Audit(engine, meter, records), Shown(engine, records)
    reporter = Reporter(engine, records, shown, recovery.is_timing)
    audit.on_wrong_health = reporter.postpone
    watcher = Watcher(engine, sb, reporter, shown, records, meter)
    restores, cidrs = Restores(engine, audit, records), CidrCheck(engine, records, meter)
    watcher.on_restore = cidrs.start
    catch_up = CatchUp(engine, sb, watcher, shown, records, restores, cidrs)
    prober_roster = probers.Probers(engine.ports, sb, meter, timing)

    def on_northbound_state() -> None:
        """React when the Northbound connection or the lock has been gained or lost.

        The lock holder also takes ovn-octavia-provider's lock in both databases. So in a fleet that
        has both providers, the agent that works is one that knows all the rows.
        """
        for database in engine.nb, sb:
            database.steal_lock(SHARED_LOCK if engine.nb.has_lock else None)
        recovery.start_over()
        prober_roster.start_over()
        watcher.start_over()
        catch_up.start_over()

    engine.nb.on_state = on_northbound_state
    engine.nb.want_lock(LOCK)
    tasks, guard = Tasks(engine.nb), LockGuard(engine.nb, engine.sockets, timing.poll * 2)
    tasks.every(timing.poll, "the test of the status socket", guard.poll, standby=True)
    if sb.host_timeout:
        hosts = HostMonitor(engine.nb, sb, sb.host_timeout, engine.request_deadline)
        tasks.every(hosts.interval, "the search for dead hosts", hosts.poll, standby=True)
    tasks.every(probers.INTERVAL, "the search for dead probers", prober_roster.poll)
    tasks.every(
        timing.poll * 6, "the removal of retired probers' ports", prober_roster.remove_ports
    )
    if recovery.enabled:
        tasks.every(timing.poll, "recovery", recovery.poll)
        slowly = timing.poll * 6
        tasks.every(slowly, "the recovery of listeners and pools", recovery.poll_children)
        tasks.every(slowly, "the recovery of members and monitors", recovery.poll_members)
    tasks.every(timing.poll, "the search for a restored database", restores.poll)
    tasks.every(timing.poll * 6, "the check of shared networks' routes", watcher.networks.poll)
    tasks.every(audit.interval, "the check of allowed_cidrs", cidrs.start)
    if audit.enabled:
        tasks.every(audit.interval, "the audit", audit.run)
    Maintenance(engine.ports, timing.poll * 2, engine.deadline).schedule(tasks)
    with contextlib.ExitStack() as stack:
        _serve_metrics(stack, conf, engine.nb, sb, engine.queue, meter)
        stack.enter_context(tasks.running())  # stops after engine.close has ended their deadlines
        stack.callback(engine.close)
        engine.start()
        yield


def _serve_metrics(
    stack: contextlib.ExitStack,
    conf: cfg.ConfigOpts,
    nb: Northbound,
    sb: Southbound,
    queue: Queue,
    meter: Meter,
) -> None:
    """Serve Prometheus metrics until ``stack`` closes, if ``[ovn] metrics_port`` is set.

    A missing library or an unusable address is only logged: load balancers matter more than their
    metrics.
    """
    host, port = (settings.value(conf, name) for name in ("metrics_host", "metrics_port"))
    if not port:
        return
    try:
        from ovn_lb_provider.agent import metrics

        stack.enter_context(metrics.serving(host, port, nb, sb, queue, meter))
    except ImportError:
        LOG.error("No metrics: [ovn] metrics_port needs `pip install ovn-lb-provider[metrics]`")
    except OSError as error:
        LOG.error("No metrics: [ovn] metrics_host = %s, metrics_port = %s: %s", host, port, error)
