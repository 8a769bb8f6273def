"""Which chassis count as dead, from their answers to roll calls."""

import pytest

from ovn_lb_provider.model.hosts import Answer, RollCall, Silences


def call(number, *answers):
    return RollCall(
        number, {f"hv{n}": Answer(each, at=each * 25) for n, each in enumerate(answers)}
    )


def test_when_the_control_plane_recovers_the_slowest_hosts_get_their_full_time():
    silences = Silences(75)
    for now in range(0, 301, 5):
        assert silences.dead(call(9, 9, 1, 1, 1), set(), now) == set()

    assert silences.dead(call(9, 9, 9, 9, 1), set(), 370) == set()
    assert silences.dead(call(9, 9, 9, 9, 1), set(), 375) == {"hv3"}


def test_a_call_that_is_still_on_its_way_excuses_nobody():
    silences = Silences(75)
    silences.dead(call(2, 2, 2, 1), set(), 0)

    assert silences.dead(call(3, 2, 2, 1), set(), 75) == {"hv2"}


def test_the_dead_stay_dead_while_most_are_silent():
    silences = Silences(75)
    for now in 0, 100:
        assert silences.dead(call(9, 8, 8, 1), {"hv2"}, now) == {"hv2"}


@pytest.mark.parametrize(
    ("answers", "now", "dead"),
    [
        ((9, 9, 5), 225, {"hv2"}),
        ((8, 8, 5), 225, {"hv2"}),  # the others are about to answer
        ((9, 9, 8), 9000, set()),  # nobody has called for a long time
        ((9, 9, 7), 225, set()),  # somebody has called twice in a hurry
        ((9, 5, 5), 225, set()),
    ],
)
def test_at_first_sight(answers, now, dead):
    assert call(9, *answers).long_missing(now, 75) == dead
