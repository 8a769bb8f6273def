"""What OVN cannot do. Clients match on these texts, so they are ovn-octavia-provider's exactly."""

from collections.abc import Iterable
from typing import NoReturn

from octavia_lib.api.drivers import exceptions

from ovn_lb_provider.clients import graph
from ovn_lb_provider.clients.graph import Fields
from ovn_lb_provider.model.balancer import Algorithm, Protocol, Vip, family
from ovn_lb_provider.options import Features

_MONITOR_TYPES = ("UDP-CONNECT", "TCP")

MEMBER_MONITOR = "OVN Load Balancer does not support different member monitor address or port."
BATCH_MONITOR = "OVN provider does not support monitor options"

CREATION = "creation"
BATCH_UPDATE = "batch update"
DELETION = "deletion if it is"


def refuse(text: str) -> NoReturn:
    raise exceptions.UnsupportedOptionError(user_fault_string=text, operator_fault_string=text)


def failover(features: Features) -> None:
    if not features.failover_as_repair:
        refuse("OVN provider does not support loadbalancer failover")


def listener(given: Fields) -> None:
    _protocol(given)
    if given.get("allowed_cidrs"):
        refuse("OVN provider does not support allowed_cidrs option")


def pool(given: Fields, features: Features) -> None:
    _protocol(given)
    accepted = [*Algorithm, *([graph.ROUND_ROBIN] if features.accept_round_robin else [])]
    if (algorithm := given.get("lb_algorithm")) and algorithm not in accepted:
        refuse(f"OVN provider does not support {algorithm} algorithm")
    persistence = given.get("session_persistence")
    if persistence and (kind := graph.fields(persistence).get("type")) != "SOURCE_IP":
        refuse(
            f"OVN provider does not support {kind} session persistence. "
            "Only SOURCE_IP type is supported."
        )


def _protocol(given: Fields) -> None:
    if (protocol := given.get("protocol")) and protocol.lower() not in list(Protocol):
        refuse(f"OVN provider does not support {protocol} protocol")


def monitor_options(member: Fields, text: str = MEMBER_MONITOR) -> None:
    if member.get("monitor_address") or member.get("monitor_port"):
        refuse(text)


def other_family(member: Fields, vips: Iterable[Vip]) -> None:
    if all(family(vip.address) != family(member["address"]) for vip in vips):
        refuse(
            "OVN provider does not support mixing IPv4/IPv6 configuration "
            "within the same Load Balancer."
        )


def no_subnet(occasion: str) -> NoReturn:
    refuse(
        "Subnet is required, or Loadbalancer associated with Pool must have a subnet, for Member "
        f"{occasion} with OVN Provider Driver if it is not the same as LB VIP subnet"
    )


def health_checks(lacking: bool) -> None:
    if lacking:
        refuse(
            "OVN Load Balancer supports Health Check provider from version 2.12. "
            "Upgrade OVN in order to use it."
        )


def monitor_type(given: Fields) -> None:
    if "type" not in given:
        refuse("OVN provider health monitor type not specified.")
    if given["type"] not in _MONITOR_TYPES:
        refuse(
            f"OVN provider does not support {given['type']} health monitor type. "
            f"Supported types: {', '.join(_MONITOR_TYPES)}"
        )
