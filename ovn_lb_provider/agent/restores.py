"""Noticing a Northbound database that was restored from a backup.

No server says that it was. So these load balancers are compared with Octavia, without delay:

==============================================================  ==================================
After                                                           Which
==============================================================  ==================================
a new Raft cluster, or ``ovsdb-client restore``                 all
a reconnection                                                  those whose rows came back changed
the agent's start                                               those that only one side lists
==============================================================  ==================================
"""

import threading

from oslo_log import log

from ovn_lb_provider.agent.records import Records
from ovn_lb_provider.clients.rest import LISTING
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.ovsdb import affected
from ovn_lb_provider.ovsdb.replica import Event
from ovn_lb_provider.repair.audit import Audit

LOG = log.getLogger(__name__)

_AT_START = 100  # of each sort. The periodic audit names the rest


class Restores:
    def __init__(self, engine: Engine, audit: Audit, records: Records) -> None:
        self._engine = engine
        self._audit = audit
        self._records = records
        self._lock = threading.Lock()
        self._suspects: set[str] = set()
        self._listed = not audit.enabled
        self._origins = 1  # how many databases had served when the last full comparison began
        engine.nb.on_missed = self._on_missed

    def _on_missed(self, events: list[Event]) -> None:
        ids = affected.rewritten(self._engine.nb, events)
        self._records.doubt(ids)
        with self._lock:
            self._suspects |= ids

    def poll(self) -> None:
        """A standby only keeps count."""
        nb = self._engine.nb
        if not self._listed and nb.connected:
            self._compare_lists()
        if not nb.has_lock:
            return
        with self._lock:
            suspects, self._suspects = self._suspects, set()
        left = suspects
        try:
            if (origins := len(nb.origins)) > self._origins:
                LOG.warning("The Northbound database has been rebuilt; comparing it with Octavia")
                left = self._audit.run(longest_pause=0)
                self._origins = origins
            elif suspects:
                LOG.info("Comparing %d load balancers with Octavia", len(suspects))
                left = self._audit.compare(suspects)
        finally:
            with self._lock:
                self._suspects |= left

    def _compare_lists(self) -> None:
        engine, self._listed = self._engine, True
        try:
            in_ovn = set(engine.nb.balancer_ids())
            listed = engine.octavia.balancers(engine.deadline(LISTING)).keys()
        except Outage:
            self._listed = False
            raise
        self._records.confirm(in_ovn & listed)
        with self._lock:
            for ids in in_ovn - listed, listed - in_ovn:
                self._suspects.update(sorted(ids)[:_AT_START])
