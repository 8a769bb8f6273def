"""An empty list, a 404 and a busy replica, at every step of every actor's work.

A step is one request to Neutron or to Octavia's REST API, or one reading of the NB or SB replica.
Each story runs once without a fault, which gives its steps and its outcome: rows, ports and
statuses. It then runs again for each step, with that step spoiled, and must reach the same outcome.
Empty lists and 404s that last beyond the deadline may end otherwise. Under any fault, at no moment
may a port in use go, or a backend that the story keeps stop serving.

By default every fifth fault is tried. ``EVERY_STEP=all`` tries them all.
"""

import multiprocessing
import os
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import pytest

from .harness import trials
from .harness.stories import STORIES

AT_ONCE = 8  # most of a run is spent waiting
QUICK = ("call:", "recovery:", "agent: a member fails", "sync: healthy")  # the others need --slow
STRIDE = 1 if os.environ.get("EVERY_STEP") == "all" else 5


def _share(story, faults):
    """Stories that take the same steps start at different ones."""
    return faults[zlib.crc32(story.encode()) % STRIDE :: STRIDE]


def _submit(pool, story, expected, steps):
    passing = [each._replace(step=n) for each, count in steps.items() for n in range(count)]
    # One that starts half way gets past an actor's first check that the service is there.
    lasting = [
        each._replace(step=n, lasting=True)
        for each, count in steps.items()
        if count and each.kind != "busy"
        for n in sorted({0, count // 2})
    ]
    return {
        fault: pool.submit(trials.with_lasting_fault, story, fault)
        if fault.lasting
        else pool.submit(trials.with_passing_fault, story, fault, expected)
        for fault in _share(story, lasting + passing)
    }


@pytest.fixture(scope="module")
def runs(request, shared_ovn):
    """For each selected story, its run without a fault and its runs by fault."""
    stories = [x.callspec.params["story"] for x in request.session.items if x.path == request.path]
    pool = ProcessPoolExecutor(AT_ONCE, multiprocessing.get_context("spawn"), trials.start_process)
    try:
        plain = {story: pool.submit(trials.without_fault, story) for story in stories}
        yield {
            story: (run, {} if run.exception() else _submit(pool, story, *run.result()))
            for story, run in plain.items()
        }
    finally:
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize(
    "story",
    [x if x.startswith(QUICK) else pytest.param(x, marks=pytest.mark.slow) for x in STORIES],
)
def test_a_false_answer_at_any_step_changes_nothing(runs, story):
    plain, spoiled = runs[story]
    _, steps = plain.result()
    injected, failures = Counter(), []
    for fault, run in spoiled.items():
        if error := run.exception():
            failures.append(f"{fault}: {error.__cause__ or error!r}")
            continue
        struck, problems, log = run.result()
        injected["lasting" if fault.lasting else fault.kind] += bool(struck)
        if problems:
            failures.append("\n    ".join([f"{fault}: {struck}", *problems]))
            print(f"--- {fault}\n{log}")
    print("steps:", {f"{each.target} {each.kind}": count for each, count in steps.items()})
    print(f"injected: {dict(injected)} of {len(spoiled)}")

    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    assert injected.total()
