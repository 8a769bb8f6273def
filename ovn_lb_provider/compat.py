"""Every use of a private name of ovs or ovsdbapp, and every difference between releases."""

from collections.abc import Sequence
from typing import Any

from octavia_lib.api.drivers import exceptions
from ovs import jsonrpc
from ovs.db import idl

# An Octavia without it answers 500 with our text. Its other choice, 501, would blame an option.
Conflict: Any = getattr(exceptions, "Conflict", exceptions.DriverError)


def send(session: Any, operations: Sequence[dict[str, Any]]) -> Any:
    """Send raw operations, and return their transaction."""
    transaction = idl.Transaction(session)
    if hasattr(transaction, "add_op"):
        for operation in operations:
            transaction.add_op(operation)
        transaction.commit()
    # In an older ovs, an empty commit checks the session and the lock, and sends nothing.
    elif transaction.commit() == transaction.UNCHANGED:
        lock = [{"op": "assert", "lock": session.lock_name}] if session.lock_name else []
        request = jsonrpc.Message.create_request("transact", [session._db.name, *lock, *operations])
        if session._session.send(request):
            transaction._status = transaction.TRY_AGAIN
        else:
            transaction._status = transaction.INCOMPLETE
            session._outstanding_txns[request.id] = transaction
    return transaction
