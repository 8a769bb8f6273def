"""Showing the progress of a long run on standard error."""

import sys
import time

from ovn_lb_provider.cmd.startup import say

_EVERY = 5  # seconds between two lines, where there is no terminal


class Progress:
    """A terminal gets one line that is rewritten. A pipe or a log gets a new line now and then."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _EVERY

    def show(self, done: int, total: int) -> None:
        """Show that ``done`` of ``total`` load balancers are done."""
        text = f"{done} of {total} load balancers"
        if sys.stderr.isatty():
            say(f"\r\x1b[K{text}", end="", to=sys.stderr)
        elif time.monotonic() >= self._due:
            self._due = time.monotonic() + _EVERY
            say(text, to=sys.stderr)


def clear() -> None:
    """Erase the progress line, if standard error is a terminal."""
    if sys.stderr.isatty():
        say("\r\x1b[K", end="", to=sys.stderr)
