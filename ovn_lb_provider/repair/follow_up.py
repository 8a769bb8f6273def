"""An API worker's watch over the members that its call has left starting or draining.

* starting: new to a monitored pool, and without clients until the first probe result.
* draining: gone from its listener, but still known to OVN for ``[ovn] drain_timeout``.

The provider agent ends both. The worker steps in only if no agent holds the lock.
"""

import contextlib
import time
from functools import partial

from ovn_lb_provider.engine import Engine, modes
from ovn_lb_provider.engine.reconcile import reconcile
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model import draining, status
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.nbformat import drains, keys, probers
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.ovsdb.northbound import LOCK


def schedule(engine: Engine, id: str, rows: Rows | None) -> None:
    """Queue another look at the load balancer, if one of its members is starting or draining.

    ``rows`` are its rows, or None if they are not known, which earns a look too.
    """
    now, poll = time.time(), engine.timing.poll
    ends = draining.ending_at(drains.read(rows or ()), engine.drain_timeout)
    waits = [max(0, at - now) + poll for at in ends]  # the agent gets some time to come first
    if rows is None or _has_starting(rows):
        waits.append(poll * 2)
    if waits:
        engine.queue.submit(id, partial(_look, engine, id), delay=min(waits), tag="follow-up")


def _look(engine: Engine, id: str) -> None:
    """If no agent runs, let starting members serve, and end the drains that are over.

    The next look is queued for as long as any are left, also after a failure.
    """
    deadline, rows = engine.request_deadline(), None
    with contextlib.suppress(ProviderError):
        rows = engine.nb.read(id, deadline)
        if _is_waiting(rows) and not engine.nb.is_locked(LOCK, deadline):
            done = reconcile(engine, id, Change(), modes.FOLLOW_UP, deadline)
            if done.writes and done.before:
                shown = {r: status.Status(None, x) for r, x in status.measured(done.before).items()}
                engine.sender.correct(id, shown, Logger(id))
            rows = done.rows
    schedule(engine, id, rows)


def _is_waiting(rows: Rows) -> bool:
    """Whether a member is starting or draining."""
    return _has_starting(rows) or any(keys.DRAINS in row.external_ids for row in rows)


def _has_starting(rows: Rows) -> bool:
    """Whether a member waits for OVN's probes. One that waits for the probers is left to them."""
    return any(
        keys.json_object(row.external_ids.get(keys.STARTING)).keys()
        - probers.probes(row.external_ids).keys()
        for row in rows
    )
