"""``Session``: the ovs library's IDL, adapted to our needs.

It copies only the columns that we ask for, leaves a dead server quickly, and never blocks its
thread. A *greeting* is the exchange at the start of a connection, which tells whether the server is
a usable leader. The *dump* follows it, and holds all the rows that we copy.
"""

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

# The least and the most pause between attempts to connect. The library tries one server at a time,
# by default up to 8 s apart, which would take far longer than a Raft election.
_BACKOFF_MS = (1000, 2000)
# Seconds without an answer until another server is tried. The inactivity probe takes two minutes.
_GREETING = 4
_TRANSACTION = 15
_BETWEEN_THEFTS = 2  # seconds; for a while, two agents can each believe that they lead
_GREETINGS = (idl.Idl.IDL_S_SERVER_SCHEMA_REQUESTED, idl.Idl.IDL_S_SERVER_MONITOR_REQUESTED)


class Session(internals.Idl):
    """An IDL for one version of the schema.

    The IDL cannot change its columns, so a new schema needs a new session.
    """

    def __init__(
        self,
        database: Database,
        dialer: remotes.Dialer,
        schema: dict[str, Any],
        columns: Mapping[str, Sequence[str]],
        on_row: Callable[[str, Any, bool], None],
        on_run: Callable[["Session"], None],
    ) -> None:
        """``on_row`` is called for each changed row, with its table, the row and whether it exists.

        ``on_run`` is called at the end of each ``run``.
        """
        super().__init__(
            database.remotes,
            _helper(schema, columns),
            database.probe_interval,
            dial=lambda remote: remotes.Dialling(dialer, remote),
            read=lambda dialled: Reader(dialled.opened),
        )
        self.link.reconnect.set_backoff(*_BACKOFF_MS)
        self.schema = schema
        # Set by other threads to get one more run. ovsdbapp empties its queue after a run, and so
        # would swallow a wake-up that came during it.
        self.run_again = False
        self._other_schema: dict[str, Any] | None = None
        self._on_row, self._on_run = on_row, on_run
        self._has_other_servers = len(database.remotes) > 1
        self._awaited: Hashable = None
        self._give_up_at = 0.0
        self._stolen: str | None = None
        self._next_theft = 0.0

    @property
    def in_session(self) -> bool:
        """Whether a server is connected, even if its dump has not arrived yet."""
        return bool(self.link.is_connected())

    @property
    def up_to_date(self) -> bool:
        """Whether the dump has arrived, and the server has the schema that this session uses."""
        return self.in_session and self.state == self.IDL_S_MONITORING and not self.successor

    @property
    def successor(self) -> dict[str, Any] | None:
        """The server's schema if it differs from this session's, which must then be replaced.

        Otherwise None, and also during the greeting: the server may be a follower whose schema is
        out of date.
        """
        return self._other_schema if self.state not in _GREETINGS else None

    def follow(self, table: str, where: Sequence[Sequence[Any]]) -> bool:
        """Copy the table's rows that meet any of ``where``. Returns whether they have arrived."""
        expected = self.cond_change(table, where)
        self.send_cond_change()
        return bool(expected == self.cond_seqno)

    def steal(self, name: str | None) -> None:
        """Take a lock from whoever holds it, unless this session has it. None gives it back."""
        if name != self._stolen and time.monotonic() >= self._next_theft:
            if self._stolen:
                self.tell("unlock", self._stolen)
            if name:
                self.tell("steal", name)
            self._stolen = name

    def _intercept(self, message: Any) -> bool:
        """Also notice that a stolen lock was stolen from us. The server would not give it back."""
        if message.method == "stolen" and message.params == [self._stolen]:
            self.steal(None)
            self._next_theft = time.monotonic() + _BETWEEN_THEFTS
            return True
        return super()._intercept(message)

    def has_ever_connected(self) -> bool:
        """Always True, so that ovsdbapp starts its thread at once.

        It would otherwise first wait for the dump, and that wait cannot be stopped.
        """
        return True

    def cooperative_yield(self) -> None:
        """Does nothing. ovsdbapp sleeps after each row for eventlet, which Octavia does not use."""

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
        """As the IDL's, but also wake for ``run_again``, and in time to leave a hung server."""
        super().wait(poller)
        if self.run_again:
            poller.immediate_wake()
        if (pause := self._next_theft - time.monotonic()) > 0:
            poller.timer_wait(int(pause * 1000) + 1)
        if self._watch_for_silence():
            poller.timer_wait(max(1, int((self._give_up_at - time.monotonic()) * 1000)))

    def restart_fsm(self) -> None:
        """Start the greeting on a new connection, and also ask the server for its schema.

        A schema conversion ends the connection, and the ``_Server`` database's copy of the schema
        may not show the change.
        """
        super().restart_fsm()
        self._other_schema = self._stolen = None
        self.ask("get_schema", [], self._compare_schema)

    def _compare_schema(self, served: dict[str, Any]) -> None:
        self._other_schema = None if served == self.schema else served

    def _watch_for_silence(self) -> bool:
        """Reconnect if a greeting or an answer is overdue. Returns whether one is being timed.

        Nothing is timed if there is no other server to turn to. The dump is never timed, since it
        can be large.
        """
        awaited, patience = None, 0
        if self._has_other_servers and self.in_session:
            if self.state in _GREETINGS:
                awaited, patience = self.link.get_seqno(), _GREETING
            elif self.up_to_date and self.oldest_unanswered is not None:
                awaited, patience = self.oldest_unanswered, _TRANSACTION
            elif self.up_to_date and self.oldest_question is not None:
                awaited, patience = self.oldest_question, _TRANSACTION
        if (awaited, patience) != self._awaited:
            self._awaited, self._give_up_at = (awaited, patience), time.monotonic() + patience
        elif patience and time.monotonic() >= self._give_up_at:
            self.force_reconnect()
        return bool(patience)


def _helper(schema: Mapping[str, Any], wanted: Mapping[str, Sequence[str]]) -> Any:
    """Return a ``SchemaHelper`` for those of the wanted columns that this OVN's schema has.

    References are left as plain UUIDs: resolving one costs a look-up, and needs a copy of the table
    it points to.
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
    """Return the column's schema with a bare key type, so that a reference is a plain UUID."""
    kind = column["type"]
    if isinstance(kind, dict) and isinstance(kind["key"], dict):
        return {"type": {**kind, "key": kind["key"]["type"]}}
    return column


class Attempt(transaction.Transaction):  # type: ignore[misc]
    """Calls ``send`` once on the session's thread, and leaves waiting for the answer to the caller.

    ovsdbapp's own commit would wait on that thread, which blocks all readers, and would retry.
    """

    def __init__(self, connection: Any, send: Callable[[Session], Any], deadline: Deadline) -> None:
        super().__init__(None, connection, deadline.left + 0.1, check_error=True, log_errors=False)
        self._send = send
        self._deadline = deadline

    def do_commit(self) -> Any:
        """Return the result of ``send``. Raises, with nothing sent, if the deadline has passed."""
        self._deadline.allow(0)
        return self._send(self.ovsdb_connection.idl)
