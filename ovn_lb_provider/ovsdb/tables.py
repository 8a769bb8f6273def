"""The Northbound columns that are replicated, and their indexes.

``Logical_Switch_Port`` is by far the largest table, and only its ``localnet`` rows are copied.
Router ports give the topology, NAT rows the floating IPs, and Neutron the few other ports needed.
"""

from collections.abc import Iterator
from typing import Any

from ovn_lb_provider.layout import keys
from ovn_lb_provider.ovsdb.operations import BALANCERS, CHECKS, ROUTERS, SWITCHES
from ovn_lb_provider.ovsdb.replica import Table

INTERFACES = "Logical_Router_Port"
NATS = "NAT"
PORTS = "Logical_Switch_Port"
GLOBAL = "NB_Global"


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
            {"name": _name, "mentions": lambda row: keys.mentions(row.external_ids)}
            | ({"probed": _probed_ports} if watching else {}),
        ),
        CHECKS: Table(["vip", "options", "external_ids"]),
        SWITCHES: Table(
            ["name", "external_ids", "load_balancer"] + (["ports"] if watching else []),
            {"name": _name, "balancers": lambda row: row.load_balancer},
        ),
        PORTS: Table(["type"], where=[["type", "==", "localnet"]]),
        ROUTERS: Table(
            ["name", "ports", "nat", "load_balancer"],
            {
                "name": _name,
                "balancers": lambda row: row.load_balancer,
                "ports": lambda row: row.ports,
                "nats": lambda row: row.nat,
            },
        ),
        INTERFACES: Table(
            ["networks", "external_ids", "gateway_chassis", "ha_chassis_group"],
            {"subnets": _inner_subnets, "switch": _inner_switch, "outside": _outer_switch},
        ),
        NATS: Table(
            ["external_ip", "logical_ip", "external_mac", "logical_port", "external_ids"],
            {"port": _floating_port, "address": lambda row: [row.logical_ip]},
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


def _inner_subnets(interface: Any) -> list[str]:
    return [] if is_gateway(interface) else subnets_of(interface)


def _inner_switch(interface: Any) -> list[str]:
    return [] if is_gateway(interface) else [switch_of(interface)]


def _outer_switch(interface: Any) -> list[str]:
    return [switch_of(interface)] if is_gateway(interface) else []


def _floating_port(nat: Any) -> list[str]:
    return keys.split(nat.external_ids.get("neutron:fip_port_id"))


def _probed_ports(row: Any) -> Iterator[str]:
    return (value.partition(":")[0] for value in getattr(row, "ip_port_mappings", {}).values())
