"""Both ends of the test traffic; run inside a VM's namespace by vms.py.

    guest.py serve NAME PORT[,PORT...] ADDRESS...
    guest.py ask tcp|udp|sctp ADDRESS PORT COUNT
    guest.py hold tcp|udp|sctp ADDRESS PORT
    guest.py load ADDRESS PORT NEW_PER_SECOND LASTING
    guest.py knock KIND,ADDRESS,PORT,SOURCE_PORT...
    guest.py watch FILE

A server sends the line "NAME CLIENT_ADDRESS" when a TCP or SCTP client connects, again for every
line that client sends, and in answer to every UDP datagram. `hold` keeps one socket, and asks
through it for each line of its input. `load` makes TCP connections until its input ends, and then
prints how many had each outcome. `knock` asks once for each argument, and prints the answers; its
KIND is a protocol, or `fragments` for a long datagram. `watch` appends the source, source port
and destination port of each packet that comes in to FILE, until that is deleted.
"""

import collections
import contextlib
import ipaddress
import json
import os
import re
import select
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

EMULATED = socket.gethostname() == "kernel"  # that machine is slow, and has SCTP
TIMEOUT = 10 if EMULATED else 1.5  # long enough for one retransmitted SYN
HANGING = 5  # seconds without an answer, under load
AT_ONCE = 32  # so that a dead VIP costs one timeout, not one for each try
KINDS = {
    "tcp": (socket.SOCK_STREAM, 0),
    "udp": (socket.SOCK_DGRAM, 0),
    "sctp": (socket.SOCK_STREAM, socket.IPPROTO_SCTP),
}


def family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def spawn(target: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=target, args=arguments).start()


def talk(connection: socket.socket, reply: bytes) -> None:
    with connection, contextlib.suppress(OSError):
        connection.sendall(reply)
        for _ in connection.makefile("rb"):
            connection.sendall(reply)


def serve_tcp(server: socket.socket, name: str) -> None:
    while True:
        connection, peer = server.accept()
        spawn(talk, connection, f"{name} {peer[0]}\n".encode())


def serve_udp(server: socket.socket, name: str) -> None:
    while True:
        _, peer = server.recvfrom(2048)
        with contextlib.suppress(OSError):
            server.sendto(f"{name} {peer[0]}\n".encode(), peer)


def serve(name: str, ports: str, *addresses: str) -> None:
    # One socket per address, so that a UDP reply leaves from the address asked.
    for address in addresses:
        for port in map(int, ports.split(",")):
            udp = socket.socket(family(address), socket.SOCK_DGRAM)
            udp.bind((address, port))
            spawn(serve_udp, udp, name)
            spawn(serve_tcp, socket.create_server((address, port), family=family(address)), name)
            if EMULATED:
                sctp = socket.socket(family(address), *KINDS["sctp"])
                sctp.bind((address, port))
                sctp.listen()
                spawn(serve_tcp, sctp, name)
    threading.Event().wait()


def ask_once(protocol: str, address: str, port: int) -> str:
    with socket.socket(family(address), *KINDS[protocol]) as client:
        client.settimeout(TIMEOUT)
        try:
            client.connect((address, port))
            if protocol == "udp":
                client.send(b"\n")
            return client.recv(2048).decode().split()[0]
        except (OSError, IndexError) as error:
            return f"!{type(error).__name__}"


def ask(protocol: str, address: str, port: str, count: str) -> None:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        answers = pool.map(lambda _: ask_once(protocol, address, int(port)), range(int(count)))
        print(json.dumps(collections.Counter(answers), sort_keys=True))


def knock_once(kind: str, address: str, port: str, source_port: str) -> str:
    if kind == "sctp" and not EMULATED:
        return "!unsupported"
    with socket.socket(family(address), *KINDS.get(kind, KINDS["udp"])) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        client.settimeout(TIMEOUT)
        client.bind(("", int(source_port)))
        try:
            client.connect((address, int(port)))
            if client.type == socket.SOCK_DGRAM:  # only the first fragment has the ports
                client.send(f"<{source_port}>".encode() * (280 if kind == "fragments" else 1))
            return client.recv(2048).decode().split()[0]
        except (OSError, IndexError) as error:
            return f"!{type(error).__name__}"


def knock(*targets: str) -> None:
    with ThreadPoolExecutor(len(targets)) as pool:
        print(json.dumps(list(pool.map(lambda each: knock_once(*each.split(",")), targets))))


def watch(file: str) -> None:
    every_protocol, force_buffer = socket.htons(3), 33
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, every_protocol) as tap:
        tap.setsockopt(socket.SOL_SOCKET, force_buffer, 1 << 24)
        tap.bind(("eth0", 0))
        with open(file, "w", buffering=1) as out:
            print("watching", file=out)
            while os.path.exists(file):
                if select.select([tap], [], [], 0.2)[0]:
                    data, (_, ethertype, direction, *_) = tap.recvfrom(9000)
                    if direction != socket.PACKET_OUTGOING and ethertype in (0x800, 0x86DD):
                        print(*ends_of(data), file=out)


def ends_of(packet: bytes) -> tuple[str, int, int]:
    """An IP packet's source, source port and destination port, or 0 for an unknown port."""
    ipv4 = packet[0] >> 4 == 4
    protocol, start = (packet[9], 20) if ipv4 else (packet[6], 40)
    source = str(ipaddress.ip_address(packet[12:16] if ipv4 else packet[8:24]))
    later_fragment = ipv4 and struct.unpack_from("!H", packet, 6)[0] & 0x1FFF
    if protocol in (6, 17, 132) and not later_fragment:
        return source, *struct.unpack_from("!HH", packet, start)
    mark = protocol in (17, 44) and re.search(rb"<(\d+)>", packet[start:])
    return source, int(mark[1]) if mark else 0, 0


def hold(protocol: str, address: str, port: str) -> None:
    with socket.socket(family(address), *KINDS[protocol]) as client:
        client.settimeout(TIMEOUT)
        client.connect((address, int(port)))
        if protocol != "udp":
            client.recv(2048)
        for _ in sys.stdin:
            try:
                client.send(b"\n")
                print(client.recv(2048).decode().split()[0], flush=True)
            except (OSError, IndexError) as error:
                print(f"!{type(error).__name__}", flush=True)


def converse(
    address: str, port: int, until: threading.Event | None, opened: Callable[[], object]
) -> str:
    """Connect, and go on asking every second if ``until`` is given. Returns the outcome.

    A connection that hangs is named on standard error, to be found in the services' logs.
    """
    began = time.strftime("%T")
    with socket.socket(family(address)) as client:
        client.settimeout(HANGING)
        try:
            client.connect((address, port))
            answer = client.recv(2048)
            opened()
            while answer and until:
                last = until.wait(1)
                client.sendall(b"\n")
                answer = client.recv(2048)
                if last:
                    break
            return "served" if answer else "reset"
        except ConnectionRefusedError:
            return "refused"
        except ConnectionError:
            return "reset"
        except OSError as error:
            source = client.getsockname()[1]
            print(f"{began}: from port {source} to {address}: {error}", file=sys.stderr)
            return "hanging"


def load(address: str, port: str, rate: str, lasting: str) -> None:
    ending, opened = threading.Event(), threading.Semaphore(0)
    with ThreadPoolExecutor(int(lasting) + int(rate) * (HANGING + 1)) as pool:
        held = []
        for _ in range(int(lasting)):
            held.append(pool.submit(converse, address, int(port), ending, opened.release))
            opened.acquire(timeout=HANGING)
        print("started", flush=True)
        spawn(lambda: (sys.stdin.read(), ending.set()))
        new, began = [], time.monotonic()
        while not ending.wait(began + len(new) / int(rate) - time.monotonic()):
            new.append(pool.submit(converse, address, int(port), None, lambda: None))
    outcomes = {"new": new, "lasting": held}
    print(json.dumps({k: collections.Counter(x.result() for x in v) for k, v in outcomes.items()}))


if __name__ == "__main__":
    commands = serve, ask, hold, load, knock, watch
    {each.__name__: each for each in commands}[sys.argv[1]](*sys.argv[2:])
