"""One run of a story in a new cloud, with at most one fault.

These functions are for a pool of processes, each of which has called ``start_process``.
"""

import atexit
import contextlib
import io
import logging
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from ovn_lb_provider import engine
from tools.lib.polling import Poller

from . import activity, busy, stories, wait
from .cloud import Cloud
from .history import History
from .outcome import differences, outcome
from .ovn import Ovn

# Long enough for a loaded machine, and short enough for the agent's tasks to come round.
_AMPLE = {"operation_timeout": 15, "request_timeout": 8}
_BRIEF = {"operation_timeout": 2, "request_timeout": 1}
_PAST_THE_DEADLINE = 3
# Seconds of rest. After the first, the provider has made its first sweep for ports. After the
# second, whatever it was going to try again has been tried.
_SWEPT, _GIVEN_UP = 2.5, 10
_UNREACHED = 10**6

_POLLER = Poller(2 * wait.PATIENCE, pause=0.02, longest_pause=0.5)
_process = SimpleNamespace()


class Fault(NamedTuple):
    target: str
    kind: str
    step: int = 0  # how many requests that it could spoil go before it
    lasting: bool = False  # it spoils all further ones too, until after the deadline

    def __str__(self):
        when = "from" if self.lasting else "at"
        return f"{self.target} {self.kind} {when} step {self.step + 1}"


FAULTS = (
    *(Fault(target, kind) for target in ("Neutron", "Octavia") for kind in ("blank", "404")),
    *(Fault(target, "busy") for target in ("NB", "SB")),
)


class Result(NamedTuple):
    struck: str | None  # None if the run had fewer steps this time
    problems: list[str]
    log: str


def start_process():
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ovn-lb-")))
    _process.ovn = stack.enter_context(contextlib.closing(Ovn(directory)))
    _process.replicas = stack.enter_context(busy.replicas())


class _Run:
    def __init__(self, cloud, act, log):
        self.cloud, self.act, self.log = cloud, act, log
        self._history = History(cloud)
        self._over = False

    def inject(self, fault):
        if fault.kind == "busy":
            return _process.replicas[fault.target].fault("busy", skip=fault.step)
        service = self.cloud.neutron_api if fault.target == "Neutron" else self.cloud.octavia_rest
        kind, times = "fail" if fault.kind == "404" else fault.kind, None if fault.lasting else 1
        return service.fault(kind, skip=fault.step, times=times, status=404)

    def attempt(self):
        self._over = self._over or self.act.attempt()

    def pursue(self, condition):
        """Have the actor go on until the condition holds, or it is plain that it never will."""
        rest, began = activity.Rest(self.cloud), time.monotonic()

        def look():
            if condition() or rest.has_lasted(_GIVEN_UP):
                return True
            self.attempt()
            return time.monotonic() - began > wait.PATIENCE

        _POLLER.until(look)

    def harm(self):
        return [sentence for _, sentence in self._history.harm(self.act.leaving)]


def _restart_worker(cloud, **options):
    """Wait for its replica: whether a call has one decides the owner of a new VIP port."""
    cloud.configure(**options)
    engine.current().nb.wait(wait.PATIENCE)


@contextlib.contextmanager
def _run(story, timing):
    log = io.StringIO()
    logging.basicConfig(stream=log, level=logging.INFO, force=True)
    _process.ovn.wipe()
    with (
        tempfile.TemporaryDirectory(prefix="ovn-lb-") as directory,
        contextlib.closing(Cloud(Path(directory), _process.ovn)) as cloud,
    ):
        _restart_worker(cloud)
        scene = stories.scene(cloud)
        _restart_worker(cloud, **timing)
        with stories.STORIES[story](cloud, scene) as act:
            log.seek(0)
            log.truncate()
            yield _Run(cloud, act, log)


def without_fault(story):
    """Return the story's outcome, and how many steps each of ``FAULTS`` could spoil."""
    with _run(story, _AMPLE) as run, contextlib.ExitStack() as stack:
        counters = {
            each: stack.enter_context(run.inject(each._replace(step=_UNREACHED))) for each in FAULTS
        }
        run.attempt()
        run.pursue(run.act.succeeded)
        activity.wait_for_rest(run.cloud, _SWEPT)
        steps = {each: _UNREACHED - counter.skip for each, counter in counters.items()}
        assert run.act.succeeded(), f"the story fails without a fault:\n{run.log.getvalue()}"
        assert not run.harm(), f"harm without a fault: {run.harm()}"
        return outcome(run.cloud), steps


def with_passing_fault(story, fault, expected):
    with _run(story, _AMPLE) as run, run.inject(fault) as injected:

        def wrong():
            return differences(outcome(run.cloud), expected)

        run.attempt()
        rest = activity.Rest(run.cloud)
        wait.until(lambda: injected.hits or rest.has_lasted(_SWEPT))
        # The outcome may be right before the actor has done anything, so look again afterwards.
        for _ in range(2):
            activity.wait_for_rest(run.cloud, run.act.pause)
            run.pursue(lambda: not wrong() or run.harm())
            if problems := wrong() + run.harm():
                break
        return Result(injected.struck, problems, run.log.getvalue() if problems else "")


def with_lasting_fault(story, fault):
    """The outcome may be any, so long as no harm is done."""
    with _run(story, _BRIEF) as run:
        with contextlib.ExitStack() as stack:
            injected = stack.enter_context(run.inject(fault))
            # From another thread, since an actor may wait for as long as the fault lasts.
            lift = threading.Timer(_PAST_THE_DEADLINE, stack.close)
            lift.start()
            while lift.is_alive():
                run.attempt()
                lift.join(1)
        run.attempt()
        activity.wait_for_rest(run.cloud, run.act.pause)
        problems = run.harm()
        return Result(injected.struck, problems, run.log.getvalue() if problems else "")
