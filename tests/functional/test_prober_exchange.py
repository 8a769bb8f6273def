"""One probe against a server that this test starts, and that answers well or badly."""

import asyncio
import contextlib
import socket
import threading
import time

import pytest

from ovn_lb_provider.model.requests import Request, RequestType
from ovn_lb_provider.prober import exchange
from ovn_lb_provider.prober.messages import Job

from .harness.cloud import self_signed


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("tls") / "server.pem")


def probe(pieces, kind="HTTP", *, server_tls=None, pause=0, timeout=20, **fields):
    """Return the outcome, the answer, and the request that the server got."""
    got = []

    def serve(listening):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            peer = stack.enter_context(listening.accept()[0])
            if server_tls:
                peer = stack.enter_context(server_tls.wrap_socket(peer, server_side=True))
            got.append(peer.recv(8192))
            for piece in pieces:
                peer.sendall(piece)
                time.sleep(pause)

    with socket.create_server(("127.0.0.1", 0)) as listening:
        (thread := threading.Thread(target=serve, args=(listening,))).start()
        with socket.create_connection(listening.getsockname()) as sock:
            sock.setblocking(False)
            job = Job(Request(RequestType(kind), **fields), "10.0.0.5:80", timeout)
            result = asyncio.run(exchange.probe(sock, Job.decode(job.encode())))
        thread.join()
    return result.outcome, result.answer, b"".join(got)


def endless(piece):
    while True:
        yield piece


@pytest.mark.parametrize(
    ("pieces", "outcome", "answer"),
    [
        ([b"HTTP/1.1 200 OK\r\n"], "right", "200"),
        ([b"HTTP/1.0 ", b"200\n"], "right", "200"),
        (
            [b"HTTP/1.1 100 -\r\n\r\nHTTP/1.1 103 -\r\nA: b\r\n\r\nHTTP/1.1 200 -\r\n"],
            "right",
            "200",
        ),
        ([b"HTTP/1.1 503 \x1b[2J\r\n"], "wrong", "503"),
        ([b"HTTP/1.1 302 Found\r\nLocation: /\r\n\r\n"], "wrong", "302"),
        ([b"SSH-2.0-OpenSSH\r\n"], "wrong", "an answer that is not HTTP"),
        ([b"\r\n"], "wrong", "an answer that is not HTTP"),
        ([], "wrong", "a closed connection"),
        (endless(b"x" * 9000), "wrong", "an answer that is not HTTP"),
        (endless(b"HTTP/1.1 100 -\r\n\r\n"), "wrong", "an answer that goes on for too long"),
    ],
)
@pytest.mark.parametrize("kind", ["HTTP", "HTTPS"])
def test_only_an_expected_status_is_right(tls, kind, pieces, outcome, answer):
    server_tls = tls if kind == "HTTPS" else None

    assert probe(pieces, kind, server_tls=server_tls)[:2] == (outcome, answer)


def test_a_drip_ends_at_the_timeout_or_after_many_reads():
    assert probe(endless(b"H"), pause=0.2, timeout=1)[0] != "right"
    assert probe(endless(b"H"), pause=0.02)[:2] == ("wrong", "an answer that goes on for too long")


def test_the_request_is_the_monitors():
    agent = b"User-Agent: octavia-ovn-prober\r\n\r\n"

    assert probe([])[2] == b"GET / HTTP/1.0\r\n" + agent
    assert probe([], http_method="POST", http_version="1.1", url_path="/é?a=%20")[2] == (
        b"POST /%C3%A9?a=%20 HTTP/1.1\r\nHost: 10.0.0.5:80\r\nConnection: close\r\n"
        b"Content-Length: 0\r\n" + agent
    )


def test_https_names_the_domain_in_the_handshake_too(tmp_path):
    context, names = self_signed(tmp_path / "server.pem"), []
    context.sni_callback = lambda _socket, name, _context: names.append(name)

    got = probe([], "HTTPS", server_tls=context, http_version="1.1", domain_name="db.example")[2]

    assert (names, b"\r\nHost: db.example\r\n" in got) == (["db.example"], True)


def test_a_server_without_tls_fails_both_tls_types(tls):
    plain = [b"HTTP/1.1 400 Bad Request\r\n\r\n"]

    assert probe([], "TLS-HELLO", server_tls=tls)[0] == "right"
    assert probe(plain, "TLS-HELLO")[:2] == ("wrong", "an answer that is not TLS")
    outcome, answer, _ = probe(plain, "HTTPS")
    assert (outcome, answer[:9]) == ("wrong", "TLS error")
