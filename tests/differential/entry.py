"""What an entry of the allow-list is, and when it excuses a difference."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tests.differential.expected import Choices
from tests.differential.sequences import Step


class Difference(NamedTuple):
    field: str
    theirs: str | None
    ours: str | None

    def __str__(self) -> str:
        if self.theirs == self.ours:
            return f"{self.field}: both {self.ours!r}"
        return f"{self.field}: theirs {self.theirs!r}, ours {self.ours!r}"


@dataclass(frozen=True)
class Excuse:
    """Holds for these fields from a step that ``arises`` for as long as they go on differing."""

    fields: str  # a pattern
    arises: Callable[[Step], object]
    theirs: str = ".*"  # a pattern for the reference's value; "-" stands for an absent field
    ours: str = ".*"  # likewise; it must also be what the user's requests call for
    lacking: str = ""  # or else it must be the reference's without this

    def covers(self, difference: Difference, expected: Choices) -> bool:
        field, theirs, ours = difference
        if not (re.fullmatch(self.fields, field) and _matches(self.theirs, theirs)):
            return False
        if self.lacking:
            return ours == str(theirs).replace(self.lacking, "")
        right = field == "answer" or ours in expected.get(field, {None})
        return right and _matches(self.ours, ours)


@dataclass(frozen=True)
class Entry:
    """One deliberate difference, named as in doc/differences.rst, and how it shows."""

    name: str
    excuses: tuple[Excuse, ...]


def _matches(pattern: str, value: str | None) -> bool:
    return bool(re.fullmatch(pattern, "-" if value is None else value))
