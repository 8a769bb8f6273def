"""The routers and switches near one load balancer, read from our copy of the Northbound database.

* rows: the load balancer's ``Load_Balancer`` rows.
* interface: a router's port. A *gateway* is an interface on an external network.
* nearby routers: those that the rows name or that are on the load balancer's subnets, and their
  neighbours that have static routes.
* place: a subnet and its logical switch.
"""

import ipaddress
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ovn_lb_provider.model.balancer import Vip, canonical
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.network.topology import Interface, Place, Route, Topology
from ovn_lb_provider.ovsdb import tables
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.operations import ROUTERS, SWITCHES
from ovn_lb_provider.ovsdb.tables import INTERFACES, NATS, ROUTES


def nearby_subnets(nb: Northbound, rows: Rows, subnet_ids: Iterable[str]) -> set[str]:
    """Return the ids of the internal subnets of all routers near these rows and subnets."""
    with nb.reading():
        return {id for router in _routers(nb, rows, subnet_ids) for id in _subnets(nb, router)}


def subnets_beside(nb: Northbound, subnet_ids: Iterable[str]) -> set[str]:
    """Return the ids of the internal subnets of the routers that are on any of these subnets."""
    with nb.reading(stale=True):
        return {id for own in subnet_ids for x in nb.routers_on(own) for id in _subnets(nb, x)}


def routed_subnets(nb: Northbound, count: int) -> dict[str, str]:
    """Return a sample of about ``count`` subnets that are on routers, as {subnet id: network id}.

    Gateways do not count.
    """
    with nb.reading(stale=True):
        found: dict[str, str] = {}
        for port in nb.rows(INTERFACES).values():
            if len(found) >= count:
                break
            if not tables.is_gateway(port):
                network_id = tables.switch_of(port).removeprefix(keys.NEUTRON_PREFIX)
                found |= dict.fromkeys(tables.subnets_of(port), network_id)
        return found


def floating_ips(nb: Northbound, vips: Iterable[Vip]) -> dict[str, Place]:
    """Return the place of each of the VIPs' floating IPs, by floating address.

    The place is that of its router's gateway. If the gateway has several subnets, the lowest id is
    taken.
    """
    with nb.reading():
        return {
            nat.external_ip: Place(min(each.subnet_ids, default=""), each.switch)
            for vip in vips
            for nat in nb.find(NATS, "port", vip.port_id)
            for router in nb.find(ROUTERS, "nats", nat.uuid)
            for each in _interfaces(nb, router)
            if each.gateway
        }


def topology(
    nb: Northbound,
    rows: Rows,
    vips: Mapping[str, Place],
    used_subnets: Iterable[str],
    subnets: Mapping[str, str],
) -> Topology:
    """Return the routers near the load balancer, with their interfaces, routes and switches.

    ``used_subnets`` are the ids of the VIPs' and members' subnets. ``subnets`` maps subnet ids to
    switch names. Switches that no longer exist are left out of ``switches``.
    """
    switches = set(subnets.values())
    for row in rows:
        switches.update(row.switches, keys.json_object(row.external_ids.get(keys.SWITCH_REFS)))
    with nb.reading():
        routers = _routers(nb, rows, used_subnets)
        interfaces = tuple(each for router in routers for each in _interfaces(nb, router))
        switches.update(each.switch for each in interfaces)
        existing = [each for name in switches for each in nb.find(SWITCHES, "name", name)]
        return Topology(
            vips=vips,
            subnets=subnets,
            switches=frozenset(each.name for each in existing),
            provider_switches=frozenset(each.name for each in existing if nb.is_provider(each)),
            routers=frozenset(router.name for router in routers),
            interfaces=interfaces,
            static_routes={router.name: tuple(_routes(nb, router)) for router in routers},
        )


def _routers(nb: Northbound, rows: Rows, subnet_ids: Iterable[str]) -> list[Any]:
    """Return the routers that the rows name or that are on the subnets, and their neighbours.

    A neighbour shares a subnet with a router found so far. It counts only if it has a static route
    besides its gateway's default route.
    """
    names = {name for row in rows for name in row.routers}
    names.update(
        name for row in rows for name in keys.split(row.external_ids.get(keys.ROUTER_REFS))
    )
    visited = set(subnet_ids)
    waiting = [router for name in names for router in nb.find(ROUTERS, "name", name)]
    waiting += [router for id in visited for router in nb.routers_on(id)]
    found = {}
    while waiting:
        router = waiting.pop()
        if router.uuid not in found:
            found[router.uuid] = router
            further = _subnets(nb, router) - visited
            visited |= further
            neighbours = (each for id in further for each in nb.routers_on(id))
            waiting += [x for x in neighbours if not all(r.external for r in _routes(nb, x))]
    return list(found.values())


def _subnets(nb: Northbound, router: Any) -> set[str]:
    """Return the ids of the router's internal subnets, which excludes its gateway's."""
    return {id for each in _interfaces(nb, router) if not each.gateway for id in each.subnet_ids}


def _interfaces(nb: Northbound, router: Any) -> list[Interface]:
    """Return the router's interfaces, gateways included. Ports that name no switch are skipped."""
    ports = nb.rows(INTERFACES)
    return [
        Interface(
            router=router.name,
            switch=tables.switch_of(port),
            subnet_ids=frozenset(tables.subnets_of(port)),
            networks=tuple(filter(_is_prefix, port.networks)),
            gateway=tables.is_gateway(port),
            pinned=tables.is_pinned(port),
        )
        for port in (ports[uuid] for uuid in router.ports if uuid in ports)
        if tables.switch_of(port)
    ]


def _routes(nb: Northbound, router: Any) -> Iterator[Route]:
    """Yield the router's static routes that have a valid prefix.

    A next hop that is no IP address becomes None. ``external`` marks a gateway's default route.
    """
    rows = nb.rows(ROUTES)
    for row in (rows[uuid] for uuid in router.static_routes if uuid in rows):
        if _is_prefix(row.ip_prefix):
            nexthop = canonical(row.nexthop) if keys.is_address(row.nexthop) else None
            yield Route(row.ip_prefix, nexthop, external="neutron:is_ext_gw" in row.external_ids)


def _is_prefix(text: str) -> bool:
    try:
        ipaddress.ip_network(text, strict=False)
    except ValueError:
        return False
    return True
