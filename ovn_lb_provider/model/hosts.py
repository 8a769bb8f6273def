"""Which compute hosts are dead.

A crashed host keeps its port bindings and its last verdicts. But each live chassis answers a roll
call, ``nb_cfg``, by copying its number. Neutron judges its agents by the same answers.
"""

import math
from collections.abc import Collection, Mapping, Set
from typing import NamedTuple


class Answer(NamedTuple):
    number: int
    at: float  # by its host's clock


class RollCall(NamedTuple):
    number: int  # the last that has reached the Southbound database
    answers: Mapping[str, Answer]  # by chassis

    @property
    def missing(self) -> frozenset[str]:
        return frozenset(k for k, answer in self.answers.items() if answer.number != self.number)

    def is_most(self, chassis: Collection[str]) -> bool:
        """If most hosts are silent, it is the control plane that is ill."""
        return len(chassis) * 2 > len(self.answers)

    def long_missing(self, now: float, timeout: float) -> frozenset[str]:
        """For whoever has not watched the calls go by. One missed call may be moments old."""
        silent = frozenset(
            chassis
            for chassis, answer in self.answers.items()
            if self.number - answer.number > 1 and now - answer.at > timeout
        )
        return frozenset() if self.is_most(silent) else silent


class Silences:
    """How long each chassis has been seen to owe an answer."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._since: dict[tuple[str, Answer], float] = {}
        self._ill_at = -math.inf

    def dead(self, call: RollCall, already: Set[str], now: float) -> frozenset[str]:
        owing = [(chassis, call.answers[chassis]) for chassis in call.missing]
        self._since = {each: self._since.get(each, now) for each in owing}
        ages = {chassis: now - since for (chassis, _), since in self._since.items()}
        # Just after a call, everybody owes an answer.
        if call.is_most([k for k, age in ages.items() if age >= self._timeout / 5]):
            self.excuse(now)
        return frozenset(
            chassis
            for chassis, age in ages.items()
            if chassis in already or min(age, now - self._ill_at) >= self._timeout
        )

    def excuse(self, now: float) -> None:
        """The control plane is ill. When it recovers, each host has its full time to come back."""
        self._ill_at = now
