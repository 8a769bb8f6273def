"""Whether the provider, running in this process, is still at work."""

import threading
import time

from tools.lib.polling import Poller

from . import wait

_POLLER = Poller(wait.PATIENCE, pause=0.02, longest_pause=0.1)


def _has_jobs():
    """The provider's queue keeps no thread without a job."""
    return any(thread.name == "ovn-worker" for thread in threading.enumerate())


def wait_for_jobs():
    _POLLER.until(lambda: not _has_jobs())


class Rest:
    """Measures for how long the provider has run no job and asked nobody anything."""

    def __init__(self, cloud):
        self._logs = (
            cloud.neutron_api.requests,
            cloud.octavia_rest.requests,
            cloud.sockets.messages,
            cloud.sockets.gets,
        )
        self._seen = self._since = None

    def has_lasted(self, seconds):
        """The agent's periodic jobs that ask nothing do not start the count again."""
        if (seen := [len(log) for log in self._logs]) != self._seen:
            self._seen, self._since = seen, time.monotonic()
        return time.monotonic() - self._since >= seconds and not _has_jobs()


def wait_for_rest(cloud, seconds):
    rest = Rest(cloud)
    _POLLER.until(lambda: rest.has_lasted(seconds))
