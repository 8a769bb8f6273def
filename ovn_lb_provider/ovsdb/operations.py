"""The difference between two sets of rows, as one guarded OVSDB transaction.

The guard comes first and compares every row of the load balancer's name, and every check, with
what was read. It so fails on any change by another writer, a twin row included. The IDL's
``verify`` cannot do this: it covers neither untouched rows nor absent ones.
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
    # A twin annex is harmless, and goes with the next plan, so its absence is not worth a scan.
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
    """OVSDB itself drops unreferenced checks, and the attachments of a deleted row."""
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
    row = {"external_mac": _set([]), "logical_port": _set([])}
    return {"op": "update", "table": "NAT", "where": _where(nat.uuid), "row": row}


def _put(
    table: str,
    uuid: str | None,
    stored: dict[str, Any] | None,
    wanted: dict[str, Any],
    names: Iterator[str],
) -> tuple[_Reference, list[Operation]]:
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
    """Others share the column, so it is never assigned. A name that has gone matches nothing."""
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
