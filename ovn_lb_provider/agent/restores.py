"""Noticing that the Northbound database was restored from a backup.

No server announces a restore. So after anything that may have been one, the audit compares some
load balancers, the *suspects*, with Octavia at once:

==============================================================  ==================================
After                                                           The suspects
==============================================================  ==================================
a new Raft cluster, or ``ovsdb-client restore``                 all load balancers
a reconnection                                                  those whose rows changed meanwhile
the agent's start                                               those only in OVN, or only Octavia
==============================================================  ==================================
"""

import threading
from collections.abc import Set

from oslo_log import log

from ovn_lb_provider.engine import Engine
from ovn_lb_provider.ovsdb import affected
from ovn_lb_provider.ovsdb.replica import Event
from ovn_lb_provider.repair.audit import Audit
from ovn_lb_provider.repair.records import Records

LOG = log.getLogger(__name__)

# The most suspects taken from each side at the start. The periodic audit finds the rest.
_AT_START = 100


class Restores:
    def __init__(self, engine: Engine, audit: Audit, records: Records) -> None:
        self._engine = engine
        self._audit = audit
        self._records = records
        self._lock = threading.Lock()
        self._suspects: set[str] = set()
        # The length of ``nb.origins`` at the last full comparison. Each restore adds an origin.
        self._databases_seen = 1
        engine.nb.on_missed = self._on_missed

    def _on_missed(self, events: list[Event]) -> None:
        """Mark as suspects the load balancers whose rows changed while we were disconnected.

        Octavia may have deleted them, so it is also asked before their health is reported again.
        """
        ids = affected.maybe_restored(self._engine.nb, events)
        self._records.doubt(ids)
        with self._lock:
            self._suspects |= ids

    def poll(self) -> None:
        """Compare the suspects with Octavia, or all load balancers if the database was replaced.

        A load balancer that could not be compared stays a suspect for the next poll.
        """
        nb = self._engine.nb
        with self._lock:
            suspects, self._suspects = self._suspects, set()
        unfinished = suspects
        try:
            if (origins := len(nb.origins)) > self._databases_seen:
                LOG.warning("The Northbound database has been rebuilt; comparing it with Octavia")
                unfinished = self._audit.run(longest_pause=0)
                self._databases_seen = origins
            elif suspects:
                LOG.info("Comparing %d load balancers with Octavia", len(suspects))
                unfinished = self._audit.compare(suspects)
        finally:
            with self._lock:
                self._suspects |= unfinished

    def compare_lists(self, listed: Set[str]) -> None:
        """Mark as suspects the load balancers that only OVN has, or only Octavia's first list.

        This finds a restore that happened before the agent started.
        """
        if not self._audit.enabled:
            return
        in_ovn = set(self._engine.nb.balancer_ids())
        with self._lock:
            for ids in in_ovn - listed, listed - in_ovn:
                self._suspects.update(sorted(ids)[:_AT_START])
