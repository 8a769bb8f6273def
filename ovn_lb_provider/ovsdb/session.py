"""The IDL, as we need it: narrow, quick to leave a dead server, and never blocking its thread."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from ovs.db import idl
from ovsdbapp.backend.ovs_idl import connection, transaction

from ovn_lb_provider import compat
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.options import Database
from ovn_lb_provider.ovsdb import reader, remotes

Operation = dict[str, Any]

# The library tries one server at a time, up to 8 s apart, and so outlasts a Raft election by far.
_BACKOFF_MS = (1000, 2000)
# Seconds without an answer until another server is tried. The probe would take two minutes.
_GREETING = 4
_TRANSACTION = 15


class Session(connection.OvsdbIdl):  # type: ignore[misc]
    def __init__(
        self,
        database: Database,
        schema: Mapping[str, Any],
        columns: Mapping[str, Sequence[str]],
        on_row: Callable[[str, Any, bool], None],
        on_run: Callable[["Session"], None],
    ) -> None:
        """``on_row`` is given the table, the row and whether it still exists."""
        names = remotes.names(database)
        super().__init__(",".join(names), _helper(schema, columns), database.probe_interval)
        self._session: Any = reader.ReadingSession(self._session)
        self._session.reconnect.set_backoff(*_BACKOFF_MS)
        self._on_row, self._on_run = on_row, on_run
        self._has_choice = len(names) > 1
        self._awaited: Hashable = None
        self._give_up_at = 0.0

    @property
    def in_session(self) -> bool:
        return bool(self._session.is_connected())

    @property
    def up_to_date(self) -> bool:
        return self.in_session and bool(self.state == self.IDL_S_MONITORING)

    @property
    def awaiting_answers(self) -> bool:
        return bool(self._outstanding_txns)

    def has_ever_connected(self) -> bool:
        # Or ovsdbapp would wait for the first dump before it starts a thread that can be stopped.
        return True

    def notify(self, event: str, row: Any, updates: Any = None) -> None:
        if row._table.name in self.tables:  # older libraries also announce rows of _Server
            self._on_row(row._table.name, row, event != idl.ROW_DELETE)

    def run(self) -> bool:
        changed = super().run()
        self._watch_for_silence()
        self._on_run(self)
        return bool(changed)

    def wait(self, poller: Any) -> None:
        super().wait(poller)
        if self._watch_for_silence():
            poller.timer_wait(max(1, int((self._give_up_at - time.monotonic()) * 1000)))

    def _watch_for_silence(self) -> bool:
        """Returns whether an answer is awaited. The first dump may take as long as it likes."""
        awaited, patience = None, 0
        if self._has_choice and self.in_session:
            if self.state in (
                self.IDL_S_SERVER_SCHEMA_REQUESTED,
                self.IDL_S_SERVER_MONITOR_REQUESTED,
            ):
                awaited, patience = self._session.get_seqno(), _GREETING
            elif self.up_to_date and self._outstanding_txns:
                awaited, patience = next(iter(self._outstanding_txns)), _TRANSACTION
        if (awaited, patience) != self._awaited:
            self._awaited, self._give_up_at = (awaited, patience), time.monotonic() + patience
        elif patience and time.monotonic() >= self._give_up_at:
            self.force_reconnect()
        return bool(patience)


def _helper(schema: Mapping[str, Any], wanted: Mapping[str, Sequence[str]]) -> Any:
    """The columns that this OVN has, with references left as UUIDs.

    Resolving a reference costs a look-up, and needs the table it points to.
    """
    tables = {
        name: {"isRoot": True, "columns": {c: _plain(found[c]) for c in columns if c in found}}
        for name, columns in wanted.items()
        if (found := schema["tables"].get(name, {}).get("columns"))
    }
    helper = idl.SchemaHelper(schema_json={"name": schema["name"], "tables": tables})
    helper.register_all()
    return helper


def _plain(column: dict[str, Any]) -> dict[str, Any]:
    kind = column["type"]
    if isinstance(kind, dict) and isinstance(kind["key"], dict):
        return {"type": {**kind, "key": kind["key"]["type"]}}
    return column


class Attempt(transaction.Transaction):  # type: ignore[misc]
    """Sends operations on the session's thread, and leaves the waiting to the caller."""

    def __init__(self, session: Any, operations: Sequence[Operation], deadline: Deadline) -> None:
        super().__init__(None, session, deadline.left + 0.1, check_error=True, log_errors=False)
        self._operations = operations
        self._deadline = deadline

    def do_commit(self) -> Any:
        self._deadline.allow(0)
        return compat.send(self.ovsdb_connection.idl, self._operations)
