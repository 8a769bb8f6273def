"""Connecting to OVN when an API worker starts, so that its first call need not wait for that."""

import contextlib
import functools
import sys
from typing import Any

from oslo_config import cfg

from ovn_lb_provider import engine


def connect() -> None:
    """Start this process's engine in the background. In uWSGI's master, have each worker do so.

    It neither waits nor raises, because Octavia would drop the provider. If something is wrong,
    each later call reports it.
    """
    uwsgi = sys.modules.get("uwsgi")
    with contextlib.suppress(Exception):
        if uwsgi and uwsgi.worker_id() == 0:
            _after_fork(uwsgi)
        elif "config_file" in cfg.CONF:  # the configuration has been parsed
            engine.current()


@functools.cache
def _after_fork(uwsgi: Any) -> None:
    """Have each uWSGI worker call ``connect`` after it forks. The hook is installed only once.

    Without lazy-apps the driver is loaded in uWSGI's master, whose threads no worker inherits.
    """
    previous_hook = getattr(uwsgi, "post_fork_hook", lambda: None)

    def hook() -> None:
        previous_hook()
        connect()

    uwsgi.post_fork_hook = hook
