"""A short run of what `tools/test faults` does at length."""

import pytest

from tests.faults.storm import VICTIMS, Storm
from tools.lib.client import faults


@pytest.mark.slow
def test_nothing_is_stuck_or_lost_after_each_service_was_killed() -> None:
    with (
        faults.configured(faults.API, "ovn", operation_timeout=25),
        faults.configured(faults.AGENT, "ovn", operation_timeout=25),
    ):
        outcome = Storm(seed=1).run(calls=40, count=len(VICTIMS), patience=120)

    assert outcome.problems == []
    assert outcome.figures["listeners that were sent packets"] > 0
