import threading
from concurrent.futures import CancelledError

import pytest

from ovn_lb_provider.engine.queue import Queue


@pytest.fixture
def queue():
    queue = Queue({"scarce": 1, "plenty": 4})
    queue.start()
    yield queue
    queue.close()


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


def note(log, name):
    return lambda: log.append(name)


def test_waiting_jobs_hold_up_their_own_keys_and_no_other(queue, gate):
    log = []
    for key in range(100):
        queue.submit(key, gate.wait)
    queue.submit(0, note(log, "second"))
    last = queue.future(0, note(log, "third"))

    queue.future("free", note(log, "other")).result(30)
    gate.set()
    last.result(30)

    assert log == ["other", "second", "third"]


def test_repeated_requests_collapse_into_the_earliest(queue, gate):
    log = []
    queue.submit("a", gate.wait)
    for name, delay in ("late", 3600), ("early", 0), ("again", 0):
        queue.submit("a", note(log, name), tag="look", delay=delay)
    assert queue.depth == 2
    gate.set()
    queue.drain(30)
    assert log == ["early"]


def test_a_request_made_during_a_job_runs_after_it(queue):
    log = []

    def asking_again():
        queue.submit("a", note(log, "again"), tag="look")
        log.append("first")

    queue.submit("a", asking_again, tag="look")
    queue.drain(30)
    assert log == ["first", "again"]


def test_a_job_that_waits_for_its_limit_holds_no_key(queue, gate):
    log = []
    queue.submit("a", gate.wait, tag="scarce")
    queue.submit("b", note(log, "limited"), tag="scarce")

    queue.future("b", note(log, "free")).result(30)
    gate.set()
    queue.drain(30)

    assert log == ["free", "limited"]


def test_projects_take_turns(queue, gate):
    log = []
    queue.projects |= dict.fromkeys("abcd", "busy") | dict.fromkeys("xy", "calm")
    queue.submit("first", gate.wait, tag="scarce")
    for key in "abcdxy":
        queue.submit(key, note(log, key), tag="scarce")

    gate.set()
    queue.drain(30)

    assert "".join(log) == "axbycd"


def test_a_project_whose_jobs_hang_leaves_a_place_for_others(queue, gate):
    queue.projects |= dict.fromkeys(range(1, 11), "busy") | {"mine": "calm"}
    for id in range(1, 11):
        queue.submit(("report", id), gate.wait, tag="plenty", about=id)
    done = threading.Event()

    queue.submit("mine", done.set, tag="plenty")

    assert done.wait(30)


def test_a_delayed_job_runs_when_it_is_due(queue, gate):
    queue.submit("a", gate.set, delay=0.01)
    assert gate.wait(30)


def test_a_job_that_raises_does_not_block_its_key(queue):
    queue.submit("a", note(None, "broken"))
    assert queue.future("a", lambda: "next").result(30) == "next"


def test_jobs_wait_in_order_while_no_thread_can_be_started(queue):
    log = []
    usual = threading.stack_size(2**60)
    try:
        queue.submit("a", note(log, "first"))
        last = queue.future("a", note(log, "second"))
    finally:
        threading.stack_size(usual)

    last.result(10)
    assert log == ["first", "second"]


def test_closing_cancels_what_has_not_started(queue, gate):
    queue.submit("a", gate.wait)
    waiting = queue.future("a", print)
    queue.close()
    with pytest.raises(CancelledError):
        waiting.result(30)
