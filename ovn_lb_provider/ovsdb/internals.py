"""Every use of a private name of ovs or ovsdbapp, and every difference between their releases."""

import select
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

from ovs import jsonrpc, poller, timeval
from ovs.db import idl
from ovsdbapp.backend.ovs_idl import connection


class _Poll:
    """Waits with ``poll``. The library uses ``select``, which fails on a descriptor above 1023.

    A busy process has such descriptors, and could then never connect again.
    """

    def __init__(self) -> None:
        self._events: dict[int, int] = {}

    def register(self, fd: Any, events: int) -> None:
        """Add events to wait for. ``select.poll`` itself would replace the earlier ones."""
        number = fd if isinstance(fd, int) else fd.fileno()
        self._events[number] = self._events.get(number, 0) | events

    def poll(self, milliseconds: float) -> list[tuple[int, int]]:
        waiter = select.poll()
        for number, events in self._events.items():
            waiter.register(number, events)
        return waiter.poll(milliseconds)


poller.SelectPoll = _Poll


class Link(jsonrpc.Session):  # type: ignore[misc]
    """A JSON-RPC session with hooks, which replaces an ``original`` that has not connected yet.

    ``dial`` returns a stream for a remote, and ``read`` a JSON-RPC connection for that stream once
    it is open. ``intercept`` sees each message first, and returns True to hide it from the library.
    """

    def __init__(
        self,
        original: Any,
        dial: Callable[[str], Any],
        read: Callable[[Any], Any],
        intercept: Callable[[Any], bool],
    ) -> None:
        self.__dict__.update(vars(original))
        self._dial, self._read, self._intercept = dial, read, intercept

    def _Session__connect(self) -> None:
        """Replaces the library's private method, so that the stream comes from ``dial``."""
        self._Session__disconnect()
        self.stream = self._dial(self.get_name())
        self.reconnect.connecting(timeval.msec())
        self.seqno += 1

    def run(self) -> None:
        """As the library's, but a connection that has just opened is replaced with ``read``'s."""
        before = self.is_connected()
        super().run()
        if self.is_connected() and not before:
            self.rpc: Any = self._read(self.rpc.stream)

    def recv(self) -> Any:
        """Return the next message, or None if there is none or ``intercept`` has taken it."""
        message = super().recv()
        return None if message and self._intercept(message) else message


class Idl(connection.OvsdbIdl):  # type: ignore[misc]
    """The IDL with its insides under public names, behaving alike in every release."""

    def __init__(
        self,
        remotes: Sequence[str],
        helper: Any,
        probe_interval: int,
        dial: Callable[[str], Any],
        read: Callable[[Any], Any],
    ) -> None:
        """``dial`` makes a stream of a remote, and ``read`` a connection of that stream."""
        super().__init__(",".join(remotes), helper, probe_interval)
        self.link = Link(self._session, dial, read, self._intercept)
        self._session: Any = self.link
        self._askers: dict[Hashable, Callable[[Any], None]] = {}  # ``ask``'s callbacks, by request
        self.cluster: Hashable = None  # the id of the Raft cluster that last served
        self._reached: dict[Hashable, int] = {}  # by cluster, the highest Raft log index seen

    def _Idl__check_server_db(self) -> bool:
        """Return whether the server is usable, as the library does, but judge each cluster apart.

        The library refuses a server whose Raft log index is below the highest that it has seen. A
        cluster rebuilt from a backup counts from 1 again, and would be refused as stale.
        """
        databases = self.server_tables["Database"].rows.values()
        cluster = next((id for x in databases if x.name == self._db.name for id in x.cid), None)
        self._min_index = self._reached.get(cluster, 0)
        if usable := super()._Idl__check_server_db():
            self.cluster, self._reached[cluster] = cluster, self._min_index
        return bool(usable)

    @property
    def oldest_unanswered(self) -> Hashable:
        """The request id of the oldest transaction that awaits its answer, or None."""
        return next(iter(self._outstanding_txns), None)

    def table_of(self, row: Any) -> str | None:
        """Return the name of the row's table, or None for a row of the ``_Server`` database.

        Older libraries announce changes of those rows too.
        """
        return str(row._table.name) if row._table.name in self.tables else None

    def restart_fsm(self) -> None:
        """Start over on a new connection, and forget what ``ask`` sent on the old one."""
        self._askers.clear()
        super().restart_fsm()

    @property
    def oldest_question(self) -> Hashable:
        """The id of the oldest request from ``ask`` that awaits its answer, or None."""
        return next(iter(self._askers), None)

    def ask(self, method: str, params: Sequence[Any], on_result: Callable[[Any], None]) -> None:
        """Send a JSON-RPC request about this database. ``on_result`` is called with the result.

        It is needed for selects, whose rows the IDL's own transactions drop. After an error or a
        lost connection, ``on_result`` is never called.
        """
        self._askers[self.tell(method, self._db.name, *params)] = on_result

    def ask_for_lock(self, name: str, on_answer: Callable[[bool], None]) -> None:
        """Find out whether a lock is free, by asking for it and giving it up again at once."""
        self._askers[self.tell("lock", name)] = lambda result: on_answer(result["locked"])
        self.tell("unlock", name)

    def tell(self, method: str, *params: Any) -> Hashable:
        """Send a JSON-RPC request, and return its id. The library ignores the answer."""
        request = jsonrpc.Message.create_request(method, list(params))
        self.link.send(request)
        return cast("Hashable", request.id)

    def send(self, operations: Sequence[dict[str, Any]]) -> Any:
        """Send raw OVSDB operations without waiting. Returns the transaction, for its outcome.

        ovs 3.1 has no ``add_op``, so there the request is built and registered by hand.
        """
        transaction = idl.Transaction(self)
        if hasattr(transaction, "add_op"):
            for operation in operations:
                transaction.add_op(operation)
            transaction.commit()
        # In ovs 3.1, an empty commit checks the session and the lock, and sends nothing.
        elif transaction.commit() == transaction.UNCHANGED:
            lock = [{"op": "assert", "lock": self.lock_name}] if self.lock_name else []
            request = jsonrpc.Message.create_request(
                "transact", [self._db.name, *lock, *operations]
            )
            if self.link.send(request):
                transaction._status = transaction.TRY_AGAIN
            else:
                transaction._status = transaction.INCOMPLETE
                self._outstanding_txns[request.id] = transaction
        return transaction

    def _intercept(self, message: Any) -> bool:
        """Handle a message before the library does. Returns True if the library must not see it.

        It delivers the answers to ``ask``, and works around two faults of ovs 3.1.
        """
        if message.method == "monitor_canceled":
            # The schema was converted. ovs 3.1 would stay connected, and never hear of a row again.
            self.link.reset_backoff()
            self.link.rpc.error(jsonrpc.EOF)
            return True
        if message.type == message.T_REPLY and message.id in self._askers:
            self._askers.pop(message.id)(message.result)
            return True
        if message.type == message.T_ERROR and message.id in self._askers:
            self.link.rpc.error(jsonrpc.EOF)
            return True
        if (
            message.type == message.T_REPLY
            and message.id == self._monitor_request_id
            and self.state == self.IDL_S_DATA_MONITOR_COND_SINCE_REQUESTED
        ):
            # ovs 3.1 does not store the id of the last transaction, and so would apply the same
            # changes again after the next reconnection.
            self.last_id = message.result[1]
        return False
