"""The Northbound columns that are replicated, and their indexes.

``Logical_Switch_Port`` is by far the largest table. Only its ``localnet`` rows are copied, and in
an agent the probe ports. Router ports and routes give the topology, NAT rows the floating IPs, and
Neutron the few other ports needed.
"""

from collections.abc import Iterator
from typing import Any

from ovn_lb_provider.layout import keys, ports
from ovn_lb_provider.ovsdb.operations import BALANCERS, CHECKS, ROUTERS, SWITCHES
from ovn_lb_provider.ovsdb.replica import Table

INTERFACES = "Logical_Router_Port"
NATS = "NAT"
PORTS = "Logical_Switch_Port"
ROUTES = "Logical_Router_Static_Route"
GLOBAL = "NB_Global"

_LOCALNET = ["type", "==", "localnet"]
_PROBE = ["external_ids", "includes", ["map", [["neutron:device_owner", ports.PROBE_OWNER]]]]


def northbound(*, watching: bool) -> dict[str, Table]:
    """An agent is ``watching``: it must also hear of ports, and find rows by their probes."""
    return {
        GLOBAL: Table(["options"]),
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
            {"name": _balancer_id, "mentions": lambda row: keys.mentions(row.external_ids)}
            | ({"probed": _probed_ports} if watching else {}),
        ),
        CHECKS: Table(["vip", "options", "external_ids"]),
        SWITCHES: Table(
            ["name", "external_ids", "load_balancer"] + (["ports"] if watching else []),
            {"name": _name, "balancers": lambda row: row.load_balancer},
        ),
        PORTS: Table(
            ["type", "external_ids"],
            {"localnet": lambda row: [True] if row.type == "localnet" else [], "source": _sources},
            where=[_LOCALNET, _PROBE] if watching else [_LOCALNET],  # any one of them
        ),
        ROUTERS: Table(
            ["name", "ports", "nat", "static_routes", "load_balancer"],
            {
                "name": _name,
                "balancers": lambda row: row.load_balancer,
                "ports": lambda row: row.ports,
                "nats": lambda row: row.nat,
                "routes": lambda row: row.static_routes,
            },
        ),
        ROUTES: Table(["ip_prefix", "nexthop", "external_ids"]),
        INTERFACES: Table(
            ["networks", "external_ids", "gateway_chassis", "ha_chassis_group"],
            {"subnets": _inner_subnets, "switch": _inner_switch, "outside": _outer_switch},
        ),
        NATS: Table(
            ["external_ip", "logical_ip", "external_mac", "logical_port", "external_ids"],
            {
                "port": floating_port,
                "address": lambda row: [row.logical_ip],
                "distributed": lambda row: row.external_mac,
            },
            where=[["type", "==", "dnat_and_snat"]],
        ),
    }


def is_pinned(interface: Any) -> bool:
    return bool(interface.gateway_chassis or getattr(interface, "ha_chassis_group", None))


def is_gateway(interface: Any) -> bool:
    """A gateway may not be scheduled yet; only an older Neutron leaves it unmarked."""
    mark = interface.external_ids.get("neutron:is_ext_gw")
    return is_pinned(interface) if mark is None else bool(mark.lower() == "true")


def switch_of(interface: Any) -> str:
    return str(interface.external_ids.get("neutron:network_name", ""))


def subnets_of(interface: Any) -> list[str]:
    return str(interface.external_ids.get("neutron:subnet_ids", "")).split()


def _name(row: Any) -> list[str]:
    return [row.name]


def _balancer_id(row: Any) -> list[str]:
    return [row.name.removeprefix(keys.ANNEX_PREFIX)]


def _sources(port: Any) -> list[tuple[str, str]]:
    """A probe port's addresses, each after the id of its subnet."""
    subnet_id = ports.probed_subnet(port.external_ids.get("neutron:port_name", ""))
    cidrs = port.external_ids.get("neutron:cidrs", "").split()
    return [(subnet_id, cidr.partition("/")[0]) for cidr in cidrs] if subnet_id else []


def _inner_subnets(interface: Any) -> list[str]:
    return [] if is_gateway(interface) else subnets_of(interface)


def _inner_switch(interface: Any) -> list[str]:
    return [] if is_gateway(interface) else [switch_of(interface)]


def _outer_switch(interface: Any) -> list[str]:
    return [switch_of(interface)] if is_gateway(interface) else []


def floating_port(nat: Any) -> list[str]:
    return keys.split(nat.external_ids.get("neutron:fip_port_id"))


def _probed_ports(row: Any) -> Iterator[str]:
    return (value.partition(":")[0] for value in getattr(row, "ip_port_mappings", {}).values())
