"""What a prober decides without sending anything: targets, verdicts and budgets."""

import random
from dataclasses import replace

import pytest

from ovn_lb_provider.model.member import Probe
from ovn_lb_provider.model.requests import Request, RequestType
from ovn_lb_provider.prober import targets
from ovn_lb_provider.prober.messages import Outcome
from ovn_lb_provider.prober.schedule import Budgets
from ovn_lb_provider.prober.tally import Tally, Witnesses

from .builders import member, monitor, pool

HTTP = Request(RequestType.HTTP)


def port(id, cidr, **fields):
    made = targets.SwitchPort(id, "project", "net", "fa:00:00:00:00:01", {}, True, False)
    return replace(made, cidrs={cidr.partition("/")[0]: cidr}, **fields)


def obstacle(ip="10.0.0.11", own="10.0.0.2/24", request=HTTP, at=None, **theirs):
    probed = member("m", ip, monitor_address=at, probe=Probe("theirs", "", "project"))
    (target,) = targets.find(
        [pool("p", probed, monitor=monitor(request=request))],
        {("project", "a"): port("own", own)},
        {"theirs": port("theirs", f"{ip}/24", **theirs)},
    )
    return target.obstacle


def test_a_projects_own_port_on_the_subnet_is_probed():
    assert obstacle() == obstacle("fd00::11", "fd00::2/64") == ""


@pytest.mark.parametrize(
    ("ip", "own"),
    [
        ("169.254.169.254", "169.254.169.2/24"),
        ("fe80::a9fe:a9fe", "fe80::2/64"),
        ("::ffff:a9fe:a9fe", "::ffff:a9fe:a902/120"),
        ("127.0.0.1", "127.0.0.2/8"),
        ("224.0.0.1", "224.0.0.2/24"),
    ],
)
def test_link_local_and_like_addresses_are_never_probed_even_on_the_subnet(ip, own):
    assert obstacle(ip, own) == obstacle(at=ip) == "its address is one that is never probed"


def test_nothing_else_is_probed_whatever_the_rows_say():
    assert "not the project's own" in obstacle(project_id="neighbour")
    assert "not the project's own" in obstacle(switch="other")
    assert "no port on its subnet" in obstacle("10.1.0.11")
    assert "no port has its address" in obstacle(at="10.0.0.1")
    for name in "url_path", "domain_name", "http_method", "http_version":
        request = replace(HTTP, **{name: f"{getattr(HTTP, name)}\r\nX: y"})
        assert f"{name} cannot be used" in obstacle(request=request)


def votes(settings, answers, until, local=(), seed=0):
    """Probe three members as the schedule would. Returns the votes that each has had in turn."""
    chance, witnesses = random.Random(seed), Witnesses()
    tallies, had = [Tally() for _ in range(3)], [[] for _ in range(3)]
    events = []
    for n in range(3):
        began = chance.uniform(0, settings.interval)
        while began < until:
            outcome = Outcome(answers(n, began))
            ended = began + (settings.timeout if outcome is Outcome.SILENT else 0.01)
            events.append((ended, began, n, outcome))
            began = max(ended, began + settings.interval)
    for ended, began, n, outcome in sorted(events):
        tallies[n].count(outcome, settings, witnesses, began, ended, is_local=n in local)
        if tallies[n].vote and tallies[n].vote not in had[n][-1:]:
            had[n].append(tallies[n].vote)
    return had


def test_wrong_answers_fail_a_member_after_its_retries_even_if_all_fail():
    settings = monitor(interval=1, successes=2, failures=3)

    def wrong_for(seconds):
        return votes(settings, lambda _, at: "wrong" if 9 < at <= 9 + seconds else "right", 20)

    assert wrong_for(2) == [["pass"]] * 3
    assert wrong_for(3) == [["pass", "fail", "pass"]] * 3


@pytest.mark.parametrize("seed", range(200))
def test_a_prober_that_is_cut_off_for_any_time_fails_nobody(seed):
    chance = random.Random(seed)
    settings = monitor(
        interval=chance.randint(1, 6), timeout=chance.randint(1, 6), failures=chance.randint(1, 3)
    )
    cut, local = chance.uniform(0, 40), chance.sample(range(3), chance.randint(0, 1))

    def answers(n, at):
        return "silent" if 30 < at < 30 + cut and n not in local else "right"

    had = votes(settings, answers, 150, local, seed)

    assert all("fail" not in each and each[-1] == "pass" for each in had)


@pytest.mark.parametrize("seed", range(50))
def test_a_member_that_alone_falls_silent_fails(seed):
    chance = random.Random(seed)
    settings = monitor(
        interval=chance.randint(1, 6), timeout=chance.randint(1, 6), failures=chance.randint(1, 3)
    )

    had = votes(settings, lambda n, at: "silent" if n == 0 and at > 30 else "right", 90, (), seed)

    assert had == [["pass", "fail"], ["pass"], ["pass"]]


def test_an_answer_that_a_cut_interrupts_is_no_witness_of_later_silences():
    settings, witnesses = monitor(interval=5, timeout=3, failures=2), Witnesses()
    interrupted, silent = Tally(), Tally()

    interrupted.count(Outcome.WRONG, settings, witnesses, 99.9, 102.9, is_local=False)
    for began in 101, 106:
        silent.count(Outcome.SILENT, settings, witnesses, began, began + 3, is_local=False)

    assert silent.vote == "abstain"


def test_a_probe_that_was_not_sent_counts_neither_way():
    def vote_after(*outcomes):
        tally, settings = Tally(), monitor(successes=1, failures=2)
        for n, outcome in enumerate(outcomes):
            tally.count(Outcome(outcome), settings, Witnesses(), n, n, is_local=False)
        return tally.vote

    assert vote_after("right", "wrong", "unknown", "wrong") == "fail"
    assert vote_after("right", "unknown", "unknown") == "pass"
    assert vote_after("right", "unknown", "unknown", "unknown") == "abstain"


def test_a_path_is_limited_as_it_is_sent():
    assert replace(HTTP, url_path="/" + "a" * 2047).bad_field is None
    assert replace(HTTP, url_path="/" + "é" * 2047).bad_field == "url_path"


def test_a_project_over_its_budget_waits_and_no_other():
    budgets = Budgets(100)

    waits = [budgets.spend("greedy", 10, now=50) for _ in range(25)]

    assert (waits[0], waits[-1]) == (0, pytest.approx(1.9))
    assert budgets.spend("modest", 10, now=50) == budgets.spend("greedy", 10, now=53) == 0
