"""The results of OVN's probes. The Southbound database is only ever read."""

import time
from collections.abc import Iterable, Mapping
from typing import Any
from uuid import UUID

from ovn_lb_provider.errors import Outage
from ovn_lb_provider.layout import keys
from ovn_lb_provider.model.balancer import Operating, Protocol, canonical
from ovn_lb_provider.model.health import Target, Verdicts
from ovn_lb_provider.options import Database
from ovn_lb_provider.ovsdb.northbound import PROTOCOLS
from ovn_lb_provider.ovsdb.replica import Replica, Table

_MONITORS = "Service_Monitor"
_BINDINGS = "Port_Binding"
_VERDICTS = {"online": Operating.ONLINE, "offline": Operating.ERROR, "error": Operating.ERROR}
_SETUP = 2  # seconds that a chassis is given to begin probing, and to write its result


class Southbound(Replica):
    def __init__(self, database: Database, only: Iterable[str] = ()) -> None:
        """For ``only`` a few ports, their bindings are copied too."""
        where = [["logical_port", "==", id] for id in only]
        columns = ["logical_port", "ip", "port", "protocol", "status", "options"]
        tables = {_MONITORS: Table(columns, {"port": lambda row: [row.logical_port]}, where)}
        if where:
            tables[_BINDINGS] = Table(["logical_port", "chassis"], where=where)
        super().__init__("Southbound", "OVN_Southbound", tables, database)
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

    def undecided_for(self, uuid: UUID) -> float:
        """For how many more seconds a monitor's "offline" may be only what it began with."""
        return max(0, self._presumed.get(uuid, 0) - time.monotonic())

    def bound_ports(self) -> frozenset[str]:
        with self.reading():
            return frozenset(
                row.logical_port for row in self.rows(_BINDINGS).values() if row.chassis
            )

    def verdicts(self, port_ids: Iterable[str]) -> Verdicts | None:
        """None while the database is away: then nothing is known, not even what is missing."""
        try:
            with self.reading():
                return {
                    Target(id, canonical(row.ip), row.port, protocol): self._verdict(row)
                    for id in port_ids
                    for row in self.find(_MONITORS, "port", id)
                    if keys.is_address(row.ip)
                    and (protocol := next(map(PROTOCOLS.get, row.protocol), Protocol.TCP))
                }
        except Outage:
            return None

    def _verdict(self, row: Any) -> Operating | None:
        return None if self.undecided_for(row.uuid) else next(map(_VERDICTS.get, row.status), None)


def _first_result(options: Mapping[str, str]) -> int:
    """The seconds in which a healthy server is found to be so. The defaults are OVN's."""
    interval, timeout, successes = (
        int(text) if (text := options.get(name, "")).isdecimal() else default
        for name, default in [("interval", 5), ("timeout", 3), ("success_count", 1)]
    )
    return interval * successes + timeout + _SETUP
