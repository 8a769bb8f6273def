"""OVN's Southbound database, which is only read: probe results, and which hosts are down.

* monitor: a ``Service_Monitor`` row, which holds the result of probing one backend.
* heartbeat: an increment of ``nb_cfg``. Every live chassis *answers* by copying the number.
* dead chassis: one that has stopped answering. Only a port's own chassis probes it, so its results
  are then stale.
* prober: the service that sends HTTP and similar probes. It writes its *verdicts* on members to its
  chassis' ``Chassis_Private`` row.
* replica: this process's live copy of an OVN database.

``Port_Binding`` is large. The agent copies only the rows without a chassis, and those on dead
chassis.
"""

import time
from collections.abc import Iterable, Mapping
from typing import Any, cast
from uuid import UUID

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.model.addresses import canonical
from ovn_lb_provider.model.health import DownHosts, ProbeResults, Target
from ovn_lb_provider.model.hosts import Answer, Heartbeat
from ovn_lb_provider.model.pool import Pool, Protocol
from ovn_lb_provider.model.probers import Verdict
from ovn_lb_provider.model.refs import Operating
from ovn_lb_provider.nbformat import keys, probers
from ovn_lb_provider.ovsdb.index import Keys
from ovn_lb_provider.ovsdb.northbound import PROTOCOLS
from ovn_lb_provider.ovsdb.probe_restarts import ProbeRestarts
from ovn_lb_provider.ovsdb.replica import Event, Replica, Table
from ovn_lb_provider.ovsdb.session import Session
from ovn_lb_provider.settings import Database

_MONITORS = "Service_Monitor"
_BINDINGS = "Port_Binding"
_GLOBAL = "SB_Global"
_CHASSIS = "Chassis"
_ANSWERS = "Chassis_Private"
_UNBOUND: list[Any] = ["chassis", "==", ["set", []]]
_RESULTS = {"online": Operating.ONLINE, "offline": Operating.ERROR, "error": Operating.ERROR}
_DEFAULTS = {"interval": 5, "timeout": 3, "success_count": 1}
_SETUP = 2  # seconds that a chassis is given to begin probing, and to write its result


class Southbound(Replica):
    def __init__(
        self, database: Database, only: Iterable[str] = (), host_timeout: float | None = None
    ) -> None:
        """``only`` limits the copy to the monitors and bindings of these Neutron ports.

        ``host_timeout`` is the seconds without an answer after which a chassis is dead. Without it,
        no answers to heartbeats are copied.
        """
        self._only = [["logical_port", "==", id] for id in only]
        by_port = {"port": lambda row: [row.logical_port]}
        columns = ["logical_port", "ip", "port", "protocol", "status", "options"]
        tables = {
            _MONITORS: Table(columns, by_port, self._only),
            _BINDINGS: Table(["logical_port", "chassis"], by_port, self._only or [_UNBOUND]),
        }
        answers = ["chassis", "nb_cfg", "nb_cfg_timestamp"] if host_timeout else []
        by_prober: dict[str, Keys] = {"prober": _prober, "verdicts": _verdicts}
        tables[_ANSWERS] = Table(["name", "external_ids", *answers], by_prober, shared=True)
        if host_timeout:
            tables[_GLOBAL] = Table(["nb_cfg"])
            tables[_CHASSIS] = Table(["name", "hostname"])
        super().__init__("Southbound", "OVN_Southbound", tables, database)
        self.host_timeout = host_timeout
        self.dead: frozenset[str] = frozenset()  # the UUIDs of chassis
        # Newer releases of OVN insert a monitor as "offline", before any probe. By monitor, the
        # monotonic time until which that status does not count as a probe result.
        self._undecided_until: dict[UUID, float] = {}
        self._seen: set[UUID] = set()
        self.restarts = ProbeRestarts()  # read it within ``reading``

    def _changed(self, table: str, uuid: UUID, row: Any | None) -> None:
        """Index the row, and watch a monitor's interval.

        A monitor inserted as "offline" is given time for its first result.
        """
        super()._changed(table, uuid, row)
        if row is None:
            self.restarts.note_deletion(uuid)
        elif table == _MONITORS and (target := _target_of(row)):
            options = row.options
            interval, wait = _option(options, "interval"), _seconds_to_first_result(options)
            self.restarts.note_row(uuid, target, interval, wait)
        if row is None or table != _MONITORS or row.status != ["offline"]:
            self._undecided_until.pop(uuid, None)
        elif self.connected and uuid not in self._seen:
            self._undecided_until[uuid] = time.monotonic() + _seconds_to_first_result(row.options)
        (self._seen.discard if row is None else self._seen.add)(uuid)

    def _complete(self, session: Session) -> bool:
        """Request the port bindings of the dead chassis, and return whether they have arrived.

        Without them, the last probe results of members on dead hosts would be believed. ``Replica``
        calls this on each turn of the session's loop, and admits no reader after a connection until
        it is true.
        """
        if not self.host_timeout:
            return True
        if not self._loaded:
            self.dead = self._heartbeat().long_missing(time.time(), self.host_timeout)
        dead: list[Any] = [["chassis", "==", ["uuid", uuid]] for uuid in sorted(self.dead)]
        return session.follow(_BINDINGS, self._only or [_UNBOUND, *dead])

    def hear_from_server(self, timeout: float) -> None:
        """Block until the server answers an empty request, which shows that the replica is current.

        Raises ``Outage`` after ``timeout`` seconds at the latest.
        """
        self.select(_GLOBAL, [], [], Deadline(timeout))

    def heartbeat(self) -> Heartbeat:
        """Return the number of the latest heartbeat, and each chassis' last answer."""
        with self.reading():
            return self._heartbeat()

    def _heartbeat(self) -> Heartbeat:
        answers = {
            str(chassis): Answer(row.nb_cfg, row.nb_cfg_timestamp / 1000)
            for row in self.rows(_ANSWERS).values()
            for chassis in row.chassis
        }
        return Heartbeat(next((row.nb_cfg for row in self.rows(_GLOBAL).values()), 0), answers)

    def has_probes(self) -> bool:
        """Whether any member in the cloud is probed. If not, dead hosts need no detecting."""
        with self.reading():
            return bool(self.rows(_MONITORS) or self.all_keys(_ANSWERS, "verdicts"))

    def announced(self) -> dict[str, str]:
        """Return the host of each prober that has announced itself, by id. It may be dead."""
        with self.reading():
            return {
                str(id): row.external_ids[probers.HOST]
                for id in self.all_keys(_ANSWERS, "prober")
                for row in self.find(_ANSWERS, "prober", id)
            }

    def verdicts(self, pool: Pool, prober_ids: Iterable[str]) -> dict[str, list[Verdict | None]]:
        """Return, by member id, each of these probers' verdict. None: it has not decided yet."""
        key, monitor_id = probers.VERDICTS + pool.id, pool.monitor.id if pool.monitor else ""
        with self.reading():
            texts = [
                next((x.external_ids.get(key) for x in self.find(_ANSWERS, "prober", id)), None)
                for id in prober_ids
            ]
        parsed = [probers.parse_verdicts(text, monitor_id) for text in texts]
        return {id: [each.get(id) for each in parsed] for id in pool.members}

    def failing_ports(self) -> set[str]:
        """Return the ids of the ports that fail a probe."""
        with self.reading():
            rows = self.every(_MONITORS)
            return {row.logical_port for row in rows if self._result_of(row) is Operating.ERROR}

    def take_for_dead(self, chassis: frozenset[str]) -> None:
        """Set the UUIDs of the dead chassis. Their port bindings are then copied, as events."""
        if chassis != self.dead:
            self.dead = chassis
            self._wake()

    def hosts(self, chassis: Iterable[str]) -> list[str]:
        """Return the host names of the chassis with these UUIDs. Unknown chassis are left out."""
        with self.reading():
            rows = filter(None, (self.rows(_CHASSIS).get(UUID(uuid)) for uuid in chassis))
            return [row.hostname or row.name for row in rows]

    def down_hosts(self, port_ids: Iterable[str]) -> DownHosts:
        """Return, by port id, those of the ports that nobody probes because they have no live host.

        The value is the name of the port's dead host, or None if the port is bound to no host.
        """
        with self.reading():
            return {
                id: next(iter(self.hosts(chassis)), None)
                for id in port_ids
                for row in self.find(_BINDINGS, "port", id)
                if (chassis := set(map(str, row.chassis))) <= self.dead
            }

    def undecided_for(self, uuid: UUID) -> float:
        """Return for how many more seconds a monitor's "offline" may be just its initial status.

        0 means that its status can be believed.
        """
        return max(0, self._undecided_until.get(uuid, 0) - time.monotonic())

    def bound_ports(self, port_ids: Iterable[str]) -> frozenset[str]:
        """Return the ids of those of the ports that are bound to a chassis.

        Without ``only``, bindings on live chassis are not copied, so a port without a copied
        binding counts as bound.
        """
        with self.reading():
            found = {id: self.find(_BINDINGS, "port", id) for id in port_ids}
            return frozenset(
                id
                for id, rows in found.items()
                if (any(row.chassis for row in rows) if rows else not self._only)
            )

    def probe_results(self, port_ids: Iterable[str]) -> ProbeResults:
        """Return the result for each target that OVN probes on these ports. None: no result yet."""
        with self.reading():
            return {
                target: self._result_of(row)
                for id in port_ids
                for row in self.find(_MONITORS, "port", id)
                if (target := _target_of(row))
            }

    def _result_of(self, row: Any) -> Operating | None:
        """Return the monitor's status as ONLINE or ERROR, or None if it has no probe result yet."""
        return None if self.undecided_for(row.uuid) else next(map(_RESULTS.get, row.status), None)


def judged_pools(events: Iterable[Event]) -> set[str]:
    """Return the ids of the pools on whose members these events change a prober's verdicts."""
    both = (event.keys["verdicts"] for event in events if "verdicts" in event.keys)
    return {id for old, new in both for id, _ in cast("set[tuple[str, int]]", old ^ new)}


def _prober(row: Any) -> list[str]:
    """Index key: the id of the prober on this chassis, if one has announced itself."""
    return [probers.prober_id(row.name)] if probers.HOST in row.external_ids else []


def _verdicts(row: Any) -> list[tuple[str, int]]:
    """Index keys: the id of each pool with verdicts, and a hash that changes when they do."""
    return [
        (key.removeprefix(probers.VERDICTS), hash(value))
        for key, value in row.external_ids.items()
        if key.startswith(probers.VERDICTS)
    ]


def _target_of(row: Any) -> Target | None:
    """Return what the monitor probes, or None if no load balancer of ours could have asked that."""
    protocol = next(map(PROTOCOLS.get, row.protocol), Protocol.TCP)
    if not (protocol and keys.is_address(ip := row.ip)):
        return None
    return Target(row.logical_port, canonical(ip), row.port, protocol)


def _option(options: Mapping[str, str], name: str) -> int:
    """Return one of a monitor's options as a number, or else OVN's default."""
    return int(text) if (text := options.get(name, "")).isdecimal() else _DEFAULTS[name]


def _seconds_to_first_result(options: Mapping[str, str]) -> int:
    """Return the seconds that a new monitor with these options needs to find a server healthy."""
    probing = _option(options, "interval") * _option(options, "success_count")
    return probing + _option(options, "timeout") + _SETUP
