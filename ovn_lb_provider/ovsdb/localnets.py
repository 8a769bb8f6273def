"""Finding out which logical switches are provider networks.

Neutron marks a switch with the type of its segment, but a network of several segments may have no
mark, or that of a tunnel. Such a switch is a provider network if it has a ``localnet`` port. Only a
switch's ``ports`` column says which switch a port is on, and that column is too large to copy. So
the server is asked, once for each ``localnet`` port.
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
# Each port's look-up makes the server scan the switches. For more ports than this, one select
# fetches all unmarked switches instead.
_SINGLY = 50


def is_marked(switch: Any) -> bool:
    """Whether Neutron has marked the switch as a physical network."""
    ids = switch.external_ids
    return ids.get(_TYPE) in _PHYSICAL or bool(ids.get("neutron:provnet-physical-network"))


class Localnets:
    def __init__(self) -> None:
        # By localnet port, the name of its switch. None if that is marked, and so not looked up.
        self._switch_of_port: dict[UUID, str | None] = {}
        self._switches: set[str | None] = set()

    def is_provider(self, switch: Any) -> bool:
        """Whether the switch is marked as a physical network, or has a localnet port."""
        return is_marked(switch) or switch.name in self._switches

    def follow(self, session: Session, ports: Set[UUID]) -> bool:
        """Return whether the switch of each of these localnet ``ports`` is known.

        If not, the server is asked without waiting, and the caller calls again later. Other ports
        are forgotten.
        """
        if gone := self._switch_of_port.keys() - ports:
            self._keep(
                {port: name for port, name in self._switch_of_port.items() if port not in gone}
            )
        new = ports - self._switch_of_port.keys()
        if new and session.oldest_question is None:
            holding = [[["ports", "includes", ["uuid", str(port)]]] for port in new]
            select = {"op": "select", "table": SWITCHES, "columns": ["name", "ports"]}
            session.ask(
                "transact",
                [
                    {**select, "where": _UNMARKED + where}
                    for where in (holding if len(new) <= _SINGLY else [[]])
                ],
                partial(self._record_answer, new),
            )
        return not new

    def _record_answer(self, ports: Set[UUID], results: list[Any]) -> None:
        """Record each port's switch from the server's answer, or None if the answer lacks it."""
        switch_of_port = {
            port: row["name"]
            for result in results
            for row in result["rows"]
            for _, port in (row["ports"][1] if row["ports"][0] == "set" else [row["ports"]])
        }
        self._keep(self._switch_of_port | {port: switch_of_port.get(str(port)) for port in ports})

    def _keep(self, switch_of_port: dict[UUID, str | None]) -> None:
        self._switch_of_port, self._switches = switch_of_port, set(switch_of_port.values())
