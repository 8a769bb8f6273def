"""A replica whose lock cannot be had, as while its session takes in a burst of updates.

The provider waits for that lock with a time-out. Here the time-out runs out at once.
"""

import contextlib
import threading
import traceback
from pathlib import Path
from unittest import mock

from ovsdbapp.backend.ovs_idl import connection

from .steps import Steps


class _Lock:
    """A reentrant lock. As with the real one, a thread that holds it is never refused."""

    def __init__(self, steps):
        self._steps = steps
        self._lock = threading.RLock()
        self._held = threading.local()

    def acquire(self, blocking=True, timeout=-1):
        depth = getattr(self._held, "depth", 0)
        if timeout >= 0 and not depth and (fault := self._steps.next()):
            fault.struck = _callers()
            return False
        if acquired := self._lock.acquire(blocking, timeout):
            self._held.depth = depth + 1
        return acquired

    def release(self, *_exception):
        self._held.depth -= 1
        self._lock.release()

    __enter__, __exit__ = acquire, release


def _callers():
    frames = [each for each in traceback.extract_stack() if "/ovn_lb_provider/" in each.filename]
    return " < ".join(f"{Path(each.filename).stem}.{each.name}" for each in frames[-2:-7:-1])


@contextlib.contextmanager
def replicas():
    """Yield the ``Steps`` of "NB" and "SB", for the replicas that this process opens meanwhile."""
    steps = {"NB": Steps(), "SB": Steps()}

    class Connection(connection.Connection):
        def __init__(self, idl, timeout):
            super().__init__(idl, timeout)
            self.lock = _Lock(steps["SB" if "Service_Monitor" in idl.tables else "NB"])

    with mock.patch.object(connection, "Connection", Connection):
        yield steps
