"""The time that a piece of work has left."""

import time

from ovn_lb_provider.errors import Outage


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._end = time.monotonic() + seconds

    @property
    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def allow(self, most: float) -> float:
        """How long the next wait may be. Raises if the time is up, so that nothing starts late."""
        if not (left := self.left):
            raise Outage(f"not finished within {self._seconds:g} s")
        return min(left, most)

    def renewed(self) -> "Deadline":
        return Deadline(self._seconds)
