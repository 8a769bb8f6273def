"""One lasting session with a database, and an indexed copy of the columns that we use.

Nothing here waits for a server while it holds the replica's lock, so a slow or silent server
stalls no reader. A transaction is sent once; whether to try again is the caller's decision.
"""

import contextlib
import queue
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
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
from ovn_lb_provider.ovsdb.index import Index, Keys
from ovn_lb_provider.ovsdb.session import Attempt, Operation, Session
from ovn_lb_provider.settings import Database

LOG = log.getLogger(__name__)

_LONGEST_RETRY = 4  # seconds; operations are waiting
_LONGEST_SELECT = 10


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    indexes: Mapping[str, Keys] = field(default_factory=dict)
    where: Sequence[Sequence[Any]] | None = None


class Event(NamedTuple):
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
        # These are called on the session's thread, with the replica locked.
        self.on_events: Callable[[list[Event]], None] | None = None
        # Given the changes that were found on reconnecting.
        self.on_missed: Callable[[list[Event]], None] | None = None
        self.on_state: Callable[[], None] | None = None

        self._schema_name = schema_name
        self._tables = tables
        self._database = database
        self._indexes = {
            name: {index: Index(keys) for index, keys in table.indexes.items()}
            for name, table in tables.items()
        }
        self._lock_name: str | None = None
        self._dialer = remotes.Dialer(database)
        self._connection: Any = None
        self._copies: Mapping[str, Any] = {}  # the tables of the last session that had a dump
        self._trouble = "not connected yet"
        self._loaded = False
        self._events: list[Event] = []
        self._missed: list[Event] = []
        self._progress = threading.Condition()
        self._closed = threading.Event()
        self._opener = threading.Thread(target=self._open, name=f"ovn-{title}", daemon=True)

    def start(self) -> None:
        self._opener.start()

    def close(self) -> None:
        with self._progress:
            self._closed.set()
            self.connected = self.has_lock = False
            self._progress.notify_all()
        if self._opener.is_alive():
            self._opener.join(5)
        if self._connection:
            # Its own stop() blocks for good if the thread ends with a transaction still queued.
            self._connection.is_running = False
            self._wake()
            self._connection.thread.join(5)
        self._dialer.hang_up()

    @property
    def interrupted(self) -> bool:
        """Whether the replica holds what was known before an outage."""
        return self._loaded and not self.connected

    def want_lock(self, name: str | None) -> None:
        """Ask for a lock, or give it up. While one is asked for, writes need it."""
        self._lock_name = name
        if self._connection:
            self._wake()

    def _wake(self) -> None:
        self._connection.idl.run_again = True
        with contextlib.suppress(queue.Full):  # then it is awake already
            self._connection.txns.put(None, block=False)

    def wait(self, timeout: float, *, stale: bool = False) -> None:
        """Until the replica can be read."""
        with self._progress:
            if not self._progress.wait_for(lambda: self._readable(stale), timeout):
                raise self._outage()

    def wait_for_dump(self, timeout: float) -> None:
        """Give a server that has not answered ``timeout``, and one that has all it may take."""
        try:
            self.wait(timeout)
        except Outage:
            if not self._connection or not self._connection.idl.in_session:
                raise
            self.wait(max(0, self._database.timeout - timeout))

    @contextlib.contextmanager
    def reading(self, *, stale: bool = False) -> Iterator[None]:
        """Hold the replica still. ``stale`` accepts the last state known before an outage."""
        if not self._readable(stale):
            raise self._outage()
        if not self._connection.lock.acquire(timeout=2):
            raise Unknown(f"the {self.title} database is still being read")
        try:
            yield
        finally:
            self._connection.lock.release()

    def rows(self, table: str) -> Mapping[UUID, Any]:
        return self._copies[table].rows if table in self._copies else {}

    def find(self, table: str, index: str, key: Hashable) -> list[Any]:
        rows = self.rows(table)
        return [rows[uuid] for uuid in self._indexes[table][index][key] if uuid in rows]

    def transact(self, operations: Sequence[Operation], deadline: Deadline) -> bool:
        """Returns False if a ``wait`` did not hold. Either way the replica has then caught up.

        After an Outage the transaction may have been committed, or not.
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
        """Ask the server for the rows that meet any of ``wheres``, in OVSDB's own notation."""
        selects = [{"op": "select", "table": table, "where": x, "columns": columns} for x in wheres]
        deadline, answers = deadline.at_most(_LONGEST_SELECT), list[Any]()
        self._send(lambda session: session.ask("transact", selects, answers.append), deadline)
        with self._progress:
            self._progress.wait_for(lambda: answers or not self.connected, deadline.left)
        if not answers or not all(result and "rows" in result for result in answers[0]):
            raise Outage(f"the {self.title} database did not answer a question about {table}")
        return [row for result in answers[0] for row in result["rows"]]

    def _send(self, send: Callable[[Session], Any], deadline: Deadline) -> Any:
        if not self.connected:
            raise self._outage()
        try:
            return Attempt(self._connection, send, deadline).commit()
        except exceptions.TimeoutException as error:
            raise Outage(f"the session with the {self.title} database is busy") from error

    def catch_up(self, deadline: Deadline) -> None:
        """A server sends what was committed earlier before it answers."""
        while not self.transact([{"op": "comment", "comment": "ovn-lb-provider"}], deadline):
            pass

    def _readable(self, stale: bool) -> bool:
        return self._loaded if stale else self.connected

    def _outage(self) -> Outage:
        failures = self._dialer.failures.copy() if self._connection else {}
        causes = "; ".join([self._trouble, *(f"{r}: {why}" for r, why in failures.items())])
        return Outage(f"the {self.title} database is unreachable ({causes})")

    def _open(self) -> None:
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
            self._trouble = f"no leader has answered at {', '.join(self._database.remotes)}"
            with self._progress:
                if not self._closed.is_set():
                    self._connection = connection.Connection(session, self._database.timeout)
                    self._connection.start()

    def _new_session(self, schema: dict[str, Any]) -> Session:
        columns = {name: table.columns for name, table in self._tables.items()}
        session = Session(self._database, self._dialer, schema, columns, self._changed, self._ran)
        for name, table in self._tables.items():
            if table.where and name in session.tables:
                session.cond_change(name, table.where)
        session.sync_conditions()
        return session

    def _complete(self, session: Session) -> bool:
        """Learn what the copied columns do not tell. Returns whether that is done."""
        return True

    def _note_failure(self, state: tenacity.RetryCallState) -> None:
        self._trouble = str(state.outcome and state.outcome.exception())
        if state.attempt_number == 1:
            LOG.warning("%s; trying again", self._outage())

    def _changed(self, table: str, row: Any, exists: bool) -> None:
        self._index(table, row.uuid, row if exists else None)

    def _index(self, table: str, uuid: UUID, row: Any | None) -> None:
        keys = {name: index.update(uuid, row) for name, index in self._indexes[table].items()}
        if self.on_events and self.connected:
            self._events.append(Event(table, uuid, keys))
        elif self.on_missed and self._loaded and any(old != new for old, new in keys.values()):
            self._missed.append(Event(table, uuid, keys))

    def _prune(self) -> None:
        """A fresh dump announces no deletion for the rows that went meanwhile."""
        for table, indexes in self._indexes.items():
            for uuid in {x for index in indexes.values() for x in index.beyond(self.rows(table))}:
                self._index(table, uuid, None)

    def _ran(self, session: Session) -> None:
        if session.successor:
            LOG.info("The %s schema is now %s", self.title, session.successor.get("version"))
            self._connection.idl = self._new_session(session.successor)
            session.close()
        elif session.lock_name != self._lock_name and session.oldest_unanswered is None:
            session.set_lock(self._lock_name)
        if connected := session.up_to_date and not self._closed.is_set():
            self.schema, self._copies = session.schema, session.tables
            self._dialer.hang_up()
            connected = self._complete(session) or self.connected
        has_lock = connected and bool(session.lock_name) and session.has_lock
        self.times_contended += bool(session.is_lock_contended)
        moved = (connected, has_lock) != (self.connected, self.has_lock)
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
        if moved and self.on_state:
            self.on_state()
