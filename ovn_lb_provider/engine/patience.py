"""Waiting out an outage, and saying so in the log."""

import logging
from collections.abc import Callable, MutableMapping
from typing import Any, TypeVar

from oslo_log import log

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.queue import Steps
from ovn_lb_provider.errors import Outage, ProviderError

T = TypeVar("T")

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0


class Journal(logging.LoggerAdapter):  # type: ignore[type-arg]
    """Log lines that name their load balancer and API request, whichever thread writes them."""

    def __init__(self, balancer_id: str, request_id: str | None = None) -> None:
        super().__init__(log.getLogger("ovn_lb_provider.engine"))
        self._prefix = f"Load balancer {balancer_id}{f' [{request_id}]' if request_id else ''}: "

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, Any]:
        return self._prefix.replace("%", "") + str(msg), kwargs

    def failure(self, what: str, error: Exception) -> None:
        """Only a failure that nobody foresaw is worth a traceback."""
        unforeseen = None if isinstance(error, ProviderError) else error
        self.error("%s: %s", what, repr(error) if unforeseen else error, exc_info=unforeseen)


def patiently(action: Callable[[], T], deadline: Deadline, journal: Journal) -> Steps[T]:
    """Repeat the action while it meets an outage and the deadline allows.

    Not with tenacity, whose state is bound to a thread: a job may resume on another.
    """
    pause, warned = _FIRST_PAUSE, False
    while True:
        try:
            deadline.allow(0)
            return action()
        except Outage as outage:
            if deadline.left <= pause + _FIRST_PAUSE:
                raise
            # Not at once: a worker's first call always finds its replica still loading.
            if pause == _LONGEST_PAUSE and not warned:
                journal.warning("waiting: %s", outage)
                warned = True
        yield pause
        pause = min(pause * 2, _LONGEST_PAUSE)
