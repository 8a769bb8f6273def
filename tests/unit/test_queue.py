import threading

import pytest

from ovn_lb_provider.engine.queue import Queue


@pytest.fixture
def queue():
    queue = Queue(workers=1)
    yield queue
    queue.close()


def job(log, name, *pauses):
    yield from pauses
    log.append(name)


def test_a_waiting_job_holds_up_its_own_key_and_no_other(queue):
    log, released = [], threading.Event()

    def waiting():
        while not released.is_set():
            yield 0.001
        log.append("first")

    queue.submit("a", waiting())
    second = queue.future("a", job(log, "second"))
    queue.start()
    queue.future("b", job(log, "other")).result(30)
    released.set()
    second.result(30)
    assert log == ["other", "first", "second"]


def test_repeated_requests_collapse_into_the_earliest(queue):
    log = []
    for name, delay in ("late", 3600), ("early", 0), ("again", 0):
        queue.submit("a", job(log, name), tag="look", delay=delay)
    queue.start()
    queue.drain(30)
    assert log == ["early"]


def test_a_request_made_during_a_job_runs_after_it(queue):
    log = []

    def asking_again():
        queue.submit("a", job(log, "again"), tag="look")
        yield from job(log, "first", 0)

    queue.submit("a", asking_again(), tag="look")
    queue.start()
    queue.drain(30)
    assert log == ["first", "again"]


def test_a_job_that_raises_does_not_block_its_key(queue):
    log = []
    queue.submit("a", job(None, "broken"))
    queue.start()
    queue.future("a", job(log, "next")).result(30)
    assert log == ["next"]
