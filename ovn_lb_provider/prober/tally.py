"""From the results of one prober's probes to its verdicts on a pool's members.

A wrong answer is the member's fault. Silence may be the prober's: its host may be cut off. So
silence counts against a member only if a *witness* was heard meanwhile: another member of the pool
that has long been answering, rightly or not. A member on the prober's own host is heard without the
network, so it is a witness only for others there. Without a witness, the prober *abstains*.
"""

import math
from dataclasses import dataclass

from ovn_lb_provider.model.pool import Monitor
from ovn_lb_provider.model.probers import Vote
from ovn_lb_provider.prober.messages import Outcome

_MOST_UNKNOWNS = 3


@dataclass(slots=True)
class Witnesses:
    """When the last probe of one pool began that a witness answered."""

    anywhere: float = -math.inf
    on_another_host: float = -math.inf


@dataclass(slots=True)
class Tally:
    """One member's recent results."""

    vote: Vote | None = None  # None: not decided yet
    passes: int = 0  # in a row, as are the next two
    misses: int = 0
    failures: int = 0  # the misses that count against the member
    unknowns: int = 0  # in a row. They interrupt none of the other counts
    silent_at: float = -math.inf
    began: float | None = None  # the last probe

    def count(
        self,
        outcome: Outcome,
        monitor: Monitor,
        witnesses: Witnesses,
        began: float,
        now: float,
        *,
        is_local: bool,
    ) -> None:
        """Take in the outcome of a probe from ``began`` to ``now``, and update ``vote``.

        ``is_local`` says that the member is on the prober's own host.
        """
        if outcome is Outcome.UNKNOWN:
            self.unknowns += 1
            if self.unknowns >= _MOST_UNKNOWNS:
                self.vote, self.passes, self.misses, self.failures = Vote.ABSTAIN, 0, 0, 0
            return
        self.unknowns = 0
        period = max(monitor.interval, monitor.timeout)
        previous, self.began = began - period if self.began is None else self.began, began
        needed, counts = monitor.failures, outcome is Outcome.WRONG
        if outcome is Outcome.SILENT:
            heard_at = witnesses.anywhere if is_local else witnesses.on_another_host
            # One silence is never enough: the witness may have been heard just before a cut.
            needed, counts, self.silent_at = max(2, needed), heard_at > previous, now
        elif now - self.silent_at > 2 * period + monitor.timeout:
            witnesses.anywhere = max(witnesses.anywhere, began)
            if not is_local:
                witnesses.on_another_host = max(witnesses.on_another_host, began)

        is_right = outcome is Outcome.RIGHT
        self.passes = self.passes + 1 if is_right else 0
        self.misses = 0 if is_right else self.misses + 1
        self.failures = self.failures + 1 if counts else 0
        if self.passes >= monitor.successes:
            self.vote = Vote.PASS
        elif self.failures >= needed:
            self.vote = Vote.FAIL
        elif self.misses >= monitor.failures and not counts:
            self.vote = Vote.ABSTAIN
