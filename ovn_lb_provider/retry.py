"""Waiting out an outage."""

from collections.abc import Callable
from typing import TypeVar

import tenacity

from ovn_lb_provider.backoff import Backoff
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Outage, Unknown
from ovn_lb_provider.logger import Logger

T = TypeVar("T")

_BACKOFF = Backoff(0.05, 1)
_WORTH_A_WARNING = 6  # attempts, or a second and a half: a blip is no news


def retry(action: Callable[[], T], deadline: Deadline, logger: Logger) -> T:
    """Repeat the action while it meets an outage. No attempt starts after the deadline."""

    def warn(state: tenacity.RetryCallState) -> None:
        if state.attempt_number == _WORTH_A_WARNING and state.outcome:
            logger.warning("waiting: %s", state.outcome.exception())

    def attempt() -> T:
        deadline.allow(0)
        return action()

    return _retrying(Outage, deadline).copy(before_sleep=warn)(attempt)


def until_known(question: Callable[[], T], deadline: Deadline) -> T:
    """Repeat the question while its answer proves nothing. Any other outage is raised at once."""
    return _retrying(Unknown, deadline)(question)


def _retrying(on: type[Outage], deadline: Deadline) -> tenacity.Retrying:
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(on),
        wait=_BACKOFF,
        stop=lambda state: deadline.left <= _BACKOFF(state) + _BACKOFF.first,
        sleep=deadline.sleep,
        reraise=True,
    )
