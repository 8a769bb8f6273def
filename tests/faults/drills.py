"""One failure at a time in the production sandbox, and how long its effect lasts."""

import contextlib
import time
from collections.abc import Callable, Iterator

from tests.faults.site import Site
from tests.faults.storm import Outcome
from tests.faults.tenant import NO_ANSWER
from tools.lib.client import ApiError, faults, ovsdb, who_answers
from tools.lib.client.waiting import stays, until
from tools.lib.sandbox import chassis, ovn
from tools.lib.sandbox.settings import LOGS

_PATIENCE = 240
_OUTAGE = 300


class Drills:
    def __init__(self) -> None:
        self._site = Site()
        self._lb = self._site.steady
        self._outcome = Outcome()
        self._began = 0.0

    def run(self, outages: bool) -> Outcome:
        self._removed_host()
        self._controllers()
        self._crashed_host()
        for service in (faults.SB, "ovn-northd") if outages else ():
            self._control_plane_away(service)
        self._gateway()
        return self._outcome

    def _removed_host(self) -> None:
        host = self._compute_host()
        with self._during(faults.host_removed(host)):
            self._time("a removed host: no new connections", lambda: self._serves(but=host), 10)
        self._began = time.monotonic()
        self._time("its return: its members serve", self._serves)

    def _crashed_host(self) -> None:
        host = self._compute_host()
        with self._during(faults.crashed(host)):
            self._time("a crashed host: no new connections", lambda: self._serves(but=host), 120)
        self._began = time.monotonic()
        self._time("its revival: its members serve", self._serves)

    def _gateway(self) -> None:
        site = self._site
        with self._during(faults.crashed(ovsdb.gateway(site.router.id))):
            self._time(
                "the gateway: outsiders are served",
                lambda: who_answers(site.floating_ip.address, 80),
            )

    def _controllers(self) -> None:
        for what, service in [
            ("a Galera node", lambda: "mariadb-1"),
            ("the Northbound leader", lambda: ovn.leader("nb")),
        ]:
            with self._during(faults.crashed(service())):
                self._time(f"{what}: a call is carried out", self._renames)
        for what, service in [
            ("the Southbound leader", lambda: ovn.leader("sb")),
            ("the lock holder's host", _lock_holder),
        ]:
            with self._during(faults.crashed(service())):
                self._site.servers[0].stop()
                self._time(f"{what}: a failed member is reported", lambda: self._shows("DEGRADED"))
            self._site.servers[0].start()

    def _control_plane_away(self, service: str) -> None:
        def state() -> tuple[bool, bool]:
            return self._shows("ONLINE"), "0.0.0.1:80" in ovsdb.backends(self._lb.id)

        with self._during(faults.stopped(service)):
            stays(state, (True, False), _OUTAGE)
        stays(state, (True, False), 30)
        self._outcome.figures[f"seconds without {service}, and nobody was parked"] = _OUTAGE

    @contextlib.contextmanager
    def _during(self, fault: contextlib.AbstractContextManager[None]) -> Iterator[None]:
        until(lambda: self._shows("ONLINE") and self._serves(), bool, "calm", _PATIENCE)
        self._began = time.monotonic()
        with fault:
            yield

    def _time(self, what: str, holds: Callable[[], object], target: float = _PATIENCE) -> None:
        until(holds, bool, what, _PATIENCE)
        seconds = self._outcome.figures[what] = round(time.monotonic() - self._began, 1)
        print(f"{seconds:6} s  {what}", flush=True)
        self._outcome.problems += [f"{what}: over {target} s"] * (seconds > target)

    def _compute_host(self) -> str:
        """Neither the client's nor the gateway."""
        site = self._site
        return min({*chassis.HOSTS} - {site.client.host, ovsdb.gateway(site.router.id)})

    def _serves(self, but: str | None = None) -> bool:
        expected = {server.name for server in self._site.servers if server.host != but}
        return who_answers(self._lb.vip, 80, source=self._site.client) == expected

    def _shows(self, status: str) -> bool:
        return self._lb.operating("lb") == {"lb": status}

    def _renames(self) -> bool:
        with contextlib.suppress(ApiError, *NO_ANSWER):
            self._lb.update("lb", name="renamed")
            return True
        return False


def _lock_holder() -> str:
    def taken_at(number: int) -> str:
        lines = (LOGS / f"octavia-driver-agent-{number}.log").read_text().splitlines()
        return max((line for line in lines if "now holds the lock" in line), default="")

    return f"octavia-{max((1, 2), key=taken_at)}"
