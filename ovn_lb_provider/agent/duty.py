"""An agent that cannot report leaves the lock to one that can."""

import time

from oslo_log import log

from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.ovsdb.northbound import LOCK

LOG = log.getLogger(__name__)


class Duty:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._resigned = False

    def poll(self) -> None:
        """It costs nothing until the driver agent has failed."""
        engine = self._engine
        if (since := engine.sockets.failing_since) is not None:
            try:
                engine.sockets.try_status()
            except Outage as error:
                if not self._resigned and time.monotonic() - since >= engine.timing.poll * 2:
                    LOG.error("Giving up the lock until this agent can report again: %s", error)
                    self._resigned = True
                    engine.nb.want_lock(None)
                return
        if self._resigned:
            LOG.info("This agent can report again, and asks for the lock")
            self._resigned = False
            engine.nb.want_lock(LOCK)
