"""The IDL, as we need it: narrow, quick to leave a dead server, and never blocking its thread."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from ovs.db import idl
from ovsdbapp.backend.ovs_idl import transaction

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.ovsdb import internals, remotes
from ovn_lb_provider.ovsdb.reader import Reader
from ovn_lb_provider.settings import Database

Operation = dict[str, Any]

# The library tries one server at a time, up to 8 s apart, and so outlasts a Raft election by far.
_BACKOFF_MS = (1000, 2000)
# Seconds without an answer until another server is tried. The probe would take two minutes.
_GREETING = 4
_TRANSACTION = 15
_GREETINGS = (idl.Idl.IDL_S_SERVER_SCHEMA_REQUESTED, idl.Idl.IDL_S_SERVER_MONITOR_REQUESTED)


class Session(internals.Idl):
    """Serves one schema: the IDL cannot change its columns."""

    def __init__(
        self,
        database: Database,
        dialer: remotes.Dialer,
        schema: dict[str, Any],
        columns: Mapping[str, Sequence[str]],
        on_row: Callable[[str, Any, bool], None],
        on_run: Callable[["Session"], None],
    ) -> None:
        """``on_row`` is given the table, the row and whether it still exists."""
        super().__init__(
            database.remotes,
            _helper(schema, columns),
            database.probe_interval,
            dial=lambda remote: remotes.Dialling(dialer, remote),
            read=lambda dialled: Reader(dialled.opened),
        )
        self.link.reconnect.set_backoff(*_BACKOFF_MS)
        self.schema = schema
        # ovsdbapp empties its queue after a run, and so swallows a wake-up that came during it.
        self.run_again = False
        self._other_schema: dict[str, Any] | None = None
        self._on_row, self._on_run = on_row, on_run
        self._has_choice = len(database.remotes) > 1
        self._awaited: Hashable = None
        self._give_up_at = 0.0

    @property
    def in_session(self) -> bool:
        return bool(self.link.is_connected())

    @property
    def up_to_date(self) -> bool:
        return self.in_session and self.state == self.IDL_S_MONITORING and not self.successor

    @property
    def successor(self) -> dict[str, Any] | None:
        """The schema of a leader that has another. A follower's may be out of date."""
        return self._other_schema if self.state not in _GREETINGS else None

    def follow(self, table: str, where: Sequence[Sequence[Any]]) -> bool:
        """Copy these rows from now on. Returns whether the server has sent them yet."""
        expected = self.cond_change(table, where)
        self.send_cond_change()
        return bool(expected == self.cond_seqno)

    def has_ever_connected(self) -> bool:
        # Or ovsdbapp would wait for the first dump before it starts a thread that can be stopped.
        return True

    def notify(self, event: str, row: Any, updates: Any = None) -> None:
        if table := self.table_of(row):
            self._on_row(table, row, event != idl.ROW_DELETE)

    def run(self) -> bool:
        self.run_again = False
        changed = super().run()
        self._watch_for_silence()
        self._on_run(self)
        return bool(changed)

    def wait(self, poller: Any) -> None:
        super().wait(poller)
        if self.run_again:
            poller.immediate_wake()
        if self._watch_for_silence():
            poller.timer_wait(max(1, int((self._give_up_at - time.monotonic()) * 1000)))

    def restart_fsm(self) -> None:
        """A conversion ends the connection. _Server's copy of the schema may not show it."""
        super().restart_fsm()
        self._other_schema = None
        self.ask("get_schema", [], self._compare)

    def _compare(self, served: dict[str, Any]) -> None:
        self._other_schema = None if served == self.schema else served

    def _watch_for_silence(self) -> bool:
        """Returns whether an answer is awaited. The first dump may take as long as it likes."""
        awaited, patience = None, 0
        if self._has_choice and self.in_session:
            if self.state in _GREETINGS:
                awaited, patience = self.link.get_seqno(), _GREETING
            elif self.up_to_date and self.oldest_unanswered is not None:
                awaited, patience = self.oldest_unanswered, _TRANSACTION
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
    """Sends a request on the session's thread, and leaves the waiting to the caller.

    ovsdbapp's own commit waits on that thread, with the replica locked, and repeats itself.
    """

    def __init__(self, connection: Any, send: Callable[[Session], Any], deadline: Deadline) -> None:
        super().__init__(None, connection, deadline.left + 0.1, check_error=True, log_errors=False)
        self._send = send
        self._deadline = deadline

    def do_commit(self) -> Any:
        self._deadline.allow(0)
        return self._send(self.ovsdb_connection.idl)
