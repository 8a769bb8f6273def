"""The results of OVN's probes, and whether anybody is left to probe. It is only ever read.

``Port_Binding`` is large. An agent copies the rows without a chassis, and those on dead ones.
"""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from uuid import UUID

from ovn_lb_provider.errors import Outage
from ovn_lb_provider.model.balancer import Operating, Protocol, canonical
from ovn_lb_provider.model.health import DownHosts, ProbeResults, Target
from ovn_lb_provider.model.hosts import Answer, Heartbeat
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.ovsdb.northbound import PROTOCOLS
from ovn_lb_provider.ovsdb.replica import Replica, Table
from ovn_lb_provider.ovsdb.session import Session
from ovn_lb_provider.settings import Database

_MONITORS = "Service_Monitor"
_BINDINGS = "Port_Binding"
_GLOBAL = "SB_Global"
_CHASSIS = "Chassis"
_ANSWERS = "Chassis_Private"
_UNBOUND: list[Any] = ["chassis", "==", ["set", []]]
_VERDICTS = {"online": Operating.ONLINE, "offline": Operating.ERROR, "error": Operating.ERROR}
_SETUP = 2  # seconds that a chassis is given to begin probing, and to write its result


class Southbound(Replica):
    def __init__(
        self, database: Database, only: Iterable[str] = (), host_timeout: float | None = None
    ) -> None:
        """``only`` a few ports may be asked for. ``host_timeout`` turns on the chassis' answers."""
        self._only = [["logical_port", "==", id] for id in only]
        by_port = {"port": lambda row: [row.logical_port]}
        columns = ["logical_port", "ip", "port", "protocol", "status", "options"]
        tables = {
            _MONITORS: Table(columns, by_port, self._only),
            _BINDINGS: Table(["logical_port", "chassis"], by_port, self._only or [_UNBOUND]),
        }
        if host_timeout:
            tables[_GLOBAL] = Table(["nb_cfg"])
            tables[_CHASSIS] = Table(["name", "hostname"])
            tables[_ANSWERS] = Table(["chassis", "nb_cfg", "nb_cfg_timestamp"])
        super().__init__("Southbound", "OVN_Southbound", tables, database)
        self.host_timeout = host_timeout
        self.dead: frozenset[str] = frozenset()  # the UUIDs of chassis
        self._listeners: list[Callable[[Any], None]] = []
        # Newer releases of OVN insert a monitor as "offline". Until when that is no verdict:
        self._presumed: dict[UUID, float] = {}
        self._seen: set[UUID] = set()

    def _changed(self, table: str, row: Any, exists: bool) -> None:
        super()._changed(table, row, exists)
        if not exists or table != _MONITORS or row.status != ["offline"]:
            self._presumed.pop(row.uuid, None)
        elif self.connected and row.uuid not in self._seen:
            self._presumed[row.uuid] = time.monotonic() + _first_result(row.options)
        (self._seen.add if exists else self._seen.discard)(row.uuid)

    def _complete(self, session: Session) -> bool:
        """Without the bindings of the dead, their members' last verdicts would be believed."""
        if not self.host_timeout:
            return True
        while self._listeners:
            session.ask("transact", [], self._listeners.pop())
        if not self._loaded:
            self.dead = self._heartbeat().long_missing(time.time(), self.host_timeout)
        dead: list[Any] = [["chassis", "==", ["uuid", uuid]] for uuid in sorted(self.dead)]
        return session.follow(_BINDINGS, self._only or [_UNBOUND, *dead])

    def hear_from_server(self, timeout: float) -> None:
        """As ``catch_up``, which would fail while somebody else has this database's lock."""
        heard = threading.Event()
        self._listeners.append(lambda _: heard.set())
        self._wake()
        if not heard.wait(timeout):
            raise Outage("the Southbound database does not answer")

    def heartbeat(self) -> Heartbeat:
        with self.reading():
            return self._heartbeat()

    def _heartbeat(self) -> Heartbeat:
        answers = {
            str(chassis): Answer(row.nb_cfg, row.nb_cfg_timestamp / 1000)
            for row in self.rows(_ANSWERS).values()
            for chassis in row.chassis
        }
        return Heartbeat(next((row.nb_cfg for row in self.rows(_GLOBAL).values()), 0), answers)

    def has_probes(self) -> bool:
        with self.reading():
            return bool(self.rows(_MONITORS))

    def take_for_dead(self, chassis: frozenset[str]) -> None:
        """Their ports' bindings come and go as events."""
        if chassis != self.dead:
            self.dead = chassis
            self._wake()

    def hosts(self, chassis: Iterable[str]) -> list[str]:
        with self.reading():
            rows = filter(None, (self.rows(_CHASSIS).get(UUID(uuid)) for uuid in chassis))
            return [row.hostname or row.name for row in rows]

    def down_hosts(self, port_ids: Iterable[str]) -> DownHosts:
        with self.reading():
            return {
                id: next(iter(self.hosts(chassis)), None)
                for id in port_ids
                for row in self.find(_BINDINGS, "port", id)
                if (chassis := set(map(str, row.chassis))) <= self.dead
            }

    def undecided_for(self, uuid: UUID) -> float:
        """For how many more seconds a monitor's "offline" may be only what it began with."""
        return max(0, self._presumed.get(uuid, 0) - time.monotonic())

    def bound_ports(self, port_ids: Iterable[str]) -> frozenset[str]:
        """Those that are on a host. Without ``only``, that is all whose binding is not copied."""
        with self.reading():
            found = {id: self.find(_BINDINGS, "port", id) for id in port_ids}
            return frozenset(
                id
                for id, rows in found.items()
                if (any(row.chassis for row in rows) if rows else not self._only)
            )

    def probe_results(self, port_ids: Iterable[str]) -> ProbeResults:
        with self.reading():
            return {
                Target(id, canonical(row.ip), row.port, protocol): self._verdict(row)
                for id in port_ids
                for row in self.find(_MONITORS, "port", id)
                if keys.is_address(row.ip)
                and (protocol := next(map(PROTOCOLS.get, row.protocol), Protocol.TCP))
            }

    def _verdict(self, row: Any) -> Operating | None:
        return None if self.undecided_for(row.uuid) else next(map(_VERDICTS.get, row.status), None)


def _first_result(options: Mapping[str, str]) -> int:
    """The seconds in which a healthy server is found to be so. The defaults are OVN's."""
    interval, timeout, successes = (
        int(text) if (text := options.get(name, "")).isdecimal() else default
        for name, default in [("interval", 5), ("timeout", 3), ("success_count", 1)]
    )
    return interval * successes + timeout + _SETUP
