"""Every use of a private name of ovs or ovsdbapp, and every difference between their releases."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ovs import jsonrpc, timeval
from ovs.db import idl
from ovsdbapp.backend.ovs_idl import connection


class Link(jsonrpc.Session):  # type: ignore[misc]
    """A JSON-RPC session with hooks, to take the place of one that has not connected yet."""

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
        self._Session__disconnect()
        self.stream = self._dial(self.get_name())
        self.reconnect.connecting(timeval.msec())
        self.seqno += 1

    def run(self) -> None:
        before = self.is_connected()
        super().run()
        if self.is_connected() and not before:
            self.rpc: Any = self._read(self.rpc.stream)

    def recv(self) -> Any:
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
        self._askers: dict[Hashable, Callable[[Any], None]] = {}
        self.cluster: Hashable = None  # the id of the Raft cluster that last served
        self._reached: dict[Hashable, int] = {}

    def _Idl__check_server_db(self) -> bool:
        """A cluster rebuilt from a backup counts from 1 again, and would be refused as stale."""
        databases = self.server_tables["Database"].rows.values()
        cluster = next((id for x in databases if x.name == self._db.name for id in x.cid), None)
        self._min_index = self._reached.get(cluster, 0)
        if usable := super()._Idl__check_server_db():
            self.cluster, self._reached[cluster] = cluster, self._min_index
        return bool(usable)

    @property
    def oldest_unanswered(self) -> Hashable:
        """The id of a transaction, or None."""
        return next(iter(self._outstanding_txns), None)

    def table_of(self, row: Any) -> str | None:
        """None for the rows of _Server, which older libraries announce too."""
        return str(row._table.name) if row._table.name in self.tables else None

    def restart_fsm(self) -> None:
        self._askers.clear()
        super().restart_fsm()

    @property
    def asking(self) -> bool:
        return bool(self._askers)

    def ask(self, method: str, params: Sequence[Any], on_result: Callable[[Any], None]) -> None:
        """A request about this database. The IDL's own transactions drop what was selected."""
        request = jsonrpc.Message.create_request(method, [self._db.name, *params])
        self._askers[request.id] = on_result
        self.link.send(request)

    def send(self, operations: Sequence[dict[str, Any]]) -> Any:
        """Send raw operations, and return their transaction."""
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
        """Returns whether the library is not to see the message."""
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
            # ovs 3.1 forgets this, and after the next reconnection applies the same changes again.
            self.last_id = message.result[1]
        return False
