"""Polling, for the tools and every tier of tests. A failure shows what was last seen.

No library does this without being installed first, and the tools run on a bare interpreter.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Poller:
    timeout: float  # generous: it bounds a failure, and a success never waits for it
    pause: float
    longest_pause: float = 0  # pauses grow to this, where polling slows what it waits for
    error: type[Exception] = AssertionError

    def until(
        self,
        look: Callable[[], T],
        good: Callable[[T], object] = bool,
        wanted: str = "a true value",
        timeout: float | None = None,
    ) -> T:
        """Look until the result is good, and return it."""
        __tracebackhide__ = True
        timeout = self.timeout if timeout is None else timeout
        deadline, pause = time.monotonic() + timeout, self.pause
        while not good(seen := look()):
            if time.monotonic() > deadline:
                raise self.error(f"after {timeout:g} s\n  wanted {wanted}\n  seen   {seen!r}")
            time.sleep(pause)
            pause = min(pause * 1.2, max(self.pause, self.longest_pause))
        return seen

    def becomes(
        self, look: Callable[[], object], expected: object, timeout: float | None = None
    ) -> None:
        __tracebackhide__ = True
        self.until(look, lambda seen: seen == expected, repr(expected), timeout)

    def stays(self, look: Callable[[], object], expected: object, seconds: float = 1.0) -> None:
        """Watch for a change that must not come, where no event says that the danger is over."""
        __tracebackhide__ = True
        deadline = time.monotonic() + seconds
        while (seen := look()) == expected:
            if time.monotonic() > deadline:
                return
            time.sleep(self.pause)
        raise self.error(f"changed\n  from {expected!r}\n  to   {seen!r}")

    def quiet(self, look: Callable[[], T], seconds: float = 0.5) -> T:
        """Return the result once it has stopped changing."""
        __tracebackhide__ = True

        def twice() -> tuple[T, T]:
            first = look()
            time.sleep(seconds)
            return first, look()

        return self.until(twice, lambda pair: pair[0] == pair[1], "no more change")[1]
