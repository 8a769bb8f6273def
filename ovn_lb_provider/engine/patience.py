"""Waiting out an outage, and saying so in the log."""

import logging
from collections.abc import Callable, MutableMapping
from typing import Any, TypeVar

import tenacity
from oslo_log import log

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.queue import Steps
from ovn_lb_provider.errors import Outage, ProviderError

T = TypeVar("T")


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
    """Repeat the action while it meets an outage and the deadline allows."""
    pauses: list[float] = []
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Outage),
        wait=tenacity.wait_exponential(0.05, max=1),
        stop=lambda state: deadline.left <= state.upcoming_sleep + 0.1,
        sleep=pauses.append,
        reraise=True,
    )
    for attempt in retrying:
        if pauses:
            yield pauses.pop()
        with attempt:
            try:
                deadline.allow(0)
                return action()
            except Outage as outage:
                # A worker's first call always finds its replica still loading.
                if attempt.retry_state.attempt_number == 5:
                    journal.warning("waiting: %s", outage)
                raise
    raise AssertionError("tenacity raises when it stops")
