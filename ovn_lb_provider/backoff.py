"""The one rule for spacing out repeated attempts."""

from dataclasses import dataclass

import tenacity


@dataclass(frozen=True)
class Backoff:
    """Pauses, in seconds, that grow by ``factor`` from ``first`` up to ``longest``.

    It also serves as tenacity's ``wait``. Work in the queue cannot use tenacity itself, because a
    job that sleeps would hold up the load balancer's other jobs.
    """

    first: float
    longest: float
    factor: float = 2

    def after(self, previous: float) -> float:
        """The pause that follows one of ``previous`` seconds."""
        return min(max(previous * self.factor, self.first), self.longest)

    def pauses(self) -> list[float]:
        """All the pauses, from the first until the longest is reached."""
        found = [self.after(0)]
        while found[-1] < self.longest:
            found.append(self.after(found[-1]))
        return found

    def __call__(self, state: tenacity.RetryCallState) -> float:
        """Return the pause after tenacity's latest attempt. The longest pause repeats for ever."""
        return self.pauses()[: state.attempt_number][-1]
