"""The results of OVN's probes. The Southbound database is only ever read."""

from collections.abc import Iterable

from ovn_lb_provider.errors import Outage
from ovn_lb_provider.layout import keys
from ovn_lb_provider.model.balancer import Operating, Protocol, canonical
from ovn_lb_provider.model.health import Target
from ovn_lb_provider.options import Database
from ovn_lb_provider.ovsdb.northbound import PROTOCOLS
from ovn_lb_provider.ovsdb.replica import Replica, Table

_MONITORS = "Service_Monitor"
_BINDINGS = "Port_Binding"
_VERDICTS = {"online": Operating.ONLINE, "offline": Operating.ERROR, "error": Operating.ERROR}


class Southbound(Replica):
    def __init__(self, database: Database, only: Iterable[str] = ()) -> None:
        """For ``only`` a few ports, their bindings are copied too."""
        where = [["logical_port", "==", id] for id in only]
        columns = ["logical_port", "ip", "port", "protocol", "status"]
        tables = {_MONITORS: Table(columns, {"port": lambda row: [row.logical_port]}, where)}
        if where:
            tables[_BINDINGS] = Table(["logical_port", "chassis"], where=where)
        super().__init__("Southbound", "OVN_Southbound", tables, database)

    def bound_ports(self) -> frozenset[str]:
        with self.reading():
            return frozenset(
                row.logical_port for row in self.rows(_BINDINGS).values() if row.chassis
            )

    def verdicts(self, port_ids: Iterable[str]) -> dict[Target, Operating | None] | None:
        """None while the database is away: then nothing is known, not even what is missing."""
        try:
            with self.reading():
                return {
                    Target(
                        id,
                        canonical(row.ip),
                        row.port,
                        protocol,
                    ): next(map(_VERDICTS.get, row.status), None)
                    for id in port_ids
                    for row in self.find(_MONITORS, "port", id)
                    if keys.is_address(row.ip)
                    and (protocol := next(map(PROTOCOLS.get, row.protocol), Protocol.TCP))
                }
        except Outage:
            return None
