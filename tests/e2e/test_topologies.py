"""A few of the random topologies; ``tools/test topologies`` tries a hundred."""

import contextlib

import pytest

from tests.topologies.ground import Ground
from tests.topologies.trial import Trial
from tests.topologies.wiring import Wiring


@pytest.mark.slow
def test_the_vip_serves_wherever_routing_reaches():
    with contextlib.closing(Ground()) as ground:
        wiring, served = Wiring(ground), 0
        for seed in 1, 2, 3:
            trial = Trial(ground, wiring, seed)
            assert trial.run() == [], trial.story
            served += trial.figures["clients served"]
    assert served
