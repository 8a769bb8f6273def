"""Asking the Northbound database which Neutron ports it has.

Neutron writes a ``Logical_Switch_Port`` for each port, named by the port's id. That table is too
large to copy, so the server is asked. It scans the whole table for each condition.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.ovsdb import tables
from ovn_lb_provider.ovsdb.northbound import Northbound

_SAMPLE = 20


class SwitchPort(NamedTuple):
    id: str
    name: str
    network_id: str
    addresses: frozenset[str]


def some_of(nb: Northbound, ids: Collection[str], deadline: Deadline) -> list[SwitchPort]:
    """Return up to ``_SAMPLE`` of the ports with these ids. An empty list means that none exists.

    With many ids, all port names are fetched first, which costs one scan instead of one for each
    id.
    """
    if len(ids) > _SAMPLE:
        every = nb.select(tables.PORTS, [[]], ["name"], deadline)
        ids = sorted({row["name"] for row in every}.intersection(ids))[:_SAMPLE]
    return _select(nb, [[["name", "==", id]] for id in ids], deadline)


def on_network(nb: Northbound, network_id: str, deadline: Deadline) -> list[SwitchPort]:
    return _select(nb, [[tables.on_switch(keys.NEUTRON_PREFIX + network_id)]], deadline)


def owned_by(
    nb: Northbound, owners: Collection[str], network_id: str | None, deadline: Deadline
) -> list[SwitchPort]:
    """The ports with one of these device owners, on one network or on all."""
    place = [tables.on_switch(keys.NEUTRON_PREFIX + network_id)] if network_id else []
    return _select(nb, [[tables.owned_by(owner), *place] for owner in owners], deadline)


def _select(nb: Northbound, wheres: list[list[Any]], deadline: Deadline) -> list[SwitchPort]:
    """Return the ports that meet any of ``wheres``. With no conditions, that is none."""
    rows = nb.select(tables.PORTS, wheres, ["name", "external_ids"], deadline) if wheres else []
    return [_port(row["name"], dict(row["external_ids"][1])) for row in rows]


def _port(id: str, external_ids: Mapping[str, str]) -> SwitchPort:
    return SwitchPort(
        id,
        external_ids.get(tables.PORT_NAME, ""),
        external_ids.get(tables.SWITCH_NAME, "").removeprefix(keys.NEUTRON_PREFIX),
        frozenset(tables.fixed_ips(external_ids)),
    )
