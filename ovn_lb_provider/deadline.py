"""The time that a piece of work has left."""

import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

from ovn_lb_provider.errors import Outage

T = TypeVar("T")

_NEVER = threading.Event()


def _now() -> float:
    """Unlike the monotonic clock, this one counts the time for which the host was suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Deadline:
    def __init__(self, seconds: float, stop: threading.Event = _NEVER) -> None:
        """Once ``stop`` is set, no time is left."""
        self._seconds = seconds
        self._stop = stop
        self._start = _now()

    @property
    def elapsed(self) -> float:
        return _now() - self._start

    @property
    def left(self) -> float:
        return 0.0 if self._stop.is_set() else max(0.0, self._seconds - self.elapsed)

    def allow(self, most: float) -> float:
        """How long the next wait may be. Raises if the time is up, so that nothing starts late."""
        if not (left := self.left):
            raise Outage(f"not finished within {self._seconds:g} s")
        return min(left, most)

    def at_most(self, seconds: float) -> "Deadline":
        """One for a single wait. It never ends after this one, even if the process is frozen."""
        shorter = Deadline(0, self._stop)
        shorter._seconds = self.allow(seconds)
        return shorter

    def sleep(self, seconds: float) -> None:
        self._stop.wait(seconds)

    def renewed(self) -> "Deadline":
        return Deadline(self._seconds, self._stop)

    def extended_to(self, seconds: float) -> "Deadline":
        """A later one, counted from the same start."""
        later = Deadline(seconds, self._stop)
        later._start = self._start
        return later

    def enforce(self, service: str, action: Callable[["Deadline"], T]) -> T:
        """Stop waiting for the action in time, even if its library would not.

        Not with an executor, whose threads would keep the process from exiting.
        """
        result: futures.Future[T] = futures.Future()

        def run() -> None:
            try:
                result.set_result(action(self))
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=run, name="ovn-request", daemon=True).start()
        # The action's own time-out has the better message, so it gets a moment to come first.
        if not futures.wait([result], self.left + 0.2).done:
            raise Outage(f"{service} did not answer within {self._seconds:g} s")
        return result.result()
