"""One real ``ovsdb-server``, and the operations that tests send to it."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from tools.lib.ovsdb import COMMENT, Client, add, delete, insert, new, remove, rpc, update

from . import wait

__all__ = ["add", "delete", "insert", "new", "remove", "rpc", "update"]

SCHEMAS = Path("/usr/share/ovn")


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


class Database(Client):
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

    def back_up(self):
        command = [program("ovsdb-client"), "backup", self.remote, self._schema["name"]]
        return subprocess.run(command, check=True, capture_output=True).stdout

    def restore(self, backup, *, online=False):
        """Put a backup's file in place, or have the running server replace all its rows."""
        if online:
            command = [program("ovsdb-client"), "restore", self.remote, self._schema["name"]]
            (file := self._directory / "backup").write_bytes(backup)
            with file.open() as stream:  # it must be able to seek
                subprocess.run(command, stdin=stream, check=True)
        else:
            self.stop()
            self._file.write_bytes(backup)
            self.start()

    def _answers(self):
        try:
            return rpc(self._socket, "list_dbs")
        except OSError:
            return False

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
