"""Octavia's API, with a database commit that tests can slow down. Loaded by uWSGI.

Octavia calls a provider before it commits, so a fast provider can report a status too early.
While the file below holds a number, each transaction that wrote something waits that many
seconds before it commits.
"""

import contextlib
import time
from pathlib import Path
from typing import Any

from octavia.wsgi.api import application
from sqlalchemy import event
from sqlalchemy.engine import Connection, Engine

__all__ = ["application"]

COMMIT_DELAY = Path("/run/ovn-lb-sandbox/commit-delay")


@event.listens_for(Engine, "before_cursor_execute")
def note_write(connection: Connection, _cursor: Any, statement: str, *_rest: Any) -> None:
    if statement.startswith(("INSERT", "UPDATE", "DELETE")):
        connection.info["wrote"] = True


@event.listens_for(Engine, "rollback")
def forget_write(connection: Connection) -> None:
    if not connection.invalidated:
        connection.info.pop("wrote", None)


@event.listens_for(Engine, "commit")
def delay_commit(connection: Connection) -> None:
    if connection.info.pop("wrote", False):
        with contextlib.suppress(FileNotFoundError, ValueError):
            time.sleep(float(COMMIT_DELAY.read_text()))
