"""OVN's Northbound database, read as plain values and written in guarded transactions.

* replica: this process's live copy of the database. An API worker has none, and reads
  ``on_demand``: see ``views``. The methods about all load balancers need a replica.
* agent: our process in ``octavia-driver-agent``. It is ``watching``, and copies more than a command
  does. Of all agents, only the one that holds the OVSDB lock works.
* guarded transaction: one that fails if the load balancer's rows have changed since they were read.
* probe port: the Neutron port whose address, the *source*, OVN's health probes come from.
* distributed floating IP: one that is translated on its server's host. A *centralised* one is
  translated on the gateway chassis.

ovsdbapp's own Northbound API is not used. It writes through the IDL's rows, and so cannot make a
write depend on rows that it does not touch.
"""

import contextlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any
from uuid import UUID

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Outage, Unknown
from ovn_lb_provider.model.pool import Protocol
from ovn_lb_provider.nbformat import keys, spread
from ovn_lb_provider.nbformat.rows import Check, Row, Rows
from ovn_lb_provider.ovsdb import operations, tables
from ovn_lb_provider.ovsdb.localnets import Localnets
from ovn_lb_provider.ovsdb.operations import BALANCERS, CHECKS, ROUTERS, SWITCHES
from ovn_lb_provider.ovsdb.replica import Replica
from ovn_lb_provider.ovsdb.session import Operation, Session
from ovn_lb_provider.ovsdb.tables import GLOBAL, INTERFACES, NATS, PORTS
from ovn_lb_provider.ovsdb.views import Query, View
from ovn_lb_provider.settings import Database

LOCK = "ovn_lb_provider_agent_lock"  # elects the one of our agents that works
# ovn-octavia-provider's agents work only while they hold this lock, so ours takes it from them.
SHARED_LOCK = "neutron_ovn_octavia_event_lock"
PROTOCOLS = {each.value: each for each in Protocol}  # a newer OVN may have others
_OVN_23_09 = (7, 1, 0)  # that release's schema version


class Northbound(Replica):
    def __init__(
        self, database: Database, *, watching: bool = False, on_demand: bool = False
    ) -> None:
        copied = tables.WORKER if on_demand else tables.northbound(watching=watching)
        super().__init__("Northbound", "OVN_Northbound", copied, database)
        self.on_demand = on_demand
        # Each database seen so far, as (Raft cluster id, UUID of NB_Global). One that was rebuilt
        # or restored from a backup adds an entry.
        self.origins: set[Hashable] = set()
        self._watching = watching
        self._localnets = Localnets()
        self._localnets_placed = False  # the switch of every localnet port is known
        self._followed: list[Any] = tables.WATCHED_PORTS  # conditions for the ports to copy
        # The NAT rows that were already distributed while this agent did not hold the lock.
        self._inherited: set[UUID] = set()
        self._replied_by_gateway = True  # what ``replies_by_gateway`` last was

    def view(self, deadline: Deadline | None = None) -> View:
        """Return a view for one attempt at some work. A worker's view waits until ``deadline``."""
        return Query(self, deadline or Deadline(self._database.timeout)) if self.on_demand else self

    def catch_up(self, deadline: Deadline) -> None:
        """As ``Replica.catch_up``. A worker reads from the server, so it never lags."""
        if not self.on_demand:
            super().catch_up(deadline)

    def transact(self, operations: Sequence[Operation], deadline: Deadline) -> bool:
        """As ``Replica.transact``, but an agent that does not hold the lock gets an ``Outage``.

        The server checks the lock only for a client that asks for it, and an agent may have stopped
        asking.
        """
        if self._watching and self.connected and not self.has_lock:
            raise Outage("this agent does not hold the lock")
        return super().transact(operations, deadline)

    def _changed(self, table: str, uuid: UUID, row: Any | None) -> None:
        """Index the row. Also note a change of ports, and keep ``_inherited`` up to date."""
        super()._changed(table, uuid, row)
        self._localnets_placed &= table != PORTS
        if table == NATS:
            if row is None or not row.logical_port:
                self._inherited.discard(uuid)
            elif row.external_mac and self._watching and not self.has_lock:
                self._inherited.add(uuid)

    def follow_switches(self, names: Iterable[str]) -> None:
        """Have an agent's replica copy all ports of these switches, replacing the previous list.

        Otherwise it copies only a few kinds of ports. The agent names the switches where a
        VIP has lost its port, to see at once when another port takes the address.
        """
        wanted = tables.WATCHED_PORTS + [tables.on_switch(name) for name in sorted(names)]
        if wanted != self._followed:
            self._followed = wanted
            self._wake()

    def _complete(self, session: Session) -> bool:
        """Return whether the switch of every localnet port is known, and ask the server if not.

        Localnet ports mark provider networks. ``Replica`` calls this on each turn of the session's
        loop, and admits no reader after a connection until it is true. An agent also uses the turn
        to request the ports to copy, and to note a restored database or an upgraded OVN.
        """
        if self.on_demand:
            return True
        if self._watching:
            session.follow(PORTS, self._followed)
            self.origins.update((session.cluster, uuid) for uuid in self.rows(GLOBAL))
            if self.replies_by_gateway and not self._replied_by_gateway:
                # An upgrade of OVN has just broken members' distributed floating IPs, so there is
                # no more reason to leave them alone.
                self._inherited.clear()
            self._replied_by_gateway = self.replies_by_gateway
        if not (self._localnets_placed and self.connected):
            ports = {port.uuid for port in self.find(PORTS, "localnet", True)}
            self._localnets_placed = self._localnets.follow(session, ports)
        return self._localnets_placed

    def providers(self, switches: Iterable[Any]) -> frozenset[str]:
        """Return the names of the provider networks' switches. Call inside ``reading``."""
        return frozenset(each.name for each in switches if self._localnets.is_provider(each))

    def has_inherited(self, nat: UUID) -> bool:
        """Whether this process did not see the NAT row become distributed while it worked."""
        return not self._watching or nat in self._inherited

    def owner_is_harmless(self, network_id: str, deadline: Deadline) -> bool:
        """Whether a VIP on this network stays reachable if its Neutron port has a device owner.

        Neutron tells OVN the addresses of a port with an owner, and whoever believes them sends the
        VIP's traffic to that port, which leads nowhere. Routers with a gateway on the network
        believe them, and everybody does unless ``ignore_lsp_down`` is false. A provider network
        counts as unsafe too.
        """
        name, view = keys.NEUTRON_PREFIX + network_id, self.view(deadline)
        if self._option("ignore_lsp_down") != "false":
            return False
        with view.reading():
            return not (
                view.providers(view.find(SWITCHES, "name", name))
                or view.find(INTERFACES, "outside", name)
            )

    def lacks_ipv6_hash(self) -> bool:
        """Whether this OVN is known to be unable to hash on IPv6 addresses.

        It waits a moment for the schema, and is False if that is still unknown.
        """
        if not self.schema:
            with contextlib.suppress(Outage):
                self.wait(0.5, stale=True)
        return bool(self.schema) and not self.hashes_ipv6

    @property
    def hashes_ipv6(self) -> bool:
        """Whether the schema allows IPv6 addresses in a load balancer's ``selection_fields``."""
        allowed = self.schema["tables"][BALANCERS]["columns"]["selection_fields"]["type"]["key"]
        return set(allowed["enum"][1]) >= spread.IPV6_FIELDS

    @property
    def replies_by_gateway(self) -> bool:
        """Whether OVN is 23.09 or later, and may route a backend's replies by the gateway chassis.

        Such an OVN may send all that comes from a backend's port there, even if the VIP has no
        floating IP.
        """
        return tuple(map(int, self.schema["version"].split("."))) >= _OVN_23_09

    @property
    def translates_for_acls(self) -> bool:
        """Whether OVN's option ``acl_ct_translation`` is on."""
        with self.reading():
            return any(map(tables.translates, self.every(GLOBAL)))

    def probe_mac(self) -> str | None:
        """The MAC address that OVN's probes come from."""
        return self._option("svc_monitor_mac")

    def _option(self, name: str) -> str | None:
        """Return an option of ``NB_Global``, or None if it is not set."""
        with self.reading():
            return next((row.options.get(name) for row in self.every(GLOBAL)), None)

    def unreserved(self, sources: Iterable[tuple[str, str]]) -> frozenset[tuple[str, str]]:
        """Return the (subnet id, address) pairs among ``sources`` that no probe port has.

        Neutron could give such an address to a server, so the probes must move. Only an agent can
        call this, since only its replica has the probe ports.
        """
        with self.reading():
            return frozenset(each for each in sources if not self.find(PORTS, "source", each))

    def balancer_ids(self) -> list[str]:
        with self.reading():
            return sorted(map(str, self.all_keys(BALANCERS, "owner")))

    def filtered_ids(self) -> set[str]:
        """Return the ids of the load balancers with ``allowed_cidrs``, or with rules for some."""
        with self.reading():
            groups = self.all_keys(tables.PORT_GROUPS, "filter")
            return set(map(str, [*self.all_keys(BALANCERS, "filtered"), *groups]))

    def mentioning(self, key: str) -> list[str]:
        """Return the ids of the load balancers whose rows name this pool, subnet or VIP port."""
        with self.reading():
            return sorted(owners(self.find(BALANCERS, "mentions", key)))

    def probing(self, port_ids: Iterable[str]) -> list[str]:
        """Return the ids of the load balancers that probe these Neutron ports. Agent only."""
        with self.reading():
            return sorted(owners(self.find(BALANCERS, "probed", *port_ids)))

    def with_backends(self, backends: Iterable[tuple[str, int]]) -> set[str]:
        """Return the ids of the load balancers that may probe any of these backends. Agent only.

        A backend is given as (Neutron port id, port number). OVN has one probe for it, which they
        all share.
        """
        with self.reading():
            return owners(self.find(BALANCERS, "backends", *backends))

    def answering_at(self, address: str) -> list[str]:
        """Return the ids of the load balancers with this VIP or floating IP. It scans every row."""
        with self.reading():
            nats = self.find(NATS, "external", address)
            port_ids = {id for nat in nats for id in tables.floating_port(nat)}
            return sorted(
                owners(
                    row
                    for row in self.rows(BALANCERS).values()
                    if address in keys.vip_addresses(row.external_ids)
                    or port_ids.intersection(keys.vip_port_ids(row.external_ids))
                )
            )

    def read(self, id: str, deadline: Deadline | None = None) -> Rows:
        """Return the load balancer's rows, or an empty tuple if it has none."""
        return read(self.view(deadline), id)

    def write(
        self, id: str, old: Rows, new: Rows, further: Iterable[Operation], deadline: Deadline
    ) -> bool:
        """In one transaction, turn the rows from ``old`` into ``new``, and do ``further`` things.

        Returns False, with nothing written, if the rows are no longer ``old``, or if a ``wait``
        among the further operations fails.
        """
        view = self.view(deadline)
        with view.reading():
            # A protocol that we do not know was read as None, so the guard must not compare it.
            unset = view.get(BALANCERS, (UUID(row.uuid) for row in old if not row.protocol))
            known = all(set(row.protocol) <= PROTOCOLS.keys() for row in unset)
        return self.transact(
            [
                *operations.guard(id, old, with_protocol=known),
                *further,
                *operations.writes(id, old, new),
            ],
            deadline,
        )

    def is_localport(self, port_id: str, deadline: Deadline) -> bool:
        """Whether the switch port exists and has the type ``localport``, as a probe port must.

        The server is asked, since an API worker does not copy these ports.
        """
        where = [["name", "==", port_id]]
        test = operations.wait(PORTS, where, [{"type": "localport"}])
        return self.transact([test], deadline)


def read(view: View, id: str) -> Rows:
    """Return the load balancer's rows, or an empty tuple if it has none.

    Auxiliary rows, which serve no client, come last. A worker reads in several requests, and raises
    ``Unknown`` if a health check has gone between them.
    """
    with view.reading():
        found = view.find(BALANCERS, "name", id)
        if len(found) > 1:  # so that a worker asks once for all rows
            view.get(CHECKS, (uuid for row in found for uuid in row.health_check))
            for table in SWITCHES, ROUTERS:
                view.find(table, "balancers", *(row.uuid for row in found))
        rows = [_row(view, each) for each in found]
    return tuple(sorted(rows, key=lambda row: (row.auxiliary, row.uuid)))


def _row(view: View, row: Any) -> Row:
    """Convert a view's row to a ``Row``, with its health checks and what it is attached to."""
    uuids = sorted(row.health_check)
    if len(checks := view.get(CHECKS, uuids)) < len(uuids):
        raise Unknown("the rows changed while they were read")
    return Row(
        uuid=str(row.uuid),
        protocol=next(map(PROTOCOLS.get, row.protocol), None),
        external_ids=row.external_ids,
        vips=row.vips,
        options=row.options,
        selection_fields=frozenset(row.selection_fields),
        ip_port_mappings=row.ip_port_mappings,
        checks=tuple(
            Check(str(each.uuid), each.vip, each.options, each.external_ids) for each in checks
        ),
        switches=frozenset(each.name for each in view.find(SWITCHES, "balancers", row.uuid)),
        routers=frozenset(each.name for each in view.find(ROUTERS, "balancers", row.uuid)),
        auxiliary=row.name.startswith(keys.AUXILIARY_PREFIX),
    )


def owners(rows: Iterable[Any]) -> set[str]:
    """Return the ids of the load balancers that these rows belong to.

    Rows of others, such as Neutron's port forwardings, are skipped.
    """
    return {id for row in rows if (id := keys.owner(row.name, row.external_ids))}
