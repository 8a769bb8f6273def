"""The status, statistics and get sockets of ``octavia-driver-agent``."""

import contextlib
import json
import socket
import socketserver
import struct
import threading
import time

from . import octavia_models as models
from .octavia_db import KINDS, RejectedError
from .steps import Steps

HANG = 0.6  # seconds; tests that use it make octavia-lib less patient than this
# The get socket has no way to say no: it hangs up.
_REFUSALS = {"status": {"status_code": 500, "fault_string": "The service is out of order."}}


class Message(dict):
    """What a client sent, and its process id."""

    sender = None


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        if not (size := self.rfile.readline()):
            return
        peer = self.connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        request = Message(json.loads(self.rfile.read(int(size))))
        request.sender = struct.unpack("3i", peer)[0]
        fault = self.server.steps.next()
        kind = fault and fault.kind
        if kind == "hang":
            time.sleep(HANG)
        answer = self.server.refusal if kind == "fail" else self.server.answer(request)
        if answer is None or kind == "lose":
            return
        payload = json.dumps(answer).encode()
        with contextlib.suppress(OSError):
            self.wfile.write(b"%d\n%s" % (len(payload), payload))


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN


class DriverAgentSockets:
    def __init__(self, directory, store):
        directory.mkdir(exist_ok=True)
        self._store = store
        self.database_is_down = False
        self.paths = {name: directory / f"{name}.sock" for name in ("status", "stats", "get")}
        self.messages = []
        self.rejected = []
        self.gets = []
        self.before_status = None
        self.after_get = None
        self.steps = {name: Steps() for name in self.paths}
        self._servers = []
        self.start()

    def start(self):
        answers = {"status": self._status, "stats": self._statistics, "get": self._get}
        for name, path in self.paths.items():
            path.unlink(missing_ok=True)
            server = _Server(str(path), _Handler)
            server.answer = answers[name]
            server.steps, server.refusal = self.steps[name], _REFUSALS.get(name)
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            self._servers.append(server)

    def stop(self, keep_files=False):
        """Stop serving. A driver agent that was killed leaves its socket files behind."""
        while self._servers:
            server = self._servers.pop()
            server.shutdown()
            server.server_close()
        if not keep_files:
            for path in self.paths.values():
                path.unlink(missing_ok=True)

    def records(self, since=0, sender=None):
        return [
            record
            for message in self.messages[since:]
            if sender in (None, message.sender)
            for kind in KINDS
            for record in message.get(kind, [])
        ]

    def provisioning_reports(self, thing, since=0):
        records = [record for record in self.records(since) if record["id"] == thing.id]
        return [r["provisioning_status"] for r in records if "provisioning_status" in r]

    def _status(self, message):
        if self.before_status:
            self.before_status(message)
        self.messages.append(message)
        for kind in KINDS:
            for record in message.get(kind, []):
                try:
                    if self.database_is_down:
                        raise RejectedError("Lost connection to MySQL server during query")
                    self._store.report(kind, record)
                except RejectedError as error:
                    self.rejected.append(message)
                    return {
                        "status_code": 500,
                        "fault_string": str(error),
                        "status_object": kind,
                        "status_object_id": record["id"],
                    }
        return {"status_code": 200}

    @staticmethod
    def _statistics(_message):
        return {"status_code": 200}

    def _get(self, request):
        self.gets.append(request)
        records = self._store.view()
        record = records.get(request["id"], {})
        answer = {}
        if record.get("kind") == request["object"] and record["provisioning_status"] != "DELETED":
            answer = models.whole(records, record).to_dict(recurse=True, render_unsets=True)
        if self.after_get:
            self.after_get(request)
        return answer
