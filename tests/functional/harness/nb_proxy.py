"""A unix socket in front of an ``ovsdb-server``, which spoils transactions on demand."""

import contextlib
import json
import socket
import socketserver
import struct
import threading

from . import wait
from .steps import Steps

_WRITES = {"insert", "update", "mutate", "delete"}


def _messages(sock):
    pending, decoder = b"", json.JSONDecoder()
    with contextlib.suppress(OSError):
        while chunk := sock.recv(1 << 20):
            pending += chunk
            with contextlib.suppress(ValueError):
                while pending:
                    text = pending.decode().lstrip()
                    message, end = decoder.raw_decode(text)
                    pending = text[end:].encode()
                    yield message


def _is_step(operations):
    """A worker's many selects of the topology fail alike, so those of NAT rows stand for all."""
    selected = {each["table"] for each in operations if each["op"] == "select"}
    return selected <= {"Load_Balancer", "NAT", "Logical_Switch_Port"}


class _Session(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, self._lost, self._sending = self.server, set(), threading.Lock()
        peer = self.request.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        proxy.clients.add(struct.unpack("3i", peer)[0])
        with socket.socket(socket.AF_UNIX) as database:
            database.connect(proxy.target)
            answers = threading.Thread(target=self._answer, args=(database,), daemon=True)
            answers.start()
            for message in _messages(self.request):
                if message.get("method") != "transact" or self._lets_through(message):
                    self._send(database, message)
            database.shutdown(socket.SHUT_RDWR)
            answers.join()

    def _lets_through(self, message):
        if self.server.before_write and _WRITES & {each["op"] for each in message["params"][1:]}:
            self.server.before_write()
        fault = _is_step(message["params"][1:]) and self.server.steps.next()
        kind = fault and fault.kind
        if kind == "fail":
            result = [{"error": "resources exhausted", "details": "The server is out of order."}]
            self._send(self.request, {"id": message["id"], "result": result, "error": None})
        elif kind == "hang":
            fault.over.wait(wait.PATIENCE)
        elif kind == "lose":
            self._lost.add(message["id"])
        return kind != "fail"

    def _answer(self, database):
        for message in _messages(database):
            if "result" in message and message["id"] in self._lost:
                break
            self.server.received += len(json.dumps(message))
            self._send(self.request, message)
        with contextlib.suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)

    def _send(self, sock, message):
        lock = self._sending if sock is self.request else contextlib.nullcontext()
        with lock, contextlib.suppress(OSError):
            sock.sendall(json.dumps(message).encode())


class NbProxy(socketserver.ThreadingUnixStreamServer):
    """``clients`` are the ids of the processes that connected, and ``received`` their bytes."""

    daemon_threads = True

    def __init__(self, cloud):
        path = cloud.directory / "proxy.sock"
        super().__init__(str(path), _Session)
        self.remote = f"unix:{path}"
        self.target = cloud.ovn.nb.remote.removeprefix("unix:")
        self.clients = set()
        self.received = 0
        self.steps = Steps()
        self.before_write = None

    @contextlib.contextmanager
    def serving(self):
        """Outside this block, connections are accepted and never answered."""
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        try:
            yield self
        finally:
            self.shutdown()


@contextlib.contextmanager
def nb_proxy(cloud):
    with NbProxy(cloud) as proxy, proxy.serving():
        yield proxy
