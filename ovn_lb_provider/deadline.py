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
    """Return the seconds since boot. Unlike ``time.monotonic``, this counts a host's suspension."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Deadline:
    def __init__(self, seconds: float, stop: threading.Event = _NEVER) -> None:
        """A deadline ``seconds`` from now. It ends at once when ``stop`` is set."""
        self._seconds = seconds
        self._stop = stop
        self._start = _now()

    @property
    def elapsed(self) -> float:
        return _now() - self._start

    @property
    def left(self) -> float:
        """The seconds that remain. 0 once the time is up, or ``stop`` is set."""
        return 0.0 if self._stop.is_set() else max(0.0, self._seconds - self.elapsed)

    def allow(self, most: float) -> float:
        """Return the seconds that the next wait may take: the time left, but at most ``most``.

        Raises ``Outage`` if the time is up, so that nothing starts late.
        """
        if not (left := self.left):
            raise Outage(f"not finished within {self._seconds:g} s")
        return min(left, most)

    def at_most(self, seconds: float) -> "Deadline":
        """Return a deadline for one wait: in ``seconds``, or with this one if that is sooner.

        Raises ``Outage`` if the time is up. The new deadline starts before its length is computed,
        so it never ends after this one, even if the process is frozen in between.
        """
        shorter = Deadline(0, self._stop)
        shorter._seconds = self.allow(seconds)
        return shorter

    def sleep(self, seconds: float) -> None:
        """Sleep for ``seconds``, or until ``stop`` is set."""
        self._stop.wait(seconds)

    def renewed(self) -> "Deadline":
        """Return a deadline of the same length that starts now."""
        return Deadline(self._seconds, self._stop)

    def extended_to(self, seconds: float) -> "Deadline":
        """Return a deadline that ends ``seconds`` after this one's start."""
        later = Deadline(seconds, self._stop)
        later._start = self._start
        return later

    def enforce(self, service: str, action: Callable[["Deadline"], T]) -> T:
        """Return the action's result, or raise ``Outage`` if it has none by the deadline.

        The action runs on a thread of its own, so the wait ends in time even if its library would
        block for longer. ``service`` names the culprit in the error. An executor is not used,
        because its threads would keep the process from exiting.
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
