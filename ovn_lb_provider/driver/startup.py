"""Connecting when a worker starts, so that its first operation need not wait for the cloud."""

import contextlib
import functools
import sys
from typing import Any

from oslo_config import cfg

from ovn_lb_provider import engine


def connect() -> None:
    """Neither waits nor fails: Octavia would drop the provider. Each call names what is wrong."""
    uwsgi = sys.modules.get("uwsgi")
    with contextlib.suppress(Exception):
        if uwsgi and uwsgi.worker_id() == 0:
            _after_fork(uwsgi)
        elif "config_file" in cfg.CONF:  # it has been parsed
            engine.current()


@functools.cache
def _after_fork(uwsgi: Any) -> None:
    """Without lazy-apps this is uWSGI's master, whose threads no worker inherits."""
    others = getattr(uwsgi, "post_fork_hook", lambda: None)

    def hook() -> None:
        others()
        connect()

    uwsgi.post_fork_hook = hook
