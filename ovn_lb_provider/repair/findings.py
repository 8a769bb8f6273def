"""What the repair of one load balancer found, and how that is logged.

A *repair* makes OVN's rows match Octavia, and a *sync* is a repair that an operator has asked for.
An *inherited* setting is one that Octavia holds, but that the provider which wrote the rows has
ignored.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model.enums import StrEnum


class Result(StrEnum):
    RIGHT = "right"  # there was no difference
    DIFFERENT = "different"  # a dry run found differences
    REPAIRED = "repaired"
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    id: str
    result: Result
    differences: tuple[str, ...] = ()
    reason: str | None = None  # for skipping or failing
    # Features that the load balancer uses although [ovn] has them off. ovn-octavia-provider has
    # none of them.
    needs: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # objects not put back, since a deletion may have removed them
    moves_traffic: bool = False  # whether repairing the differences can send a client elsewhere
    awaiting_sync: tuple[str, ...] = ()  # the inherited settings that only a sync would apply
    held_back: tuple[str, ...] = ()  # the inherited settings that not even a sync applies
    cannot_go_back: tuple[str, ...] = ()  # what ovn-octavia-provider will not keep up
    wrong_health: bool = False  # Octavia showed another operating status than the rows give
    outage: bool = False  # the repair failed because a service gave no answer

    def log(self) -> None:
        """Log each difference and unapplied setting, and the reason for failing or skipping."""
        logger = Logger(self.id)
        for difference in self.differences:
            logger.warning("%s%s", difference, " (repaired)" * (self.result is Result.REPAIRED))
        if self.awaiting_sync:
            logger.warning("awaits a sync: %s", "; ".join(self.awaiting_sync))
        for text in self.held_back:
            logger.warning("%s", text)
        if self.result is Result.FAILED:
            logger.error("could not be repaired: %s", self.reason)
        elif self.reason:
            logger.info("skipped: %s", self.reason)


def failed(id: str, error: Exception) -> Finding:
    """Return the FAILED finding for an error. An unexpected error is logged too."""
    if isinstance(error, ProviderError):
        return Finding(id, Result.FAILED, reason=str(error), outage=isinstance(error, Outage))
    Logger(id).failure("the repair failed", error)
    return Finding(id, Result.FAILED, reason=repr(error))


def tally(counts: Mapping[Result, int]) -> str:
    """Return the counts as text, such as "3 right, 1 repaired"."""
    return ", ".join(f"{count} {result}" for result, count in counts.items())
