"""A database as three clustered servers, which the provider reaches over TLS."""

import contextlib
import json
import signal
import subprocess

from . import listening, ovsdb, wait
from .layout import at


class Server:
    def __init__(self, directory, name, host, authority):
        self._directory, self._name, self._authority = directory, name, authority
        self.file = directory / f"{name}.db"
        self.socket = directory / f"{name}.sock"
        self.control = directory / f"{name}.ctl"
        self.peer_address = f"unix:{directory}/{name}.raft"
        self._reserved = listening.reserve_port(host)
        self.remote = f"ssl:{at(host, self._reserved.getsockname()[1])}"
        self._process = None
        self.frozen = False

    def start(self):
        host, port = self.remote.removeprefix("ssl:").rsplit(":", 1)
        self._process = ovsdb.spawn(
            self._directory,
            self._name,
            "ovsdb-server",
            self.file,
            f"--remote=punix:{self.socket}",
            f"--remote=pssl:{port}:{host}",
            *self._authority.server_flags(),
        )

    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        self.frozen = False

    def freeze(self):
        """Halt the server. The kernel keeps its connections, and accepts new ones."""
        self._process.send_signal(signal.SIGSTOP)
        self.frozen = True

    def die_in_next_write(self, moment):
        """Have a leader exit "before" or "after" it hands the write to its followers."""
        ovsdb.rpc(self.control, "cluster/failure-test", f"crash-{moment}-sending-append-request")

    def role(self):
        """Return "leader" or "follower", or None while the server is not part of a quorum."""
        select = {"op": "select", "table": "Database", "where": [["model", "==", "clustered"]]}
        select["columns"] = ["connected", "leader"]
        if self.is_running() and not self.frozen:
            with contextlib.suppress(OSError):
                for row in ovsdb.rpc(self.socket, "transact", "_Server", select)[0]["rows"]:
                    if row["connected"]:
                        return "leader" if row["leader"] else "follower"
        return None

    def close(self):
        self.kill()
        self._reserved.close()


class Cluster(ovsdb.Database):
    """``remote`` gives unix sockets, for ``ovn-northd``; ``options`` is for the provider."""

    def __init__(self, directory, name, hosts):
        schema_file = ovsdb.SCHEMAS / f"ovn-{name}.ovsschema"
        self._schema = json.loads(schema_file.read_text())
        self.authority = listening.Authority(directory, name)
        self.servers = [
            Server(directory, f"{name}{number}", host, self.authority)
            for number, host in enumerate(hosts)
        ]
        self.remote = ",".join(f"unix:{server.socket}" for server in self.servers)
        self.options = self.authority.options(name) | {
            f"ovn_{name}_connection": ",".join(server.remote for server in self.servers)
        }
        self._create(schema_file)

    def backup(self):
        file = self.servers[0].file.with_suffix(".backup")
        leader = self.leader()
        leader.kill()
        file.unlink(missing_ok=True)
        _tool("cluster-to-standalone", file, leader.file)
        self.start()
        return file

    def rebuild(self, backup):
        for server in self.servers:
            server.kill()
            server.file.unlink()
        self._create(backup)
        self.start()

    def _create(self, contents):
        first, *others = self.servers
        _tool("create-cluster", first.file, contents, first.peer_address)
        for other in others:
            join = self._schema["name"], other.peer_address, first.peer_address
            _tool("join-cluster", other.file, *join)

    def start(self):
        """Bring back whichever servers are down or frozen, and wait until all take part."""
        for server in self.servers:
            if server.frozen:
                server.kill()
            if not server.is_running():
                server.start()
            wait.until(server.control.exists)
        wait.until(lambda: all(server.role() for server in self.servers))

    def stop(self):
        for server in self.servers:
            server.close()

    def leader(self):
        return wait.until(lambda: [s for s in self.servers if s.role() == "leader"])[0]

    @property
    def _socket(self):
        return self.leader().socket

    def compact(self):
        """Do nothing: a leader that compacts resigns."""


def _tool(*arguments):
    subprocess.run([ovsdb.program("ovsdb-tool"), *arguments], check=True)
