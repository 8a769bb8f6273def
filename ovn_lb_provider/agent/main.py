"""The agent's life. Of all the agents, only the one that holds the lock does anything."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Protocol

import futurist
from futurist import periodics
from oslo_config import cfg
from oslo_log import log

from ovn_lb_provider import options
from ovn_lb_provider.agent.audit import Audit
from ovn_lb_provider.agent.maintenance import Maintenance
from ovn_lb_provider.agent.meter import Meter
from ovn_lb_provider.agent.recovery import Recovery
from ovn_lb_provider.agent.reporter import Reporter
from ovn_lb_provider.agent.tasks import Task
from ovn_lb_provider.agent.watcher import Watcher
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import ConfigError
from ovn_lb_provider.ovsdb.northbound import LOCK
from ovn_lb_provider.ovsdb.southbound import Southbound

LOG = log.getLogger(__name__)

_RETRY_BAD_OPTIONS = 30


class ExitEvent(Protocol):
    def wait(self, timeout: float | None = None) -> bool: ...


def run(exit_event: ExitEvent) -> None:
    """Octavia calls this again, in the same process, if it raises. So it leaves nothing behind."""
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
    engine = Engine(conf, watching=True)
    sb = Southbound(options.database(conf, "sb"))
    meter = Meter()
    recovery = Recovery(engine, meter)
    reporter = Reporter(engine, recovery.is_timing)
    watcher = Watcher(engine, sb, reporter, meter)

    def on_northbound_state() -> None:
        # Whoever has the Northbound lock does all the work. It takes the Southbound one only to
        # keep it from an agent of ovn-octavia-provider, which would report health beside it.
        sb.want_lock(LOCK if engine.nb.has_lock else None)
        watcher.start_over()

    engine.nb.on_state = on_northbound_state
    engine.nb.want_lock(LOCK)
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            _periodic(
                [*recovery.tasks(), *Audit(engine, meter).tasks(), *Maintenance(engine).tasks()]
            )
        )
        _serve_metrics(stack, engine, sb, meter)
        stack.callback(reporter.close)
        stack.callback(engine.close)
        stack.callback(sb.close)
        reporter.start()
        engine.start()
        sb.start()
        yield


def _serve_metrics(
    stack: contextlib.ExitStack, engine: Engine, sb: Southbound, meter: Meter
) -> None:
    """Load balancers matter more than their metrics, so the agent goes on without them."""
    host, port = (options.value(engine.conf, name) for name in ("metrics_host", "metrics_port"))
    if not port:
        return
    try:
        from ovn_lb_provider.agent import metrics

        stack.enter_context(metrics.serving(host, port, engine, sb, meter))
    except ImportError:
        LOG.error("No metrics: [ovn] metrics_port needs `pip install ovn-lb-provider[metrics]`")
    except OSError as error:
        LOG.error("No metrics: [ovn] metrics_host = %s, metrics_port = %s: %s", host, port, error)


@contextlib.contextmanager
def _periodic(tasks: list[Task]) -> Iterator[None]:
    """The tasks only queue jobs, so one thread serves them all and stops at once."""
    worker = periodics.PeriodicWorker(
        [(task, (), {}) for task in tasks],
        executor_factory=futurist.SynchronousExecutor,
    )
    thread = threading.Thread(target=worker.start, name="ovn-periodic", daemon=True)
    thread.start()
    try:
        yield
    finally:
        worker.stop()
        thread.join(5)
