"""Polling. A failure shows what was last seen."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
TIMEOUT = 40.0  # generous: it bounds a failure, and a success never waits for it


def until(
    look: Callable[[], T], good: Callable[[T], object], wanted: str, timeout: float = TIMEOUT
) -> T:
    """Look until the result is good, and return it."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.2  # then longer: on a small machine, polling slows what it waits for
    while not good(seen := look()):
        if time.monotonic() > deadline:
            raise AssertionError(f"after {timeout:.0f} s\n  wanted {wanted}\n  seen   {seen!r}")
        time.sleep(pause)
        pause = min(pause * 1.2, 1.0)
    return seen


def eventually(look: Callable[[], object], expected: object, timeout: float = TIMEOUT) -> None:
    __tracebackhide__ = True
    until(look, lambda seen: seen == expected, repr(expected), timeout)


def stays(look: Callable[[], object], expected: object, seconds: float) -> None:
    """Watch for a change that must not come, where no event says that the danger is over."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while (seen := look()) == expected:
        if time.monotonic() > deadline:
            return
        time.sleep(0.2)
    raise AssertionError(f"changed\n  from {expected!r}\n  to   {seen!r}")
