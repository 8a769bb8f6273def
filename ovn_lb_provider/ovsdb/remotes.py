"""Reaching a database's servers: TLS, and a schema fetch that cannot hang."""

import errno
import functools
import itertools
import os
import threading
from typing import Any

from ovs import jsonrpc, poller, stream

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.options import Database, Tls
from ovn_lb_provider.ovsdb.reader import Reader

_SCHEMA_TIMEOUT = 3
_tls_lock = threading.Lock()
_tls_numbers = itertools.count(1)


def names(database: Database) -> list[str]:
    """The remotes as the ovs library is to be given them."""
    method = _tls_method(database.tls) if database.tls else "ssl"
    return [method + r.removeprefix("ssl") if r.startswith("ssl:") else r for r in database.remotes]


@functools.cache
def _tls_method(tls: Tls) -> str:
    """A stream method with its own certificates: those of ``ssl:`` are process-wide."""
    files = {
        "private_key": tls.private_key,
        "certificate": tls.certificate,
        "ca_cert": tls.ca_cert,
    }

    class TlsStream(stream.SSLStream):  # type: ignore[misc]
        @staticmethod
        def _open(suffix: str, dscp: int) -> Any:
            with _tls_lock:
                theirs = {name: getattr(stream.Stream, f"_SSL_{name}_file") for name in files}
                try:
                    _set_files(files)
                    return stream.SSLStream._open(suffix, dscp)
                except OSError as error:  # such as a certificate in the middle of being renewed
                    return error.errno or errno.EPROTO, None
                finally:
                    _set_files(theirs)

    method = f"ssl{next(_tls_numbers)}"
    stream.Stream.register_method(method, TlsStream)
    return method


def _set_files(files: dict[str, str]) -> None:
    for name, path in files.items():
        getattr(stream.Stream, f"ssl_set_{name}_file")(path)


def fetch_schema(database: Database, schema_name: str) -> dict[str, Any]:
    """From the first server that answers. ovsdbapp's own fetch waits for ever on a silent one."""
    failures = []
    for remote, name in zip(database.remotes, names(database), strict=True):
        try:
            return _fetch_schema(name, schema_name)
        except (OSError, ValueError) as error:
            failures.append(f"{remote}: {error}")
    raise Outage("; ".join(failures))


def _fetch_schema(remote: str, schema_name: str) -> dict[str, Any]:
    deadline = Deadline(_SCHEMA_TIMEOUT)
    error, opened = stream.Stream.open_block(stream.Stream.open(remote), _SCHEMA_TIMEOUT * 1000)
    if error or not opened:
        raise OSError(_describe(error))
    rpc = Reader(opened)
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


def _describe(error: int | None) -> str:
    return os.strerror(error) if error and error > 0 else "connection closed"
