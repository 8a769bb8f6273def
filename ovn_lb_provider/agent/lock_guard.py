"""Giving up the lock while Octavia's status socket fails, so that another agent can take over.

Of all agents, only the one that holds the *lock* in the Northbound database reports statuses.
"""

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
        self._gave_up_lock = False

    def poll(self) -> None:
        """Give up the lock if the status socket keeps failing, and ask for it again once it works.

        A test status is sent only after a request to Octavia's sockets has failed, so this normally
        costs nothing.
        """
        if (since := self._sockets.failing_since) is not None:
            try:
                self._sockets.try_status()
            except Outage as error:
                if not self._gave_up_lock and time.monotonic() - since >= self._patience:
                    LOG.error("Giving up the lock until this agent can report again: %s", error)
                    self._gave_up_lock = True
                    self._nb.want_lock(None)
                return
        if self._gave_up_lock:
            LOG.info("This agent can report again, and asks for the lock")
            self._gave_up_lock = False
            self._nb.want_lock(LOCK)
