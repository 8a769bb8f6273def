"""The one path from a change to rows, ports and statuses, and the engine that runs it."""

import atexit
import os
import threading

from oslo_config import cfg

from ovn_lb_provider.engine.process import Engine

__all__ = ["Engine", "current", "shutdown"]

# By process id: a forked worker inherits neither its parent's threads nor a usable lock.
_engines: dict[int, Engine] = {}
_locks: dict[int, threading.Lock] = {}

_DRAIN = 20


def current() -> Engine:
    """This process's engine, made on first use from Octavia's configuration."""
    pid = os.getpid()
    with _locks.setdefault(pid, threading.Lock()):
        if pid not in _engines:
            _engines[pid] = Engine(cfg.CONF).start()
            # Exit handlers run last to first, and ours needs those of the libraries still to run.
            atexit.unregister(shutdown)
            atexit.register(shutdown)
        return _engines[pid]


def shutdown() -> None:
    """Finish what is queued, and forget the engine. The agent recovers what takes too long."""
    if engine := _engines.pop(os.getpid(), None):
        engine.close(drain=_DRAIN)
