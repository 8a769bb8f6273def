"""A rolling upgrade: a pool's servers are replaced one by one, while clients keep connecting."""

import contextlib
import json
import subprocess
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tools.lib.client import specs
from tools.lib.client.balancer import LoadBalancer
from tools.lib.client.topology import Vm
from tools.lib.client.waiting import TIMEOUT, eventually
from tools.lib.sandbox import chassis, vms

# As the Kubernetes controller does it, as Cluster API does, and as Terraform does.
WAYS = ("batches", "add, then delete", "delete, then add")
NEW_PER_SECOND = 50
LASTING = 100


@dataclass
class Tally:
    """How many connections were served, refused, reset or left hanging."""

    new: Counter[str] = field(default_factory=Counter)
    lasting: Counter[str] = field(default_factory=Counter)
    crashes: list[str] = field(default_factory=list)  # of ovs-vswitchd, while the clients ran

    @property
    def lost(self) -> int:
        both = self.new + self.lasting
        return both.total() - both["served"]

    def __str__(self) -> str:
        total = f"{self.new.total()} new and {self.lasting.total()} lasting connections"
        losses = ", ".join(
            f"{count} {kind} {outcome}"
            for kind, counts in (("new", self.new), ("lasting", self.lasting))
            for outcome, count in counts.items()
            if outcome != "served"
        )
        summary = f"{self.lost} lost of {total}" + (f": {losses}" if losses else "")
        return "\n".join([summary, *self.crashes])


@contextlib.contextmanager
def load(*routes: tuple[str, Vm | None]) -> Iterator[Tally]:
    """Keep clients busy on port 80. The tally is filled in when the block ends.

    Each route is an address with the clients' VM, or None for the public network. The routes share
    the load evenly.
    """
    share = 80, NEW_PER_SECOND // len(routes), LASTING // len(routes)
    tally, clients, earlier = Tally(), [], chassis.crashes()
    try:
        for address, source in routes:
            prefix = vms.inside(source.name) if source else []
            command = [*prefix, *vms.GUEST, "load", address, *map(str, share)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            clients.append(subprocess.Popen(command, text=True, **pipes))
            clients[-1].stdout.readline()
        yield tally
    finally:
        for client in clients:
            counts = json.loads(client.communicate()[0])
            tally.new.update(counts["new"])
            tally.lasting.update(counts["lasting"])
        tally.crashes = [line for line in chassis.crashes() if line not in earlier]


def replace(
    lb: LoadBalancer,
    pool: str,
    old: Sequence[Vm],
    new: Sequence[Vm],
    *,
    way: str,
    late: float,
    version: int = 4,
) -> None:
    """Replace the ``old`` servers, each once the previous replacement is ONLINE.

    A new server's service starts ``late`` seconds after it has become a member. The old servers go
    on running.
    """

    def spec(vm: Vm) -> dict[str, object]:
        return specs.member(vm, version, name=vm.name)

    def await_online(*servers: Vm) -> None:
        wanted = {f"{pool}/{vm.name}": "ONLINE" for vm in servers}
        eventually(lambda: lb.operating(*wanted), wanted, late + TIMEOUT)

    for vm in new:
        vm.stop()
    starts = [threading.Timer(late, vm.start) for vm in new]
    for done, (leaving, joining, start) in enumerate(zip(old, new, starts, strict=True), 1):
        if way == "delete, then add":
            lb.remove(f"{pool}/{leaving.name}")
        if way == "batches":
            lb.set_members(pool, *map(spec, (*new[:done], *old[done:])))
        else:
            lb.add_member(pool, spec(joining))
        start.start()
        await_online(joining)
        if way == "add, then delete":
            lb.remove(f"{pool}/{leaving.name}")
    for start in starts:
        start.join()
    await_online(*new)
