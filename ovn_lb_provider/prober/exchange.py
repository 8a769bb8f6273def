"""One probe: sending the request over a given socket, and judging the answer.

The member is a tenant's, and may answer anything. So only the status line is parsed, a redirect is
not followed, and what is read is bounded in size, in time and in the number of reads.
"""

import asyncio
import encodings.idna  # noqa: F401 (``ssl`` imports it late, when the worker has no files)
import functools
import http.client
import io
import os
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ovn_lb_provider.model.requests import Request, RequestType
from ovn_lb_provider.prober.messages import Job, Outcome, Result

T = TypeVar("T")

_MOST_BYTES = 65536  # with the TLS handshake
_MOST_READS = 64
_LONGEST_LINE = 1024
# Seconds.
_ONE_READ = 0.00005  # of CPU time
_LATE = 0.25  # a time-out that is noticed so late may be the prober's own fault

_TLS_ALERT_OR_HANDSHAKE = (b"\x15\x03", b"\x16\x03")  # how such a record begins
_ECHO_REQUEST = {socket.AF_INET: 8, socket.AF_INET6: 128}

# As with an amphora, no certificate is verified.
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_TLS.check_hostname, _TLS.verify_mode = False, ssl.CERT_NONE
# A server chooses the size of a DHE group, and could make one handshake take a second.
_TLS.set_ciphers("DEFAULT:!kDHE")
_TLS.options |= ssl.OP_NO_RENEGOTIATION


class _Wrong(Exception):
    """The member has answered, but not in the monitor's protocol. The message says how."""


async def probe(sock: socket.socket, job: Job) -> Result:
    """Return the result of the job's probe over a non-blocking socket that may be connecting."""
    exchange, began, outcome = _Exchange(sock, job), time.monotonic(), Outcome.WRONG
    try:
        is_right, answer = await asyncio.wait_for(exchange.run(), job.timeout)
        outcome = Outcome.RIGHT if is_right else outcome
    except asyncio.TimeoutError:
        if time.monotonic() - began > job.timeout + _LATE:
            outcome, answer = Outcome.UNKNOWN, "the prober is overloaded"
        elif exchange.connected:
            answer = "a connection, but no answer in time"
        else:
            outcome, answer = Outcome.SILENT, "no answer"
    except _Wrong as wrong:
        answer = str(wrong)
    except ssl.SSLError as error:
        answer = f"TLS error {error.reason}"
    except OSError as error:
        answer = os.strerror(error.errno or 0).lower()
    return Result(outcome, answer, exchange.seconds)


class _Exchange:
    def __init__(self, sock: socket.socket, job: Job) -> None:
        self.connected = False
        self.seconds = 0.0  # of CPU time
        self._sock = sock
        self._job = job
        self._loop = asyncio.get_running_loop()
        self._bytes_left, self._reads_left = _MOST_BYTES, _MOST_READS
        self._unread = b""
        self._tls: ssl.SSLObject | None = None

    async def run(self) -> tuple[bool, str]:
        """Return whether the answer is right, and the answer in a few words."""
        request = self._job.request
        if request.type is RequestType.PING:
            # The kernel fills in the checksum, and passes on only the reply.
            await self._loop.sock_sendall(
                self._sock, bytes([_ECHO_REQUEST[self._sock.family]]) + bytes(7)
            )
            await self._receive()
            return True, "an echo reply"
        if request.type is RequestType.HTTP:
            await self._send(_request_bytes(self._job))
        else:
            self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
            name = request.domain_name.removesuffix(".") or None
            self._tls = _TLS.wrap_bio(self._incoming, self._outgoing, server_hostname=name)
            if request.type is RequestType.TLS_HELLO:
                return await self._hello(self._tls)
            await self._through_tls(self._tls.do_handshake)
            await self._through_tls(self._tls.write, _request_bytes(self._job))
        status = await self._status()
        return request.expects(status), str(status)

    async def _hello(self, tls: ssl.SSLObject) -> tuple[bool, str]:
        """Send a ClientHello. Any answer in TLS is right, even one that rejects this client."""
        try:
            tls.do_handshake()
        except ssl.SSLWantReadError:
            await self._send(self._outgoing.read())
        while len(self._unread) < 2:
            self._unread += await self._receive()
        is_tls = self._unread.startswith(_TLS_ALERT_OR_HANDSHAKE)
        return is_tls, "an answer in TLS" if is_tls else "an answer that is not TLS"

    async def _status(self) -> int:
        """Return the status of the HTTP response, after any interim ones such as 103."""
        while (status := _parse_status(await self._line())) < 200 and status != 101:
            while (await self._line()).strip():
                pass
        return status

    async def _line(self) -> bytes:
        while (end := self._unread.find(b"\n", 0, _LONGEST_LINE)) < 0:
            if len(self._unread) >= _LONGEST_LINE:
                raise _Wrong("an answer that is not HTTP")
            more = self._through_tls(self._tls.read, 4096) if self._tls else self._receive()
            if not (data := await more):
                raise _Wrong("a closed connection")
            self._unread += data
        line, self._unread = self._unread[:end], self._unread[end + 1 :]
        self._count_read()
        return line

    async def _through_tls(self, step: Callable[..., T], *arguments: object) -> T:
        """Return the result of a TLS operation, after sending and receiving what it needs."""
        while True:
            began = time.thread_time()
            try:
                return step(*arguments)
            except ssl.SSLWantReadError:
                pass
            finally:
                self.seconds += time.thread_time() - began
            if self._outgoing.pending:
                await self._send(self._outgoing.read())
            self._incoming.write(await self._receive())

    async def _send(self, data: bytes) -> None:
        await self._loop.sock_sendall(self._sock, data)
        self.connected = True

    async def _receive(self) -> bytes:
        self._count_read()
        size = min(16384 if self._tls else _LONGEST_LINE, self._bytes_left)
        if not (data := await self._loop.sock_recv(self._sock, size)):
            raise _Wrong("a closed connection")
        self._bytes_left -= len(data)
        return data

    def _count_read(self) -> None:
        self._reads_left -= 1
        self.seconds += _ONE_READ
        if self._reads_left < 0 or not self._bytes_left:
            raise _Wrong("an answer that goes on for too long")


class _Recorder(http.client.HTTPConnection):
    """Has the library check and format a request, and keeps its bytes instead of sending them."""

    def __init__(self, version: str) -> None:
        super().__init__("member")
        self._http_vsn_str = f"HTTP/{version}"  # the library has no other way to HTTP/1.0
        self.data = b""

    def send(self, data: Any) -> None:
        self.data += data


def _request_bytes(job: Job) -> bytes:
    request = job.request
    host = (request.domain_name or job.endpoint) if request.http_version == "1.1" else None
    return _formatted(request, host)


@functools.lru_cache(2048)
def _formatted(request: Request, host: str | None) -> bytes:
    recorder, path = _Recorder(request.http_version), request.encoded_path
    recorder.putrequest(request.http_method, path, skip_host=True, skip_accept_encoding=True)
    if host:
        recorder.putheader("Host", host)
        recorder.putheader("Connection", "close")
    if request.http_method in ("PATCH", "POST", "PUT"):
        recorder.putheader("Content-Length", "0")
    recorder.putheader("User-Agent", "octavia-ovn-prober")
    recorder.endheaders()
    return recorder.data


class _Head:
    """Presents a status line to the library as a socket with a whole response."""

    def __init__(self, line: bytes) -> None:
        self._line = line

    def makefile(self, _mode: str) -> io.BytesIO:
        # The library skips a 100, and must then find another response.
        return io.BytesIO(self._line + b"\n\nHTTP/1.1 199 -\n\n")


@functools.lru_cache(256)
def _parse_status(line: bytes) -> int:
    """Return the status in a response's first line. A 100 is returned as 199."""
    head: Any = _Head(line)
    response = http.client.HTTPResponse(head)
    try:
        response.begin()
    except http.client.HTTPException:
        raise _Wrong("an answer that is not HTTP") from None
    return response.status
