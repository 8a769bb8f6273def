"""The Northbound database, read as plain values and written in guarded transactions.

ovsdbapp's own Northbound API writes through the IDL's rows, and so
cannot make a write depend on rows that it does not touch.
"""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.layout import keys, spread
from ovn_lb_provider.layout.rows import Check, Row, Rows
from ovn_lb_provider.layout.surroundings import Interface, Nat, Place, Topology
from ovn_lb_provider.model.balancer import Member, Protocol, Vip, family
from ovn_lb_provider.options import Database
from ovn_lb_provider.ovsdb import operations, tables
from ovn_lb_provider.ovsdb.localnets import Localnets
from ovn_lb_provider.ovsdb.operations import BALANCERS, CHECKS, ROUTERS, SWITCHES
from ovn_lb_provider.ovsdb.replica import Replica
from ovn_lb_provider.ovsdb.session import Session
from ovn_lb_provider.ovsdb.tables import GLOBAL, INTERFACES, NATS, PORTS

# ovn-octavia-provider's, so that its agents and ours keep out of each other's way in an upgrade.
LOCK = "neutron_ovn_octavia_event_lock"
PROTOCOLS = {each.value: each for each in Protocol}  # a newer OVN may have others


class Abilities(NamedTuple):
    health_checks: bool
    ipv6_hashing: bool

    @classmethod
    def of(cls, schema: Mapping[str, Any]) -> "Abilities":
        columns = schema["tables"][BALANCERS]["columns"]
        fields = columns.get("selection_fields")
        hashable = set(fields["type"]["key"]["enum"][1]) if fields else set()
        return cls("health_check" in columns, hashable >= spread.IPV6_FIELDS)


class Northbound(Replica):
    def __init__(self, database: Database, *, watching: bool = False) -> None:
        super().__init__(
            "Northbound", "OVN_Northbound", tables.northbound(watching=watching), database
        )
        self._localnets = Localnets()
        self._localnets_placed = False

    def _changed(self, table: str, row: Any, exists: bool) -> None:
        super()._changed(table, row, exists)
        self._localnets_placed &= table != PORTS

    def _complete(self, session: Session) -> bool:
        if not (self._localnets_placed and self.connected):
            self._localnets_placed = self._localnets.follow(session, set(self.rows(PORTS)))
        return self._localnets_placed

    def is_provider(self, switch: Any) -> bool:
        """Call with the replica locked."""
        return self._localnets.is_provider(switch)

    def is_tenant_network(self, network_id: str) -> bool:
        """It has a switch, no physical segment, and no router's gateway."""
        name = keys.NEUTRON_PREFIX + network_id
        with self.reading():
            switches = self.find(SWITCHES, "name", name)
            gateways = self.find(INTERFACES, "outside", name)
            return bool(switches) and not gateways and not any(map(self.is_provider, switches))

    @property
    def _columns(self) -> Mapping[str, Any]:
        return self.schema["tables"][BALANCERS]["columns"]  # type: ignore[no-any-return]

    def lacks_health_checks(self) -> bool:
        """False while the schema is unknown: OVN has had them since 2.12."""
        if not self.schema:
            with contextlib.suppress(Outage):
                self.wait(0.5, stale=True)
        return bool(self.schema) and not Abilities.of(self.schema).health_checks

    @property
    def hashes_ipv6(self) -> bool:
        return Abilities.of(self.schema).ipv6_hashing

    def probe_mac(self) -> str | None:
        """The MAC address that OVN's probes come from."""
        with self.reading():
            found = (row.options.get("svc_monitor_mac") for row in self.rows(GLOBAL).values())
            return next(found, None)

    def balancer_ids(self) -> list[str]:
        with self.reading():
            return _ids(self.rows(BALANCERS).values())

    def mentioning(self, key: str, *, stale: bool = False) -> list[str]:
        """The load balancers with this pool, subnet or VIP port."""
        with self.reading(stale=stale):
            return _ids(self.find(BALANCERS, "mentions", key))

    def probing(self, port_ids: Iterable[str]) -> list[str]:
        with self.reading():
            return _ids(row for id in port_ids for row in self.find(BALANCERS, "probed", id))

    def read(self, id: str, *, stale: bool = False) -> Rows:
        with self.reading(stale=stale):
            found = sorted(self.find(BALANCERS, "name", id), key=lambda row: str(row.uuid))
            return tuple(map(self._row, found))

    def _row(self, row: Any) -> Row:
        checks = self.rows(CHECKS)
        return Row(
            uuid=str(row.uuid),
            protocol=next(map(PROTOCOLS.get, row.protocol), None),
            external_ids=row.external_ids,
            vips=row.vips,
            options=getattr(row, "options", {}),
            selection_fields=frozenset(getattr(row, "selection_fields", ())),
            ip_port_mappings=getattr(row, "ip_port_mappings", {}),
            checks=tuple(
                Check(str(uuid), checks[uuid].vip, checks[uuid].options, checks[uuid].external_ids)
                for uuid in sorted(getattr(row, "health_check", ()), key=str)
            ),
            switches=frozenset(each.name for each in self.find(SWITCHES, "balancers", row.uuid)),
            routers=frozenset(each.name for each in self.find(ROUTERS, "balancers", row.uuid)),
        )

    def topology(self, rows: Rows, vip: Place | None, subnets: Mapping[str, str]) -> Topology:
        routers = {name for row in rows for name in row.routers}
        switches = {*subnets.values(), *([vip.switch] if vip else [])}
        for row in rows:
            routers.update(keys.split(row.external_ids.get(keys.ROUTER_REFS)))
            switches.update(row.switches, keys.json_object(row.external_ids.get(keys.SWITCH_REFS)))
        with self.reading():
            for subnet_id in [*subnets, *([vip.subnet_id] if vip else [])]:
                routers.update(router.name for router in self._routers_on(subnet_id))
            found = [router for name in routers for router in self.find(ROUTERS, "name", name)]
            interfaces = tuple(each for router in found for each in self._interfaces(router))
            switches.update(each.switch for each in interfaces)
            existing = [each for name in switches for each in self.find(SWITCHES, "name", name)]
            return Topology(
                vip=vip,
                subnets=subnets,
                switches=frozenset(each.name for each in existing),
                provider_switches=frozenset(e.name for e in existing if self.is_provider(e)),
                routers=frozenset(router.name for router in found),
                interfaces=interfaces,
            )

    def _routers_on(self, subnet_id: str) -> list[Any]:
        ports = self.find(INTERFACES, "subnets", subnet_id)
        return [router for port in ports for router in self.find(ROUTERS, "ports", port.uuid)]

    def _interfaces(self, router: Any) -> list[Interface]:
        ports = self.rows(INTERFACES)
        return [
            Interface(
                router=router.name,
                switch=tables.switch_of(port),
                subnet_ids=frozenset(tables.subnets_of(port)),
                family=next(map(family, port.networks), None),
                gateway=tables.is_gateway(port),
                pinned=tables.is_pinned(port),
            )
            for port in (ports[uuid] for uuid in router.ports if uuid in ports)
            if tables.switch_of(port)
        ]

    def floating_ips(self, vips: Iterable[Vip]) -> dict[str, tuple[str, ...]]:
        with self.reading():
            return {
                vip.address: tuple(
                    nat.external_ip
                    for nat in self.find(NATS, "port", vip.port_id)
                    if nat.logical_ip == vip.address
                )
                for vip in vips
            }

    def member_nats(self, members: Iterable[Member]) -> dict[tuple[str, str], Nat]:
        """Tenants reuse addresses, but not behind one router."""
        found = {}
        with self.reading():
            for subnet_id, address in {(member.subnet_id, member.address) for member in members}:
                if not (candidates := self.find(NATS, "address", address)):
                    continue
                routers = {router.uuid for router in self._routers_on(subnet_id)}
                for nat in candidates:
                    id = nat.external_ids.get("neutron:fip_id")
                    if id and any(r.uuid in routers for r in self.find(ROUTERS, "nats", nat.uuid)):
                        found[subnet_id, address] = Nat(
                            str(nat.uuid),
                            id,
                            nat.external_ip,
                            bool(nat.external_mac),
                            bool(nat.logical_port),
                        )
        return found

    def is_centralised(self, nat: Nat) -> bool:
        """Neutron writes a new row whenever it refreshes a floating IP."""
        with self.reading():
            row = self.rows(NATS).get(UUID(nat.uuid))
            return bool(row and not row.logical_port)

    def write(self, id: str, old: Rows, new: Rows, nats: Sequence[Nat], deadline: Deadline) -> bool:
        """Returns False, with nothing written, if the rows are no longer ``old``."""
        guarded = set(self._columns)
        with self.reading():
            if any(
                set(row.protocol) - PROTOCOLS.keys() for row in self.find(BALANCERS, "name", id)
            ):
                guarded.remove("protocol")  # it was read as none, and would never compare equal
        return self.transact(
            [
                *operations.guard(id, old, guarded),
                *operations.writes(id, old, new, self._columns),
                *map(operations.centralise, nats),
            ],
            deadline,
        )

    def is_localport(self, port_id: str, deadline: Deadline) -> bool:
        where = [["name", "==", port_id]]
        test = operations.wait(PORTS, where, [{"type": "localport"}])
        return self.transact([test], deadline)


def _ids(rows: Iterable[Any]) -> list[str]:
    return sorted({row.name for row in rows if keys.is_ours(row.external_ids)})
