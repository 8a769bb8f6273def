"""Which chassis count as dead, from their answers to roll calls."""

import pytest

from ovn_lb_provider.model.hosts import Answer, Heartbeat, MissedHeartbeats

NOBODY = frozenset()


def call(number, *answers):
    return Heartbeat(
        number, {f"hv{n}": Answer(each, at=each * 25) for n, each in enumerate(answers)}
    )


def watched(roll, seconds, silences=None):
    """The verdict after the agent has seen these answers for so long."""
    silences, dead = silences or MissedHeartbeats(75), NOBODY
    for now in range(0, seconds + 1, 5):
        liveness = silences.judge(roll, dead, now, roll.gone_long_ago(roll.number * 25 + now, 75))
        dead = liveness.dead
    return liveness


def hosts(*numbers):
    return {f"hv{n}" for n in numbers}


@pytest.mark.parametrize(
    ("silent", "dead", "cut_off"),
    [
        ([999], [0], []),
        ([999] * 3, [0, 1, 2], []),
        ([999] * 4, [], [0, 1, 2, 3]),
        ([999, 997, 995, 993], [], [0, 1, 2, 3]),  # an upgrade that goes from host to host
        ([999, 900, 800, 700], [0, 1, 2, 3], []),  # each died by itself
        ([999, 5, 5, 5, 5, 5], [0], []),  # a rack that was taken away long ago
    ],
)
def test_hosts_that_fall_silent_together_are_not_dead(silent, dead, cut_off):
    liveness = watched(call(1000, *silent, *[1000] * 20), 100)
    assert liveness == (hosts(*dead), hosts(*cut_off), not cut_off)


def test_hosts_that_missed_the_same_call_are_together_whatever_their_clocks_say():
    answers = {f"hv{n}": Answer(8 if n < 4 else 9, at=n * 3600) for n in range(20)}
    assert watched(Heartbeat(9, answers), 100).dead == NOBODY


def test_hosts_that_stay_cut_off_are_never_dead_and_stop_the_calls_for_an_hour():
    roll = call(9, 8, 8, 8, 8, *[9] * 20)
    assert watched(roll, 3500) == (NOBODY, hosts(0, 1, 2, 3), False)
    assert watched(roll, 4000) == (NOBODY, NOBODY, True)


def noticed_after(delays, crashes_at):
    """The seconds until the crash of hv0 is noticed, among 20 hosts that are called when allowed.

    ``delays`` says how late some others answer.
    """
    silences, dead, called = MissedHeartbeats(75), NOBODY, [0]
    for now in range(0, 9000, 5):
        answers = {}
        for n in range(20):
            delay, until = delays.get(n, 0), min(now, crashes_at) if n == 0 else now
            number = max(sum(at + delay <= until for at in called), 1)
            answers[f"hv{n}"] = Answer(number, called[number - 1])
        roll = Heartbeat(len(called), answers)
        dead, _, may_send = silences.judge(roll, dead, now, roll.gone_long_ago(now, 75))
        if dead:
            return dead, now - crashes_at
        called += [now] * (may_send and now - called[-1] >= 30)
    return None


@pytest.mark.parametrize("slow", [0, 3, 4, 10])
def test_hosts_that_answer_late_do_not_hide_a_crash(slow):
    dead, seconds = noticed_after(dict.fromkeys(range(1, 1 + slow), 22), 300)
    assert (dead, seconds <= 120) == ({"hv0"}, True)


def test_a_crash_while_no_roll_is_called_is_noticed_when_the_calls_resume():
    dead, seconds = noticed_after(dict.fromkeys(range(1, 5), 10**6), 900)
    assert (dead, seconds <= 3600) == ({"hv0"}, True)


def test_when_the_control_plane_recovers_the_slowest_hosts_get_their_full_time():
    silences = MissedHeartbeats(75)
    assert watched(call(9, 9, 1, 1, 1), 300, silences).dead == NOBODY

    assert silences.judge(call(9, 9, 9, 9, 1), NOBODY, 370, NOBODY).dead == NOBODY
    assert silences.judge(call(9, 9, 9, 9, 1), NOBODY, 375, NOBODY).dead == {"hv3"}


def test_a_call_that_is_still_on_its_way_excuses_nobody():
    silences = MissedHeartbeats(75)
    silences.judge(call(2, 2, 2, 1), NOBODY, 0, NOBODY)

    assert silences.judge(call(3, 2, 2, 1), NOBODY, 75, NOBODY).dead == {"hv2"}


def test_the_dead_stay_dead_while_most_are_silent():
    silences = MissedHeartbeats(75)
    for now in 0, 100:
        assert silences.judge(call(9, 8, 8, 1), {"hv2"}, now, NOBODY).dead == {"hv2"}


@pytest.mark.parametrize(
    ("answers", "now", "dead"),
    [
        ((9, 9, 5), 225, {"hv2"}),
        ((8, 8, 5), 225, {"hv2"}),  # the others are about to answer
        ((9, 9, 8), 9000, set()),  # nobody has called for a long time
        ((9, 9, 7), 225, set()),  # somebody has called twice in a hurry
        ((9, 5, 5), 225, set()),
        ((7, 8, 8, 8, 9, 9, 9, 9, 9), 9000, set()),  # the calls stopped when they fell silent
    ],
)
def test_at_first_sight(answers, now, dead):
    assert call(9, *answers).long_missing(now, 75) == dead


@pytest.mark.parametrize(
    ("sent_at", "now", "late"),
    [
        (225, 230, [2]),  # hv1 may still answer
        (225, 265, [1, 2]),
        (180, 185, []),  # two heartbeats came in a hurry
    ],
)
def test_a_chassis_has_time_to_answer_each_heartbeat(sent_at, now, late):
    assert call(9, 9, 8, 7).late(now, sent_at, 37.5) == hosts(*late)


@pytest.mark.parametrize(
    ("one_pass", "times", "passes"),
    [
        (0.01, [1, 2, 3], 3),
        (2, [n / 100 for n in range(1200)], 7),  # a pass takes all that came during the last
        (2, [0, 0.5, 60], 3),  # northd is idle while it waits for a straggler
    ],
)
def test_calls_are_paced_to_a_twentieth_of_northd_s_time(one_pass, times, passes):
    roll = Heartbeat(9, {"silent": Answer(8, 0), **{str(at): Answer(9, at) for at in times}})
    assert (1 + 2 * passes) * one_pass / roll.pause(one_pass) == pytest.approx(0.05)
