"""Reading JSON-RPC messages with the standard library's parser instead of the ovs library's.

Without its C extension, the ovs library parses one character at a time, which is most of the cost
of loading a large database. It also drops a character that two reads have split.
"""

import errno
import json
import re
from typing import Any

from ovs import jsonrpc

_CHUNK = 65536
# The inside of a JSON string. Both patterns below always match, so neither has to search. They do
# without possessive quantifiers, which are broken in Python 3.11.2.
_TEXT = rb'[^"\\]*(?:\\.[^"\\]*)*'
# Up to the next brace outside a string, or else into a string that is not complete yet.
_TO_BRACE = re.compile(rb'[^"{}]*(?:"%s"[^"{}]*)*([{}"])?' % _TEXT, re.DOTALL)
# The rest of such a string, with its closing quote if that has arrived.
_TO_QUOTE = re.compile(rb'%s(")?' % _TEXT, re.DOTALL)


class Reader(jsonrpc.Connection):  # type: ignore[misc]
    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._buffer = bytearray()
        self._scanned = 0  # how far the buffer has been searched for the end of a message
        self._depth = 0  # the number of open braces at that point
        self._pattern = _TO_BRACE  # or _TO_QUOTE, if that point is inside a string
        self._starved = True  # the buffer is known to hold no complete message

    def recv(self) -> tuple[int, Any]:
        """Return ``(0, message)`` or ``(error, None)``. EAGAIN: no message is complete yet."""
        while not self.status:
            if text := self._take():
                return self._parse(text)
            error, data = self.stream.recv(_CHUNK)
            if error == errno.EAGAIN:
                return error, None
            if error or not data:
                self.error(error or jsonrpc.EOF)
            else:
                self._buffer += data
                self.received_bytes += len(data)
        return self.status, None

    def recv_wait(self, poller: Any) -> None:
        """Wait for the socket, unless the buffer may already hold another message."""
        if self._starved:
            super().recv_wait(poller)
        else:
            poller.immediate_wake()

    def _take(self) -> bytes | None:
        """Remove the first message from the buffer and return it, or None if it is incomplete.

        A message ends where the braces outside strings balance. The scan resumes where the last one
        stopped.
        """
        while match := self._pattern.match(self._buffer, self._scanned):
            self._scanned = match.end()
            if not match[1]:
                break
            if match[1] == b'"':
                self._pattern = _TO_QUOTE if self._pattern is _TO_BRACE else _TO_BRACE
                continue
            self._depth += 1 if match[1] == b"{" else -1
            if self._depth <= 0:
                text, self._buffer = self._buffer[: self._scanned], self._buffer[self._scanned :]
                self._scanned, self._depth, self._starved = 0, 0, not self._buffer
                return bytes(text)
        self._starved = True
        return None

    def _parse(self, text: bytes) -> tuple[int, Any]:
        """Return ``(0, message)``. Invalid text closes the connection, and returns an error."""
        try:
            message = jsonrpc.Message.from_json(json.loads(text))
        except ValueError:
            message = None
        if isinstance(message, jsonrpc.Message):
            return 0, message
        self.error(errno.EPROTO)
        return self.status, None
