"""A queue whose jobs run one at a time for each key, and in parallel for different keys.

* key: what a job is about, usually a load balancer's id.
* tag: a job's kind, if it has one. Tags limit how many jobs run at once, and collapse repeats.
* project: the one that a job's load balancer belongs to, if that is known.

Under a tag's limit, projects take turns, and one project cannot use up the limit.

Each key with work has a thread, so a job that waits holds up no other key. No library's executor
orders by key, collapses repeated requests, or goes on working while the process exits.
"""

import heapq
import itertools
import threading
import time
import weakref
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from oslo_log import log

LOG = log.getLogger(__name__)

T = TypeVar("T")

_NEXT_TRY = 0.2  # seconds, when the process may start no further thread


@dataclass(eq=False, slots=True)
class _Job:
    key: Hashable
    run: Callable[[], object]
    tag: str | None
    due: float
    project: str | None
    superseded: bool = False  # a job with the same key and tag is due earlier, and runs instead


class Queue:
    def __init__(self, limits: Mapping[str, int]) -> None:
        """``limits`` says, by tag, how many jobs may run at once.

        A job that waits because of its tag's limit does not block other jobs with its key.
        """
        self.projects: dict[Hashable, str] = {}  # by load balancer id; the agent keeps it filled
        self._limits = limits
        self._lock = threading.RLock()
        self._job_ended = threading.Condition(self._lock)
        self._timeline_changed = threading.Condition(self._lock)
        # A delayed job is in ``_timeline`` until it is due, and then in ``_ready`` under its tag
        # and its project. While another job with its key runs, it waits in ``_behind``.
        self._timeline: list[tuple[float, int, _Job]] = []
        self._sequence = itertools.count()
        self._ready: dict[str | None, OrderedDict[str | None, deque[_Job]]] = {}
        self._behind: dict[Hashable, list[_Job]] = {}  # has every key with a running job
        self._running: dict[str | None, Counter[str | None]] = {}  # by tag, and then project
        self._unstarted: dict[tuple[Hashable, str | None], _Job] = {}
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._exiting = self._closed = self._short_of_threads = False
        self._timer = threading.Thread(target=self._keep_time, name="ovn-timer", daemon=True)

    def start(self) -> None:
        self._timer.start()

    def submit(
        self,
        key: Hashable,
        run: Callable[[], object],
        *,
        delay: float = 0,
        tag: str | None = None,
        about: str | None = None,
    ) -> None:
        """Queue ``run``, to start in ``delay`` seconds at the earliest.

        Of the unstarted jobs with the same key and tag, only the one that is due first runs. Jobs
        without a tag all run. ``about`` is the load balancer's id, if that is not the key.
        """
        with self._lock:
            project = self.projects.get(about or key) if tag else None
            job = _Job(key, run, tag, time.monotonic() + delay, project)
            if tag:
                if rival := self._unstarted.get((key, tag)):
                    if rival.due <= job.due:
                        return
                    rival.superseded = True
                self._unstarted[key, tag] = job
            if delay > 0:
                heapq.heappush(self._timeline, (job.due, next(self._sequence), job))
                self._timeline_changed.notify()
            else:
                self._line_of(job).append(job)
                self._start_threads()

    def future(self, key: Hashable, run: Callable[[], T]) -> "Future[T]":
        """Queue ``run``, and return a future for its result.

        The future is cancelled if the queue closes before the job starts.
        """
        future: Future[T] = Future()

        def record() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(run())
                except Exception as error:
                    future.set_exception(error)

        with self._lock:
            self._futures.add(future)
            self.submit(key, record)
            if self._closed:
                future.cancel()
        return future

    @property
    def depth(self) -> int:
        """The number of jobs that are running or due."""
        with self._lock:
            lines = (line for projects in self._ready.values() for line in projects.values())
            waiting = (*lines, *self._behind.values())
            return len(self._behind) + sum(not job.superseded for jobs in waiting for job in jobs)

    def drain(self, timeout: float) -> None:
        """Wait up to ``timeout`` seconds until no job is running. Delayed jobs do not count."""
        with self._lock:
            self._job_ended.wait_for(lambda: not self._behind, timeout)

    def close(self, drain: float = 0) -> None:
        """Let running and due jobs go on for up to ``drain`` seconds, then start no further job."""
        with self._lock:
            self._exiting = True  # from Python 3.12, an exit handler may start no thread
            self.drain(drain)
            self._closed = True
            self._timeline_changed.notify()
            for future in list(self._futures):
                future.cancel()
        if self._timer.is_alive():
            self._timer.join()

    def _keep_time(self) -> None:
        """The timer thread: start delayed jobs when they are due, until the queue closes."""
        with self._lock:
            while not self._closed:
                now = time.monotonic()
                while self._timeline and self._timeline[0][0] <= now:
                    job = heapq.heappop(self._timeline)[2]
                    self._line_of(job).append(job)
                self._start_threads()
                pause = self._timeline[0][0] - now if self._timeline else None
                self._timeline_changed.wait(_NEXT_TRY if self._short_of_threads else pause)

    def _start_threads(self) -> None:
        """Start a thread for each job that may run now.

        If the process can start no more threads, the job is put back, and the timer thread tries
        again.
        """
        was_short, self._short_of_threads = self._short_of_threads, False
        while not self._exiting and (job := self._take()):
            try:
                threading.Thread(None, self._work, "ovn-worker", [job], daemon=True).start()
            except RuntimeError as error:
                if not was_short:
                    LOG.warning("Work must wait: %s", error)
                self._free(job)
                self._line_of(job).appendleft(job)
                self._short_of_threads = True
                self._timeline_changed.notify()
                return

    def _line_of(self, job: _Job) -> deque[_Job]:
        """Return the ready jobs that have this job's tag and project."""
        return self._ready.setdefault(job.tag, OrderedDict()).setdefault(job.project, deque())

    def _free(self, job: _Job) -> None:
        """Give up a job's key and its place under the tag's limit. Jobs behind it become ready."""
        self._running[job.tag] -= Counter([job.project])
        for waiting in reversed(self._behind.pop(job.key)):
            self._line_of(waiting).appendleft(waiting)

    def _take(self) -> _Job | None:
        """Return the next job that may run, marked as running, or None if there is none.

        On the way, superseded jobs are dropped, and jobs whose key is busy are moved to
        ``_behind``.
        """
        for tag in self._ready:
            while not self._closed and (job := self._next_in_turn(tag)):
                if job.superseded:
                    continue
                if job.key in self._behind:
                    self._behind[job.key].append(job)
                    continue
                self._behind[job.key] = []
                self._running[tag][job.project] += 1
                self._unstarted.pop((job.key, tag), None)
                return job
        return None

    def _next_in_turn(self, tag: str | None) -> _Job | None:
        """Remove and return the first ready job of the project whose turn it is, if there is room.

        That project then goes to the back. A quarter of the tag's limit is kept for the others.
        """
        lines, running = self._ready[tag], self._running.setdefault(tag, Counter())
        limit = self._limits.get(tag or "")
        if running.total() == limit:
            return None
        share = limit and max(1, limit * 3 // 4)
        for project, line in lines.items():
            if project is None or running[project] != share:
                job = line.popleft()
                if line:
                    lines.move_to_end(project)
                else:
                    del lines[project]
                return job
        return None

    def _work(self, job: _Job | None) -> None:
        """A worker thread: run the job, and then further jobs for as long as one may run."""
        while job:
            try:
                job.run()
            except Exception:
                LOG.exception("A job for %s failed", job.key)
            with self._lock:
                self._free(job)
                job = self._take()
                self._start_threads()
                self._job_ended.notify_all()
