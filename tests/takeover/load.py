"""Clients that never pause; run in a VM's namespace until standard input ends.

    load.py PROTOCOL,ADDRESS,PORT...

Each TCP target gets one lasting connection and a stream of new ones, each UDP target a stream of
new flows. Prints a line once the lasting ones are open; at the end, the counts and every loss.
"""

import collections
import json
import socket
import sys
import threading
import time
from collections.abc import Callable

PAUSE = 0.5
TIMEOUT = 5.0  # for a busy machine; a datagram is sent only once

counts: collections.Counter[str] = collections.Counter()
losses: list[str] = []
answered: set[str] = set()
lock = threading.Lock()
ending = threading.Event()


def connect(target: str) -> socket.socket:
    protocol, address, port = target.split(",")
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    client = socket.socket(family, socket.SOCK_DGRAM if protocol == "UDP" else socket.SOCK_STREAM)
    client.settimeout(TIMEOUT)
    client.connect((address, int(port)))
    return client


def hear(client: socket.socket, what: str, target: str) -> None:
    if not client.recv(2048):
        raise ConnectionError("closed by the peer")
    with lock:
        counts[what] += 1
        answered.add(f"{what} {target}")


def lasting(target: str) -> None:
    with connect(target) as client:
        hear(client, "lasting connections", target)
        while not ending.wait(PAUSE):
            client.sendall(b"\n")
            hear(client, "exchanges on them", target)


def fresh(target: str) -> None:
    with connect(target) as client:
        if target.startswith("UDP"):
            client.send(b"\n")
        hear(client, "new connections", target)


def repeat(action: Callable[[str], None], target: str) -> None:
    while not ending.wait(PAUSE):
        try:
            action(target)
        except OSError as error:
            losses.append(f"{time.strftime('%X')} {action.__name__} {target}: {error!r}")


def main(targets: list[str]) -> None:
    # Under persistence OVN spends a client's first packet on learning it, and UDP does not resend.
    for target in targets:
        if target.startswith("UDP"):
            with connect(target) as client:
                client.send(b"\n")
    jobs = [(fresh, each) for each in targets]
    jobs += [(lasting, each) for each in targets if each.startswith("TCP")]
    threads = [threading.Thread(target=repeat, args=job) for job in jobs]
    for thread in threads:
        thread.start()
    while counts["lasting connections"] < len(jobs) - len(targets) and not losses:
        time.sleep(0.1)
    print("started", flush=True)
    sys.stdin.read()
    ending.set()
    for thread in threads:
        thread.join()
    losses.extend(f"{x} never answered" for x in targets if f"new connections {x}" not in answered)
    print(json.dumps({"counts": counts, "losses": losses}))


if __name__ == "__main__":
    main(sys.argv[1:])
