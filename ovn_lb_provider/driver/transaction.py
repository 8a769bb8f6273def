"""The database transaction that Octavia has open while it calls the driver.

This is the only module that relies on Octavia's insides: the request context's SQLAlchemy session,
and three columns. If they are not as expected, it says that it does not know.
"""

import functools
from collections.abc import Callable

import sqlalchemy
from oslo_context import context
from oslo_log import log
from sqlalchemy.orm import Session, SessionTransaction

LOG = log.getLogger(__name__)


def when_over(committed: Callable[[], None], rolled_back: Callable[[], None]) -> bool:
    """Have one of them called on the request's thread. Returns False if neither will be."""
    if not (session := _session()):
        _warn_once("the open transaction")
        return False
    ours, outcome = session.get_transaction(), rolled_back

    def after_commit(session: Session) -> None:
        nonlocal outcome
        if not session.in_nested_transaction():
            outcome = committed

    def after_transaction_end(_: Session, transaction: SessionTransaction) -> None:
        if transaction is ours:
            outcome()

    sqlalchemy.event.listen(session, "after_commit", after_commit)
    sqlalchemy.event.listen(session, "after_transaction_end", after_transaction_end)
    return True


def listener_ids(pool_id: str) -> frozenset[str] | None:
    return _ids("SELECT id FROM listener WHERE default_pool_id = :id", pool_id)


def member_ids(pool_id: str) -> frozenset[str] | None:
    """Those that the call deletes too. The get socket would load the whole graph to tell."""
    return _ids("SELECT id FROM member WHERE pool_id = :id", pool_id)


def _ids(query: str, id: str) -> frozenset[str] | None:
    if not (session := _session()):
        return None
    try:
        return frozenset(session.scalars(sqlalchemy.text(query), {"id": id}))
    except Exception:  # oslo.db raises classes of its own
        _warn_once("the tables")
        return None


def _session() -> Session | None:
    session = getattr(context.get_current(), "session", None)
    usable = isinstance(session, Session) and session.in_transaction()
    return session if session and usable and not session.in_nested_transaction() else None


@functools.cache
def _warn_once(what: str) -> None:
    LOG.warning("Cannot use %s in this Octavia, so calls take a little longer", what)
