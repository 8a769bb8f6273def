"""Finding the load balancers whose rows lack ``allowed_cidrs`` that Octavia has.

Rows from a backup may be older than a list, and then admit clients that the tenant has shut out.
So the agent compares the lists whenever it connects, takes the lock, or sees a restore.
"""

import contextlib
import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

from oslo_log import log

from ovn_lb_provider.clients import convert
from ovn_lb_provider.clients.rest import LISTING
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.engine.meter import Meter
from ovn_lb_provider.engine.reconcile import Damaged
from ovn_lb_provider.errors import ProviderError, Unknown
from ovn_lb_provider.model.changes import SetCidrs
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.repair import cidrs
from ovn_lb_provider.repair.records import Records

LOG = log.getLogger(__name__)

_SAMPLE = 5  # of the load balancers that Octavia's list leaves out


class CidrCheck:
    def __init__(self, engine: Engine, records: Records, meter: Meter) -> None:
        self._engine = engine
        self._records = records
        self._meter = meter
        self._tried = threading.Event()

    def start(self) -> None:
        """Queue a comparison, if this agent holds the lock. It is repeated until it succeeds."""
        if self._engine.nb.has_lock:
            self._tried.clear()
            self._queue(0, warn=True)

    def wait(self) -> None:
        """Wait for the first try at the comparison to end, if the cloud is known to use lists."""
        engine = self._engine
        if engine.features.accept_allowed_cidrs or engine.nb.filtered_ids():
            self._tried.wait(engine.timing.takeover)

    def _queue(self, delay: float, *, warn: bool) -> None:
        self._engine.queue.submit("cidrs", partial(self._run, warn), delay=delay, tag="cidrs")

    def _run(self, warn: bool) -> None:
        engine = self._engine
        try:
            self._compare()
        except ProviderError as error:
            if engine.nb.has_lock:
                if warn:
                    LOG.warning("Cannot compare allowed_cidrs with Octavia for now: %s", error)
                self._queue(engine.timing.poll if warn else engine.timing.poll * 3, warn=False)
        finally:
            self._tried.set()

    def _compare(self) -> None:
        """Correct each load balancer whose lists differ. Raises unless that is sure to be all.

        Octavia silently shortens lists, so it is also asked about a few load balancers whose
        listeners it has not listed.
        """
        engine, listed = self._engine, dict[str, list[Mapping[str, Any]]]()
        ours, filtered = set(engine.nb.balancer_ids()), engine.nb.filtered_ids()
        for listener in engine.octavia.listeners(engine.deadline(LISTING)) if ours else ():
            for id in ours.intersection(each["id"] for each in listener["loadbalancers"]):
                listed.setdefault(id, []).append(listener)
        failure = None
        for id, own in listed.items():
            try:
                if (id in filtered or any(x["allowed_cidrs"] for x in own)) and self._differs(
                    id, own
                ):
                    self._correct(id)
            except ProviderError as error:
                failure = error
        unlisted = list(filter(self._has_listener, ours - listed.keys() - self._records.gone))
        found = [id for id in unlisted[:_SAMPLE] if self._correct(id)]
        if failure or (found and len(unlisted) > _SAMPLE):
            raise failure or Unknown(f"Octavia did not list the listeners of {found[0]}")

    def _has_listener(self, id: str) -> bool:
        stored = decode(id, self._engine.nb.read(id)).balancer
        return bool(stored and stored.listeners)

    def _differs(self, id: str, listed: list[Mapping[str, Any]]) -> bool:
        """Whether the rows have other lists than these listeners from Octavia."""
        stored = decode(id, self._engine.nb.read(id)).balancer
        lists = {
            (convert.protocol(x), x["protocol_port"]): convert.allowed_cidrs(x) for x in listed
        }
        return bool(stored and SetCidrs(lists=lists).apply(stored) != stored)

    def _correct(self, id: str) -> bool:
        """Give the rows Octavia's lists. Returns whether Octavia has the load balancer."""
        with contextlib.suppress(Damaged):  # a rebuild from Octavia follows anyway
            done = cidrs.correct(self._engine, id)
            self._meter.filter_repairs += bool(done and done.writes)
            return bool(done)
        return False
