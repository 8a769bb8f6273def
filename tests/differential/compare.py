"""Judges two providers' transcripts of one sequence, field by field.

Where the providers differ, the allow-list must excuse it, and our value must be the expected one.
Where they agree, their value must be the expected one too: both could have the same defect.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from tests.differential import allowed, expected, fields
from tests.differential.entry import Difference, Entry, Excuse
from tests.differential.sequences import Sequence, Step
from tools.lib.sandbox.rest import Json

Standing = dict[str, list[tuple[Entry, Excuse]]]  # by field
_ROW = re.compile("^(bare|tcp|udp|sctp) ")
_SWITCH = re.compile(r"\w+ switch ")


@dataclass
class Tally:
    steps: int = 0
    identical: int = 0
    excused: int = 0
    unexplained: int = 0
    both_wrong: int = 0
    not_compared: int = 0
    compared: int = 0
    fields_excused: int = 0
    fields_agreed: int = 0
    entries: Counter[str] = field(default_factory=Counter)
    findings: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not (self.unexplained or self.both_wrong or self.not_compared)

    def add(self, sequence: Sequence, theirs: list[Json], ours: list[Json]) -> None:
        self.steps += len(sequence.steps)
        self.not_compared += len(sequence.steps) - min(len(theirs), len(ours))
        standing: Standing = {}
        reported: set[Difference] = set()
        for number, (step, *records) in enumerate(
            zip(sequence.steps, theirs, ours, strict=False), 1
        ):
            if not step.before.lb:
                standing, reported = {}, set()
            found = [fields.of(record) for record in records]
            differences = self._differences(step, *found)
            wanted = expected.of(step.after)
            standing = {d.field: list(_excuses(d, step, wanted, standing)) for d in differences}
            left = [each for each in differences if not standing[each.field]]
            self.entries.update({held[0][0].name for held in standing.values() if held})
            self.fields_excused += len(differences) - len(left)
            self.identical += not differences
            self.excused += bool(differences and not left)
            self.unexplained += bool(left)
            shared = self._shared_mistakes(step, wanted, *found)
            self.both_wrong += bool(shared)
            left += shared
            if news := [each for each in left if each not in reported]:
                self.findings.append(f"sequence {sequence.seed}, step {number}: {step}")
                self.findings += [f"    {each}{_hint(each, wanted)}" for each in news]
            reported = set(left)

    def _differences(
        self, step: Step, theirs: fields.Fields, ours: fields.Fields
    ) -> list[Difference]:
        names = sorted({*theirs, *ours})
        self.compared += len(names)
        found = [Difference(name, theirs.get(name), ours.get(name)) for name in names]
        # Two providers that turn everything away would agree, and prove nothing.
        if (ours["answer"] != "accepted") != step.call.refused:
            plan = "refused" if step.call.refused else "accepted"
            found.append(Difference(f"should be {plan}", None, ours["answer"]))
        return [each for each in found if each.theirs != each.ours]

    def _shared_mistakes(
        self, step: Step, wanted: expected.Choices, theirs: fields.Fields, ours: fields.Fields
    ) -> list[Difference]:
        """The fields that both providers have, or both lack, against what is expected."""
        agreed = [
            Difference(name, ours.get(name), ours.get(name))
            for name in sorted({*ours, *wanted})
            if theirs.get(name) == ours.get(name) and _is_predictable(name, ours, step, wanted)
        ]
        self.fields_agreed += len(agreed)
        return [each for each in agreed if each.ours not in wanted.get(each.field, {None})]

    def summary(self) -> str:
        lines = [
            (self.steps, "steps"),
            (self.identical, "identical in every field"),
            (self.excused, "identical but for fields that the allow-list excuses:"),
            *((self.entries[entry.name], f"    {entry.name}") for entry in allowed.ENTRIES),
            (self.unexplained, "with an unexplained difference"),
            (self.both_wrong, "with a wrong value that both providers share"),
            (self.not_compared, "not compared"),
            (self.compared, f"fields compared, {self.fields_excused} of them excused"),
            (self.fields_agreed, "fields agreed on, and checked against what is expected"),
        ]
        return "\n".join(f"{count:6}  {text}" for count, text in lines)


def _is_predictable(name: str, ours: fields.Fields, step: Step, wanted: expected.Choices) -> bool:
    """Whether expected.py knows this field well enough to overrule both providers."""
    kind, _, label = name.partition(" ")
    if kind in ("answer", "port"):  # it knows neither the wording of answers nor every port
        return False
    if kind in ("provisioning", "operating"):
        # A refusal's statuses are Octavia's doing, and Octavia keeps records of deleted objects.
        deleted = name not in wanted and ours.get(f"provisioning {label}") == "DELETED"
        return not (step.call.refused or deleted)
    # A row may stay on a switch that it no longer needs, but must be on each that it does.
    return name in wanted or not _SWITCH.match(name)


def _excuses(
    difference: Difference, step: Step, wanted: expected.Choices, standing: Standing
) -> Iterator[tuple[Entry, Excuse]]:
    arising = [(entry, x) for entry in allowed.ENTRIES for x in entry.excuses if x.arises(step)]
    # A row that changes its protocol takes its differences along.
    name = _ROW.sub("", difference.field)
    earlier = [x for old, found in standing.items() if _ROW.sub("", old) == name for x in found]
    for entry, excuse in dict.fromkeys([*earlier, *arising]):
        if excuse.covers(difference, wanted):
            yield entry, excuse


def _hint(difference: Difference, wanted: expected.Choices) -> str:
    choices = wanted.get(difference.field, {None})
    return "" if difference.ours in choices else f", wanted {' or '.join(map(repr, choices))}"
