"""What a check returns, and how long the checks may take."""

from typing import NamedTuple

from ovn_lb_provider.model.enums import StrEnum

TOTAL = 24  # seconds for all the checks, which leaves time to start and to stop within 30


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILURE = "failure"
    SKIPPED = "skipped"


class Outcome(NamedTuple):
    result: Level
    detail: str  # what the check found
    remedy: str | None = None  # what the operator can do about a warning or a failure
