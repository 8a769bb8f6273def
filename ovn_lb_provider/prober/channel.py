"""The root process's end of its channel to the *worker*, which talks to the members."""

import asyncio
import contextlib
import itertools
import math
import socket
import subprocess
import sys
import time
from collections.abc import Callable

from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.prober import messages
from ovn_lb_provider.prober.messages import Result

_AT_A_TIME = 256  # results that are taken before anything else gets a turn
_SO_SNDBUFFORCE, _BUFFER = 32, 8 << 20  # so that one project's burst leaves room for others
_MOST_UNANSWERED = 120  # pings


class Channel:
    def __init__(self) -> None:
        """Start the worker. Call on the event loop."""
        self.answered_at = -math.inf  # the monotonic time of the last ping that was answered
        self._unanswered = 0  # pings since then
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            command = sys.executable, "-m", "ovn_lb_provider.prober.worker"
            self._worker = subprocess.Popen(command, stdin=theirs.fileno(), cwd="/")
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, _BUFFER)
        self._numbers = itertools.count()
        self._waiting: dict[bytes, Callable[[Result], None]] = {}
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._socket, self._take)

    def send(self, job: bytes, sock: socket.socket, on_result: Callable[[Result], None]) -> None:
        """Pass the worker an encoded job with a copy of its socket, or raise ``OSError``."""
        number = b"%d" % next(self._numbers)
        socket.send_fds(self._socket, [b"%s %s" % (number, job)], [sock.fileno()])
        self._waiting[number] = on_result

    def ping(self) -> None:
        """Have the worker show that it works. Raises ``ProviderError`` if it has ended or hangs."""
        if (code := self._worker.poll()) is not None:
            raise ProviderError(f"the process that sends the probes has ended with status {code}")
        if self._unanswered > _MOST_UNANSWERED:
            raise ProviderError("the process that sends the probes hangs")
        self._unanswered += 1
        with contextlib.suppress(OSError):
            self._socket.send(b"%s %f" % (messages.PING, time.monotonic()))

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()
        self._worker.kill()
        self._worker.wait()

    def _take(self) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            for _ in range(_AT_A_TIME):
                if not (message := self._socket.recv(1024)):
                    self._loop.remove_reader(self._socket)
                    return
                number, _, rest = message.partition(b" ")
                if number == messages.PING:
                    self.answered_at, self._unanswered = float(rest), 0
                else:
                    self._waiting.pop(number)(Result.decode(rest))
