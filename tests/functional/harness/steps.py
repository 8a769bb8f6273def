"""Spoiling one of the requests that reach a socket or a lock."""

import contextlib
import threading
from types import SimpleNamespace


class Steps:
    def __init__(self):
        self._lock = threading.Lock()
        self._fault = None

    @contextlib.contextmanager
    def fault(self, kind, *, skip=0):
        """``fail`` refuses it, ``hang`` does it too late, and ``lose`` does it and hangs up."""
        fault = self._fault = SimpleNamespace(
            kind=kind, skip=skip, hits=0, struck=None, over=threading.Event()
        )
        try:
            yield fault
        finally:
            self._fault = None
            fault.over.set()

    def next(self):
        """Count a request, and return the fault that strikes it, if any."""
        with self._lock:
            if not (fault := self._fault):
                return None
            fault.skip -= 1
            if fault.skip != -1:
                return None
            fault.hits += 1
            return fault
