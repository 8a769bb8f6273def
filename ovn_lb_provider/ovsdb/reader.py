"""Reading JSON-RPC with the standard library's parser.

Without its C extension, the ovs library parses one character at a time, which is most of the
cost of a large database's first dump. It also drops a character that two reads have split.
"""

import errno
import json
import re
from typing import Any

from ovs import jsonrpc

_CHUNK = 65536
# Both always match, so neither searches. Possessive quantifiers are broken in Python 3.11.2.
_TEXT = rb'[^"\\]*(?:\\.[^"\\]*)*'
# Up to the next brace outside a string, or else into a string that is not complete yet.
_TO_BRACE = re.compile(rb'[^"{}]*(?:"%s"[^"{}]*)*([{}"])?' % _TEXT, re.DOTALL)
_TO_QUOTE = re.compile(rb'%s(")?' % _TEXT, re.DOTALL)


class Reader(jsonrpc.Connection):  # type: ignore[misc]
    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._buffer = bytearray()
        self._scanned = 0
        self._depth = 0
        self._pattern = _TO_BRACE
        self._starved = True

    def recv(self) -> tuple[int, Any]:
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
        if self._starved:
            super().recv_wait(poller)
        else:
            poller.immediate_wake()

    def _take(self) -> bytes | None:
        """The first message, if all of it has arrived."""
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
        try:
            message = jsonrpc.Message.from_json(json.loads(text))
        except ValueError:
            message = None
        if isinstance(message, jsonrpc.Message):
            return 0, message
        self.error(errno.EPROTO)
        return self.status, None
