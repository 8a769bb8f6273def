"""The agent's periodic tasks, on ``futurist.periodics``.

Of all agents, only the one that holds the *lock* in the Northbound database works. The others are
*standbys*.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import futurist
from futurist import periodics
from oslo_log import log

from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.ovsdb.northbound import Northbound

LOG = log.getLogger(__name__)

_STOPPING = 2  # seconds that a running task is given to end


class Tasks:
    def __init__(self, nb: Northbound) -> None:
        self._nb = nb
        self._callables: list[Any] = []

    def every(
        self, seconds: float, name: str, job: Callable[[], object], *, standby: bool = False
    ) -> None:
        """Schedule the job every ``seconds``. A standby runs it only if ``standby`` is true.

        Runs never overlap, and a failure that lasts is logged once, under ``name``.
        """
        failing: type[Exception] | None = None

        @periodics.periodic(seconds)
        def run() -> None:
            nonlocal failing
            try:
                if standby or self._nb.has_lock:
                    job()
                failing = None
            except ProviderError as error:
                if failing is not type(error) and self._nb.has_lock:
                    LOG.warning("Cannot run %s: %s", name, error)
                failing = type(error)

        self._callables.append((run, (), {}))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Run the tasks, each on its own thread so that a slow one delays no other."""
        worker = periodics.PeriodicWorker(
            self._callables,
            executor_factory=lambda: futurist.ThreadPoolExecutor(len(self._callables)),
        )
        thread = threading.Thread(target=worker.start, name="ovn-tasks", daemon=True)
        thread.start()
        try:
            yield
        finally:
            worker.stop()
            thread.join(_STOPPING)
