"""Which compute hosts are dead.

A crashed host keeps its port bindings and its last verdicts. But each live chassis answers a roll
call, ``nb_cfg``, by copying its number. Neutron judges its agents by the same answers.

A host that has lost its way to the Southbound database is silent too, and still serves. So when
many hosts fall silent together, the control plane is blamed, and none of them counts as dead.
"""

import bisect
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Set
from typing import NamedTuple

MOST_TOGETHER = 3  # hosts that can be dead at once; more are a fault of the control plane
_TOGETHER = 4  # time-outs between the last answers of hosts that fell silent together
_LONG_AGO = 48  # time-outs after which silent hosts no longer stop the roll calls
_NORTHD_SHARE = 0.05


class Answer(NamedTuple):
    number: int
    at: float  # by its host's clock


class Heartbeat(NamedTuple):
    number: int  # the last that has reached the Southbound database
    answers: Mapping[str, Answer]  # by chassis

    @property
    def missing(self) -> frozenset[str]:
        return frozenset(k for k, answer in self.answers.items() if answer.number != self.number)

    def crowded(
        self, silent: Collection[str], timeout: float, old: Set[str] = frozenset()
    ) -> frozenset[str]:
        """Those of the ``silent`` chassis that fell silent with too many others to be dead.

        Too many are more than ``MOST_TOGETHER``, or more than the chassis that still answer. The
        ``old`` ones, which have been silent for long, make a crowd only among themselves.
        """
        most = min(MOST_TOGETHER, len(self.answers) - len(silent))
        groups = set(silent) & old, set(silent) - old
        return frozenset(x for group in groups for x in self._crowded(group, most, timeout))

    def _crowded(self, silent: Set[str], most: int, timeout: float) -> frozenset[str]:
        last = {chassis: self.answers[chassis] for chassis in silent}
        numbers = Counter(answer.number for answer in last.values())
        times, span = sorted(answer.at for answer in last.values()), timeout * _TOGETHER

        def together(answer: Answer) -> int:
            near = bisect.bisect(times, answer.at + span) - bisect.bisect_left(
                times, answer.at - span
            )
            return max(near, numbers[answer.number])  # the hosts' clocks may differ

        return frozenset(chassis for chassis, answer in last.items() if together(answer) > most)

    def long_missing(self, now: float, timeout: float) -> frozenset[str]:
        """The dead chassis, for whoever has not watched the calls go by.

        One missed call may be moments old. Such a chassis is not dead, but can make a crowd.
        """
        silent = {
            chassis
            for chassis, answer in self.answers.items()
            if self.number - answer.number > 1 and now - answer.at > timeout
        }
        under_way = self.missing == self.answers.keys()
        among, old = silent if under_way else self.missing, self.gone_long_ago(now, timeout)
        return frozenset(silent - self.crowded(among, timeout, old))

    def gone_long_ago(self, now: float, timeout: float) -> frozenset[str]:
        """The chassis that have missed calls for so long that they say nothing about today."""
        return frozenset(
            chassis
            for chassis, answer in self.answers.items()
            if self.number - answer.number > 2 and now - answer.at > timeout * _LONG_AGO
        )

    def pause(self, one_pass: float) -> float:
        """The seconds between calls like this one that leave ``ovn-northd`` 95% of its time.

        It makes a pass for the call, and one for all the answers that arrive during a pass. Each
        answer counts twice, because Neutron's agent on the host writes one of its own.
        """
        passes, start = 0, -math.inf
        for at in sorted(each.at for each in self.answers.values() if each.number == self.number):
            if at > start:
                passes, start = passes + 1, max(at, start + one_pass)
        return (1 + 2 * passes) * one_pass / _NORTHD_SHARE


class Liveness(NamedTuple):
    dead: frozenset[str]
    cut_off: frozenset[str]  # have lately fallen silent together
    may_call: bool  # false also while so many are late that they may turn out to be cut off


class MissedHeartbeats:
    """How long each chassis has been seen to owe an answer."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._since: dict[tuple[str, Answer], float] = {}
        self._excused_at: dict[str, float] = {}
        self._old: set[str] = set()

    def judge(self, call: Heartbeat, already: Set[str], now: float, gone: Set[str]) -> Liveness:
        """``already`` has the chassis that are dead so far, and ``gone`` those gone long ago."""
        timeout, missing = self._timeout, call.missing
        owing = [(chassis, call.answers[chassis]) for chassis in missing]
        # One that we saw fall silent is not old merely because nobody had called for long.
        unseen = {chassis for chassis, answer in owing if (chassis, answer) not in self._since}
        self._since = {each: self._since.get(each, now) for each in owing}
        self._excused_at = {k: at for k, at in self._excused_at.items() if k in missing}
        ages = {chassis: now - since for (chassis, _), since in self._since.items()}
        self._old = ((self._old & missing) - unseen) | (unseen & gone)
        self._old |= {chassis for chassis, age in ages.items() if age >= timeout * _LONG_AGO}

        def crowd(least: float) -> frozenset[str]:
            return call.crowded([k for k, age in ages.items() if age >= least], timeout, self._old)

        # Just after a call everybody owes an answer, and in a busy cloud some do for a while.
        late, silent = crowd(timeout / 5), crowd(timeout / 2)
        self.excuse(now, silent)
        cut_off = silent - self._old - already
        overdue = {
            chassis
            for chassis, age in ages.items()
            if min(age, now - self._excused_at.get(chassis, -math.inf)) >= timeout
        }
        dead = (missing & already) | (set() if cut_off else overdue)
        return Liveness(dead, cut_off, may_call=not late - self._old - already)

    def excuse(self, now: float, chassis: Iterable[str] | None = None) -> None:
        """Give these chassis, or all that owe an answer, their full time again from now."""
        owing = (name for name, _ in self._since)
        self._excused_at |= dict.fromkeys(owing if chassis is None else chassis, now)
