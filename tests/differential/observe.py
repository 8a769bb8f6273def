"""What a lane holds, read straight from the databases: REST would cost more than the steps do."""

import json
import re
import socket
from typing import Any

import pymysql
from pymysql.constants import ER

from tests.differential import world as w
from tests.differential.lane import GENERATED, Lane
from tools.lib.sandbox.ovn import NB_SOCKET
from tools.lib.sandbox.rest import Json
from tools.lib.sandbox.settings import RUN

_TABLES = ("load_balancer", "listener", "pool", "member", "health_monitor")
_STATUSES = " UNION ALL ".join(
    f"SELECT name, id, provisioning_status, operating_status FROM octavia.{table} "
    "WHERE project_id = %(project)s AND name <> ''"
    for table in _TABLES
)
_PORTS = """
    SELECT p.id, p.name, p.project_id, p.device_owner, p.device_id, p.admin_state_up,
           s.port_security_enabled, a.subnet_id, a.ip_address
    FROM neutron.ports p
    LEFT JOIN neutron.ipallocations a ON a.port_id = p.id
    LEFT JOIN neutron.portsecuritybindings s ON s.port_id = p.id
    WHERE p.network_id IN %s AND p.name NOT LIKE 'vm-%%'
      AND (p.device_owner NOT LIKE 'network:%%' OR p.name LIKE 'ovn-lb-%%')
"""
_PORT_FIELDS = ("id", "name", "project", "owner", "device", "up", "security", "subnet", "address")
_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}")
_STARTING = "ovn-lb-provider:starting"
_MAPS = ("external_ids", "vips", "options", "ip_port_mappings")


class Observer:
    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._sql = pymysql.connect(
            unix_socket=str(RUN / "mariadb.sock"), user="root", autocommit=True, ssl_disabled=True
        )
        self._labels: dict[str, str] = {}

    def query(self, statement: str, values: object) -> list[Any]:
        with self._sql.cursor() as cursor:
            while True:
                try:
                    cursor.execute(statement, values)
                    return list(cursor.fetchall())
                except pymysql.OperationalError as error:  # Octavia writes the same records
                    if error.args[0] != ER.LOCK_DEADLOCK:
                        raise

    def statuses(self) -> dict[str, list[str]]:
        """Also learns the ids of new objects, whose names are their labels."""
        records = self.query(_STATUSES, {"project": self._lane.ids["project"]})
        self._lane.ids |= {name: id for name, id, *_ in records}
        return {name: statuses for name, _, *statuses in sorted(records)}

    def unlock(self) -> None:
        """What operators do about a stuck load balancer, so that the next call is admitted."""
        for table in _TABLES:
            self.query(
                f"UPDATE octavia.{table} SET provisioning_status = 'ACTIVE' WHERE id IN %s "
                "AND provisioning_status NOT IN ('ACTIVE', 'DELETED')",
                [list(self._lane.ids.values())],
            )

    def forget(self) -> None:
        """Have Octavia take the lane's objects for deleted, without telling the provider."""
        ids = [id for _, id, *_ in self.query(_STATUSES, {"project": self._lane.ids["project"]})]
        for table in _TABLES if ids else ():
            change = "SET provisioning_status = 'DELETED', name = ''"
            self.query(f"UPDATE octavia.{table} {change} WHERE id IN %s", [ids])

    def ports(self) -> list[Json]:
        networks = [self._lane.ids[f"net-{network}"] for network in w.SERVERS]
        records = self.query(_PORTS, [networks])
        return [dict(zip(_PORT_FIELDS, record, strict=True)) for record in records]

    def rows(self) -> list[Json]:
        holders = {"columns": ["name", "load_balancer"]}
        rows, checks, switches, routers = (
            result["rows"]
            for result in transact(
                {"op": "select", "where": [], "table": "Load_Balancer"},
                {"op": "select", "where": [], "table": "Load_Balancer_Health_Check"},
                {"op": "select", "where": [], "table": "Logical_Switch", **holders},
                {"op": "select", "where": [], "table": "Logical_Router", **holders},
            )
        )
        prefixes = tuple(self._lane.prefixes.values())
        return [
            {
                "name": row["name"],
                "protocol": "".join(_set(row["protocol"])),
                **{column: dict(row[column][1]) for column in _MAPS},
                "selection_fields": sorted(_set(row["selection_fields"])),
                "checks": [
                    {"vip": c["vip"], **{k: dict(c[k][1]) for k in ("options", "external_ids")}}
                    for c in checks
                    if c["_uuid"] in _set(row["health_check"])
                ],
                "switches": [
                    s["name"] for s in switches if row["_uuid"] in _set(s["load_balancer"])
                ],
                "routers": [r["name"] for r in routers if row["_uuid"] in _set(r["load_balancer"])],
            }
            for row in rows
            if dict(row["external_ids"][1]).get("neutron:vip", "").startswith(prefixes)
        ]

    def starts_or_drains(self) -> bool:
        """Whether a member of the lane is still starting or draining.

        No chassis probes here, so a starting member's time is set back, to make its result overdue.
        """
        select = {"op": "select", "where": [], "table": "Load_Balancer"}
        (found,) = transact(select | {"columns": ["name", "external_ids"]})
        ids = set(self._lane.ids.values())
        marks = [
            (key, value)
            for row in found["rows"]
            if row["name"].removeprefix("ovn-lb-parked-") in ids
            for key, value in row["external_ids"][1]
            if key in (_STARTING, "ovn-lb-provider:draining")
        ]
        for key, value in (mark for mark in marks if mark[0] == _STARTING):
            overdue = json.dumps(dict.fromkeys(json.loads(value), 0))
            old, new = (["map", [[key, each]]] for each in (value, overdue))
            mutations = [["external_ids", "delete", old], ["external_ids", "insert", new]]
            where = [["external_ids", "includes", old]]
            transact(select | {"op": "mutate", "where": where, "mutations": mutations})
        return bool(marks)

    def snapshot(self, subject: str) -> Json:
        seen = {"statuses": self.statuses(), "ports": self.ports(), "rows": self.rows()}
        normal: Json = self.normalised(seen, subject, seen["ports"])
        for row in normal["rows"]:
            row["checks"].sort(key=json.dumps)
            row["switches"].sort()
            row["routers"].sort()
        normal["rows"].sort(key=lambda row: row["protocol"])
        normal["ports"].sort(key=lambda port: port["name"])
        return normal

    def normalised(self, value: object, subject: str, ports: Any) -> Any:
        """Ids become labels, and addresses that Neutron picked become fixed ones."""
        ids, text = self._lane.ids, json.dumps(value)
        self._labels |= {id: label for label, id in ids.items()}
        for port in ports:
            subnet = self._labels.get(port["subnet"], "")
            if vip := re.fullmatch(r"ovn-lb-vip-(?:additional-(\d+)-)?(.+)", port["name"]):
                label, host = f"vip{vip[1] or 0}", w.GENERATED_VIP
                self._labels.setdefault(vip[2], subject)  # Octavia has no record of a refused one
            elif port["name"].startswith("ovn-lb-hm-"):
                label, host = f"probe-{subnet}", w.PROBE_SOURCE
            else:
                continue
            ids[label], self._labels[port["id"]] = port["id"], label
            if subnet and re.search(GENERATED, port["address"]):
                text = text.replace(port["address"], f"{w.PREFIXES[subnet]}{host}")
        for canonical, local in self._lane.prefixes.items():
            text = text.replace(local, canonical)
        return json.loads(_ID.sub(lambda id: self._labels.get(id[0], "unknown"), text))


def transact(*operations: Json) -> list[Json]:
    request = {"id": 0, "method": "transact", "params": ["OVN_Northbound", *operations]}
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(f"{NB_SOCKET}.sock")
        connection.sendall(json.dumps(request).encode())
        received = b""
        while chunk := connection.recv(1 << 20):
            received += chunk
            if received.count(b"{") == received.count(b"}"):
                break
    return list(json.loads(received)["result"])


def _set(value: Any) -> list[Any]:
    return list(value[1]) if isinstance(value, list) and value[0] == "set" else [value]
