"""A real uWSGI that hosts ``uwsgi_app``, and a driver that calls it."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

from . import octavia_session, wait

PROCESSES, THREADS = 2, 4


class Uwsgi:
    def __init__(self, conf, *flags):
        self._socket = conf.with_suffix(".sock")
        self._logs = conf.with_suffix(".out"), conf.with_suffix(".log")
        command = [
            Path(sys.executable).with_name("uwsgi"),
            *("--master", "--need-app", "--die-on-term", "--thunder-lock", "--disable-logging"),
            *(f"--processes={PROCESSES}", f"--threads={THREADS}", f"--virtualenv={sys.prefix}"),
            *(f"--http-socket={self._socket}", f"--module={__package__}.uwsgi_app", *flags),
        ]
        with self._logs[0].open("a") as out:
            self._master = subprocess.Popen(
                command,
                env=os.environ | {"OCTAVIA_CONF": str(conf)},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                start_new_session=True,
            )
        self.pid = self._master.pid

    def log(self):
        return "".join(path.read_text() for path in self._logs if path.exists())

    def call(self, method, *arguments):
        body = pickle.dumps((method, arguments))
        with socket.socket(socket.AF_UNIX) as sock:
            sock.settimeout(wait.PATIENCE)
            wait.until(lambda: sock.connect_ex(str(self._socket)) == 0)
            sock.sendall(b"POST / HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            with sock.makefile("rb") as stream:
                head, _, answer = stream.read().partition(b"\r\n\r\n")
        assert head.endswith(b"200 OK"), head
        return pickle.loads(answer)

    def workers(self):
        """Wait until every worker has answered. Return who loaded the app, by worker's pid."""
        seen = {}

        def ask():
            where = self.call("where")
            seen[where["worker"]] = where
            return len(seen) == PROCESSES

        wait.until(ask)
        return {where["pid"]: where["loaded_by"] for where in seen.values()}

    def driver(self):
        return _Driver(self)

    def reload(self):
        self._master.send_signal(signal.SIGHUP)

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._master.wait()
        print(f"--- uWSGI\n{self.log()}")  # shown by pytest when the test has failed


class _Driver:
    def __init__(self, server):
        self._server = server

    def __getattr__(self, method):
        send = partial(self._server.call, method)
        if method == "create_vip_port":
            return lambda *arguments: send(arguments, None)
        return lambda *arguments: octavia_session.after_commit(partial(send, arguments))
