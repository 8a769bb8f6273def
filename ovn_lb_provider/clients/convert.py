"""Converts Octavia's data models, or the dicts of its get socket, to the provider's model.

An object's *fields* are its attributes as a mapping, without those that are ``Unset``. A parameter
called ``given`` has the fields of the object that is being converted.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from octavia_lib.api.drivers import data_models

from ovn_lb_provider.errors import BadRequest
from ovn_lb_provider.model import cidrs
from ovn_lb_provider.model.addresses import canonical
from ovn_lb_provider.model.balancer import Balancer, Listener, Vip
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Algorithm, Monitor, Pool, Protocol
from ovn_lb_provider.model.refs import Kind, Ref
from ovn_lb_provider.model.requests import Request, RequestType
from ovn_lb_provider.nbformat import keys

Fields = Mapping[str, Any]

DEFAULT_AFFINITY = 360  # seconds of session persistence, for a pool that sets no timeout
ROUND_ROBIN = "ROUND_ROBIN"
HTTPS = "HTTPS"


def fields(*objects: Any) -> dict[str, Any]:
    """The objects' fields in one dict, where a later object wins. Drops ``Unset``, keeps None."""
    return {
        name: value
        for each in objects
        for name, value in (each if isinstance(each, Mapping) else vars(each)).items()
        if not isinstance(value, data_models.UnsetType)
    }


def objects(lb: Fields) -> Iterator[tuple[Ref, Fields]]:
    """The load balancer and everything in it, each with its fields."""
    yield Ref(Kind.BALANCER, lb["loadbalancer_id"]), lb
    for each in children(lb, "listeners"):
        yield Ref(Kind.LISTENER, each["listener_id"]), each
    for each in children(lb, "pools"):
        yield from pool_objects(each)


def pool_objects(given: Fields) -> Iterator[tuple[Ref, Fields]]:
    """The pool, its members and its health monitor, each with its fields."""
    yield Ref(Kind.POOL, given["pool_id"]), given
    for each in children(given, "members"):
        yield Ref(Kind.MEMBER, each["member_id"]), each
    if health_monitor := fields(given.get("healthmonitor") or {}):
        yield Ref(Kind.MONITOR, health_monitor["healthmonitor_id"]), health_monitor


def children(parent: Fields, name: str) -> list[dict[str, Any]]:
    """The fields of each object in the parent's list ``name``. Empty if there is no such list."""
    return [fields(child) for child in parent.get(name) or () if child]


def balancer(lb: Fields) -> Balancer:
    pools = [pool(each, lb["vip_subnet_id"]) for each in children(lb, "pools")]
    own_vips = vips(lb)
    listeners = {x.id: x.at(own_vips) for x in map(listener, children(lb, "listeners"))}
    return Balancer(
        id=lb["loadbalancer_id"],
        vips=own_vips,
        enabled=enabled(lb),
        listeners=listeners,
        pools={each.id: each for each in pools},
        flavor=flavor(lb),
        needs=_features_used(lb, {id for id, x in listeners.items() if x.allowed_cidrs}),
    )


def flavor(lb: Fields) -> dict[str, bool]:
    """The features that the load balancer's flavor turns on or off, by name."""
    return keys.flavor(lb.get("flavor") or {})


def _features_used(lb: Fields, filtered: set[str]) -> frozenset[str]:
    """The ``accept_*`` options without which some setting of this load balancer is refused.

    ``filtered`` has the ids of the listeners whose ``allowed_cidrs`` keep some client out.
    """
    listeners, pools = children(lb, "listeners"), children(lb, "pools")
    used = {
        "accept_round_robin": (each.get("lb_algorithm") == ROUND_ROBIN for each in pools),
        "accept_https": (each["protocol"] == HTTPS for each in listeners + pools),
        "accept_open_cidrs": (
            each.get("allowed_cidrs") for each in listeners if each["listener_id"] not in filtered
        ),
        "accept_allowed_cidrs": iter(filtered),
        "accept_http_monitors": (
            request(fields(each.get("healthmonitor") or {})) for each in pools
        ),
        "accept_monitor_port": (
            has_monitor_options(member) for each in pools for member in children(each, "members")
        ),
    }
    return frozenset(name for name, uses in used.items() if any(uses))


def has_monitor_options(member: Fields) -> bool:
    return bool(member.get("monitor_address") or member.get("monitor_port"))


def protocol(given: Fields) -> Protocol:
    """The protocol for OVN. HTTPS becomes TCP, since in Octavia it passes TLS through untouched."""
    return Protocol.TCP if given["protocol"] == HTTPS else Protocol(given["protocol"].lower())


def vips(lb: Fields) -> tuple[Vip, ...]:
    """The main VIP, followed by the additional ones."""
    additional = [Vip(v["ip_address"], v["port_id"]) for v in children(lb, "additional_vips")]
    return Vip(lb["vip_address"], lb["vip_port_id"]), *additional


def listener(given: Fields) -> Listener:
    return Listener(
        id=given["listener_id"],
        protocol=protocol(given),
        port=given["protocol_port"],
        pool_id=given.get("default_pool_id"),
        enabled=enabled(given),
        allowed_cidrs=allowed_cidrs(given),
    )


def allowed_cidrs(listener: Fields) -> cidrs.Cidrs:
    return cidrs.merged(listener.get("allowed_cidrs") or ())


def pool(given: Fields, default_subnet_id: str) -> Pool:
    """The pool with its members and monitor. Members without a subnet get the default one."""
    members = [member(each, default_subnet_id) for each in children(given, "members")]
    health_monitor = given.get("healthmonitor")
    return Pool(
        id=given["pool_id"],
        protocol=protocol(given),
        enabled=enabled(given),
        members={each.id: each for each in members},
        monitor=monitor(fields(health_monitor)) if health_monitor else None,
        algorithm=algorithm(given),
        affinity=affinity(given),
    )


def pool_refs(given: Fields) -> frozenset[Ref]:
    """References to the pool, its members and its monitor.

    Only ids are read, so that a pool with an unsupported setting can still be deleted.
    """
    return frozenset(ref for ref, _ in pool_objects(given))


def algorithm(given: Fields) -> Algorithm | None:
    """The pool's algorithm, or None if the fields have none.

    ROUND_ROBIN becomes SOURCE_IP_PORT: OVN can only hash, which spreads connections as evenly.
    """
    if (name := given.get("lb_algorithm")) == ROUND_ROBIN:
        return Algorithm.SOURCE_IP_PORT
    return Algorithm(name) if name else None


def affinity(given: Fields) -> int:
    """The seconds for which the pool keeps a client on one member, or 0 without persistence."""
    persistence = given.get("session_persistence")
    return (
        int(fields(persistence).get("persistence_timeout") or DEFAULT_AFFINITY)
        if persistence
        else 0
    )


def member(given: Fields, default_subnet_id: str) -> Member:
    """The member. A monitor address or port that equals the member's own becomes None.

    Raises ``BadRequest`` for an IPv6 address with a zone, such as ``fe80::1%eth0``.
    """
    address, port = given.get("monitor_address"), given.get("monitor_port")
    for each in filter(None, [given["address"], address]):
        if not keys.is_address(each):
            raise BadRequest(f"the member address {each!r} has a zone; give a plain IP address")
    if address and canonical(address) == canonical(given["address"]):
        address = None
    return Member(
        id=given["member_id"],
        address=given["address"],
        port=given["protocol_port"],
        subnet_id=given.get("subnet_id") or default_subnet_id,
        enabled=enabled(given),
        weight=weight(given),
        backup=bool(given.get("backup")),
        monitor_address=address or None,
        monitor_port=port if port and port != given["protocol_port"] else None,
        subnet_implied=not given.get("subnet_id"),
    )


def weight(member: Fields) -> int:
    return 1 if member.get("weight") is None else int(member["weight"])


def monitor(given: Fields) -> Monitor:
    return Monitor(
        id=given["healthmonitor_id"],
        interval=given["delay"],
        timeout=given["timeout"],
        successes=given["max_retries"],
        failures=given.get("max_retries_down") or 3,
        enabled=enabled(given),
        tcp=given.get("type") == "TCP",
        request=request(given),
    )


def request(monitor: Fields) -> Request | None:
    """What the probers send for the monitor, or None if its type needs no prober."""
    if monitor.get("type") not in list(RequestType):
        return None
    if not (plain := Request(RequestType(monitor["type"]))).is_http:
        return plain
    return Request(
        plain.type,
        http_method=monitor.get("http_method") or plain.http_method,
        url_path=monitor.get("url_path") or plain.url_path,
        # Octavia's database holds a float of single precision.
        http_version=f"{float(monitor.get('http_version') or plain.http_version):.1f}",
        domain_name=monitor.get("domain_name") or "",
        expected_codes="".join((monitor.get("expected_codes") or plain.expected_codes).split()),
    )


def enabled(given: Fields) -> bool:
    """The object's ``admin_state_up``, or True if that is not among the fields."""
    return bool(given.get("admin_state_up", True))
