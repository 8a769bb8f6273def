"""Retrying during an outage, with growing pauses, until a deadline.

``Outage`` means that a service did not answer. Its subclass ``Unknown`` means that an answer proved
nothing, such as an empty list that nobody confirms.
"""

from collections.abc import Callable
from typing import TypeVar

import tenacity

from ovn_lb_provider.backoff import Backoff
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Outage, Unknown
from ovn_lb_provider.logger import Logger

T = TypeVar("T")

_BACKOFF = Backoff(0.05, 1)
_WORTH_A_WARNING = 6  # attempts, about a second and a half; shorter outages are not logged


def retry(action: Callable[[], T], deadline: Deadline, logger: Logger) -> T:
    """Return the action's result, repeating the action while it raises ``Outage``.

    No attempt starts after the deadline: the outage is raised instead.
    """

    def warn(state: tenacity.RetryCallState) -> None:
        """Log one warning, once the outage has lasted for several attempts."""
        if state.attempt_number == _WORTH_A_WARNING and state.outcome:
            logger.warning("waiting: %s", state.outcome.exception())

    def attempt() -> T:
        """Run the action, or raise ``Outage`` if the deadline has passed."""
        deadline.allow(0)
        return action()

    return _retrying(Outage, deadline).copy(before_sleep=warn)(attempt)


def until_known(question: Callable[[], T], deadline: Deadline) -> T:
    """Return the question's answer, asking again until the deadline while it raises ``Unknown``.

    Any other outage is raised at once.
    """
    return _retrying(Unknown, deadline)(question)


def _retrying(on: type[Outage], deadline: Deadline) -> tenacity.Retrying:
    """Return a tenacity policy that retries after the error ``on``.

    It raises the last error when the next pause would leave no time for another attempt.
    """
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(on),
        wait=_BACKOFF,
        stop=lambda state: deadline.left <= _BACKOFF(state) + _BACKOFF.first,
        sleep=deadline.sleep,
        reraise=True,
    )
