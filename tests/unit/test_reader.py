"""JSON-RPC messages, however the network cuts them up."""

import errno
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ovs import jsonrpc

from ovn_lb_provider.ovsdb.reader import Reader


class Stream:
    name = "test"

    def __init__(self, *pieces):
        """None stands for a moment at which nothing has arrived."""
        self.pieces = list(pieces)

    def recv(self, _size):
        piece = self.pieces.pop(0) if self.pieces else b""
        return (errno.EAGAIN, b"") if piece is None else (0, piece)

    def close(self):
        self.pieces = []


def read_all(stream):
    reader, results = Reader(stream), []
    while True:
        error, message = reader.recv()
        if message:
            results.append(message.result)
        elif error != errno.EAGAIN:
            return results, error


_TEXT = st.text('{}[]"\\é€😀 a', max_size=8)
_VALUES = st.recursive(
    _TEXT, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3)
)


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(_VALUES, max_size=4), st.integers(1, 200))
def test_messages_are_whole_wherever_a_read_ends(values, size):
    replies = ({"id": 1, "result": each, "error": None} for each in values)
    data = "".join(json.dumps(each, ensure_ascii=False) for each in replies).encode()
    pieces = [each for at in range(0, len(data), size) for each in (data[at : at + size], None)]
    assert read_all(Stream(*pieces)) == (values, jsonrpc.EOF)


def test_what_is_not_json_rpc_ends_the_connection():
    for data in (b"HTTP/1.1 400 {}", b"}", b'{"id": 1}', b'{"a": "\xff"}'):
        assert read_all(Stream(data)) == ([], errno.EPROTO)


@pytest.mark.parametrize("size", [1000, 65536])
def test_large_message_is_whole(size):
    ids = ["map", [["pool", json.dumps({"a": '{"\\'})], ["empty", ""]]]
    dump = {f"row{n}": {"initial": {"name": "é" * (n % 50), "ids": ids}} for n in range(5000)}
    values = [dump, '{"' * 500_000, ["uuid"] * 100_000]
    data = "".join(json.dumps({"id": 1, "result": v, "error": None}) for v in values).encode()
    pieces = [data[at : at + size] for at in range(0, len(data), size)]
    assert read_all(Stream(*pieces)) == (values, jsonrpc.EOF)
