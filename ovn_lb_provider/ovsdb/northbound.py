"""The Northbound database, read as plain values and written in guarded transactions.

ovsdbapp's own Northbound API writes through the IDL's rows, and so
cannot make a write depend on rows that it does not touch.
"""

import contextlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any
from uuid import UUID

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.model.balancer import Member, Protocol, Vip
from ovn_lb_provider.nbformat import keys, spread
from ovn_lb_provider.nbformat.rows import Check, Row, Rows
from ovn_lb_provider.network.topology import Nat
from ovn_lb_provider.ovsdb import operations, tables
from ovn_lb_provider.ovsdb.localnets import Localnets
from ovn_lb_provider.ovsdb.operations import BALANCERS, CHECKS, ROUTERS, SWITCHES
from ovn_lb_provider.ovsdb.replica import Replica
from ovn_lb_provider.ovsdb.session import Operation, Session
from ovn_lb_provider.ovsdb.tables import GLOBAL, INTERFACES, NATS, PORTS
from ovn_lb_provider.settings import Database

# ovn-octavia-provider's, so that its agents and ours keep out of each other's way in an upgrade.
LOCK = "neutron_ovn_octavia_event_lock"
PROTOCOLS = {each.value: each for each in Protocol}  # a newer OVN may have others
_OVN_23_09 = (7, 1, 0)  # its schema


class Northbound(Replica):
    def __init__(self, database: Database, *, watching: bool = False) -> None:
        super().__init__(
            "Northbound", "OVN_Northbound", tables.northbound(watching=watching), database
        )
        # The databases that have served. One that was rebuilt or restored is another.
        self.origins: set[Hashable] = set()
        self._watching = watching
        self._localnets = Localnets()
        self._localnets_placed = False
        self._followed: list[Any] = tables.WATCHED_PORTS
        self._inherited: set[UUID] = set()  # NAT rows that were distributed before we led
        self._redirected = True  # what ``replies_by_gateway`` last was

    def transact(self, operations: Sequence[Operation], deadline: Deadline) -> bool:
        """An agent that has stopped asking for the lock would no longer be held to it."""
        if self._watching and self.connected and not self.has_lock:
            raise Outage("this agent does not hold the lock")
        return super().transact(operations, deadline)

    def _changed(self, table: str, row: Any, exists: bool) -> None:
        super()._changed(table, row, exists)
        self._localnets_placed &= table != PORTS
        if table == NATS:
            if not (exists and row.logical_port):
                self._inherited.discard(row.uuid)
            elif row.external_mac and self._watching and not self.has_lock:
                self._inherited.add(row.uuid)

    def follow_switches(self, names: Iterable[str]) -> None:
        """Have an agent's replica copy all the ports of these switches, and of no others."""
        wanted = tables.WATCHED_PORTS + [tables.on_switch(name) for name in sorted(names)]
        if wanted != self._followed:
            self._followed = wanted
            self._wake()

    def _complete(self, session: Session) -> bool:
        if self._watching:
            session.follow(PORTS, self._followed)
            self.origins.update((session.cluster, uuid) for uuid in self.rows(GLOBAL))
            if self.replies_by_gateway and not self._redirected:
                self._inherited.clear()  # an upgrade of OVN has just broken them
            self._redirected = self.replies_by_gateway
        if not (self._localnets_placed and self.connected):
            ports = {port.uuid for port in self.find(PORTS, "localnet", True)}
            self._localnets_placed = self._localnets.follow(session, ports)
        return self._localnets_placed

    def is_provider(self, switch: Any) -> bool:
        """Call with the replica locked."""
        return self._localnets.is_provider(switch)

    def owner_is_harmless(self, network_id: str, *, stale: bool = False) -> bool:
        """Whether clients would find a VIP on the network although its port had an owner.

        Routers with a gateway there believe such a port's addresses, and with ``ignore_lsp_down``
        everybody does.
        """
        name = keys.NEUTRON_PREFIX + network_id
        with self.reading(stale=stale):
            return not (
                self._option("ignore_lsp_down") != "false"
                or self.find(INTERFACES, "outside", name)
                or any(map(self.is_provider, self.find(SWITCHES, "name", name)))
            )

    def lacks_ipv6_hash(self) -> bool:
        """False while the schema is unknown."""
        if not self.schema:
            with contextlib.suppress(Outage):
                self.wait(0.5, stale=True)
        return bool(self.schema) and not self.hashes_ipv6

    @property
    def hashes_ipv6(self) -> bool:
        allowed = self.schema["tables"][BALANCERS]["columns"]["selection_fields"]["type"]["key"]
        return set(allowed["enum"][1]) >= spread.IPV6_FIELDS

    @property
    def replies_by_gateway(self) -> bool:
        """Whether OVN may send all that comes from a backend's port to the gateway chassis."""
        return tuple(map(int, self.schema["version"].split("."))) >= _OVN_23_09

    def probe_mac(self) -> str | None:
        """The MAC address that OVN's probes come from."""
        with self.reading():
            return self._option("svc_monitor_mac")

    def _option(self, name: str) -> str | None:
        return next((row.options.get(name) for row in self.rows(GLOBAL).values()), None)

    def unreserved(self, sources: Iterable[tuple[str, str]]) -> frozenset[tuple[str, str]]:
        """Of these subnets and addresses, those that no probe port has. Only an agent knows."""
        with self.reading():
            return frozenset(each for each in sources if not self.find(PORTS, "source", each))

    def balancer_ids(self) -> list[str]:
        with self.reading():
            return sorted(owners(self.rows(BALANCERS).values()))

    def mentioning(self, key: str, *, stale: bool = False) -> list[str]:
        """The load balancers with this pool, subnet or VIP port."""
        with self.reading(stale=stale):
            return sorted(owners(self.find(BALANCERS, "mentions", key)))

    def probing(self, port_ids: Iterable[str]) -> list[str]:
        with self.reading():
            return sorted(owners(r for id in port_ids for r in self.find(BALANCERS, "probed", id)))

    def with_backends(self, backends: Iterable[tuple[str, int]]) -> set[str]:
        """The load balancers that may probe these Neutron ports on these port numbers."""
        with self.reading():
            found = {x.uuid: x for key in backends for x in self.find(BALANCERS, "backends", key)}
            return owners(found.values())

    def answering_at(self, address: str) -> list[str]:
        """The load balancers with this VIP or floating IP. It goes through every row."""
        with self.reading():
            nats = [nat for nat in self.rows(NATS).values() if nat.external_ip == address]
            port_ids = {id for nat in nats for id in tables.floating_port(nat)}
            return sorted(
                owners(
                    row
                    for row in self.rows(BALANCERS).values()
                    if address in keys.vip_addresses(row.external_ids)
                    or port_ids.intersection(keys.vip_port_ids(row.external_ids))
                )
            )

    def read(self, id: str, *, stale: bool = False) -> Rows:
        with self.reading(stale=stale):
            found = map(self._row, self.find(BALANCERS, "name", id))
            return tuple(sorted(found, key=lambda row: (row.auxiliary, row.uuid)))

    def _row(self, row: Any) -> Row:
        checks = self.rows(CHECKS)
        return Row(
            uuid=str(row.uuid),
            protocol=next(map(PROTOCOLS.get, row.protocol), None),
            external_ids=row.external_ids,
            vips=row.vips,
            options=row.options,
            selection_fields=frozenset(row.selection_fields),
            ip_port_mappings=row.ip_port_mappings,
            checks=tuple(
                Check(str(uuid), checks[uuid].vip, checks[uuid].options, checks[uuid].external_ids)
                for uuid in sorted(row.health_check, key=str)
            ),
            switches=frozenset(each.name for each in self.find(SWITCHES, "balancers", row.uuid)),
            routers=frozenset(each.name for each in self.find(ROUTERS, "balancers", row.uuid)),
            auxiliary=row.name.startswith(keys.AUXILIARY_PREFIX),
        )

    def routers_on(self, subnet_id: str) -> list[Any]:
        """Call with the replica locked."""
        ports = self.find(INTERFACES, "subnets", subnet_id)
        return [router for port in ports for router in self.find(ROUTERS, "ports", port.uuid)]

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

    def router_of(self, vip: Vip, floating_ip: str) -> str | None:
        with self.reading():
            nats = [x for x in self.find(NATS, "port", vip.port_id) if x.external_ip == floating_ip]
            return next(
                (r.name for nat in nats for r in self.find(ROUTERS, "nats", nat.uuid)), None
            )

    def member_nats(self, members: Iterable[Member]) -> dict[tuple[str, str], Nat]:
        """Tenants reuse addresses, but not behind one router."""
        found = {}
        with self.reading():
            for subnet_id, address in {(member.subnet_id, member.address) for member in members}:
                if not (candidates := self.find(NATS, "address", address)):
                    continue
                routers = {router.uuid for router in self.routers_on(subnet_id)}
                for nat in candidates:
                    id = nat.external_ids.get("neutron:fip_id")
                    if id and any(r.uuid in routers for r in self.find(ROUTERS, "nats", nat.uuid)):
                        found[subnet_id, address] = Nat(
                            str(nat.uuid),
                            id,
                            nat.external_ip,
                            bool(nat.external_mac),
                            bool(nat.logical_port),
                            (subnet_id, address),
                            inherited=not self._watching or nat.uuid in self._inherited,
                        )
        return found

    def is_needlessly_centralised(self, nat: Nat) -> bool:
        """Whether a floating IP is centralised although no load balancer has its server.

        Neutron writes a new row whenever it refreshes a floating IP.
        """
        with self.reading():
            row = self.rows(NATS).get(UUID(nat.uuid))
            users = self.find(BALANCERS, "mentions", nat.member[0])
            return bool(row and not row.logical_port) and not any(
                keys.has_member(each.external_ids, *nat.member) for each in users
            )

    def write(self, id: str, old: Rows, new: Rows, nats: Sequence[Nat], deadline: Deadline) -> bool:
        """Returns False, with nothing written, if the rows are no longer ``old``."""
        with self.reading():
            # A protocol of a newer OVN was read as none, and would never compare equal.
            rows = self.find(BALANCERS, "name", id)
            known = all(set(row.protocol) <= PROTOCOLS.keys() for row in rows)
        return self.transact(
            [
                *operations.guard(id, old, with_protocol=known),
                *operations.writes(id, old, new),
                *map(operations.centralise, nats),
            ],
            deadline,
        )

    def is_localport(self, port_id: str, deadline: Deadline) -> bool:
        where = [["name", "==", port_id]]
        test = operations.wait(PORTS, where, [{"type": "localport"}])
        return self.transact([test], deadline)


def owners(rows: Iterable[Any]) -> set[str]:
    return {id for row in rows if (id := keys.owner(row.name, row.external_ids))}
