"""Periodic work, by default for the agent that holds the lock."""

import time
from collections.abc import Callable

from oslo_log import log

from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import ProviderError

LOG = log.getLogger(__name__)


def every(
    seconds: float, engine: Engine, name: str, job: Callable[[], object], *, standby: bool = False
) -> None:
    """Runs never overlap, and a failure that lasts is logged once."""
    failing: type[Exception] | None = None

    def run() -> None:
        nonlocal failing
        began = time.monotonic()
        try:
            if standby or engine.nb.has_lock:
                job()
            failing = None
        except ProviderError as error:
            if failing is not type(error) and engine.nb.has_lock:
                LOG.warning("Cannot run %s: %s", name, error)
            failing = type(error)
        finally:
            engine.queue.submit(name, run, delay=began + seconds - time.monotonic())

    engine.queue.submit(name, run, delay=seconds)
