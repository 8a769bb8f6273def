"""What is measured, all from outside the provider."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tools.lib.sandbox import services
from tools.lib.sandbox.settings import INSTANCE, LOGS, RUN
from tools.lib.sandbox.shell import sh

NB_FILE = INSTANCE / "ovn-nb.db"
SOCKET_CALLS = RUN / "socket-calls"  # written by counting_agent.py

Figures = dict[str, float]


class Usage(NamedTuple):
    cpu: float  # seconds, with those of children that have ended
    memory: float  # resident MB, summed over the processes


def usage(service: str) -> Usage:
    group, ticks, pages = services.process_group(service), 0, 0
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = file.read_text().rpartition(")")[2].split()
            if int(fields[2]) == group:
                ticks += sum(map(int, fields[11:15]))
                pages += int(fields[21])
    return Usage(ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 2**20)


def rest(*names: str, seconds: float = 0.3, share: float = 0.1) -> None:
    """Wait until these services have together used less than this share of a core."""
    spent = sum(usage(name).cpu for name in names)
    while True:
        time.sleep(seconds)
        earlier, spent = spent, sum(usage(name).cpu for name in names)
        if spent - earlier < seconds * share:
            return


class Tail:
    """The lines that a file gains from now on."""

    def __init__(self, file: Path) -> None:
        file.touch()
        self._file, self._start = file, file.stat().st_size

    def lines(self) -> list[str]:
        with self._file.open("rb") as opened:
            opened.seek(self._start)
            return opened.read().decode().splitlines()


def requests(log: Tail) -> int:
    """How many requests uWSGI has logged."""
    return sum(line.startswith("[pid:") for line in log.lines())


def provider_transactions(log: Tail) -> int:
    """Neutron and ovn-northd write to the same database, but not to these tables."""
    records = (json.loads(line) for line in log.lines() if line.startswith("{"))
    return sum(any(table.startswith("Load_Balancer") for table in each) for each in records)


@contextlib.contextmanager
def measuring(into: list[Figures], nb_file: Path, *busy: str) -> Iterator[None]:
    """Time the block. The counts include what the ``busy`` services go on to do after it."""
    # A log that is compacted in the middle would lose transactions.
    sh("ovs-appctl", "-t", "/run/ovn/ovnnb_db.ctl", "ovsdb-server/compact", capture_output=True)
    rest(*busy, "ovn-northd", "neutron-api")
    nb, neutron, sockets = map(Tail, (nb_file, LOGS / "neutron-api.log", SOCKET_CALLS))
    began = time.monotonic()
    yield
    seconds = time.monotonic() - began
    rest(*busy, "neutron-api")
    calls = [list(map(float, line.split())) for line in sockets.lines()]
    into.append(
        {
            "seconds": seconds,
            "NB transactions": provider_transactions(nb),
            "Neutron requests": requests(neutron),
            "socket calls": len(calls),
            "status records": sum(records for records, _ in calls),
            "longest message": max((seconds for _, seconds in calls), default=0),
        }
    )
