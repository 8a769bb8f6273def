"""Connecting to a database's servers, and fetching its schema without the risk of hanging.

A *remote* is a server's address: ``tcp:HOST:PORT``, ``ssl:HOST:PORT`` or ``unix:FILE``.

The ovs library's own way to connect is not used. It resolves no names without unbound, has one set
of certificates for the whole process, and gives a handshake no longer than its back-off.
"""

import errno
import os
import random
import socket
import ssl
import threading
from concurrent import futures
from typing import Any

from ovs import jsonrpc, poller, socket_util, stream

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.ovsdb.reader import Reader
from ovn_lb_provider.settings import Database, Tls

_SCHEMA_TIMEOUT = 3
_TCP_TIMEOUT = 4  # the kernel would try for two minutes, ever more rarely
_POLL_MS = 5


class Dialer:
    """Opens connections on background threads, one attempt at a time for each remote.

    If the caller moves on to another server, the attempt goes on, and its result is kept for that
    remote's next turn.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._attempts: dict[str, futures.Future[Any]] = {}
        self.failures: dict[str, str] = {}  # why each remote's last attempt failed

    def dial(self, remote: str) -> "futures.Future[Any]":
        """Start to connect, unless an attempt is running or has succeeded. Returns its future."""
        attempt = self._attempts.get(remote)
        if not attempt or (attempt.done() and attempt.exception()):
            attempt = self._attempts[remote] = futures.Future()
            threading.Thread(
                target=self._connect, args=(remote, attempt), name="ovn-dial", daemon=True
            ).start()
        return attempt

    def take(self, remote: str, timeout: float) -> Any:
        """Return the stream that ``dial`` opened, or None if it is not open within ``timeout``.

        Raises ``OSError`` if the attempt failed. The caller now owns the stream.
        """
        if not futures.wait([self._attempts[remote]], timeout).done:
            return None
        return self._attempts.pop(remote).result()

    def hang_up(self) -> None:
        """Close every stream that nobody has taken, as soon as its attempt ends."""
        while self._attempts:
            self._attempts.popitem()[1].add_done_callback(
                lambda attempt: attempt.exception() or attempt.result().close()
            )

    def _connect(self, remote: str, attempt: "futures.Future[Any]") -> None:
        try:
            opened = _open(remote, self._database)
        except Exception as error:
            self.failures[remote] = _explain(error)
            attempt.set_exception(OSError(self.failures[remote]))
        else:
            self.failures.pop(remote, None)
            attempt.set_result(opened)


class Dialling:
    """Presents a ``Dialer``'s attempt to the ovs library as a stream that is still connecting."""

    def __init__(self, dialer: Dialer, remote: str) -> None:
        self._dialer, self.name = dialer, remote
        self._attempt = dialer.dial(remote)
        self.opened: Any = None

    def connect(self) -> int:
        """Return 0 once ``opened`` is set, EAGAIN while connecting, or ENOTCONN after a failure."""
        try:
            self.opened = self._dialer.take(self.name, 0)
        except OSError:
            return errno.ENOTCONN
        return 0 if self.opened else errno.EAGAIN

    def connect_wait(self, waiter: Any) -> None:
        """Have the poller wake soon. It must poll, since it has no socket to wait on yet."""
        waiter.timer_wait(0 if self._attempt.done() else _POLL_MS)

    def run(self) -> None:
        pass

    def run_wait(self, waiter: Any) -> None:
        pass

    def close(self) -> None:
        """Does nothing: the attempt stays with the dialer, for the remote's next turn."""


def _open(remote: str, database: Database) -> Any:
    """Connect to the remote, blocking through any TLS handshake, and return an ovs stream."""
    method, _, address = remote.partition(":")
    if method == "unix":
        error, opened = stream.Stream.open_block(stream.Stream.open(remote), _TCP_TIMEOUT * 1000)
        if error:
            raise OSError(_describe(error))
        return opened
    host, _, port = address.rpartition(":")
    context = _context(database.tls) if method == "ssl" and database.tls else None
    sock = _connect_tcp(host.strip("[]"), int(port))
    if context:
        sock.settimeout(database.timeout)
        sock = context.wrap_socket(sock)
    sock.setblocking(False)
    return (stream.SSLStream if context else stream.TCPStream)(sock, remote, 0)


def _connect_tcp(host: str, port: int) -> socket.socket:
    """Return a TCP socket connected to one of the host's addresses, or raise the last failure.

    The addresses are tried in random order: a name may stand for a whole cluster, of which only the
    leader will do.
    """
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for *_, address in random.sample(found, len(found)):
        try:
            sock = socket.create_connection((str(address[0]), port), _TCP_TIMEOUT)
        except OSError as error:
            failure = error
        else:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            socket_util.set_dscp(sock, sock.family, stream.Stream.DSCP_DEFAULT)
            return sock
    raise failure


def _context(tls: Tls) -> ssl.SSLContext:
    """Return a TLS context. The files are read each time, since certificates are renewed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # as in all of OVN, whose certificates name no host
    context.load_verify_locations(tls.ca_cert)
    context.load_cert_chain(tls.certificate, tls.private_key)
    return context


def fetch_schema(database: Database, dialer: Dialer, schema_name: str) -> dict[str, Any]:
    """Return the schema from the first server that answers, or raise ``Outage`` if none does.

    ovsdbapp's own fetch waits for ever on a server that hangs.
    """
    failures = []
    for remote in database.remotes:
        try:
            dialer.dial(remote)
            if not (opened := dialer.take(remote, _SCHEMA_TIMEOUT)):
                raise OSError("no answer")
            return _fetch_schema(Reader(opened), schema_name)
        except OSError as error:
            failures.append(f"{remote}: {error}")
    raise Outage("; ".join(failures))


def _fetch_schema(rpc: Reader, schema_name: str) -> dict[str, Any]:
    """Return the schema from this connection, and close it. Raises ``OSError`` on any failure."""
    deadline = Deadline(_SCHEMA_TIMEOUT)
    try:
        rpc.send(jsonrpc.Message.create_request("get_schema", [schema_name]))
        while deadline.left:
            rpc.run()
            error, reply = rpc.recv()
            if error == errno.EAGAIN:
                waiter = poller.Poller()
                rpc.wait(waiter)
                rpc.recv_wait(waiter)
                waiter.timer_wait(int(deadline.left * 1000))
                waiter.block()
            elif error:
                raise OSError(_describe(error))
            elif reply.error:
                raise OSError(f"does not serve {schema_name}")
            elif reply.result:
                return dict(reply.result)
        raise OSError("no answer")
    finally:
        rpc.close()


def _explain(error: Exception) -> str:
    """Return a short text for an exception that was raised while connecting."""
    text = getattr(error, "strerror", None) or str(error)
    return f"cannot resolve the name: {text}" if isinstance(error, socket.gaierror) else text


def _describe(error: int | None) -> str:
    """Return the text of an ovs error code, which is an errno or else means end of file."""
    return os.strerror(error) if error and error > 0 else "connection closed"
