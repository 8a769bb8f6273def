"""Octavia's API, with a database commit that tests can slow down or fail. Loaded by uWSGI.

Octavia calls a provider before it commits, so a fast provider can report a status too early.
While the first file below holds a number, each transaction that wrote something waits that many
seconds before it commits. While the second exists, each that wrote to a load balancer, as every
call to a provider does, is then rolled back. While the third holds a number, the provider waits
that long before each report.
"""

import contextlib
import time
from pathlib import Path
from typing import Any

from octavia.wsgi.api import application
from octavia_lib.api.drivers.driver_lib import DriverLibrary
from sqlalchemy import event
from sqlalchemy.engine import Connection, Engine

__all__ = ["application"]

COMMIT_DELAY = Path("/run/ovn-lb-sandbox/commit-delay")
COMMIT_FAILS = Path("/run/ovn-lb-sandbox/commit-fails")
REPORT_DELAY = Path("/run/ovn-lb-sandbox/report-delay")


def report_late(
    self: DriverLibrary, status: Any, send: Any = DriverLibrary.update_loadbalancer_status
) -> None:
    with contextlib.suppress(FileNotFoundError, ValueError):
        time.sleep(float(REPORT_DELAY.read_text()))
    send(self, status)


DriverLibrary.update_loadbalancer_status = report_late


@event.listens_for(Engine, "before_cursor_execute")
def note_write(connection: Connection, _cursor: Any, statement: str, *_rest: Any) -> None:
    if statement.startswith(("INSERT", "UPDATE", "DELETE")):
        connection.info.setdefault("wrote", []).append(statement)


@event.listens_for(Engine, "rollback")
def forget_write(connection: Connection) -> None:
    if not connection.invalidated:
        connection.info.pop("wrote", None)


@event.listens_for(Engine, "commit")
def spoil_commit(connection: Connection) -> None:
    if not (statements := connection.info.pop("wrote", None)):
        return
    with contextlib.suppress(FileNotFoundError, ValueError):
        time.sleep(float(COMMIT_DELAY.read_text()))
    ours = ("INSERT INTO load_balancer ", "UPDATE load_balancer ")
    if COMMIT_FAILS.exists() and any(each.startswith(ours) for each in statements):
        connection.connection.rollback()  # as the server does when it aborts a commit
        raise RuntimeError("the sandbox failed this commit on purpose")
