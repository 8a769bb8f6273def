"""Which switches are provider networks.

Neutron marks a switch with the type of its segment, but a network of several segments may have no
mark, or that of a tunnel. Its ``localnet`` ports tell. Only a switch's ``ports`` say whose they
are, and that column is too large to copy, so the server is asked, once for each such port.
"""

from collections.abc import Set
from functools import partial
from typing import Any
from uuid import UUID

from ovn_lb_provider.ovsdb.operations import SWITCHES
from ovn_lb_provider.ovsdb.session import Session

_TYPE = "neutron:provnet-network-type"
_PHYSICAL = ("flat", "vlan")
_UNMARKED = [["external_ids", "excludes", ["map", [[_TYPE, each]]]] for each in _PHYSICAL]
# Each look-up makes the server go through the switches. Beyond this many, it does so only once.
_SINGLY = 50


class Localnets:
    def __init__(self) -> None:
        self._homes: dict[UUID, str | None] = {}  # None on a switch that is marked
        self._switches: set[str | None] = set()

    def is_provider(self, switch: Any) -> bool:
        return (
            switch.external_ids.get(_TYPE) in _PHYSICAL
            or bool(switch.external_ids.get("neutron:provnet-physical-network"))
            or switch.name in self._switches
        )

    def follow(self, session: Session, ports: Set[UUID]) -> bool:
        """Returns whether all ``ports`` are placed. If not, the answer is on its way."""
        if gone := self._homes.keys() - ports:
            self._keep({port: home for port, home in self._homes.items() if port not in gone})
        new = ports - self._homes.keys()
        if new and not session.asking:
            holding = [[["ports", "includes", ["uuid", str(port)]]] for port in new]
            select = {"op": "select", "table": SWITCHES, "columns": ["name", "ports"]}
            session.ask(
                "transact",
                [
                    {**select, "where": _UNMARKED + where}
                    for where in (holding if len(new) <= _SINGLY else [[]])
                ],
                partial(self._place, new),
            )
        return not new

    def _place(self, ports: Set[UUID], results: list[Any]) -> None:
        homes = {
            port: row["name"]
            for result in results
            for row in result["rows"]
            for _, port in (row["ports"][1] if row["ports"][0] == "set" else [row["ports"]])
        }
        self._keep(self._homes | {port: homes.get(str(port)) for port in ports})

    def _keep(self, homes: dict[UUID, str | None]) -> None:
        self._homes, self._switches = homes, set(homes.values())
