"""Jobs that run in order for each key, and side by side for different keys.

A job is a generator. To wait, it yields a number of seconds: that gives its thread to other keys,
but keeps its own key's later jobs behind it.
"""

import heapq
import itertools
import threading
import time
from collections import deque
from collections.abc import Generator, Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from oslo_log import log

LOG = log.getLogger(__name__)

T = TypeVar("T")
Steps = Generator[float, None, T]


@dataclass(eq=False)
class _Entry:
    key: Hashable
    job: Steps[Any]
    tag: str | None
    due: float
    superseded: bool = False


class Queue:
    def __init__(self, workers: int) -> None:
        self._changed = threading.Condition()
        self._timeline: list[tuple[float, int, _Entry]] = []
        self._sequence = itertools.count()
        self._lanes: dict[Hashable, deque[_Entry]] = {}  # the first of each has started
        self._unstarted: dict[tuple[Hashable, str | None], _Entry] = {}
        self._closed = False
        self._threads = [
            threading.Thread(target=self._work, name=f"ovn-worker-{n}", daemon=True)
            for n in range(workers)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def submit(
        self, key: Hashable, job: Steps[Any], *, delay: float = 0, tag: str | None = None
    ) -> None:
        """Of the jobs with one key and one tag that have not started, only the earliest runs."""
        with self._changed:
            entry = _Entry(key, job, tag, time.monotonic() + delay)
            if tag:
                if rival := self._unstarted.get((key, tag)):
                    if rival.due <= entry.due:
                        return
                    rival.superseded = True
                self._unstarted[key, tag] = entry
            self._schedule(entry, entry.due)

    def future(self, key: Hashable, job: Steps[T]) -> "Future[T]":
        future: Future[T] = Future()

        def recorded() -> Steps[None]:
            try:
                future.set_result((yield from job))
            except Exception as error:
                future.set_exception(error)

        self.submit(key, recorded())
        return future

    @property
    def depth(self) -> int:
        with self._changed:
            now = time.monotonic()
            ready = {
                entry for due, _, entry in self._timeline if due <= now and not entry.superseded
            }
            return len(ready.union(*self._lanes.values()))

    def drain(self, timeout: float) -> None:
        """Wait for the jobs that have started or are due."""
        end = time.monotonic() + timeout
        while time.monotonic() < end:
            with self._changed:
                if not self._lanes and not self._due():
                    return
            time.sleep(0.02)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        end = time.monotonic() + 3
        for thread in self._threads:
            if thread.is_alive():
                thread.join(max(0, end - time.monotonic()))

    def _due(self) -> bool:
        return bool(self._timeline) and self._timeline[0][0] <= time.monotonic()

    def _schedule(self, entry: _Entry, due: float) -> None:
        heapq.heappush(self._timeline, (due, next(self._sequence), entry))
        self._changed.notify()

    def _work(self) -> None:
        while entry := self._take():
            try:
                pause = next(entry.job, None)
            except Exception:
                LOG.exception("A job for %s failed", entry.key)
                pause = None
            with self._changed:
                if pause is not None:
                    self._schedule(entry, time.monotonic() + pause)
                    continue
                lane = self._lanes[entry.key]
                lane.popleft()
                if lane:
                    self._schedule(lane[0], time.monotonic())
                else:
                    del self._lanes[entry.key]

    def _take(self) -> _Entry | None:
        with self._changed:
            while not self._closed:
                if not self._due():
                    self._changed.wait(
                        self._timeline[0][0] - time.monotonic() if self._timeline else None
                    )
                    continue
                entry = heapq.heappop(self._timeline)[2]
                if entry.superseded:
                    continue
                lane = self._lanes.setdefault(entry.key, deque([entry]))
                if lane[0] is not entry:
                    lane.append(entry)
                    continue
                if self._unstarted.get((entry.key, entry.tag)) is entry:
                    del self._unstarted[entry.key, entry.tag]
                self._changed.notify()  # somebody else must now watch the timeline
                return entry
            return None
