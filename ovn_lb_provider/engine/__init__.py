"""``reconcile``, which turns a change into OVN rows, Neutron ports and Octavia statuses.

It runs on an ``Engine``: a process's job queue, database sessions and clients.
"""

import atexit
import os
import threading

from oslo_config import cfg

from ovn_lb_provider.engine.process import Engine

__all__ = ["Engine", "current", "shutdown"]

# By process id: a forked worker inherits neither its parent's threads nor a usable lock.
_engines: dict[int, Engine] = {}
_locks: dict[int, threading.Lock] = {}

_DRAIN = 20  # seconds


def current() -> Engine:
    """Return this process's engine. The first call starts it, from Octavia's configuration."""
    pid = os.getpid()
    with _locks.setdefault(pid, threading.Lock()):
        if pid not in _engines:
            _engines[pid] = Engine(cfg.CONF, on_demand=True).start()
            # Exit handlers run last to first. Register ours last, so that it runs before the
            # libraries that it uses have shut down.
            atexit.unregister(shutdown)
            atexit.register(shutdown)
        return _engines[pid]


def shutdown() -> None:
    """Close this process's engine, after giving queued jobs ``_DRAIN`` seconds to finish.

    The provider agent later recovers the operations that did not finish.
    """
    if engine := _engines.pop(os.getpid(), None):
        engine.close(drain=_DRAIN)
