"""What a database needs to listen on the network: a port, and certificates."""

import contextlib
import socket
import subprocess

from . import ovsdb, wait
from .layout import at, bracketed


def reserve_port(host):
    """Return a socket that refuses connections, and keeps its port for an ``ovsdb-server``."""
    sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind((host, 0))
    return sock


@contextlib.contextmanager
def over_tcp(database, host="127.0.0.1"):
    """Have a database listen on a port as well, and yield the remote."""
    with reserve_port(host) as reserved:
        port = reserved.getsockname()[1]
        passive = f"ptcp:{port}:{bracketed(host)}"
        ovsdb.rpc(database._control, "ovsdb-server/add-remote", passive)
        try:
            wait.until(lambda: _accepts(host, port))
            yield f"tcp:{at(host, port)}"
        finally:
            ovsdb.rpc(database._control, "ovsdb-server/remove-remote", passive)


def _accepts(host, port):
    with contextlib.suppress(ConnectionRefusedError), socket.create_connection((host, port)):
        return True
    return False


class Authority:
    """A CA of its own, with a certificate for the servers and one for the provider."""

    def __init__(self, directory, name):
        self._prefix = directory / name
        ca_key, self.ca_cert = self._issue("ca")
        signed = ["-CA", self.ca_cert, "-CAkey", ca_key, "-addext", "basicConstraints=CA:FALSE"]
        self._server = self._issue("server", *signed)
        self._client = self._issue("client", *signed)

    def _issue(self, role, *extra):
        key, certificate = f"{self._prefix}-{role}.key", f"{self._prefix}-{role}.pem"
        request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        subject = ["-subj", f"/CN={self._prefix.name}-{role}"]
        files = ["-keyout", key, "-out", certificate]
        command = [ovsdb.program("openssl"), *request.split(), *subject, *files, *extra]
        subprocess.run(command, check=True, capture_output=True)
        return key, certificate

    def server_flags(self):
        key, certificate = self._server
        return f"--private-key={key}", f"--certificate={certificate}", f"--ca-cert={self.ca_cert}"

    def options(self, database):
        """Return the ``[ovn]`` options that use these files for "nb" or "sb"."""
        key, certificate = self._client
        files = {"private_key": key, "certificate": certificate, "ca_cert": self.ca_cert}
        return {f"ovn_{database}_{suffix}": path for suffix, path in files.items()}
