"""Which compute hosts are dead.

A crashed host keeps its port bindings and its last probe results, so only heartbeats show it.

* heartbeat: an increment of ``nb_cfg``. Neutron sends them too, to judge its agents.
* answer: the number that a live chassis copies from the heartbeat, and the time when it did.
* unresponsive: has not answered the last heartbeat.
* crowd: so many chassis that became unresponsive together that the control plane is blamed. They
  may only have lost the Southbound database, and still serve, so none of them counts as dead.
"""

import bisect
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Set
from typing import NamedTuple

MOST_TOGETHER = 3  # hosts that can be dead at once; more are a fault of the control plane
_TOGETHER = 4  # time-outs between the last answers of hosts that stopped together
_LONG_AGO = 48  # time-outs after which unresponsive hosts no longer stop the heartbeats
_NORTHD_SHARE = 0.05


class Answer(NamedTuple):
    number: int
    at: float  # by its host's clock


class Heartbeat(NamedTuple):
    """The last heartbeat, and each chassis's last answer."""

    number: int  # the last that has reached the Southbound database
    answers: Mapping[str, Answer]  # by chassis

    @property
    def missing(self) -> frozenset[str]:
        """The chassis that have not answered this heartbeat."""
        return frozenset(k for k, answer in self.answers.items() if answer.number != self.number)

    def late(self, now: float, sent_at: float, allowed: float) -> frozenset[str]:
        """Return the chassis that have owed an answer for over ``allowed`` seconds.

        While this heartbeat is younger than that, those are the ones that missed the last one too.
        """
        return self.missing if now - sent_at > allowed else self._missed_two(now, allowed)

    def _missed_two(self, now: float, seconds: float) -> frozenset[str]:
        """Return the chassis that have missed two heartbeats, and not answered for ``seconds``."""
        return frozenset(
            chassis
            for chassis, answer in self.answers.items()
            if self.number - answer.number > 1 and now - answer.at > seconds
        )

    def crowded(
        self, unresponsive: Collection[str], timeout: float, old: Set[str] = frozenset()
    ) -> frozenset[str]:
        """Return those of the ``unresponsive`` chassis that are part of a crowd.

        A crowd has more than ``MOST_TOGETHER`` chassis, or more than still answer. The ``old``
        chassis, which have been unresponsive for long, make a crowd only among themselves.
        """
        most = min(MOST_TOGETHER, len(self.answers) - len(unresponsive))
        groups = set(unresponsive) & old, set(unresponsive) - old
        return frozenset(x for group in groups for x in self._crowded(group, most, timeout))

    def _crowded(self, unresponsive: Set[str], most: int, timeout: float) -> frozenset[str]:
        """Return the chassis in groups of over ``most`` whose last answers came together."""
        last = {chassis: self.answers[chassis] for chassis in unresponsive}
        numbers = Counter(answer.number for answer in last.values())
        times, span = sorted(answer.at for answer in last.values()), timeout * _TOGETHER

        def together(answer: Answer) -> int:
            near = bisect.bisect(times, answer.at + span) - bisect.bisect_left(
                times, answer.at - span
            )
            return max(near, numbers[answer.number])  # the hosts' clocks may differ

        return frozenset(chassis for chassis, answer in last.items() if together(answer) > most)

    def long_missing(self, now: float, timeout: float) -> frozenset[str]:
        """Return the chassis that are dead, judging by this one reading alone.

        Those have missed two heartbeats, have not answered for ``timeout``, and are in no crowd. A
        single missed heartbeat may be moments old, so it makes no chassis dead, but counts towards
        a crowd.
        """
        unresponsive = self._missed_two(now, timeout)
        under_way = self.missing == self.answers.keys()
        among, old = unresponsive if under_way else self.missing, self.gone_long_ago(now, timeout)
        return frozenset(unresponsive - self.crowded(among, timeout, old))

    def gone_long_ago(self, now: float, timeout: float) -> frozenset[str]:
        """Return the chassis that stopped answering too long ago to be part of a new outage."""
        return frozenset(
            chassis
            for chassis, answer in self.answers.items()
            if self.number - answer.number > 2 and now - answer.at > timeout * _LONG_AGO
        )

    def pause(self, one_pass: float) -> float:
        """Return the seconds between heartbeats that leave ``ovn-northd`` 95% of its time.

        ``one_pass`` is how long ``ovn-northd`` takes to compute once. It makes a pass for the
        heartbeat, and one for all the answers that arrive during a pass. Each answer counts twice,
        because Neutron's agent on the host writes one of its own.
        """
        passes, start = 0, -math.inf
        for at in sorted(each.at for each in self.answers.values() if each.number == self.number):
            if at > start:
                passes, start = passes + 1, max(at, start + one_pass)
        return (1 + 2 * passes) * one_pass / _NORTHD_SHARE


class Liveness(NamedTuple):
    dead: frozenset[str]
    cut_off: frozenset[str]  # a new crowd
    may_send: bool  # heartbeats; false while so many are late that they may be a crowd


class MissedHeartbeats:
    """Tracks for how long each chassis has been unresponsive, by the agent's own clock."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._since: dict[tuple[str, Answer], float] = {}
        self._excused_at: dict[str, float] = {}
        self._old: set[str] = set()

    def judge(
        self, heartbeat: Heartbeat, already: Set[str], now: float, gone: Set[str]
    ) -> Liveness:
        """Return which chassis are dead or cut off, and whether to send further heartbeats.

        A chassis is dead once it has been unresponsive for the timeout. No further one dies while a
        new crowd lasts. ``already`` has the chassis that are dead so far, and ``gone`` those that
        stopped answering long ago.
        """
        timeout, missing = self._timeout, heartbeat.missing
        owing = [(chassis, heartbeat.answers[chassis]) for chassis in missing]
        # A chassis that we saw stop is not old merely because no heartbeat was sent for long.
        unseen = {chassis for chassis, answer in owing if (chassis, answer) not in self._since}
        self._since = {each: self._since.get(each, now) for each in owing}
        self._excused_at = {k: at for k, at in self._excused_at.items() if k in missing}
        ages = {chassis: now - since for (chassis, _), since in self._since.items()}
        self._old = ((self._old & missing) - unseen) | (unseen & gone)
        self._old |= {chassis for chassis, age in ages.items() if age >= timeout * _LONG_AGO}

        def crowd(least: float) -> frozenset[str]:
            return heartbeat.crowded(
                [k for k, age in ages.items() if age >= least], timeout, self._old
            )

        # Just after a heartbeat no chassis has answered, and in a busy cloud some take a while.
        late, unresponsive = crowd(timeout / 5), crowd(timeout / 2)
        self.excuse(now, unresponsive)
        cut_off = unresponsive - self._old - already
        overdue = {
            chassis
            for chassis, age in ages.items()
            if min(age, now - self._excused_at.get(chassis, -math.inf)) >= timeout
        }
        dead = (missing & already) | (set() if cut_off else overdue)
        return Liveness(dead, cut_off, may_send=not late - self._old - already)

    def excuse(self, now: float, chassis: Iterable[str] | None = None) -> None:
        """Restart the timeout of these chassis, or of all unresponsive ones, from ``now``."""
        owing = (name for name, _ in self._since)
        self._excused_at |= dict.fromkeys(owing if chassis is None else chassis, now)
