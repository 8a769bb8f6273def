"""Remembering which of the load balancers in OVN still have a record in Octavia.

A Northbound database that is restored from a backup brings back the rows of deleted load balancers.
Octavia would store a status for such a load balancer, so the agent checks before it reports. A load
balancer is *confirmed* once it is known to exist in Octavia.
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
        """Whether Octavia has the load balancer. Octavia is asked only if it is not confirmed."""
        if id not in self._confirmed and self._sockets.balancer(id):
            self._confirmed.add(id)
        return id in self._confirmed

    def confirm(self, ids: Iterable[str]) -> None:
        self._confirmed.update(ids)

    def doubt(self, ids: Iterable[str]) -> None:
        """Withdraw the load balancers' confirmation, so that ``exists`` asks Octavia again."""
        self._confirmed.difference_update(ids)

    def follow(self, events: list[Event]) -> None:
        """Confirm the load balancers that gained a row, and doubt those that lost one.

        A new row normally comes from an API call, so Octavia has its load balancer. But if the
        events also replace the ``NB_Global`` row, they are a restore from a backup, and confirm
        nothing.
        """
        restored = any(x.table == GLOBAL and x.keys["self"][0] != x.keys["self"][1] for x in events)
        names = [event.keys["name"] for event in events if event.table == BALANCERS]
        self.doubt(str(id) for old, new in names for id in old - new)
        if not restored:
            self.confirm(str(id) for old, new in names for id in new - old)
