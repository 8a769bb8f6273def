"""Refusing what OVN cannot do, by raising ``UnsupportedOptionError``, which Octavia turns into 501.

A function that returns None is a check, and refuses only if it must. A ``NoReturn`` function always
refuses. ``given`` is an object's fields, as Octavia passed them to the driver. *Features* are
options, which a flavor can override, that accept more than ovn-octavia-provider does.

Clients match on ovn-octavia-provider's messages, so those are kept, at most with a sentence added.
"""

import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from octavia_lib.api.drivers import exceptions

from ovn_lb_provider.clients import convert
from ovn_lb_provider.clients.convert import Fields
from ovn_lb_provider.model import cidrs, requests
from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Vip
from ovn_lb_provider.model.features import HELP, RETIRED, Features
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Algorithm, Protocol

_MONITOR_TYPES = ("UDP-CONNECT", "TCP")

MEMBER_MONITOR = "OVN Load Balancer does not support different member monitor address or port."
BATCH_MONITOR = "OVN provider does not support monitor options"

CREATION = "creation"
BATCH_UPDATE = "batch update"


class Subject(typing.Protocol):
    """The load balancer of a call.

    Looking it up can fail, so a check reads these properties only if the call asks for something
    unusual.
    """

    @property
    def features(self) -> Features: ...

    @property
    def vips(self) -> tuple[Vip, ...]: ...


def refuse(text: str) -> NoReturn:
    raise exceptions.UnsupportedOptionError(user_fault_string=text, operator_fault_string=text)


def unless_stored(
    check: Callable[[Fields], None], asked: Fields, stored: Callable[[Iterable[str]], Fields]
) -> None:
    """Run ``check`` on an update's fields, but let a value pass that Octavia already stores.

    Clients resend values that were once accepted. ``stored`` takes field names, and returns the
    object before the call with at least those fields. It may have to ask Octavia, so it is called
    only if the whole update fails the check.
    """
    try:
        check(asked)
    except exceptions.UnsupportedOptionError:
        old = stored(asked)
        check({name: new for name, new in asked.items() if not _same(new, old.get(name))})


def _same(new: Any, old: Any) -> bool:
    """Whether two values of a field are equal. The order of a list does not count."""
    both_lists = isinstance(new, list) and isinstance(old, list)
    return bool(sorted(new) == sorted(old) if both_lists else new == old)


def failover(features: Features) -> None:
    if not features.failover_as_repair:
        refuse("OVN provider does not support loadbalancer failover")


def flavor(given: Mapping[str, Any]) -> None:
    """Refuse flavor data unless it maps known feature names to booleans. Retired names pass."""
    if not isinstance(given, Mapping):
        refuse("OVN provider takes a JSON object as flavor data")
    for name, on in given.items():
        if name not in HELP and name not in RETIRED:
            refuse(f"OVN provider has no flavor key {name!r}. Its keys: {', '.join(HELP)}")
        if not isinstance(on, bool):
            refuse(f"OVN provider takes true or false, without quotes, for flavor key {name!r}")


def listener(given: Fields, subject: Subject) -> None:
    """Refuse an unsupported protocol, and ``allowed_cidrs`` without ``accept_allowed_cidrs``.

    With ``accept_open_cidrs``, a list passes if it allows everyone in each of the VIPs' IP
    versions.
    """
    _protocol(given, subject)
    if not (allowed := convert.allowed_cidrs(given)) or subject.features.accept_allowed_cidrs:
        return
    text = "OVN provider does not support allowed_cidrs option"
    if not subject.features.accept_open_cidrs:
        refuse(text)
    for version in sorted({family(vip.address) for vip in subject.vips}):
        if cidrs.count_denied(allowed, version):
            everyone = "0.0.0.0/0" if version == 4 else "::/0"
            refuse(f"{text} without {everyone}. Filter clients in the members' security groups.")


def pool(given: Fields, subject: Subject) -> None:
    """Refuse an unsupported protocol, algorithm or type of session persistence."""
    _protocol(given, subject)
    algorithm = given.get("lb_algorithm")
    tolerated = algorithm == convert.ROUND_ROBIN and subject.features.accept_round_robin
    if algorithm and algorithm not in list(Algorithm) and not tolerated:
        refuse(f"OVN provider does not support {algorithm} algorithm")
    persistence = given.get("session_persistence")
    if persistence and (kind := convert.fields(persistence).get("type")) != "SOURCE_IP":
        refuse(
            f"OVN provider does not support {kind} session persistence. "
            "Only SOURCE_IP type is supported."
        )


def _protocol(given: Fields, subject: Subject) -> None:
    """Refuse any protocol but TCP, UDP and SCTP. HTTPS passes with ``accept_https``."""
    protocol = given.get("protocol")
    tolerated = protocol == convert.HTTPS and subject.features.accept_https
    if protocol and protocol.lower() not in list(Protocol) and not tolerated:
        refuse(f"OVN provider does not support {protocol} protocol")


def monitor_options(member: Fields, subject: Subject, text: str = MEMBER_MONITOR) -> None:
    """Refuse ``monitor_address`` and ``monitor_port``, unless ``accept_monitor_port`` is on."""
    if convert.has_monitor_options(member) and not subject.features.accept_monitor_port:
        refuse(text)


def monitor_address(member: Member) -> NoReturn:
    refuse(
        f"OVN provider cannot probe {member.monitor_address}: a monitor_address must be on the "
        f"same port as the member's address, {member.address}, and of the same IP version."
    )


def moved(subnet_id: str) -> NoReturn:
    refuse(
        f"OVN provider cannot move a member to subnet {subnet_id}, which is not this project's. "
        "Remove the member, and add it again."
    )


def one_subnet(address: str, ids: Sequence[str]) -> str:
    """Return the only id in ``ids``, the subnets that hold the address. Refuses none or several."""
    where = "of this project on the VIP's routers"
    if len(ids) > 1:
        refuse(f"Several subnets {where} hold {address}: {', '.join(ids)}. Give a subnet_id.")
    if not ids:
        refuse(f"No subnet {where} holds {address}. Give a subnet_id.")
    return ids[0]


def outside_vip_subnets(address: str) -> NoReturn:
    refuse(f"No subnet of the load balancer's VIPs holds {address}. Give the member a subnet_id.")


def other_family(member: Fields, vips: Iterable[Vip]) -> None:
    """Refuse a member if no VIP has its IP version."""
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


def monitor_type(given: Fields, subject: Subject) -> None:
    """Refuse a type that OVN cannot probe, unless ``accept_http_monitors`` leaves it to probers."""
    if "type" not in given:
        refuse("OVN provider health monitor type not specified.")
    text = (
        f"OVN provider does not support {given['type']} health monitor type. "
        f"Supported types: {', '.join(_MONITOR_TYPES)}"
    )
    if not convert.request(given):
        if given["type"] not in _MONITOR_TYPES:
            refuse(text)
    elif not subject.features.accept_http_monitors:
        refuse(f"{text}. This type needs accept_http_monitors, in [ovn] or in a flavor.")


def monitor_request(given: Fields) -> None:
    """Refuse a monitor for the probers if they must not send its request, or not at its pace."""
    if not (request := convert.request(given)):
        return
    if name := request.bad_field:
        refuse(f"OVN provider cannot use {getattr(request, name)[:80]!r} as a monitor's {name}.")
    if given["delay"] < requests.LEAST_DELAY or given["timeout"] > requests.LONGEST_TIMEOUT:
        refuse(
            f"OVN provider needs a delay of at least {requests.LEAST_DELAY} s and a timeout of at "
            f"most {requests.LONGEST_TIMEOUT} s for a monitor of type {request.type}."
        )
