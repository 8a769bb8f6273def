"""``Replica``: one lasting session with an OVSDB database, and an indexed copy of its rows.

* dump: all the rows that we copy, which a server sends when a session starts.
* stale: what the replica last knew before an outage.
* the database's lock: an OVSDB lock, which elects the one agent that works. It is not the thread
  lock, which ``reading`` takes to keep the replica from changing.

Nothing here waits for a server while it holds the thread lock, so a slow or hung server stalls no
reader. A transaction is sent once; whether to try again is the caller's decision.
"""

import contextlib
import queue
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import UUID

import tenacity
from oslo_log import log
from ovsdbapp import exceptions
from ovsdbapp.backend.ovs_idl import connection

from ovn_lb_provider.backoff import Backoff
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Outage, ProviderError, Unknown
from ovn_lb_provider.ovsdb import remotes
from ovn_lb_provider.ovsdb.index import Index, Keys, Remembered
from ovn_lb_provider.ovsdb.session import Attempt, Operation, Session
from ovn_lb_provider.settings import Database

LOG = log.getLogger(__name__)

_LONGEST_RETRY = 4  # seconds between attempts to connect; short, because operations are waiting
_LONGEST_QUESTION = 10  # seconds


@dataclass(frozen=True)
class Table:
    """What to copy of a table: columns, indexes by name, and the rows that meet any ``where``."""

    columns: Sequence[str]
    indexes: Mapping[str, Keys] = field(default_factory=dict)
    where: Sequence[Sequence[Any]] | None = None
    shared: bool = False  # many load balancers read the same rows, so their values are remembered


class Select(NamedTuple):
    """A question to the server: these columns of the rows that meet all of ``where``."""

    table: str
    where: Sequence[Any]
    columns: Sequence[str]


class Event(NamedTuple):
    """A row was inserted, updated or deleted."""

    table: str
    uuid: UUID
    # For each index, the row's keys before and after.
    keys: Mapping[str, tuple[set[Hashable], set[Hashable]]]


class Replica:
    def __init__(
        self,
        title: str,
        schema_name: str,
        tables: Mapping[str, Table],
        database: Database,
    ) -> None:
        self.title = title
        self.schema: dict[str, Any] = {}
        self.connected = False  # and up to date
        self.has_lock = False
        self.times_contended = 0  # grows whenever somebody else is seen to hold the lock
        # The three callbacks run on the session's thread, which holds the thread lock.
        # Called with the changes that arrive while connected.
        self.on_events: Callable[[list[Event]], None] | None = None
        # Called on reconnecting, with the changes that were made during the outage.
        self.on_missed: Callable[[list[Event]], None] | None = None
        # Called when ``connected`` or ``has_lock`` changes.
        self.on_state: Callable[[], None] | None = None

        self._schema_name = schema_name
        self._tables = tables
        self._database = database
        self._indexes = {
            name: {index: Index(keys) for index, keys in table.indexes.items()}
            for name, table in tables.items()
        }
        self._remembered: dict[UUID, Remembered] = {}
        self._lock_name: str | None = None
        self._lock_to_steal: str | None = None
        self._dialer = remotes.Dialer(database)
        self._connection: Any = None
        self._copies: Mapping[str, Any] = {}  # the tables of the last session that had a dump
        self._outage_cause = "not connected yet"
        self._loaded = False  # a dump has been received at least once
        self._events: list[Event] = []
        self._missed: list[Event] = []
        self._progress = threading.Condition()
        self._closed = threading.Event()
        self._opener = threading.Thread(target=self._open, name=f"ovn-{title}", daemon=True)

    def start(self) -> None:
        """Connect in the background. ``wait`` blocks until the replica can be read."""
        self._opener.start()

    def close(self) -> None:
        with self._progress:
            self._closed.set()
            self.connected = self.has_lock = False
            self._progress.notify_all()
        if self._opener.is_alive():
            self._opener.join(5)
        if self._connection:
            # Not ovsdbapp's stop(), which hangs if the thread ends with a transaction still queued.
            self._connection.is_running = False
            self._wake()
            self._connection.thread.join(5)
        self._dialer.hang_up()

    @property
    def interrupted(self) -> bool:
        """Whether there has been a connection, and it is lost."""
        return self._loaded and not self.connected

    def want_lock(self, name: str | None) -> None:
        """Ask for the database's lock of this name, or give it up with None.

        While a lock is asked for, transactions fail unless it is held.
        """
        self._lock_name = name
        if self._connection:
            self._wake()

    def steal_lock(self, name: str | None) -> None:
        """Take the lock of this name from whoever holds it, or give it back with None.

        Unlike the lock of ``want_lock``, no transaction depends on it.
        """
        self._lock_to_steal = name
        if self._connection:
            self._wake()

    def is_locked(self, name: str, deadline: Deadline) -> bool:
        """Whether another session holds the lock of this name. The server is asked."""
        return not self._answer(
            lambda session, done: session.ask_for_lock(name, done), "a lock", deadline
        )

    def break_lock(self, name: str, deadline: Deadline) -> None:
        """Take the lock of this name from whoever has stolen it, and leave it free."""
        self._send(lambda session: [session.tell(x, name) for x in ("steal", "unlock")], deadline)

    def _wake(self) -> None:
        """Make the session's thread run once more, without waiting for it."""
        self._connection.idl.run_again = True
        with contextlib.suppress(queue.Full):  # then it is awake already
            self._connection.txns.put(None, block=False)

    def wait(self, timeout: float, *, stale: bool = False) -> None:
        """Block until the replica can be read, or raise ``Outage`` after ``timeout`` seconds.

        ``stale`` accepts the last state known before an outage.
        """
        with self._progress:
            if not self._progress.wait_for(lambda: self._readable(stale), timeout):
                raise self._outage()

    def wait_for_dump(self, timeout: float) -> None:
        """Block until the replica is up to date, or raise ``Outage``.

        A server gets ``timeout`` seconds to accept the connection. One that has accepted it may be
        sending a large dump, and gets the database's own time-out in all.
        """
        try:
            self.wait(timeout)
        except Outage:
            if not self._connection or not self._connection.idl.in_session:
                raise
            self.wait(max(0, self._database.timeout - timeout))

    @contextlib.contextmanager
    def reading(self, *, stale: bool = False) -> Iterator[None]:
        """Keep the replica from changing during the ``with`` block, or raise ``Outage``.

        ``stale`` accepts the last state known before an outage.
        """
        if not self._readable(stale):
            raise self._outage()
        if not self._connection.lock.acquire(timeout=2):
            raise Unknown(f"the {self.title} database is still being read")
        try:
            yield
        finally:
            self._connection.lock.release()

    def rows(self, table: str) -> Mapping[UUID, Any]:
        """Return the table's rows by UUID. Call inside ``reading``.

        A table that this OVN's schema lacks has none. One that is not copied raises ``KeyError``,
        since its rows are unknown.
        """
        if table not in self._tables:
            raise KeyError(f"{table} is not copied")
        return self._copies[table].rows if table in self._copies else {}

    def every(self, table: str) -> Iterable[Any]:
        """Return the table's rows. Call inside ``reading``."""
        return self.rows(table).values()

    def get(self, table: str, uuids: Iterable[UUID]) -> list[Any]:
        """Return those of the rows with these UUIDs that exist. Call inside ``reading``."""
        found = [row for row in map(self.rows(table).get, uuids) if row is not None]
        return list(map(self._remember, found)) if self._tables[table].shared else found

    def _remember(self, row: Any) -> Remembered:
        """Return the row with its converted values. A new dump brings new row objects."""
        if not ((known := self._remembered.get(row.uuid)) and known.row is row):
            known = self._remembered[row.uuid] = Remembered(row)
        return known

    def find(self, table: str, index: str, *keys: Hashable) -> list[Any]:
        """Return the rows with any of these keys in the named index. Call inside ``reading``."""
        uuids = self._indexes[table][index]
        return self.get(table, dict.fromkeys(uuid for key in keys for uuid in uuids[key]))

    def all_keys(self, table: str, index: str) -> list[Hashable]:
        """Return the keys that any row has in the named index. Call inside ``reading``."""
        return self._indexes[table][index].keys()

    def keys_of(self, table: str, index: str, uuids: Iterable[UUID]) -> set[Hashable]:
        """Return all the keys that these rows have in the named index. Call inside ``reading``."""
        return set().union(*map(self._indexes[table][index].keys_of, uuids))

    def transact(self, operations: Sequence[Operation], deadline: Deadline) -> bool:
        """Send one transaction. Returns True if it committed, False if a ``wait`` in it failed.

        In both cases the replica has then caught up with the server. After an ``Outage``, the
        transaction may or may not have been committed.
        """
        deadline = deadline.at_most(self._database.timeout)
        sent = self._send(lambda session: session.send(operations), deadline)
        with self._progress:
            self._progress.wait_for(
                lambda: sent.commit() != sent.INCOMPLETE or not self.connected, deadline.left
            )
        status = sent.commit()  # only the first call sends
        if status == sent.SUCCESS:
            return True
        if status == sent.ERROR:
            raise ProviderError(f"the {self.title} database refused: {sent.get_error()}")
        if status == sent.NOT_LOCKED:
            raise Outage("another agent holds the lock")
        if status == sent.TRY_AGAIN and self.connected:
            return False
        raise Outage(f"the {self.title} database did not answer a transaction")

    def select(
        self, table: str, wheres: Sequence[Any], columns: Sequence[str], deadline: Deadline
    ) -> list[dict[str, Any]]:
        """Return the rows that meet any of ``wheres``, from the server instead of the replica.

        Conditions and rows are in OVSDB's JSON notation.
        """
        answers = self.select_each([Select(table, x, columns) for x in wheres], deadline)
        return [row for rows in answers for row in rows]

    def select_each(
        self, selects: Sequence[Select], deadline: Deadline
    ) -> list[list[dict[str, Any]]]:
        """Return the rows for each select, from one request to the server."""
        about = next((each.table for each in selects), "nothing")
        operations = [{"op": "select", **each._asdict()} for each in selects]
        results = self._answer(
            lambda session, done: session.ask("transact", operations, done), about, deadline
        )
        if not all(result and "rows" in result for result in results):
            raise Outage(f"the {self.title} database did not answer a question about {about}")
        return [result["rows"] for result in results]

    def _answer(
        self, ask: Callable[[Session, Callable[[Any], None]], None], about: str, deadline: Deadline
    ) -> Any:
        """Return the server's answer to the request that ``ask`` sends, or raise ``Outage``.

        ``ask`` gets the session, and a function to call with the answer.
        """
        deadline, answers = deadline.at_most(_LONGEST_QUESTION), list[Any]()
        self._send(lambda session: ask(session, answers.append), deadline)
        with self._progress:
            self._progress.wait_for(lambda: answers or not self.connected, deadline.left)
        if not answers:
            raise Outage(f"the {self.title} database did not answer a question about {about}")
        return answers[0]

    def _send(self, send: Callable[[Session], Any], deadline: Deadline) -> Any:
        """Call ``send`` on the session's thread and return its result, without awaiting a reply."""
        if not self.connected:
            raise self._outage()
        try:
            return Attempt(self._connection, send, deadline).commit()
        except exceptions.TimeoutException as error:
            raise Outage(f"the session with the {self.title} database is busy") from error

    def catch_up(self, deadline: Deadline) -> None:
        """Block until the replica has everything that was committed before this call.

        It sends a transaction that changes nothing: a server sends earlier updates before it
        answers.
        """
        while not self.transact([{"op": "comment", "comment": "ovn-lb-provider"}], deadline):
            pass

    def _readable(self, stale: bool) -> bool:
        return self._loaded if stale else self.connected

    def _outage(self) -> Outage:
        """Return an error that says why the database is unreachable, server by server."""
        failures = self._dialer.failures.copy() if self._connection else {}
        causes = "; ".join([self._outage_cause, *(f"{r}: {why}" for r, why in failures.items())])
        return Outage(f"the {self.title} database is unreachable ({causes})")

    def _open(self) -> None:
        """Fetch the schema, retrying until closed, and then start the session's thread."""
        retrying = tenacity.Retrying(
            wait=Backoff(0.1, min(_LONGEST_RETRY, self._database.retry_max_interval)),
            stop=tenacity.stop_when_event_set(self._closed),
            sleep=tenacity.sleep_using_event(self._closed),
            before_sleep=self._note_failure,
        )
        with contextlib.suppress(tenacity.RetryError):
            self.schema = retrying(
                remotes.fetch_schema, self._database, self._dialer, self._schema_name
            )
            session = self._new_session(self.schema)
            self._outage_cause = f"no leader has answered at {', '.join(self._database.remotes)}"
            with self._progress:
                if not self._closed.is_set():
                    self._connection = connection.Connection(session, self._database.timeout)
                    self._connection.start()

    def _new_session(self, schema: dict[str, Any]) -> Session:
        columns = {name: table.columns for name, table in self._tables.items()}
        session = Session(
            self._database, self._dialer, schema, columns, self._notified, self._after_run
        )
        for name, table in self._tables.items():
            if table.where and name in session.tables:
                session.cond_change(name, table.where)
        session.sync_conditions()
        return session

    def _complete(self, session: Session) -> bool:
        """A hook for fetching what the copied columns do not tell. Returns whether that is done.

        It runs after each turn of an up-to-date session. A new connection does not count as
        ``connected`` until it returns True.
        """
        return True

    def _note_failure(self, state: tenacity.RetryCallState) -> None:
        """Record why the schema could not be fetched, and log it the first time."""
        self._outage_cause = str(state.outcome and state.outcome.exception())
        if state.attempt_number == 1:
            LOG.warning("%s; trying again", self._outage())

    def _notified(self, table: str, row: Any, exists: bool) -> None:
        """Called by the session for each row that is inserted, updated or deleted."""
        self._changed(table, row.uuid, Remembered(row) if exists else None)

    def _changed(self, table: str, uuid: UUID, row: Any | None) -> None:
        """Update the indexes for a row, or for its deletion if ``row`` is None, and queue an event.

        While reconnecting, the event is for ``on_missed``, and is queued only if the row's keys
        changed: a dump repeats all rows.
        """
        self._remembered.pop(uuid, None)
        keys = {name: index.update(uuid, row) for name, index in self._indexes[table].items()}
        if self.on_events and self.connected:
            self._events.append(Event(table, uuid, keys))
        elif self.on_missed and self._loaded and any(old != new for old, new in keys.values()):
            self._missed.append(Event(table, uuid, keys))

    def _prune(self) -> None:
        """Drop the rows that were deleted during an outage from the indexes.

        A fresh dump leaves them out, but announces no deletion.
        """
        for table, indexes in self._indexes.items():
            for uuid in {x for index in indexes.values() for x in index.beyond(self.rows(table))}:
                self._changed(table, uuid, None)

    def _after_run(self, session: Session) -> None:
        """After each turn of the session, update ``connected`` and ``has_lock``, and call back.

        It also replaces the session if the server's schema has changed, and passes on the
        requests of ``want_lock`` and ``steal_lock``.
        """
        if session.successor:
            LOG.info("The %s schema is now %s", self.title, session.successor.get("version"))
            self._connection.idl = self._new_session(session.successor)
            session.close()
        elif session.lock_name != self._lock_name and session.oldest_unanswered is None:
            session.set_lock(self._lock_name)
        if connected := session.up_to_date and not self._closed.is_set():
            self.schema, self._copies = session.schema, session.tables
            self._dialer.hang_up()
            session.steal(self._lock_to_steal)
            connected = self._complete(session) or self.connected
        has_lock = connected and bool(session.lock_name) and session.has_lock
        self.times_contended += bool(session.is_lock_contended)
        state_changed = (connected, has_lock) != (self.connected, self.has_lock)
        if connected and not self.connected:
            self._prune()
            LOG.info("Connected to the %s database", self.title)
            missed, self._missed = self._missed, []
            if missed and self.on_missed:
                self.on_missed(missed)
        elif self.connected and not connected:
            LOG.warning("Lost the %s database; reconnecting", self.title)
        with self._progress:
            self.connected, self.has_lock = connected, has_lock
            self._loaded |= connected
            self._progress.notify_all()
        events, self._events = self._events, []
        if events and self.on_events:
            self.on_events(events)
        if state_changed and self.on_state:
            self.on_state()
