"""The Northbound columns that a process reads, and the functions that give rows' index keys.

* agent: our process in ``octavia-driver-agent``. It copies and indexes more than a command does. An
  API worker copies next to nothing, and asks the server for these columns.
* probe port: the Neutron port whose address, the *source*, OVN's health probes come from.
* prober: the service that sends HTTP and similar probes, which OVN cannot.
* interface: a ``Logical_Router_Port``. A *gateway* is an interface on an external network.
* auxiliary row: a further ``Load_Balancer`` row, whose name is a prefix and the load balancer's id.
* filter: the ports, port groups, ACLs and router policies that enforce ``allowed_cidrs``.

``Logical_Switch_Port`` is by far the largest table. Only its ``localnet`` and ``router`` rows and
those of filters are copied, and in the agent the probe ports and VIP ports. Interfaces and routes
give the topology, NAT rows the floating IPs, and Neutron the few other ports needed.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from ovn_lb_provider.model.addresses import canonical
from ovn_lb_provider.nbformat import filters, keys, probers
from ovn_lb_provider.network import neutron_ports
from ovn_lb_provider.ovsdb.index import Keys
from ovn_lb_provider.ovsdb.operations import BALANCERS, CHECKS, ROUTERS, SWITCHES
from ovn_lb_provider.ovsdb.replica import Table

INTERFACES = "Logical_Router_Port"
NATS = "NAT"
PORTS = "Logical_Switch_Port"
ROUTES = "Logical_Router_Static_Route"
GLOBAL = "NB_Global"
ACLS = "ACL"
POLICIES = "Logical_Router_Policy"
PORT_GROUPS = "Port_Group"
BALANCER_GROUPS = "Load_Balancer_Group"

OWNER = "neutron:device_owner"
DEVICE = "neutron:device_id"
PORT_NAME = "neutron:port_name"
SWITCH_NAME = "neutron:network_name"
PROJECT = "neutron:project_id"
SUBNET_IDS = "neutron:subnet_ids"
FLOATING_PORT = "neutron:fip_port_id"
_GATEWAY_MARK = "neutron:is_ext_gw"

_LOCALNET = ["type", "==", "localnet"]
TO_ROUTER = ["type", "==", "router"]
OF_A_FILTER = ["external_ids", "includes", ["map", list(map(list, filters.MARK.items()))]]
_PORTS: list[Any] = [_LOCALNET, TO_ROUTER, OF_A_FILTER]


def marked(key: str, value: str) -> list[Any]:
    """The condition for the rows with this entry in their ``external_ids``."""
    return ["external_ids", "includes", ["map", [[key, value]]]]


def owned_by(owner: str) -> list[Any]:
    """The condition for the switch ports that have this device owner in Neutron."""
    return marked(OWNER, owner)


def on_switch(name: str) -> list[Any]:
    """The condition for the ports of one switch."""
    return marked(SWITCH_NAME, name)


def not_marked_gateway(mark: str) -> list[Any]:
    """The condition for the interfaces whose gateway mark is not this one, "True" or "False"."""
    return ["external_ids", "excludes", ["map", [[_GATEWAY_MARK, mark]]]]


# All that an API worker copies: OVN's options, the probers, and which ports mark provider networks.
WORKER = {GLOBAL: Table(["options", "external_ids"]), PORTS: Table(["type"], where=[_LOCALNET])}
# The conditions for the switch ports that the agent always copies.
_OWNERS = neutron_ports.PROBE_OWNER, neutron_ports.PROBER_OWNER, *neutron_ports.VIP_OWNERS
WATCHED_PORTS = [*_PORTS, *map(owned_by, _OWNERS)]


def northbound(*, watching: bool) -> dict[str, Table]:
    """Return the tables to copy, by name, each with its columns and indexes.

    ``watching`` is true in the agent, which must also hear of ports, and find rows by their probes.
    """
    return {
        GLOBAL: Table(
            ["options", "external_ids"],
            {
                "self": lambda row: [row.uuid],
                "translates": translates,
                "probers": lambda row: [row.external_ids.get(probers.ROSTER)],
            },
        ),
        BALANCERS: Table(
            [
                "name",
                "protocol",
                "external_ids",
                "vips",
                "options",
                "selection_fields",
                "ip_port_mappings",
                "health_check",
            ],
            {
                "name": _balancer_id,
                "owner": _owner,
                "filtered": _filtered,
                "for_probers": _for_probers,
                "mentions": lambda row: keys.mentions(row.external_ids),
            }
            | (_WATCHED_BALANCERS if watching else {}),
        ),
        CHECKS: Table(
            ["vip", "options", "external_ids"], {"settings": _settings} if watching else {}
        ),
        SWITCHES: Table(
            ["name", "external_ids", "load_balancer", "load_balancer_group"]
            + (["ports"] if watching else []),
            {
                "name": _name,
                "balancers": lambda row: row.load_balancer,
                "groups": lambda row: row.load_balancer_group,
            },
        ),
        PORTS: Table(
            ["name", "type", "external_ids"],
            {
                "localnet": lambda row: [True] if row.type == "localnet" else [],
                "source": _sources,
                "prober": prober_places,
                "name": _name,
                "address": _addresses,
                "filter": _filter_owner,
                "router": _router_id,
            },
            where=WATCHED_PORTS if watching else _PORTS,  # a row must meet any one of these
        ),
        ROUTERS: Table(
            [
                "name",
                "ports",
                "nat",
                "static_routes",
                "policies",
                "load_balancer",
                "load_balancer_group",
            ],
            {
                "name": _name,
                "balancers": lambda row: row.load_balancer,
                "ports": lambda row: row.ports,
                "nats": lambda row: row.nat,
                "routes": lambda row: row.static_routes,
                "policies": lambda row: row.policies,
                "groups": lambda row: row.load_balancer_group,
            },
            shared=True,
        ),
        ROUTES: Table(["ip_prefix", "nexthop", "external_ids"], {"route": _route}, shared=True),
        INTERFACES: Table(
            ["name", "networks", "external_ids", "gateway_chassis", "ha_chassis_group"],
            {"subnets": _inner_subnets, "switch": _inner_switch, "outside": _outer_switch},
            shared=True,
        ),
        NATS: Table(
            ["external_ip", "logical_ip", "external_mac", "logical_port", "external_ids"],
            {
                "port": floating_port,
                "address": lambda row: [row.logical_ip],
                "external": lambda row: [row.external_ip],
                "distributed": lambda row: row.external_mac,
            },
            where=[["type", "==", "dnat_and_snat"]],
            shared=True,
        ),
        BALANCER_GROUPS: Table(
            ["name", "load_balancer"],
            {"name": _name, "filter": lambda row: filter(None, [filters.owner_of_twins(row.name)])},
        ),
        PORT_GROUPS: Table(
            ["name", "ports", "acls", "external_ids"],
            {
                "name": _name,
                "filter": _filter_owner,
                "acls": lambda row: row.acls,
                "ports": lambda row: row.ports,
            },
            where=[OF_A_FILTER],
            shared=True,
        ),
        ACLS: Table(
            ["direction", "priority", "match", "action", "options", "tier", "external_ids"],
            {"filter": _filter_owner},
            where=[OF_A_FILTER],
            shared=True,
        ),
        POLICIES: Table(
            ["priority", "match", "action", "chain", "external_ids"],
            {"filter": _filter_owner},
            shared=True,
        ),
    }


def is_pinned(interface: Any) -> bool:
    """Whether the interface is assigned to gateway chassis."""
    return bool(interface.gateway_chassis or interface.ha_chassis_group)


def is_gateway(interface: Any) -> bool:
    """Whether the interface is its router's external gateway.

    Neutron's mark decides, since a gateway may have no chassis yet. An older Neutron sets no mark,
    and then an interface with gateway chassis counts.
    """
    mark = interface.external_ids.get(_GATEWAY_MARK)
    return is_pinned(interface) if mark is None else bool(mark.lower() == "true")


def is_default_route(route: Any) -> bool:
    """Whether Neutron has made the static route for a router's gateway."""
    return _GATEWAY_MARK in route.external_ids


def switch_of(interface: Any) -> str:
    return str(interface.external_ids.get(SWITCH_NAME, ""))


def subnets_of(interface: Any) -> list[str]:
    return str(interface.external_ids.get(SUBNET_IDS, "")).split()


def _name(row: Any) -> list[str]:
    return [row.name]


def _balancer_id(row: Any) -> list[str]:
    """Index key: the load balancer's id, which is the row's name without any auxiliary prefix."""
    return [row.name.removeprefix(keys.AUXILIARY_PREFIX)]


def _owner(row: Any) -> list[str]:
    """Index key: the load balancer's id. A row that is not Octavia's has none."""
    found = keys.owner(row.name, row.external_ids)
    return [found] if found else []


def _filtered(row: Any) -> list[str]:
    """Index key: the load balancer's id, if a listener on this row has ``allowed_cidrs``."""
    return _owner(row) if keys.ALLOWED_CIDRS in row.external_ids else []


def _for_probers(row: Any) -> list[str]:
    """Index key: the load balancer's id, if a monitor on this row needs a prober."""
    return _owner(row) if keys.FOR_PROBERS in row.external_ids else []


def _filter_owner(row: Any) -> list[str]:
    """Index key: the id of the load balancer whose filter the row is part of, if any."""
    return keys.split(row.external_ids.get(filters.OWNER))


def _router_id(port: Any) -> list[str]:
    """Index key: the Neutron id of the router that a switch port leads to, if any."""
    return [port.external_ids.get(DEVICE, "")] if port.type == "router" else []


def translates(row: Any) -> list[bool]:
    """Index key: True, if ``NB_Global`` has ACLs match on a connection's original addresses."""
    return [True] if row.options.get("acl_ct_translation", "").lower() == "true" else []


def fixed_ips(external_ids: Mapping[str, str]) -> list[str]:
    """Return a switch port's IP addresses, from ``external_ids``: ``addresses`` may lack them."""
    ips = (cidr.partition("/")[0] for cidr in external_ids.get("neutron:cidrs", "").split())
    return [canonical(ip) for ip in ips if keys.is_address(ip)]


def _sources(port: Any) -> list[tuple[str, str]]:
    """Index keys: (subnet id, address) for each address of a probe port. Other ports have none."""
    ids = port.external_ids
    subnet_id = ids.get(OWNER) == neutron_ports.PROBE_OWNER and neutron_ports.probed_subnet(
        ids.get(PORT_NAME, "")
    )
    return [(subnet_id, ip) for ip in fixed_ips(ids)] if subnet_id else []


def prober_places(port: Any) -> list[tuple[str, str, str]]:
    """Index key: the ids of the project, the subnet and the prober, if the port is a prober's."""
    ids = port.external_ids
    prober_id = neutron_ports.prober_of(ids.get(OWNER, ""), ids.get(DEVICE, ""))
    subnet_id = prober_id and neutron_ports.probed_subnet(ids.get(PORT_NAME, ""))
    return [(ids.get(PROJECT, ""), subnet_id, prober_id)] if prober_id and subnet_id else []


def _addresses(port: Any) -> list[tuple[str, str]]:
    """Index keys: (switch name, address) for each address of the port."""
    ids = port.external_ids
    return [(ids.get(SWITCH_NAME, ""), ip) for ip in fixed_ips(ids)]


def _inner_subnets(interface: Any) -> list[str]:
    """Index keys: the ids of the interface's subnets. A gateway has none."""
    return [] if is_gateway(interface) else subnets_of(interface)


def _inner_switch(interface: Any) -> list[str]:
    """Index key: the name of the interface's switch. A gateway has none."""
    return [] if is_gateway(interface) else [switch_of(interface)]


def _outer_switch(interface: Any) -> list[str]:
    """Index key: the name of a gateway's switch. Other interfaces have none."""
    return [switch_of(interface)] if is_gateway(interface) else []


def _route(row: Any) -> list[tuple[str, str]]:
    """Index key: a static route's prefix and next hop."""
    return [(row.ip_prefix, row.nexthop)]


def floating_port(nat: Any) -> list[str]:
    """Return the id of the Neutron port behind a floating IP, in a list that may be empty."""
    return keys.split(nat.external_ids.get(FLOATING_PORT))


def _probed_ports(row: Any) -> Iterator[str]:
    """Index keys: the ids of the Neutron ports that OVN or the probers probe for this row."""
    yield from (value.partition(":")[0] for value in row.ip_port_mappings.values())
    yield from (probe.port_id for probe in probers.probes(row.external_ids).values())


def _probed_backends(row: Any) -> set[tuple[str, int]]:
    """Index keys: (Neutron port id, port number) for each of the row's backends that may be probed.

    These are the backends whose address is in ``ip_port_mappings``.
    """
    if not (probes := keys.parse_mappings(row.ip_port_mappings)):
        return set()
    backends = {each for text in set(row.vips.values()) for each in keys.split(text)}
    return {
        (probe.port_id, int(port))
        for backend in backends
        if (port := backend.rpartition(":")[2]).isdecimal()
        and keys.is_address(ip := keys.address_of(backend))
        and (probe := probes.get(canonical(ip)))
    }


def _content(row: Any) -> list[int]:
    """Index key: a hash of the row, which shows after a reconnection whether it has changed."""
    return [hash(tuple(frozenset(each.items()) for each in (row.external_ids, row.vips)))]


def _settings(check: Any) -> list[tuple[str, int]]:
    """Index key: a health check's pool id, with a hash that changes when its options do."""
    return [(check.external_ids.get(keys.CHECK_POOL, ""), hash(frozenset(check.options.items())))]


_WATCHED_BALANCERS: dict[str, Keys] = {
    "probed": _probed_ports,
    "backends": _probed_backends,
    "content": _content,
}
