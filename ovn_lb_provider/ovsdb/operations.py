"""Building the OVSDB operations that turn a load balancer's old rows into its new ones.

* row: a ``Load_Balancer``. It is named by the load balancer's id, and there may be several.
* auxiliary row: a row that serves no client. Its name has a prefix.
* check: a ``Load_Balancer_Health_Check``.
* guard: the ``wait`` operations that start a transaction, and fail it unless all rows and checks
  are still as they were read.

The guard also fails if another writer has added a row with the same name. The IDL's ``verify``
cannot do this: it covers neither untouched rows nor absent ones.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.nbformat.rows import Check, Row, Rows
from ovn_lb_provider.network.topology import Nat
from ovn_lb_provider.ovsdb.session import Operation

BALANCERS = "Load_Balancer"
CHECKS = "Load_Balancer_Health_Check"
SWITCHES = "Logical_Switch"
ROUTERS = "Logical_Router"

Reference = list[str]


def guard(id: str, rows: Rows, *, with_protocol: bool) -> Iterator[Operation]:
    """Yield the ``wait`` operations that fail unless the load balancer has exactly these rows.

    ``with_protocol`` says whether the ``protocol`` column is compared too.
    """
    # The auxiliary name is checked only if such a row was read. Each name costs the server a scan,
    # and a duplicate auxiliary row is harmless: the next plan deletes it.
    by_name: dict[str, list[dict[str, Any]]] = {id: []}
    for row in rows:
        stored = _balancer(row, [to_uuid(check.uuid) for check in row.checks])
        if not with_protocol:
            del stored["protocol"]
        by_name.setdefault(_name(id, row), []).append(stored | {"_uuid": to_uuid(row.uuid)})
    for name, expected in by_name.items():
        yield wait(BALANCERS, named(name), expected)
    for check in (check for row in rows for check in row.checks):
        yield wait(CHECKS, with_uuid(check.uuid), [_check(check)])


def wait(table: str, where: list[Any], rows: list[dict[str, Any]]) -> Operation:
    """Return an operation that fails the transaction unless ``where`` selects exactly ``rows``.

    Only the columns that ``rows`` have are compared. With no ``rows``, it requires that nothing
    matches.
    """
    columns = list(rows[0]) if rows else ["_uuid"]
    return {
        "op": "wait",
        "table": table,
        "where": where,
        "columns": columns,
        "until": "==",
        "rows": rows,
        "timeout": 0,
    }


def writes(id: str, old: Rows, new: Rows) -> Iterator[Operation]:
    """Yield the operations that turn the ``old`` rows, checks and attachments into the ``new``.

    OVSDB itself drops checks that no row refers to. It should also detach a deleted row, but 3.1
    may fail to if the transaction changes the same switch or router in another way.
    """
    names = (f"check{n}" for n in itertools.count())
    before = {row.uuid: row for row in old}
    for uuid in before.keys() - {row.uuid for row in new}:
        yield from attach(SWITCHES, before[uuid].switches, set(), to_uuid(uuid))
        yield from attach(ROUTERS, before[uuid].routers, set(), to_uuid(uuid))
        yield {"op": "delete", "table": BALANCERS, "where": with_uuid(uuid)}
    for position, row in enumerate(new):
        was = before.get(row.uuid, Row())
        old_checks = {check.uuid: _check(check) for check in was.checks}
        checks = []
        for check in row.checks:
            reference, write = _put(
                CHECKS, check.uuid, old_checks.get(check.uuid), _check(check), names
            )
            checks.append(reference)
            yield from write
        name = {"name": _name(id, row)}
        stored = _balancer(was, [to_uuid(uuid) for uuid in old_checks]) | name
        wanted = _balancer(row, checks) | name
        reference, write = _put(BALANCERS, row.uuid, stored, wanted, iter([_new_row(position)]))
        yield from write
        yield from attach(SWITCHES, was.switches, row.switches, reference)
        yield from attach(ROUTERS, was.routers, row.routers, reference)


def references(new: Rows) -> list[Reference]:
    """Return how other operations in the transaction of ``writes`` can refer to each row."""
    return [to_uuid(x.uuid) if x.uuid else ["named-uuid", _new_row(n)] for n, x in enumerate(new)]


def _new_row(position: int) -> str:
    return f"row{position}"


def centralise(nat: Nat) -> Operation:
    """Return the operation that moves a distributed floating IP to its router's gateway chassis."""
    row = {"external_mac": to_set([]), "logical_port": to_set([])}
    return {"op": "update", "table": "NAT", "where": with_uuid(nat.uuid), "row": row}


def _put(
    table: str,
    uuid: str | None,
    stored: dict[str, Any] | None,
    wanted: dict[str, Any],
    names: Iterator[str],
) -> tuple[Reference, list[Operation]]:
    """Return a reference to the row, and the operations that make it as ``wanted``.

    That is an insert for a new row, an update of the changed columns, or nothing. An insert takes
    its temporary name from ``names``.
    """
    if uuid is None or stored is None:
        name = next(names)
        return ["named-uuid", name], [
            {"op": "insert", "table": table, "row": wanted, "uuid-name": name}
        ]
    changed = {column: value for column, value in wanted.items() if value != stored[column]}
    update = {"op": "update", "table": table, "where": with_uuid(uuid), "row": changed}
    return to_uuid(uuid), [update] if changed else []


def attach(
    table: str, old: Set[str], new: Set[str], row: Reference, column: str = "load_balancer"
) -> Iterator[Operation]:
    """Yield the mutations that move the row from the ``old`` switches or routers to the ``new``.

    Others share the column, so it is mutated and never assigned. For a switch or
    router that is gone, the mutation does nothing.
    """
    for name in sorted(old ^ new):
        yield mutate(table, named(name), column, "insert" if name in new else "delete", [row])


def mutate(table: str, where: list[Any], column: str, how: str, rows: list[Reference]) -> Operation:
    """Return the operation that does an "insert" or a "delete" of references in a column."""
    mutations = [[column, how, to_set(rows)]]
    return {"op": "mutate", "table": table, "where": where, "mutations": mutations}


def set_external_ids(
    table: str, where: list[Any], put: Mapping[str, str], drop: Iterable[str]
) -> Operation:
    """Return the operation that sets and drops some keys of ``external_ids``, and no others."""
    mutations = [
        ["external_ids", "delete", to_set({*put, *drop})],
        ["external_ids", "insert", to_map(put)],
    ]
    return {"op": "mutate", "table": table, "where": where, "mutations": mutations}


def named(name: str) -> list[Any]:
    return [["name", "==", name]]


def _name(id: str, row: Row) -> str:
    return keys.AUXILIARY_PREFIX + id if row.auxiliary else id


def _balancer(row: Row, checks: list[Reference]) -> dict[str, Any]:
    """Return the row's columns, other than its name, in OVSDB's JSON notation."""
    return {
        "protocol": to_set([row.protocol] if row.protocol else []),
        "external_ids": to_map(row.external_ids),
        "vips": to_map(row.vips),
        "options": to_map(row.options),
        "selection_fields": to_set(row.selection_fields),
        "ip_port_mappings": to_map(row.ip_port_mappings),
        "health_check": to_set(checks),
    }


def _check(check: Check) -> dict[str, Any]:
    return {
        "vip": check.vip,
        "options": to_map(check.options),
        "external_ids": to_map(check.external_ids),
    }


def to_map(items: Mapping[str, str]) -> list[Any]:
    return ["map", sorted(map(list, items.items()))]


def to_set(items: Iterable[Any]) -> list[Any]:
    return ["set", sorted(items)]


def to_uuid(uuid: object) -> Reference:
    return ["uuid", str(uuid)]


def with_uuid(uuid: object) -> list[Any]:
    """The condition for one row, which a server finds without a scan."""
    return [["_uuid", "==", to_uuid(uuid)]]
