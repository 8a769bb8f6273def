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
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.nbformat.rows import Check, Row, Rows
from ovn_lb_provider.network.topology import Nat
from ovn_lb_provider.ovsdb.session import Operation

BALANCERS = "Load_Balancer"
CHECKS = "Load_Balancer_Health_Check"
SWITCHES = "Logical_Switch"
ROUTERS = "Logical_Router"

_Reference = list[str]


def guard(id: str, rows: Rows, *, with_protocol: bool) -> Iterator[Operation]:
    """Yield the ``wait`` operations that fail unless the load balancer has exactly these rows.

    ``with_protocol`` says whether the ``protocol`` column is compared too.
    """
    # The auxiliary name is checked only if such a row was read. Each name costs the server a scan,
    # and a duplicate auxiliary row is harmless: the next plan deletes it.
    named: dict[str, list[dict[str, Any]]] = {id: []}
    for row in rows:
        stored = _balancer(row, [_uuid(check.uuid) for check in row.checks])
        if not with_protocol:
            del stored["protocol"]
        named.setdefault(_name(id, row), []).append(stored | {"_uuid": _uuid(row.uuid)})
    for name, expected in named.items():
        yield wait(BALANCERS, [["name", "==", name]], expected)
    for check in (check for row in rows for check in row.checks):
        yield wait(CHECKS, _where(check.uuid), [_check(check)])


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

    OVSDB itself drops checks that no row refers to, and the attachments of a deleted row.
    """
    names = (f"new{n}" for n in itertools.count())
    before = {row.uuid: row for row in old}
    for uuid in before.keys() - {row.uuid for row in new}:
        yield {"op": "delete", "table": BALANCERS, "where": _where(uuid)}
    for row in new:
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
        stored = _balancer(was, [_uuid(uuid) for uuid in old_checks]) | name
        wanted = _balancer(row, checks) | name
        reference, write = _put(BALANCERS, row.uuid, stored, wanted, names)
        yield from write
        yield from _attach(SWITCHES, was.switches, row.switches, reference)
        yield from _attach(ROUTERS, was.routers, row.routers, reference)


def centralise(nat: Nat) -> Operation:
    """Return the operation that moves a distributed floating IP to its router's gateway chassis."""
    row = {"external_mac": _set([]), "logical_port": _set([])}
    return {"op": "update", "table": "NAT", "where": _where(nat.uuid), "row": row}


def _put(
    table: str,
    uuid: str | None,
    stored: dict[str, Any] | None,
    wanted: dict[str, Any],
    names: Iterator[str],
) -> tuple[_Reference, list[Operation]]:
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
    update = {"op": "update", "table": table, "where": _where(uuid), "row": changed}
    return _uuid(uuid), [update] if changed else []


def _attach(
    table: str, old: frozenset[str], new: frozenset[str], row: _Reference
) -> Iterator[Operation]:
    """Yield the mutations that move the row from the ``old`` switches or routers to the ``new``.

    Others share the ``load_balancer`` column, so it is mutated and never assigned. For a switch or
    router that is gone, the mutation does nothing.
    """
    for name in sorted(old ^ new):
        mutation = ["load_balancer", "insert" if name in new else "delete", _set([row])]
        yield {
            "op": "mutate",
            "table": table,
            "where": [["name", "==", name]],
            "mutations": [mutation],
        }


def _name(id: str, row: Row) -> str:
    return keys.AUXILIARY_PREFIX + id if row.auxiliary else id


def _balancer(row: Row, checks: list[_Reference]) -> dict[str, Any]:
    """Return the row's columns, other than its name, in OVSDB's JSON notation."""
    return {
        "protocol": _set([row.protocol] if row.protocol else []),
        "external_ids": _map(row.external_ids),
        "vips": _map(row.vips),
        "options": _map(row.options),
        "selection_fields": _set(row.selection_fields),
        "ip_port_mappings": _map(row.ip_port_mappings),
        "health_check": _set(checks),
    }


def _check(check: Check) -> dict[str, Any]:
    return {
        "vip": check.vip,
        "options": _map(check.options),
        "external_ids": _map(check.external_ids),
    }


def _map(items: Mapping[str, str]) -> list[Any]:
    return ["map", sorted(map(list, items.items()))]


def _set(items: Iterable[Any]) -> list[Any]:
    return ["set", sorted(items)]


def _uuid(uuid: str | None) -> _Reference:
    return ["uuid", str(uuid)]


def _where(uuid: str | None) -> list[Any]:
    return [["_uuid", "==", _uuid(uuid)]]
