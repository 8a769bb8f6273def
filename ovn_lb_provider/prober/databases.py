"""What a prober copies from OVN's two databases, and what it writes there.

* replica: this process's live copy of some rows of a database.
* verdict: what this prober makes of one member.

A server tests each changed row against all of a replica's conditions, unless every one of them is
an equality. So the members' ports, which may be thousands, have a replica of their own.
"""

import ipaddress
import re
import time
from collections.abc import Mapping, Set
from typing import Any
from uuid import UUID

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.model.pool import Pool
from ovn_lb_provider.nbformat import keys, probers
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.nbformat.rows import Check, Row
from ovn_lb_provider.network import neutron_ports
from ovn_lb_provider.ovsdb import operations, tables
from ovn_lb_provider.ovsdb.northbound import PROTOCOLS
from ovn_lb_provider.ovsdb.operations import BALANCERS, CHECKS
from ovn_lb_provider.ovsdb.replica import Replica, Table
from ovn_lb_provider.ovsdb.session import Session
from ovn_lb_provider.ovsdb.tables import PORTS
from ovn_lb_provider.prober.targets import SwitchPort
from ovn_lb_provider.settings import Database

_CHASSIS, _PRIVATE = "Chassis", "Chassis_Private"
_PORT_COLUMNS = ["name", "type", "addresses", "up", "enabled", "options", "external_ids"]
_NO_PORT = ["name", "==", ""]
_MAC = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}")
_ID = re.compile(r"[0-9a-f-]{12,36}")


class _Watched(Replica):
    """A replica that notes when any of its rows changes."""

    changed = True  # until the reader resets it

    def _changed(self, table: str, uuid: UUID, row: Any | None) -> None:
        super()._changed(table, uuid, row)
        self.changed = True


class Monitors(_Watched):
    """The monitors for the probers, this prober's ports, and the lock that shows it to be alive."""

    def __init__(self, database: Database, prober_id: str) -> None:
        marked = [tables.marked(keys.FOR_PROBERS, "True")]
        own = [tables.marked(tables.DEVICE, neutron_ports.prober_device(prober_id))]
        every = {"uuid": lambda row: [row.uuid]}  # only an index tells of rows deleted in an outage
        copied = {
            BALANCERS: Table(["name", "protocol", "external_ids", "health_check"], every, marked),
            CHECKS: Table(["vip", "options", "external_ids"], every, marked),
            PORTS: Table(_PORT_COLUMNS, every, own),
        }
        super().__init__("Northbound", "OVN_Northbound", copied, database)
        self._lock = probers.lock(prober_id)
        self._alive_until = 0.0
        self._pools: dict[UUID, list[Pool]] = {}  # by load balancer row
        self._row_of: dict[UUID, UUID] = {}  # by check

    def show_alive(self, until: float) -> None:
        """Keep taking this prober's lock until this monotonic time. The agent keeps breaking it."""
        self._alive_until = until
        if not self._lock_to_steal and time.monotonic() < until:
            self.steal_lock(self._lock)

    def _complete(self, session: Session) -> bool:
        """Give up the lock when its time is over. This runs even if the event loop hangs."""
        if time.monotonic() >= self._alive_until:
            self._lock_to_steal = None
        return True

    def _changed(self, table: str, uuid: UUID, row: Any | None) -> None:
        super()._changed(table, uuid, row)
        self._pools.pop(self._row_of.pop(uuid, uuid), None)

    def pools(self) -> list[Pool]:
        """Return the pools to probe."""
        with self.reading(stale=True):
            for row in self.every(BALANCERS):
                if row.uuid not in self._pools:
                    self._pools[row.uuid] = self._decoded(row)
            return [pool for pools in self._pools.values() for pool in pools]

    def _decoded(self, row: Any) -> list[Pool]:
        self._row_of |= dict.fromkeys(row.health_check, row.uuid)
        checks = tuple(
            Check(str(x.uuid), x.vip, x.options, x.external_ids)
            for x in self.get(CHECKS, row.health_check)
        )
        protocol = next(map(PROTOCOLS.get, row.protocol), None)
        rows = (Row(str(row.uuid), protocol, row.external_ids, checks=checks),)
        balancer = decode(row.name, rows).balancer
        return balancer.prober_pools if balancer else []

    def own_ports(self) -> dict[tuple[str, str], SwitchPort]:
        """Return this prober's ports, by project id and subnet id."""
        with self.reading(stale=True):
            return {
                (project_id, subnet_id): port
                for row in sorted(self.every(PORTS), key=lambda row: str(row.name))
                for project_id, subnet_id, _ in tables.prober_places(row)
                if (port := _switch_port(row, frozenset()))
            }


class MemberPorts(_Watched):
    """The members' ports."""

    def __init__(self, database: Database) -> None:
        copied = {PORTS: Table(_PORT_COLUMNS, {"uuid": lambda row: [row.uuid]}, [_NO_PORT])}
        super().__init__("Northbound", "OVN_Northbound", copied, database)
        self._wanted: Set[str] = frozenset()
        self._where = [_NO_PORT]
        self._ports: dict[UUID, SwitchPort | None] = {}

    def follow(self, port_ids: Set[str]) -> None:
        """Copy the ports with these ids, and no others."""
        if port_ids != self._wanted:
            self._wanted = port_ids
            self._where = [_NO_PORT, *(["name", "==", id] for id in sorted(port_ids))]
            self._wake()

    def _complete(self, session: Session) -> bool:
        session.follow(PORTS, self._where)
        return True

    def _changed(self, table: str, uuid: UUID, row: Any | None) -> None:
        super()._changed(table, uuid, row)
        self._ports.pop(uuid, None)

    def ports(self, own_names: Set[str]) -> dict[str, SwitchPort]:
        """Return the ports by id. ``own_names`` are those of this prober's chassis and host."""
        with self.reading(stale=True):
            for uuid, row in self.rows(PORTS).items():
                if uuid not in self._ports:
                    self._ports[uuid] = _switch_port(row, own_names)
            return {port.id: port for port in self._ports.values() if port}


def _switch_port(row: Any, own_names: Set[str]) -> SwitchPort | None:
    """Return the port in a row, or None if it is unreadable. Its values end up in commands."""
    ids, words = row.external_ids, (word for each in row.addresses for word in each.split())
    try:
        cidrs = {str(ipaddress.ip_interface(x).ip): x for x in ids.get("neutron:cidrs", "").split()}
    except ValueError:
        return None
    if not ((mac := next(filter(_MAC.fullmatch, words), None)) and _ID.fullmatch(row.name)):
        return None
    return SwitchPort(
        row.name,
        ids.get(tables.PROJECT, ""),
        ids.get(tables.SWITCH_NAME, ""),
        mac,
        cidrs,
        is_up=row.up == [True] and row.enabled != [False],
        is_local=not own_names.isdisjoint(keys.split(row.options.get("requested-chassis"))),
        is_virtual=row.type == "virtual",
    )


class OwnChassis(Replica):
    """This host's rows in the Southbound database. OVN's RBAC lets a chassis write its own."""

    def __init__(self, database: Database, chassis: str) -> None:
        self._named = operations.named(chassis)
        copied = {
            _CHASSIS: Table(["hostname"], where=self._named),
            _PRIVATE: Table(["external_ids"], where=self._named, shared=True),
        }
        super().__init__("Southbound", "OVN_Southbound", copied, database)
        self.chassis = chassis

    def host(self) -> str:
        """Return this host's name as Neutron knows it. Raises ``Outage`` without a chassis."""
        with self.reading():
            for row in self.every(_CHASSIS) if self.rows(_PRIVATE) else ():
                return str(row.hostname or self.chassis)
        raise Outage(f"ovn-controller has not registered the chassis {self.chassis!r}")

    def publish(self, entries: Mapping[str, str], deadline: Deadline) -> None:
        """Make these the prober's only keys on its chassis. Only what differs is written."""
        with self.reading():
            rows = self.get(_PRIVATE, self.rows(_PRIVATE))
            stored = rows[0].external_ids if rows else {}
        put = {key: value for key, value in entries.items() if stored.get(key) != value}
        drop = [
            x
            for x in stored.keys() - entries.keys()
            if x.startswith((probers.HOST, probers.VERDICTS))
        ]
        if put or drop:
            self.transact([operations.set_external_ids(_PRIVATE, self._named, put, drop)], deadline)
