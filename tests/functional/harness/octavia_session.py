"""A request's context and its SQLAlchemy session, as Octavia has them when it calls a driver."""

import contextlib

import pecan
import sqlalchemy
from oslo_context import context
from sqlalchemy import orm

# Each connection is a new, empty database.
_ENGINE = sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.pool.NullPool)
pecan.Pecan(object())  # makes pecan.core.state, which holds each thread's request
_COLUMNS = {
    "listener": ("id", "default_pool_id"),
    "pool": ("id", "load_balancer_id"),
    "member": ("id", "pool_id", "weight", "backup"),
    "health_monitor": ("id", "pool_id", "type", "delay"),
    "load_balancer": ("id", "project_id", "provider"),
    "listener_cidr": ("listener_id", "cidr"),
}


def tables_of(records, committed, lb_id):
    """What the request's own connection sees, and under "failed" what any other sees in ERROR."""
    for_probers = ("HTTP", "HTTPS", "TLS-HELLO", "PING")
    ids = {lb_id, *(x["lb"] for x in records.values() if x.get("type") in for_probers)}
    ours = [x | {"load_balancer_id": x["lb"]} for x in records.values() if x["lb"] in ids]
    ours += [
        {"kind": "listenercidrs", "listener_id": each["id"], "cidr": cidr}
        for each in ours
        for cidr in each.get("allowed_cidrs") or ()
    ]
    ours = [x | {"type": str(x.get("type"))} for x in ours]  # a test may leave it Unset
    failed = [(id,) for id, x in committed.items() if x["provisioning_status"] == "ERROR"]
    return {"failed": failed} | {
        table: [tuple(map(each.get, columns)) for each in ours if each["kind"] == kind]
        for table, columns in _COLUMNS.items()
        for kind in [f"{table.replace('_', '')}s"]
    }


@sqlalchemy.event.listens_for(_ENGINE, "connect")
def _create_tables(connection, _record):
    for table, columns in _COLUMNS.items():
        connection.execute(f"CREATE TABLE {table} ({', '.join(columns)}, provisioning_status)")
    if (opened := current()) and opened.tables:
        insert = "INSERT INTO member (id, provisioning_status) VALUES (?, 'ERROR')"
        connection.executemany(insert, opened.tables["failed"])
        connection.commit()


class Request(context.RequestContext):
    """Becomes its thread's current one. Without ``session``, Octavia's insides have changed."""

    def __init__(self, session=True, **fields):
        super().__init__(**fields)
        self.tables = None
        self.followers = []  # told whether it committed
        self.is_open = True
        if session:
            self.session = orm.Session(_ENGINE)
            self.session.begin()

    def fill(self, tables):
        if hasattr(self, "session"):
            run = self.session.connection().exec_driver_sql
            for table, columns in _COLUMNS.items():
                if rows := (tables or {}).get(table):
                    run(f"INSERT INTO {table} VALUES ({'?, ' * len(columns)} NULL)", rows)
        self.tables = tables

    def end(self, committed):
        self.is_open = False
        if session := getattr(self, "session", None):
            with session:
                (session.commit if committed else session.rollback)()
        for follower in self.followers:
            follower(committed)


@contextlib.contextmanager
def request(session):
    opened = Request(session)
    try:
        yield opened
    except BaseException:
        opened.end(False)
        raise
    opened.end(True)


@contextlib.contextmanager
def body(document):
    pecan.core.state.request = pecan.Request.blank("/", method="PUT", json=document)
    try:
        yield
    finally:
        del pecan.core.state.request


def current():
    found = context.get_current()
    return found if isinstance(found, Request) and found.is_open else None


def act_early():
    """Have the open call take effect before its commit, as another provider's does."""
    current().session.commit()


def after_commit(send):
    """Have ``send`` given the open request's tables, once that request has committed.

    For a driver in a process that cannot be told to commit later, and so does at once.
    """
    opened = current()
    opened.followers.append(lambda committed: committed and send(opened.tables))


def call_and_commit(method, arguments, tables):
    with request(True) as opened:
        opened.fill(tables)
        return method(*arguments)
