"""Which of the load balancers in OVN Octavia still has a record of.

A Northbound database that is restored from a backup brings back the rows of deleted load balancers.
Octavia would store a status for one of those, so the agent asks before it reports.
"""

from collections.abc import Iterable

from ovn_lb_provider.clients.sockets import Sockets
from ovn_lb_provider.ovsdb.operations import BALANCERS
from ovn_lb_provider.ovsdb.replica import Event
from ovn_lb_provider.ovsdb.tables import GLOBAL


class Records:
    def __init__(self, sockets: Sockets) -> None:
        self._sockets = sockets
        self._confirmed: set[str] = set()

    def exists(self, id: str) -> bool:
        """Asks the driver agent, unless the load balancer is confirmed."""
        if id not in self._confirmed and self._sockets.balancer(id):
            self._confirmed.add(id)
        return id in self._confirmed

    def confirm(self, ids: Iterable[str]) -> None:
        self._confirmed.update(ids)

    def doubt(self, ids: Iterable[str]) -> None:
        self._confirmed.difference_update(ids)

    def follow(self, events: list[Event]) -> None:
        """A row that is seen to be created is a call's, unless a restore has replaced every row."""
        restored = any(x.table == GLOBAL and x.keys["self"][0] != x.keys["self"][1] for x in events)
        names = [event.keys["name"] for event in events if event.table == BALANCERS]
        self.doubt(str(id) for old, new in names for id in old - new)
        if not restored:
            self.confirm(str(id) for old, new in names for id in new - old)
