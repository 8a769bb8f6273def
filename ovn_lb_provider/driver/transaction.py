"""The request and the database transaction that Octavia has open while it calls the driver.

This is the only module that relies on Octavia's insides: the request's body, its context's
SQLAlchemy session, and a few columns.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import pecan
import sqlalchemy
from oslo_context import context
from oslo_log import log
from sqlalchemy.orm import Session, SessionTransaction

from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.model.balancer import Weighting

LOG = log.getLogger(__name__)


def when_over(
    committed: Callable[[], None], rolled_back: Callable[[], None], in_doubt: Callable[[], None]
) -> None:
    """Have one of the three called, on the request's thread, when the transaction ends.

    A commit that fails is in doubt: the server may have carried it out.
    """
    session = open_session()
    ours, outcome = session.get_transaction(), rolled_back

    def advance(to: Callable[[], None], session: Session) -> None:
        nonlocal outcome
        if not session.in_nested_transaction():
            outcome = to

    def after_transaction_end(_: Session, transaction: SessionTransaction) -> None:
        if transaction is ours:
            try:
                outcome()
            except Exception:  # it would pass for a failure of the commit
                LOG.exception("Could not act on the end of Octavia's transaction")

    sqlalchemy.event.listen(session, "before_commit", functools.partial(advance, in_doubt))
    sqlalchemy.event.listen(session, "after_commit", functools.partial(advance, committed))
    sqlalchemy.event.listen(session, "after_transaction_end", after_transaction_end)


def withheld_fields() -> dict[str, Any]:
    """The fields of a load balancer's update that Octavia stores, but does not tell the driver."""
    try:
        return {"vip_sg_ids": pecan.request.json["loadbalancer"]["vip_sg_ids"]}
    except (AttributeError, KeyError, TypeError, ValueError):  # no request, or not that field
        return {}


def listener_ids(pool_id: str) -> frozenset[str]:
    rows = _select("listener", ["id"], "default_pool_id", pool_id)
    return frozenset(id for (id,) in rows)


def weightings(pool_id: str) -> dict[str, Weighting]:
    """The weight and backup flag of each of the pool's members, also those that the call deletes.

    The get socket would load the whole graph to tell. These are as of the transaction's first read,
    which came before the lock, so they may lack the effect of one other call.
    """
    rows = _select("member", ["id", "weight", "backup"], "pool_id", pool_id)
    return {
        id: Weighting(1 if weight is None else weight, bool(backup)) for id, weight, backup in rows
    }


def _select(table: str, columns: Sequence[str], key: str, value: str) -> Sequence[Any]:
    """A failed query must fail the call: after a deadlock, the server has rolled it back."""
    source = sqlalchemy.table(table, *map(sqlalchemy.column, [*columns, key]))
    query = sqlalchemy.select(*(source.c[name] for name in columns)).where(source.c[key] == value)
    return open_session().execute(query).all()


def open_session() -> Session:
    """The request's session. Raises if it has no open transaction, whose commit we could await."""
    session = getattr(context.get_current(), "session", None)
    if not isinstance(session, Session) or not session.in_transaction():
        raise ProviderError(
            "this Octavia called the driver outside a database transaction of the request's "
            "context, so the driver cannot tell whether the call is committed"
        )
    return session
