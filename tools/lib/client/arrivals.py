"""Packets as a server's interface sees them, whether or not the server answers."""

import itertools
import json
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from tools.lib.client.topology import Vm
from tools.lib.client.waiting import until
from tools.lib.sandbox import chassis, vms
from tools.lib.sandbox.shell import output, sh

_SOURCE_PORTS = itertools.cycle(range(10000, 30000))  # below those that the kernel hands out
_FILES = (f"/run/tap-{n}" for n in itertools.count())


class Door(NamedTuple):
    kind: str  # "tcp", "udp", "sctp", or "fragments" for a long datagram
    address: str
    port: int


class Knock(NamedTuple):
    source_port: int  # no other knock has it, so it tells the packets apart behind any NAT
    answer: str | None  # the VM that answered


class Packet(NamedTuple):
    source: str
    source_port: int  # 0 if it has none
    port: int


def knock(doors: Sequence[Door], source: Vm | None) -> dict[Door, Knock]:
    """Try all doors at once, from a VM or else from the public network."""
    ports = [next(_SOURCE_PORTS) for _ in doors]
    words = (",".join(map(str, [*door, port])) for door, port in zip(doors, ports, strict=True))
    there = vms.inside(source.name) if source else []
    answers = json.loads(output(*there, *vms.GUEST, "knock", *words))
    return {
        door: Knock(port, None if answer.startswith("!") else answer)
        for door, port, answer in zip(doors, ports, answers, strict=True)
    }


class Tap:
    """Records every packet that comes in at a VM, for the length of a `with` block."""

    def __init__(self, vm: Vm) -> None:
        self._there, self._file = chassis.on(vm.host), next(_FILES)
        self._command = [*vms.inside(vm.name), *vms.GUEST, "watch", self._file]

    def __enter__(self) -> "Tap":
        sh(*self._there, "touch", self._file)
        self._guest = subprocess.Popen(self._command)
        until(lambda: output(*self._there, "cat", self._file))
        return self

    def __exit__(self, *_: object) -> None:
        sh(*self._there, "rm", self._file)
        self._guest.wait()

    def packets(self) -> set[Packet]:
        """All so far."""
        assert self._guest.poll() is None, "the tap has died"
        lines = output(*self._there, "cat", self._file).splitlines()[1:]
        whole = (words for words in map(str.split, lines) if len(words) == 3)
        return {Packet(source, int(one), int(other)) for source, one, other in whole}
