"""An OVSDB client for the tools and the tests. It shares no code with the provider's."""

import json
import socket
import uuid
from pathlib import Path
from types import SimpleNamespace
from typing import Any

Json = dict[str, Any]
Address = Path | str | tuple[str, int]  # a unix socket, or a host and a port

COMMENT = "test harness"
_TIMEOUT = 30


class Refused(AssertionError):
    """The server answered with an error."""


def rpc(address: Address, method: str, *params: object) -> Any:
    is_tcp = isinstance(address, tuple)
    with socket.socket(socket.AF_INET if is_tcp else socket.AF_UNIX) as sock:
        sock.settimeout(_TIMEOUT)
        sock.connect(address if is_tcp else str(address))
        sock.sendall(json.dumps({"method": method, "params": params, "id": 0}).encode())
        data = b""
        while chunk := sock.recv(1 << 20):
            data += chunk
            try:
                reply, _ = json.JSONDecoder().raw_decode(data.decode())
            except ValueError:
                continue
            if reply.get("error"):
                raise Refused(f"{method}: {reply['error']}")
            return reply["result"]
    raise ConnectionError(f"{address} closed the connection")


def encode(value: Any) -> Any:
    if isinstance(value, uuid.UUID):
        return ["uuid", str(value)]
    if isinstance(value, dict):
        return ["map", [[key, item] for key, item in value.items()]]
    if isinstance(value, list):
        return ["set", [encode(item) for item in value]]
    return value


def new(name: str) -> tuple[str, str]:
    """Refer to the row that ``insert(..., name)`` makes in the same transaction."""
    return ("named-uuid", name)


def insert(table: str, row: Json, name: str = "row") -> Json:
    columns = {column: encode(value) for column, value in row.items()}
    return {"op": "insert", "table": table, "row": columns, "uuid-name": name}


def update(table: str, row: Json, **where: object) -> Json:
    columns = {column: encode(value) for column, value in row.items()}
    return {"op": "update", "table": table, "row": columns, "where": _where(where)}


def add(table: str, column: str, values: object, **where: object) -> Json:
    mutations = [[column, "insert", encode(values)]]
    return {"op": "mutate", "table": table, "mutations": mutations, "where": _where(where)}


def remove(table: str, column: str, values: object, **where: object) -> Json:
    mutations = [[column, "delete", encode(values)]]
    return {"op": "mutate", "table": table, "mutations": mutations, "where": _where(where)}


def delete(table: str, **where: object) -> Json:
    return {"op": "delete", "table": table, "where": _where(where)}


class Client:
    """One database. In a condition, a dict matches a map that contains it."""

    _socket: Address
    _schema: Json

    def transact(self, *operations: Json) -> list[Json]:
        name, comment = self._schema["name"], {"op": "comment", "comment": COMMENT}
        results: list[Json] = rpc(self._socket, "transact", name, *operations, comment)
        if any(result and "error" in result for result in results):
            raise Refused(f"{name} refused {operations}: {results}")
        return results[: len(operations)]

    def rows(self, table: str, **where: object) -> list[Json]:
        """Rows as JSON, with `_uuid` and `_version`. Sets, optional values too, are lists."""
        (result,) = self.transact({"op": "select", "table": table, "where": _where(where)})
        return self._decoded(table, result)

    def _decoded(self, table: str, result: Json) -> list[Json]:
        types = self._types(table)
        return [
            {name: _decode(value, types.get(name, {})) for name, value in row.items()}
            for row in result["rows"]
        ]

    def find(self, table: str, **where: object) -> list[SimpleNamespace]:
        """Rows as objects that can be written back: with UUIDs, and None for no value."""
        return self._objects(table, self.rows(table, **where))

    def find_in(self, *tables: str) -> dict[str, list[SimpleNamespace]]:
        """As `find`, all rows of several tables at one moment."""
        results = self.transact(*({"op": "select", "table": x, "where": []} for x in tables))
        found = zip(tables, results, strict=True)
        return {table: self._objects(table, self._decoded(table, each)) for table, each in found}

    def _objects(self, table: str, rows: list[Json]) -> list[SimpleNamespace]:
        types = self._types(table)
        return [
            SimpleNamespace(
                uuid=uuid.UUID(row["_uuid"]),
                **{name: _typed(row[name], each) for name, each in types.items()},
            )
            for row in rows
        ]

    def one(self, table: str, **where: object) -> SimpleNamespace:
        rows = self.find(table, **where)
        assert len(rows) == 1, f"{len(rows)} rows of {table} match {where}"
        return rows[0]

    def _types(self, table: str) -> dict[str, Json]:
        columns = self._schema["tables"][table]["columns"]
        return {name: _spelled_out(column["type"], "key") for name, column in columns.items()}


def _spelled_out(schema: str | Json, field: str) -> Json:
    """A schema may give a bare name for an object with one field."""
    return schema if isinstance(schema, dict) else {field: schema}


def _where(conditions: Json) -> list[Any]:
    return [
        [column, "includes" if isinstance(value, dict) else "==", encode(value)]
        for column, value in conditions.items()
    ]


def _decode(value: Any, column_type: Json) -> Any:
    kind, content = value if isinstance(value, list) else (None, value)
    if kind == "map":
        return {_decode(key, {}): _decode(item, {}) for key, item in content}
    if kind == "set":
        return sorted(_decode(item, {}) for item in content)
    # The protocol sends a set of one as a bare value.
    is_set = (column_type.get("min", 1), column_type.get("max", 1)) != (1, 1)
    return [content] if is_set else content


def _typed(value: Any, column_type: Json) -> Any:
    if isinstance(value, dict):
        return value
    items = value if isinstance(value, list) else [value]
    if _spelled_out(column_type["key"], "type")["type"] == "uuid":
        items = [uuid.UUID(item) for item in items]
    return items if column_type.get("max", 1) != 1 else next(iter(items), None)
