"""Periodic work for the agent that holds the lock."""

from collections.abc import Callable
from typing import Any

from futurist import periodics
from oslo_log import log

from ovn_lb_provider.engine import Engine
from ovn_lb_provider.engine.queue import Steps
from ovn_lb_provider.errors import ProviderError

LOG = log.getLogger(__name__)

Task = Callable[[], Any]


def every(seconds: float, engine: Engine, name: str, job: Callable[[], Steps[None] | None]) -> Task:
    """Runs never overlap, and a failure that lasts is logged once."""
    failing: type[Exception] | None = None

    def attempt() -> Steps[None]:
        nonlocal failing
        try:
            yield from job() or ()
            failing = None
        except ProviderError as error:
            if failing is not type(error) and engine.nb.has_lock:
                LOG.warning("Cannot run %s: %s", name, error)
            failing = type(error)

    @periodics.periodic(spacing=seconds)
    def task() -> None:
        if engine.nb.has_lock:
            engine.queue.submit(name, attempt(), tag=name)

    return task
