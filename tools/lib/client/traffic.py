"""Real connections, from a VM or else from the public network."""

import subprocess

from tools.lib.client.topology import Vm
from tools.lib.sandbox import vms

TRIES = 32  # one of three members is missed by chance about 7 times in a million


def ask(
    address: str, port: int, *, source: Vm | None = None, protocol: str = "TCP", count: int = TRIES
) -> dict[str, int]:
    """Count answers by VM; tries that got none are counted under "!" and their error."""
    name = source.name if source else None
    return vms.ask(address, port, protocol=protocol.lower(), count=count, source=name)


def who_answers(
    address: str, port: int, *, source: Vm | None = None, protocol: str = "TCP"
) -> set[str]:
    """The VMs that answer: empty if none does, and with "!lost" if only some tries failed."""
    answers = ask(address, port, source=source, protocol=protocol)
    names = {"!lost" if name.startswith("!") else name for name in answers}
    return set() if names == {"!lost"} else names


class Flow:
    """One TCP connection or UDP flow, kept open."""

    def __init__(
        self, address: str, port: int, *, source: Vm | None = None, protocol: str = "TCP"
    ) -> None:
        hold = [*vms.GUEST, "hold", protocol.lower(), address, port]
        command = [*(vms.inside(source.name) if source else []), *map(str, hold)]
        self._guest = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def ask(self) -> str:
        """The VM that answers now, or "!" and an error."""
        print(file=self._guest.stdin, flush=True)
        return self._guest.stdout.readline().strip()

    def __enter__(self) -> "Flow":
        return self

    def __exit__(self, *_: object) -> None:
        self._guest.communicate()
