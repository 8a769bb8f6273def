"""Commands in the emulated machine of kernel.py, over the sandbox's private management network.

kernel_guest.py serve ADDRESS LINK...    as the guest's first process
kernel_guest.py run ADDRESS COMMAND...   in the sandbox
"""

import json
import socket
import socketserver
import subprocess
import sys

PORT = 7000


class Handler(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        command = json.loads(self.rfile.readline())
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        self.wfile.write(json.dumps([done.returncode, done.stdout, done.stderr]).encode())


def serve(address: str, *links: str) -> None:
    socket.sethostname("kernel")
    script = [
        "modprobe -a openvswitch vport_geneve veth sctp",
        *(f"ip link set eth{number} name {link}" for number, link in enumerate(links)),
        f"ip address add {address}/24 dev {links[0]}",
        *(f"ip link set {device} up" for device in ("lo", links[0])),
    ]
    subprocess.run(["sh", "-ec", "\n".join(script)], check=True)
    socketserver.ThreadingTCPServer((address, PORT), Handler).serve_forever()


def run(address: str, *command: str) -> None:
    with socket.create_connection((address, PORT), 5) as guest:
        guest.settimeout(None)
        guest.sendall(json.dumps(command).encode() + b"\n")
        code, out, err = json.load(guest.makefile())
    sys.stdout.write(out)
    sys.stderr.write(err)
    sys.exit(code)


if __name__ == "__main__":
    {"serve": serve, "run": run}[sys.argv[1]](*sys.argv[2:])
