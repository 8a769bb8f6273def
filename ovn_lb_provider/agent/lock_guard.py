"""An agent that cannot report leaves the lock to one that can."""

import time

from oslo_log import log

from ovn_lb_provider.clients.sockets import Sockets
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.ovsdb.northbound import LOCK, Northbound

LOG = log.getLogger(__name__)


class LockGuard:
    def __init__(self, nb: Northbound, sockets: Sockets, patience: float) -> None:
        """The lock is given up once statuses have failed for ``patience`` seconds."""
        self._nb = nb
        self._sockets = sockets
        self._patience = patience
        self._resigned = False

    def poll(self) -> None:
        """It costs nothing until the driver agent has failed."""
        if (since := self._sockets.failing_since) is not None:
            try:
                self._sockets.try_status()
            except Outage as error:
                if not self._resigned and time.monotonic() - since >= self._patience:
                    LOG.error("Giving up the lock until this agent can report again: %s", error)
                    self._resigned = True
                    self._nb.want_lock(None)
                return
        if self._resigned:
            LOG.info("This agent can report again, and asks for the lock")
            self._resigned = False
            self._nb.want_lock(LOCK)
