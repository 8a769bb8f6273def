"""One real ``ovsdb-server``, and a client that shares no code with the provider's."""

import json
import os
import re
import shutil
import socket
import subprocess
import uuid
from pathlib import Path
from types import SimpleNamespace

from . import wait

SCHEMAS = Path("/usr/share/ovn")
COMMENT = "test harness"


def program(name):
    path = shutil.which(name, path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    assert path, f"{name} is not installed: the functional tests need Debian's ovn-central"
    return path


def spawn(directory, name, *command):
    """Start an OVS daemon that keeps all its files in ``directory``."""
    places = {f"{a}_{b}DIR": str(directory) for a in ("OVS", "OVN") for b in ("RUN", "LOG", "DB")}
    return subprocess.Popen(
        [
            program(command[0]),
            "-vconsole:off",
            "-vsyslog:off",
            *command[1:],
            f"--unixctl={directory}/{name}.ctl",
            f"--log-file={directory}/{name}.log",
        ],
        env=os.environ | places,
    )


def rpc(path, method, *params):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(wait.PATIENCE)
        sock.connect(str(path))
        sock.sendall(json.dumps({"method": method, "params": params, "id": 0}).encode())
        data = b""
        while chunk := sock.recv(1 << 20):
            data += chunk
            try:
                reply, _ = json.JSONDecoder().raw_decode(data.decode())
            except ValueError:
                continue
            assert not reply.get("error"), reply
            return reply["result"]
    raise ConnectionError(f"{path} closed the connection")


def encode(value):
    if isinstance(value, uuid.UUID):
        return ["uuid", str(value)]
    if isinstance(value, dict):
        return ["map", [[key, item] for key, item in value.items()]]
    if isinstance(value, list):
        return ["set", [encode(item) for item in value]]
    return value


def _decode(value, column_type):
    """Give a dict for a map, a list for a set, and a value or None for the rest."""
    kind, content = value if isinstance(value, list) else (None, value)
    if kind == "map":
        return dict(content)
    atoms = content if kind == "set" else [value]
    items = [uuid.UUID(atom[1]) if isinstance(atom, list) else atom for atom in atoms]
    if isinstance(column_type, dict) and column_type.get("max", 1) != 1:
        return items
    return items[0] if items else None


def _where(conditions):
    return [
        [column, "includes" if isinstance(value, dict) else "==", encode(value)]
        for column, value in conditions.items()
    ]


def new(name):
    """Refer to the row that ``insert(..., name)`` makes in the same transaction."""
    return ("named-uuid", name)


def insert(table, row, name="row"):
    columns = {column: encode(value) for column, value in row.items()}
    return {"op": "insert", "table": table, "row": columns, "uuid-name": name}


def update(table, row, **where):
    columns = {column: encode(value) for column, value in row.items()}
    return {"op": "update", "table": table, "row": columns, "where": _where(where)}


def add(table, column, values, **where):
    mutations = [[column, "insert", encode(values)]]
    return {"op": "mutate", "table": table, "mutations": mutations, "where": _where(where)}


def remove(table, column, values, **where):
    mutations = [[column, "delete", encode(values)]]
    return {"op": "mutate", "table": table, "mutations": mutations, "where": _where(where)}


def delete(table, **where):
    return {"op": "delete", "table": table, "where": _where(where)}


class Database:
    def __init__(self, directory, name, edit_schema=None):
        self._directory, self._name = directory, name
        self._file = directory / f"{name}.db"
        self._socket = directory / f"{name}.sock"
        self._control = directory / f"{name}.ctl"
        self.remote = f"unix:{self._socket}"
        self._schema = json.loads((SCHEMAS / f"ovn-{name}.ovsschema").read_text())
        if edit_schema:
            edit_schema(self._schema["tables"])
        schema_file = directory / f"{name}.ovsschema"
        schema_file.write_text(json.dumps(self._schema))
        subprocess.run([program("ovsdb-tool"), "create", self._file, schema_file], check=True)
        self.start()

    def start(self, *flags):
        command = "ovsdb-server", self._file, f"--remote=p{self.remote}", *flags
        self._process = spawn(self._directory, self._name, *command)
        wait.until(self._answers)

    def restart_with_tls(self, key, certificate):
        """Also serve clients that hold this self-signed certificate, and return their remote."""
        self.stop()
        files = f"--private-key={key}", f"--certificate={certificate}", f"--ca-cert={certificate}"
        self.start("--remote=pssl:0:127.0.0.1", *files)
        log = self._directory / f"{self._name}.log"
        port = wait.until(lambda: re.search(r"listening on port (\d+)", log.read_text()))[1]
        return f"ssl:127.0.0.1:{port}"

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def _answers(self):
        try:
            return rpc(self._socket, "list_dbs")
        except OSError:
            return False

    def transact(self, *operations):
        comment = {"op": "comment", "comment": COMMENT}
        results = rpc(self._socket, "transact", self._schema["name"], *operations, comment)
        assert not any(result and "error" in result for result in results), results
        return results

    def find(self, table, **where):
        """Return the matching rows; a dict matches a map that contains it."""
        result = self.transact({"op": "select", "table": table, "where": _where(where)})[0]
        columns = self._schema["tables"][table]["columns"]
        return [
            SimpleNamespace(
                uuid=uuid.UUID(row["_uuid"][1]),
                **{name: _decode(row[name], column["type"]) for name, column in columns.items()},
            )
            for row in result["rows"]
        ]

    def one(self, table, **where):
        rows = self.find(table, **where)
        assert len(rows) == 1, f"{len(rows)} rows of {table} match {where}"
        return rows[0]

    def compact(self):
        """Empty the log now, so that the server does not do it in the middle of a count."""
        rpc(self._control, "ovsdb-server/compact")

    def provider_writes(self):
        """Return the transactions in the database log that only the provider can have made."""
        lines = self._file.read_text().splitlines(keepends=True)
        records = [json.loads(x) for x in lines if x.startswith("{") and x.endswith("\n")]
        others = (COMMENT, "ovn-northd", "compacting")
        return [r for r in records[1:] if not r.get("_comment", "").startswith(others)]

    def lock_is_held(self, name):
        return not rpc(self._socket, "lock", name)["locked"]

    def sessions(self):
        usage = dict(item.split(":") for item in rpc(self._control, "memory/show").split())
        return int(usage.get("sessions", 0))
