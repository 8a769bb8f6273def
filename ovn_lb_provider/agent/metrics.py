"""Serving the agent's figures to Prometheus. Imported only if ``[ovn] metrics_port`` is set.

* replica: this process's live copy of an OVN database.

No metric has a label for a load balancer: there can be tens of thousands.
"""

import contextlib
from collections.abc import Iterator

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ovn_lb_provider.engine.meter import Meter
from ovn_lb_provider.engine.queue import Queue
from ovn_lb_provider.model.refs import Operating
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.southbound import Southbound

_PREFIX = "ovn_lb_provider_"
_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2, 10, 60)
_MEMBER_STATUSES = [each for each in Operating if each is not Operating.DEGRADED]


class _AgentCollector(Collector):
    def __init__(self, nb: Northbound, sb: Southbound, queue: Queue, meter: Meter) -> None:
        self._nb, self._sb, self._queue, self._meter = nb, sb, queue, meter

    def collect(self) -> Iterator[Metric]:
        """Yield the current value of each gauge and counter. Called for every scrape."""
        meter = self._meter
        alive = [each.alive for each in meter.probers.values()]
        for name, text, value in [
            ("lock_held", "1 if this agent holds the lock.", self._nb.has_lock),
            ("queue_depth", "Jobs that are running or ready to run.", self._queue.depth),
            (
                "oldest_pending_seconds",
                "For how long a load balancer has stood still in PENDING_*.",
                meter.oldest_pending,
            ),
            (
                "audit_differences",
                "Differences that the last audit found.",
                meter.audit_differences,
            ),
            (
                "pools_without_live_member",
                "Pools in use that have members, of which none can take a connection.",
                sum(list(meter.dead_pools.values())),
            ),
            (
                "closed_listeners",
                "Listeners that admit nobody, because their allowed_cidrs cannot be enforced.",
                sum(list(meter.closed_listeners.values())),
            ),
            (
                "pools_without_prober",
                "Pools whose members stay as they were, because no prober is alive.",
                0 if any(alive) else sum(list(meter.prober_pools.values())),
            ),
        ]:
            yield GaugeMetricFamily(_PREFIX + name, text, value=value)
        text = "Times that the agent brought the rules for allowed_cidrs up to date."
        yield CounterMetricFamily(f"{_PREFIX}filter_repairs", text, value=meter.filter_repairs)

        connected = GaugeMetricFamily(
            f"{_PREFIX}database_connected", "1 if the replica is up to date.", labels=["database"]
        )
        connected.add_metric(["nb"], self._nb.connected)
        connected.add_metric(["sb"], self._sb.connected)
        yield connected

        probers = GaugeMetricFamily(f"{_PREFIX}probers", "Probers by state.", labels=["state"])
        probers.add_metric(["alive"], alive.count(True))
        probers.add_metric(["dead"], alive.count(False))
        yield probers

        recoveries = CounterMetricFamily(
            f"{_PREFIX}recoveries", "Abandoned operations taken over.", labels=["outcome"]
        )
        for outcome in ("done", "failed"):
            recoveries.add_metric([outcome], meter.recoveries[outcome])
        yield recoveries

        members = GaugeMetricFamily(
            f"{_PREFIX}members", "Members by operating status.", labels=["status"]
        )
        counts = list(meter.members.values())
        for status in _MEMBER_STATUSES:
            members.add_metric([status.value], sum(each[status] for each in counts))
        yield members


@contextlib.contextmanager
def serving(
    host: str, port: int, nb: Northbound, sb: Southbound, queue: Queue, meter: Meter
) -> Iterator[None]:
    """Serve the metrics over HTTP for the length of the ``with`` block.

    It also makes ``meter`` record the duration of each piece of work in a histogram.
    """
    # A registry of our own: the global one belongs to the host process.
    registry = prometheus_client.CollectorRegistry()
    registry.register(_AgentCollector(nb, sb, queue, meter))
    work = prometheus_client.Histogram(
        f"{_PREFIX}work_seconds",
        "The agent's work.",
        ["kind", "outcome"],
        buckets=_BUCKETS,
        registry=registry,
    )
    meter.on_work = lambda kind, outcome, seconds: work.labels(kind, outcome).observe(seconds)
    server, thread = prometheus_client.start_http_server(port, host, registry)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
        thread.join()
