"""A web server for health monitors; run inside a VM's namespace by client/web.py.

    web_guest.py FOLDER KEY CERTIFICATE

It serves HTTP on port 8081 and HTTPS on 8443, and appends each request to FOLDER/requests. The
file FOLDER/answer says how it answers:

    STATUS [TEXT]  with that status, but with 404 if the request lacks the text
    redirect URL   with a 302
    flood          with a line that never ends
    drip           with a byte now and then
"""

import contextlib
import itertools
import json
import socket
import ssl
import sys
import threading
import time
from pathlib import Path

HTTP, HTTPS = 8081, 8443


def answer(peer: socket.socket, source: str, folder: Path) -> None:
    if not (request := peer.recv(8192).decode("latin-1")):
        return
    with (folder / "requests").open("a") as log:
        print(json.dumps([source.removeprefix("::ffff:"), request]), file=log)
    how, _, text = (folder / "answer").read_text().partition(" ")
    if how == "redirect":
        peer.sendall(f"HTTP/1.1 302 Found\r\nLocation: {text}\r\n\r\n".encode())
    elif how == "flood":
        while True:
            peer.sendall(b"HTTP/1.1 200 " * 1000)
    elif how == "drip":
        for byte in itertools.chain(b"HTTP/1.1 200 ", itertools.repeat(32)):
            peer.sendall(bytes([byte]))
            time.sleep(0.3)
    else:
        peer.sendall(f"HTTP/1.1 {how if text in request else 404} -\r\n\r\n".encode())


def handle(peer: socket.socket, source: str, folder: Path, tls: ssl.SSLContext | None) -> None:
    with contextlib.suppress(OSError), tls.wrap_socket(peer, True) if tls else peer as opened:
        answer(opened, source, folder)


def listen(port: int, folder: Path, tls: ssl.SSLContext | None) -> None:
    server = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
    while True:
        peer, (source, *_) = server.accept()
        threading.Thread(target=handle, args=(peer, source, folder, tls)).start()


if __name__ == "__main__":
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[3], sys.argv[2])
    threading.Thread(target=listen, args=(HTTP, Path(sys.argv[1]), None)).start()
    listen(HTTPS, Path(sys.argv[1]), context)
