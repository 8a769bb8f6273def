"""Two ways to read the Northbound database, behind one interface: the ``View``.

The agent and the commands deal with all load balancers, so they read a *replica*, a live copy of
the database. An API worker deals with a few, and a cloud has many workers. So a worker copies no
load balancer, switch or router, and its view is a ``Query``, which asks the server.

A view finds rows by the indexes in ``tables``. Each look-up takes many keys, since it costs a
worker one request.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any, Protocol
from uuid import UUID

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.nbformat import filters, keys
from ovn_lb_provider.ovsdb import localnets, tables
from ovn_lb_provider.ovsdb.operations import BALANCERS, ROUTERS, SWITCHES, named, with_uuid
from ovn_lb_provider.ovsdb.replica import Replica, Select
from ovn_lb_provider.ovsdb.tables import BALANCER_GROUPS, INTERFACES, NATS, PORT_GROUPS, PORTS


class View(Protocol):
    """Rows of the Northbound database. Every method raises ``Outage`` if it cannot be read."""

    def reading(self) -> contextlib.AbstractContextManager[object]:
        """Return the context in which the other methods must be called."""

    def get(self, table: str, uuids: Iterable[UUID]) -> list[Any]:
        """Return those of the rows with these UUIDs that exist."""

    def find(self, table: str, index: str, *keys: Hashable) -> list[Any]:
        """Return the rows that have any of these keys in the named index, each once."""

    def every(self, table: str) -> Iterable[Any]:
        """Return all of the table's rows."""

    def providers(self, switches: Iterable[Any]) -> frozenset[str]:
        """Return the names of those of these switch rows that are provider networks."""


_Where = list[list[Any]]  # the conditions that a row must all meet


def _named(name: str) -> list[_Where]:
    return [named(name)]


def _holding(column: str) -> Callable[[UUID], list[_Where]]:
    return lambda uuid: [[[column, "includes", ["uuid", str(uuid)]]]]


def _marked(key: str, *more: list[Any]) -> Callable[[str], list[_Where]]:
    return lambda value: [[["external_ids", "includes", ["map", [[key, value]]]], *more]]


# By table and index, the selects that find the rows with a key. Each makes the server scan a table.
_SELECTS: dict[tuple[str, str], Callable[[Any], list[_Where]]] = {
    (BALANCERS, "name"): lambda id: _named(id) + _named(keys.AUXILIARY_PREFIX + id),
    (SWITCHES, "name"): _named,
    (SWITCHES, "balancers"): _holding("load_balancer"),
    (SWITCHES, "groups"): _holding("load_balancer_group"),
    (ROUTERS, "name"): _named,
    (ROUTERS, "groups"): _holding("load_balancer_group"),
    (ROUTERS, "balancers"): _holding("load_balancer"),
    (ROUTERS, "ports"): _holding("ports"),
    (ROUTERS, "nats"): _holding("nat"),
    # A server compares whole values, so this misses an interface that has several subnets.
    (INTERFACES, "subnets"): _marked(tables.SUBNET_IDS, tables.not_marked_gateway("True")),
    (INTERFACES, "switch"): _marked(tables.SWITCH_NAME, tables.not_marked_gateway("True")),
    (INTERFACES, "outside"): _marked(tables.SWITCH_NAME, tables.not_marked_gateway("False")),
    (NATS, "port"): _marked(tables.FLOATING_PORT),
    (PORTS, "filter"): _marked(filters.OWNER),
    (PORTS, "router"): _marked(tables.DEVICE, tables.TO_ROUTER),
    (PORT_GROUPS, "name"): _named,
    (BALANCER_GROUPS, "name"): _named,
}
# Indexes in which a key has one row. A fetched row is cached under these keys too.
_UNIQUE = {SWITCHES: ("name",), ROUTERS: ("name", "ports", "nats")}
_TABLES = tables.northbound(watching=False)
_FEW_LOCALNETS = 50
# Columns that list other load balancers, perhaps thousands.
_NOT_FETCHED = {
    (x, y) for x in (SWITCHES, ROUTERS) for y in ("load_balancer", "load_balancer_group")
}


class Query:
    """A view that asks the server, and keeps the answers for as long as it lives.

    Make one for each attempt at a piece of work. Its rows are read at slightly different times.
    """

    def __init__(self, replica: Replica, deadline: Deadline) -> None:
        self._replica = replica
        self._deadline = deadline
        self._found: dict[tuple[str, str, Hashable], list[Any]] = {}  # by table, index and key

    def reading(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def get(self, table: str, uuids: Iterable[UUID]) -> list[Any]:
        return self._look_up(table, "uuid", uuids, lambda uuid: [with_uuid(uuid)])

    def find(self, table: str, index: str, *keys: Hashable) -> list[Any]:
        found = self._look_up(table, index, keys, _SELECTS[table, index])
        # An older Neutron marks no gateway, so the selects of interfaces can find too many.
        keys_of = _TABLES[table].indexes[index]
        return [row for row in found if table != INTERFACES or any(keys_of(row))]

    def every(self, table: str) -> Iterable[Any]:
        return self.select(table, [[]], self._columns(table))

    def providers(self, switches: Iterable[Any]) -> frozenset[str]:
        switches = list(switches)
        marked = frozenset(each.name for each in switches if localnets.is_marked(each))
        with self._replica.reading():
            localnet = set(self._replica.rows(PORTS))
        names = {x.uuid: x.name for x in switches if localnet and x.name not in marked}
        # Whichever is likely to be shorter is sent: all localnet ports, or the switches' ports.
        if len(localnet) > _FEW_LOCALNETS:
            rows = self.select(SWITCHES, list(map(with_uuid, names)), ["ports"])
            return marked.union(names[row.uuid] for row in rows if localnet.intersection(row.ports))
        without = ["ports", "excludes", ["set", [["uuid", str(uuid)] for uuid in localnet]]]
        rows = self.select(SWITCHES, [[*with_uuid(uuid), without] for uuid in names], [])
        return marked.union(names[uuid] for uuid in names.keys() - {row.uuid for row in rows})

    def select(self, table: str, wheres: list[_Where], columns: list[str]) -> list[Any]:
        """Return the rows that meet any of ``wheres``, with only these columns, uncached."""
        return [row for rows in self._select_each(table, wheres, columns) for row in rows]

    def _look_up(
        self, table: str, index: str, keys: Iterable[Any], selects: Callable[[Any], list[_Where]]
    ) -> list[Any]:
        """Return the rows with these keys, after one request for the keys that are not known."""
        keys = list(dict.fromkeys(keys))
        asked = [
            (key, where)
            for key in keys
            if (table, index, key) not in self._found
            for where in selects(key)
        ]
        answers = self._select_each(table, [where for _, where in asked], self._columns(table))
        for (key, _), rows in zip(asked, answers, strict=True):
            self._found.setdefault((table, index, key), []).extend(rows)
        for row in (row for rows in answers for row in rows):
            self._found[table, "uuid", row.uuid] = [row]
            for name in _UNIQUE.get(table, ()):
                for key in _TABLES[table].indexes[name](row):
                    self._found.setdefault((table, name, key), [row])
        return list({x.uuid: x for key in keys for x in self._found[table, index, key]}.values())

    def _columns(self, table: str) -> list[str]:
        return [name for name in _TABLES[table].columns if (table, name) not in _NOT_FETCHED]

    def _select_each(self, table: str, wheres: list[_Where], columns: list[str]) -> list[list[Any]]:
        """Return the rows for each of ``wheres``, in the shape that a replica gives them."""
        if not wheres:
            return []
        self._replica.wait(0, stale=True)  # so the schema is known
        types = self._replica.schema["tables"][table]["columns"]
        # The other tables have at most one condition for the rows that a replica copies.
        copied = list(_TABLES[table].where or ()) if table != PORTS else []
        fetched = ["_uuid", *(name for name in columns if name in types)]
        selects = [Select(table, where + copied, fetched) for where in wheres]
        answers = self._replica.select_each(selects, self._deadline)
        return [[_row(each, types) for each in rows] for rows in answers]


def _row(sent: Mapping[str, Any], types: Mapping[str, Any]) -> SimpleNamespace:
    """Convert a row in OVSDB's JSON notation to an object with an attribute for each column."""
    columns = {name: _value(x, types[name]["type"]) for name, x in sent.items() if name != "_uuid"}
    return SimpleNamespace(uuid=_atom(sent["_uuid"]), **columns)


def _value(sent: Any, kind: Any) -> Any:
    """Return a dict for a map, the value itself for a column of exactly one, or else a list."""
    if isinstance(kind, str) or not kind.keys() & {"min", "max", "value"}:
        return _atom(sent)
    if "value" in kind:
        return dict(sent[1])
    return list(map(_atom, sent[1] if isinstance(sent, list) and sent[0] == "set" else [sent]))


def _atom(sent: Any) -> Any:
    return UUID(sent[1]) if isinstance(sent, list) else sent
