"""Finding the load balancers that changes in the Northbound database may affect.

An ``Event`` is a change of one row in the *replica*, this process's copy of the database. For each
of the table's indexes (see ``tables``), it has the row's keys before and after. A load balancer
*mentions* the ids and names in its rows' ``external_ids``: VIP ports, pools, subnets, switches and
some addresses.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from typing import Any, cast
from uuid import UUID

from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.ovsdb import roster, tables
from ovn_lb_provider.ovsdb.northbound import Northbound, owners
from ovn_lb_provider.ovsdb.operations import BALANCERS, CHECKS, ROUTERS, SWITCHES
from ovn_lb_provider.ovsdb.replica import Event
from ovn_lb_provider.ovsdb.routers import is_prefix
from ovn_lb_provider.ovsdb.tables import (
    ACLS,
    BALANCER_GROUPS,
    GLOBAL,
    INTERFACES,
    NATS,
    POLICIES,
    PORT_GROUPS,
    PORTS,
    ROUTES,
)

_ANYWHERE = ("0.0.0.0/0", "::/0")


@dataclass
class Affected:
    """What a batch of events affects: load balancers by id, and switches by name."""

    changed: set[str] = field(default_factory=set)  # the load balancers to reconcile
    written: set[str] = field(default_factory=set)  # those of them whose own rows changed
    # Load balancers affected by a deleted NAT row. They are reconciled after a delay, because
    # Neutron updates a floating IP by deleting its row and adding it again.
    lost_floating_ip: set[str] = field(default_factory=set)
    # By load balancer, the interfaces that its routers have lost, as (router, switch).
    unplugged: dict[str, set[tuple[str, str]]] = field(default_factory=dict)
    # Switches that may have gained or lost a port.
    switches: set[str] = field(default_factory=set)
    # Switches that gained or lost a router interface, or a subnet of one. No row records that its
    # VIP is on a provider network, so ``changed`` lacks those load balancers.
    rewired: set[str] = field(default_factory=set)
    readdressed: set[str] = field(default_factory=set)  # switches where a copied port came or went


def by_events(nb: Northbound, events: list[Event]) -> Affected:
    """Return the load balancers and switches that these events may affect.

    It errs towards too many: a needless reconcile changes nothing. Call with the replica locked.
    """
    found = Affected(written=written(nb, events))
    former_routers = {
        port: event.uuid
        for event in events
        if event.table == ROUTERS
        for port in event.keys["ports"][0]
    }
    found.changed |= _rerouted(nb, events) | _refiltered(nb, events)
    for event in events:
        # By index: the keys that the row lost, that it lost or gained, and that it had or has.
        gone = {name: old - new for name, (old, new) in event.keys.items()}
        moved = {name: old ^ new for name, (old, new) in event.keys.items()}
        either = {name: old | new for name, (old, new) in event.keys.items()}
        if event.table == BALANCERS:
            found.changed.update(map(str, gone["name"]))
            sharing = (x for key in either["backends"] for x in nb.find(BALANCERS, "backends", key))
            found.changed |= _owning(nb, {row.uuid for row in sharing})
        elif event.table == SWITCHES:
            found.changed |= _owning(nb, moved["balancers"]) | _mentioning(nb, moved["name"])
            found.switches.update(map(str, either["name"]))
        elif event.table == ROUTERS:
            found.changed |= _owning(nb, (either if moved["ports"] else moved)["balancers"])
            if moved["ports"]:
                found.changed |= _near_router(nb, event.uuid)
        elif event.table == PORTS:
            lost = cast("set[tuple[str, str]]", gone["source"])
            found.changed |= _mentioning(nb, {subnet_id for subnet_id, _ in lost})
            lost_by_probers = cast("set[tuple[str, str, str]]", gone["prober"])
            found.changed |= _mentioning(nb, {subnet_id for _, subnet_id, _ in lost_by_probers})
            if addresses := cast("set[tuple[str, str]]", moved["address"]):
                found.changed |= _mentioning(nb, either["name"])
                found.readdressed.update(switch for switch, _ in addresses)
        elif event.table == GLOBAL and moved["probers"]:
            found.changed.update(roster.balancer_ids(nb))
        elif event.table == NATS:
            concerned = _mentioning(nb, either["port"] | either["address"] | either["external"])
            (found.lost_floating_ip if gone["port"] else found.changed).update(concerned)
            if event.keys["distributed"][1] and nb.replies_by_gateway:
                for router in nb.find(ROUTERS, "nats", event.uuid):
                    found.changed |= _owning(nb, router.load_balancer)
        elif event.table == INTERFACES:
            routers = nb.find(ROUTERS, "ports", event.uuid)
            if former := nb.rows(ROUTERS).get(former_routers.get(event.uuid)):  # type: ignore[arg-type]
                routers.append(former)
            found.changed |= _mentioning(nb, either["subnets"] | either["switch"])
            found.changed |= _on_switches(nb, either["switch"])
            if moved["switch"] or moved["subnets"]:
                found.rewired.update(str(name) for name in either["switch"] if name)
            for router in routers:
                found.changed |= _near_router(nb, router.uuid)
                for id in _owning(nb, router.load_balancer):
                    found.changed.add(id)
                    for switch in either["switch"] if gone["subnets"] else gone["switch"]:
                        found.unplugged.setdefault(id, set()).add((router.name, str(switch)))
    found.changed |= found.written
    return found


def written(nb: Northbound, events: list[Event]) -> set[str]:
    """Return the ids of the existing load balancers whose own rows these events changed."""
    return _owning(nb, (event.uuid for event in events if event.table == BALANCERS))


def maybe_restored(nb: Northbound, events: list[Event]) -> set[str]:
    """Return the ids of the load balancers whose own rows or health checks these events changed.

    The agent passes the events that it missed in an outage, and compares those load balancers with
    Octavia: the database may have been restored from a backup.
    """
    ids: set[str] = set()
    for event in events:
        if event.table == BALANCERS:
            old, new = event.keys["name"]
            ids |= _owning(nb, [event.uuid]) | set(map(str, old - new))
        elif event.table == CHECKS:
            settings = cast("set[tuple[str, int]]", event.keys["settings"][1])
            ids |= _mentioning(nb, (pool_id for pool_id, _ in settings))
    return ids


def is_restore(events: list[Event]) -> bool:
    """Whether the events replace the ``NB_Global`` row, as only a restore from a backup does."""
    return any(x.table == GLOBAL and x.keys["self"][0] != x.keys["self"][1] for x in events)


def _refiltered(nb: Northbound, events: list[Event]) -> set[str]:
    """Return the ids of the load balancers whose rules for ``allowed_cidrs`` the events may affect.

    The event is about one of those rules, or about something that all filters on a router rely on.
    """
    ids: set[Hashable] = set()
    routers: list[Any] = []
    owned = {event.uuid for event in events if any(event.keys.get("filter", ()))}
    for event in events:
        moved = {name: old ^ new for name, (old, new) in event.keys.items()}
        ids.update(*event.keys.get("filter", ()))
        if "groups" in moved:
            ids |= nb.keys_of(BALANCER_GROUPS, "filter", cast("set[UUID]", moved["groups"]))
        if event.table == GLOBAL and moved["translates"]:
            ids |= nb.filtered_ids()
        elif event.table == PORT_GROUPS and moved["ports"]:
            ids |= nb.keys_of(ACLS, "filter", cast("set[UUID]", event.keys["acls"][1]))
        elif event.table == ROUTERS and moved["policies"] - owned:
            routers += nb.get(ROUTERS, [event.uuid])
        elif event.table == POLICIES and event.uuid not in owned:
            routers += nb.find(ROUTERS, "policies", event.uuid)
        elif event.table == PORTS:
            names = (f"{keys.NEUTRON_PREFIX}{id}" for id in moved["router"])
            routers += nb.find(ROUTERS, "name", *names)
    ids |= nb.keys_of(BALANCERS, "filtered", {x for each in routers for x in each.load_balancer})
    return set(map(str, ids))


def _rerouted(nb: Northbound, events: list[Event]) -> set[str]:
    """Return the ids of the load balancers that the changes of static routes may affect.

    They are near the router, and have an address in a changed route's prefix. A router's first
    route also makes it one of its neighbours' nearby routers, whatever its prefix.
    """
    prefixes = {
        event.uuid: {str(key[0]) for key in cast("set[tuple[str, str]]", old ^ new)}
        for event in events
        if event.table == ROUTES
        for old, new in [event.keys["route"]]
    }
    changed: dict[UUID, set[Hashable]] = {}  # the routes, by router
    for event in events:
        if event.table == ROUTERS and (moved := set.symmetric_difference(*event.keys["routes"])):
            changed.setdefault(event.uuid, set()).update(moved)
        elif event.table == ROUTES:
            for router in nb.find(ROUTERS, "routes", event.uuid):
                changed.setdefault(router.uuid, set()).add(event.uuid)
    ids: set[str] = set()
    for uuid, routes in changed.items():
        near = _near_router(nb, uuid)
        for router in nb.get(ROUTERS, [uuid]):
            kept = nb.get(ROUTES, set(router.static_routes) - routes)
            if all(map(tables.is_default_route, kept)):
                ids |= near - _owning(nb, router.load_balancer)
        networks = _networks(x for id in routes for x in prefixes.get(cast("UUID", id), _ANYWHERE))
        ids.update(id for id in near - ids if _has_address_in(nb, id, networks))
    return ids


def _networks(prefixes: Iterable[str]) -> list[Any]:
    return [ip_network(each, strict=False) for each in set(prefixes) if is_prefix(each)]


def _has_address_in(nb: Northbound, id: str, networks: list[Any]) -> bool:
    """Whether a VIP, a floating IP or a member of the load balancer is in one of the networks."""
    stored = [row.external_ids for row in nb.find(BALANCERS, "name", id)]
    addresses = {
        ip for ids in stored for ip in keys.vip_addresses(ids) + keys.member_addresses(ids)
    }
    ports = (port_id for ids in stored for port_id in keys.vip_port_ids(ids))
    addresses.update(nat.external_ip for nat in nb.find(NATS, "port", *ports))
    parsed = map(ip_address, filter(keys.is_address, addresses))
    return any(ip in network for ip in parsed for network in networks)


def _owning(nb: Northbound, uuids: Iterable[Any]) -> set[str]:
    """Return the ids of the load balancers that own the rows with these UUIDs."""
    return set(map(str, nb.keys_of(BALANCERS, "owner", uuids)))


def _mentioning(nb: Northbound, mentions: Iterable[Hashable]) -> set[str]:
    """Return the ids of the load balancers that mention any of these ids, names or addresses."""
    return owners(nb.find(BALANCERS, "mentions", *mentions))


def _on_switches(nb: Northbound, names: Iterable[Hashable]) -> set[str]:
    """Return the ids of the load balancers that are attached to any of these switches."""
    switches = nb.find(SWITCHES, "name", *names)
    return _owning(nb, (uuid for switch in switches for uuid in switch.load_balancer))


def _near_router(nb: Northbound, router_uuid: Any) -> set[str]:
    """Return the ids of the load balancers whose attachments may depend on this router's routes.

    They are attached to the router, to its internal switches or to other routers on its subnets, or
    they mention those switches or subnets.
    """
    router, ports = nb.rows(ROUTERS).get(router_uuid), nb.rows(INTERFACES)
    own = [ports[uuid] for uuid in router.ports if uuid in ports] if router else []
    inside = [port for port in own if not tables.is_gateway(port)]
    switches = [tables.switch_of(port) for port in inside]
    subnet_ids = [id for port in inside for id in tables.subnets_of(port)]
    beside = [port.uuid for port in nb.find(INTERFACES, "subnets", *subnet_ids)]
    near = [router, *nb.find(ROUTERS, "ports", *beside)] if router else []
    carried = _owning(nb, nb.keys_of(ROUTERS, "balancers", (each.uuid for each in near)))
    return carried | _mentioning(nb, [*switches, *subnet_ids]) | _on_switches(nb, switches)
