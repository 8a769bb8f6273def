"""The request and the database transaction that Octavia has open while it calls the driver.

This is the only module that relies on Octavia's internals: the request's body, its context's
SQLAlchemy session, and a few columns.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import pecan
import sqlalchemy
from oslo_context import context
from oslo_log import log
from sqlalchemy.orm import Session, SessionTransaction

from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.model.member import Weighting

LOG = log.getLogger(__name__)


def when_over(
    committed: Callable[[], None], rolled_back: Callable[[], None], in_doubt: Callable[[], None]
) -> None:
    """Have one of the three callbacks run, on the request's thread, when the transaction ends.

    ``in_doubt`` runs if the commit fails, since the database server may have carried it out all the
    same.
    """
    session = open_session()
    ours, outcome = session.get_transaction(), rolled_back

    def advance(to: Callable[[], None], session: Session) -> None:
        """Note which callback is now due. The commit of a savepoint does not count."""
        nonlocal outcome
        if not session.in_nested_transaction():
            outcome = to

    def after_transaction_end(_: Session, transaction: SessionTransaction) -> None:
        if transaction is ours:
            try:
                outcome()
            except Exception:  # if raised, Octavia would take it for a failure of the commit
                LOG.exception("Could not act on the end of Octavia's transaction")

    sqlalchemy.event.listen(session, "before_commit", functools.partial(advance, in_doubt))
    sqlalchemy.event.listen(session, "after_commit", functools.partial(advance, committed))
    sqlalchemy.event.listen(session, "after_transaction_end", after_transaction_end)


def withheld_fields() -> dict[str, Any]:
    """Return ``vip_sg_ids`` from the body of a load balancer's update, or {} if it is not there.

    Octavia stores that field, but does not pass it to the driver.
    """
    try:
        return {"vip_sg_ids": pecan.request.json["loadbalancer"]["vip_sg_ids"]}
    except (AttributeError, KeyError, TypeError, ValueError):  # no request, or not that field
        return {}


def balancer_id(pool_id: str) -> str:
    """Return the id of the pool's load balancer, from Octavia's database."""
    for (id,) in _select("pool", ["load_balancer_id"], "id", pool_id):
        return str(id)
    raise ProviderError(f"Octavia does not know pool {pool_id}")


def listener_ids(pool_id: str) -> frozenset[str]:
    """Return the ids of the listeners whose default pool this is, from Octavia's database."""
    rows = _select("listener", ["id"], "default_pool_id", pool_id)
    return frozenset(id for (id,) in rows)


def allowed_cidrs(listener_id: str) -> list[str]:
    """Return the listener's ``allowed_cidrs`` before the call, from Octavia's database.

    Octavia does not always give them to the driver. They may lack the effect of one other call.
    """
    return [cidr for (cidr,) in _select("listener_cidr", ["cidr"], "listener_id", listener_id)]


def weightings(pool_id: str) -> dict[str, Weighting]:
    """Return the weight and backup flag of all the pool's members, including those being deleted.

    They are read from Octavia's database, since its get socket would load the whole load balancer.
    The values are as of the transaction's first read, which came before Octavia locked the load
    balancer, so they may lack the effect of one other call.
    """
    rows = _select("member", ["id", "weight", "backup"], "pool_id", pool_id)
    return {
        id: Weighting(1 if weight is None else weight, bool(backup)) for id, weight, backup in rows
    }


def project_monitors(balancer_id: str, types: Collection[str]) -> Sequence[tuple[str, int, int]]:
    """Return the type, delay and number of members of a project's monitors of these types.

    They are the monitors on the other load balancers of this one's project and provider.
    """
    query = sqlalchemy.text(
        "SELECT monitor.type, monitor.delay, COUNT(*) FROM load_balancer this "
        "JOIN load_balancer other ON other.project_id = this.project_id "
        "AND other.provider = this.provider AND other.id != this.id "
        "JOIN pool ON pool.load_balancer_id = other.id "
        "JOIN health_monitor monitor ON monitor.pool_id = pool.id "
        "JOIN member m ON m.pool_id = pool.id "
        "WHERE this.id = :id AND monitor.type IN :types GROUP BY monitor.type, monitor.delay"
    ).bindparams(sqlalchemy.bindparam("types", expanding=True))
    rows = open_session().execute(query, {"id": balancer_id, "types": list(types)})
    return [(kind, delay, count) for kind, delay, count in rows]


def in_error(ids: Collection[str]) -> frozenset[str]:
    """Return those of these children's ids that were in ERROR before the call, or raise ``Outage``.

    Another connection reads them, because the open transaction has already marked some as pending.
    """
    id, status = (sqlalchemy.column(x, sqlalchemy.String) for x in ("id", "provisioning_status"))
    selects = (
        sqlalchemy.select(id)
        .select_from(sqlalchemy.table(name))
        .where(status == "ERROR", id.in_(ids))
        for name in ("listener", "pool", "member", "health_monitor")
    )
    try:
        with open_session().get_bind().engine.connect() as connection:
            return frozenset(connection.scalars(sqlalchemy.union_all(*selects)))
    except Exception as error:  # oslo.db wraps SQLAlchemy's errors in its own
        raise Outage(f"Octavia's database did not answer: {error}") from error


def _select(table: str, columns: Sequence[str], key: str, value: str) -> Sequence[Any]:
    """Return these columns of the rows whose ``key`` is ``value``, in the request's transaction.

    Errors are not caught, and fail the call: after a deadlock, the server has rolled the
    transaction back.
    """
    source = sqlalchemy.table(table, *map(sqlalchemy.column, [*columns, key]))
    query = sqlalchemy.select(*(source.c[name] for name in columns)).where(source.c[key] == value)
    return open_session().execute(query).all()


def open_session() -> Session:
    """Return the request's SQLAlchemy session.

    Raises if it has no open transaction, since there would then be no commit to wait for.
    """
    session = getattr(context.get_current(), "session", None)
    if not isinstance(session, Session) or not session.in_transaction():
        raise ProviderError(
            "this Octavia called the driver outside a database transaction of the request's "
            "context, so the driver cannot tell whether the call is committed"
        )
    return session
