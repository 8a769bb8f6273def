"""The routers and switches near one load balancer, read from the Northbound database.

* rows: the load balancer's ``Load_Balancer`` rows.
* interface: a router's port. A *gateway* is an interface on an external network.
* nearby routers: those that the rows name or that are on the load balancer's subnets, and their
  neighbours that have static routes.
* place: a subnet and its logical switch.

Subnets are given as a mapping from their ids to their switches' names, or to None if that is not
known. Without the switch, an API worker misses an interface that has further subnets.
"""

import functools
import ipaddress
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ovn_lb_provider.model.addresses import canonical
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.network.topology import Interface, Route, Topology
from ovn_lb_provider.ovsdb import tables
from ovn_lb_provider.ovsdb.operations import ROUTERS, SWITCHES
from ovn_lb_provider.ovsdb.tables import INTERFACES, ROUTES
from ovn_lb_provider.ovsdb.views import View

Subnets = Mapping[str, str | None]


def nearby(view: View, rows: Rows, subnets: Subnets) -> Topology:
    """Return the nearby routers, with their interfaces and static routes, and nothing else.

    A neighbour shares a subnet with a router found so far. It counts only if it has a static route
    besides its gateway's default route.
    """
    names = {name for row in rows for name in row.routers}
    names.update(x for row in rows for x in keys.split(row.external_ids.get(keys.ROUTER_REFS)))
    interfaces: dict[str, list[Interface]] = {}
    routes: dict[str, tuple[Route, ...]] = {}
    visited = set(subnets)
    with view.reading():
        new = _by_name(view.find(ROUTERS, "name", *names) + _on_any(view, subnets))
        while new:
            view.get(INTERFACES, (uuid for router in new.values() for uuid in router.ports))
            interfaces |= {name: interfaces_of(view, router) for name, router in new.items()}
            routes |= _routes(view, new)
            inside = (each for name in new for each in interfaces[name] if not each.gateway)
            further = {id: i.switch for i in inside for id in i.subnet_ids - visited}
            visited.update(further)
            others = {k: v for k, v in _by_name(_on_any(view, further)).items() if k not in routes}
            routing = _routes(view, others)
            new = {k: v for k, v in others.items() if not all(x.external for x in routing[k])}
    return Topology(
        routers=frozenset(interfaces),
        interfaces=tuple(each for own in interfaces.values() for each in own),
        static_routes=routes,
    )


def inner_subnets(topology: Topology) -> set[str]:
    """Return the ids of the subnets of all the routers, apart from their gateways' subnets."""
    return {id for each in topology.interfaces if not each.gateway for id in each.subnet_ids}


def with_switches(view: View, rows: Rows, topology: Topology) -> Topology:
    """Return the topology with those switches that exist, of its subnets, routers and the rows."""
    names = {*topology.subnets.values(), *(each.switch for each in topology.interfaces)}
    for row in rows:
        names.update(row.switches, keys.json_object(row.external_ids.get(keys.SWITCH_REFS)))
    with view.reading():
        existing = view.find(SWITCHES, "name", *names)
        return replace(
            topology,
            switches=frozenset(each.name for each in existing),
            provider_switches=view.providers(existing),
        )


def subnets_beside(view: View, subnets: Subnets) -> set[str]:
    """Return the ids of the internal subnets of the routers that are on any of these subnets."""
    with view.reading():
        found = (each for router in _on_any(view, subnets) for each in interfaces_of(view, router))
        return {id for each in found if not each.gateway for id in each.subnet_ids}


def routed_subnets(view: View, count: int) -> dict[str, str]:
    """Return a sample of about ``count`` subnets that are on routers, as {subnet id: network id}.

    Gateways do not count.
    """
    with view.reading():
        found: dict[str, str] = {}
        for port in view.every(INTERFACES):
            if len(found) >= count:
                break
            if not tables.is_gateway(port):
                network_id = tables.switch_of(port).removeprefix(keys.NEUTRON_PREFIX)
                found |= dict.fromkeys(tables.subnets_of(port), network_id)
        return found


def by_subnet(view: View, subnets: Subnets) -> dict[str, list[Any]]:
    """Return, by subnet id, the router rows with an interface on it. Call inside ``reading``.

    Gateways do not count.
    """
    ports = view.find(INTERFACES, "switch", *filter(None, subnets.values()))
    ports += view.find(INTERFACES, "subnets", *(id for id in subnets if not subnets[id]))
    on = {port.uuid: ids for port in ports if (ids := subnets.keys() & tables.subnets_of(port))}
    view.find(ROUTERS, "ports", *on)  # so that a worker asks once
    found: dict[str, list[Any]] = {id: [] for id in subnets}
    for uuid, ids in on.items():
        for id in ids:
            found[id] += view.find(ROUTERS, "ports", uuid)
    return found


def interfaces_of(view: View, router: Any) -> list[Interface]:
    """Return the router's interfaces, gateways included. Ports that name no switch are skipped."""
    name = router.name
    return [
        Interface(
            router=name,
            switch=switch,
            subnet_ids=frozenset(tables.subnets_of(port)),
            networks=tuple(filter(is_prefix, port.networks)),
            gateway=tables.is_gateway(port),
            pinned=tables.is_pinned(port),
        )
        for port in view.get(INTERFACES, router.ports)
        if (switch := tables.switch_of(port))
    ]


def _on_any(view: View, subnets: Subnets) -> list[Any]:
    return [router for found in by_subnet(view, subnets).values() for router in found]


def _by_name(routers: list[Any]) -> dict[str, Any]:
    return {router.name: router for router in routers}


def _routes(view: View, routers: Mapping[str, Any]) -> dict[str, tuple[Route, ...]]:
    """Return the static routes of these router rows, by router name."""
    uuids = {name: router.static_routes for name, router in routers.items()}
    view.get(ROUTES, (uuid for own in uuids.values() for uuid in own))  # so that a worker asks once
    return {name: tuple(_valid(view.get(ROUTES, own))) for name, own in uuids.items()}


def _valid(rows: list[Any]) -> Iterator[Route]:
    """Yield the static routes in these rows that have a valid prefix.

    A next hop that is no IP address becomes None. ``external`` marks a gateway's default route.
    """
    for row in rows:
        if is_prefix(row.ip_prefix):
            nexthop = canonical(row.nexthop) if keys.is_address(row.nexthop) else None
            yield Route(row.ip_prefix, nexthop, external=tables.is_default_route(row))


@functools.lru_cache(4096)
def is_prefix(text: str) -> bool:
    try:
        ipaddress.ip_network(text, strict=False)
    except ValueError:
        return False
    return True
