"""Harm that was done at any moment, however briefly, read from the log of the NB database.

The log has every transaction in order. It also shows each deletion in Neutron, as the end of the
port's ``Logical_Switch_Port``. There are two kinds of harm:

* A backend stops serving: it leaves a key of ``vips``, or stays under a health check without the
  mapping that OVN needs to probe it. The test's own edits of the rows do not count.
* A port is deleted while in use: it holds the VIP of a load balancer that Octavia has, a row
  names it, or probes come from its address.
"""

import json
from pathlib import Path

from tools.lib.ovsdb import COMMENT

from .octavia_db import children
from .ovn import PARKING

# The columns that are replayed, each with its empty value.
_TABLES = {
    "Load_Balancer": {
        "name": "",
        "protocol": "",
        "vips": {},
        "ip_port_mappings": {},
        "external_ids": {},
        "health_check": frozenset(),
    },
    "Load_Balancer_Health_Check": {"vip": ""},
    "Logical_Switch_Port": {"name": "", "external_ids": {}},
}


class History:
    """All that happens after it is made."""

    def __init__(self, cloud):
        self._octavia = cloud.octavia
        self._file = Path(cloud.ovn.nb.remote.removeprefix("unix:")).with_suffix(".db")
        self._earlier = self._lines()

    def _lines(self):
        lines = self._file.read_text().splitlines(keepends=True)
        return [line for line in lines if line.startswith("{") and line.endswith("\n")][1:]

    def harm(self, leaving=()):
        """Return ``(load balancer's id, sentence)`` for each harm.

        ``leaving`` are the members that may stop serving, the load balancers whose VIP ports may
        go after their rows, and the ports that the test deletes itself.
        """
        lines = self._lines()
        assert lines[: len(self._earlier)] == self._earlier, "the log has been compacted"
        ids = {each.id for each in leaving}
        backends = {(x.lb, x.address) for x in leaving if getattr(x, "kind", "") == "members"}
        vip_ports = {
            port_id: lb["id"]
            for lb in children(self._octavia.view(), "loadbalancers")
            if lb["id"] not in ids
            for port_id in (lb["vip_port_id"], *(vip["port_id"] for vip in lb["additional_vips"]))
        }
        found, now = [], {table: {} for table in _TABLES}
        for number, record in enumerate(map(json.loads, lines)):
            before, now = now, _apply(now, record)
            if number < len(self._earlier):
                continue
            if "Load_Balancer" in record and record.get("_comment") != COMMENT:
                found += [
                    (lb, f"{backend} stopped serving {protocol} {vip}")
                    for lb, protocol, vip, backend in sorted(_paths(before) - _paths(now))
                    if (lb, _address(backend)) not in backends
                ]
            for uuid in record.get("Logical_Switch_Port", {}).keys() - now["Logical_Switch_Port"]:
                port = before["Logical_Switch_Port"][uuid]
                user = vip_ports.get(port["name"]) or _user(before, port)
                if user and port["name"] not in ids:
                    name = port["external_ids"]["neutron:port_name"] or port["name"]
                    found.append((user, f"port {name} was deleted while in use"))
        return found


def _apply(tables, record):
    tables = dict(tables)
    for table in _TABLES.keys() & record.keys():
        rows = tables[table] = dict(tables[table])
        for uuid, columns in record[table].items():
            if columns is None:
                del rows[uuid]
                continue
            row = rows[uuid] = dict(rows.get(uuid, _TABLES[table]))
            for column in row.keys() & columns.keys():
                old = row[column] if record.get("_is_diff") else _TABLES[table][column]
                row[column] = _changed(old, columns[column])
    return tables


def _changed(old, logged):
    """For a map or a set the log has the difference: an item that is there already goes."""
    if isinstance(old, dict):
        items = dict(logged[1])
        gone = {key for key, value in items.items() if old.get(key) == value}
        return {key: value for key, value in (old | items).items() if key not in gone}
    if isinstance(old, frozenset):
        return old ^ {uuid for _, uuid in (logged[1] if logged[0] == "set" else [logged])}
    return logged if isinstance(logged, str) else ""


def _address(endpoint):
    return endpoint.rpartition(":")[0].strip("[]")


def _paths(tables):
    checks = tables["Load_Balancer_Health_Check"]
    return {
        (row["name"], row["protocol"], vip, backend)
        for row in tables["Load_Balancer"].values()
        for checked in [{checks[uuid]["vip"] for uuid in row["health_check"]}]
        for vip, backends in row["vips"].items()
        if not vip.startswith(PARKING)
        for backend in filter(None, backends.split(","))
        if vip not in checked or backend.rpartition(":")[0] in row["ip_port_mappings"]
    }


def _user(tables, port):
    """Return the name of a row that needs the port, if any does."""
    network = port["external_ids"]["neutron:network_name"]
    addresses = {cidr.partition("/")[0] for cidr in port["external_ids"]["neutron:cidrs"].split()}
    neighbours = {
        other["name"]
        for other in tables["Logical_Switch_Port"].values()
        if other["external_ids"].get("neutron:network_name") == network
    }
    for row in tables["Load_Balancer"].values():
        probes = [mapping.split(":", 1) for mapping in row["ip_port_mappings"].values()]
        if port["name"] in repr((row["external_ids"], probes)) or any(
            target in neighbours and source.strip("[]") in addresses for target, source in probes
        ):
            return row["name"]
    return None
