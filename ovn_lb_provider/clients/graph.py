"""From Octavia's data models, or the dicts of its get socket, to the model.

Octavia's ``Unset`` and untyped dicts go no further than this.
"""

from collections.abc import Mapping
from typing import Any

from octavia_lib.api.drivers import data_models

from ovn_lb_provider.errors import BadRequest
from ovn_lb_provider.layout import keys
from ovn_lb_provider.model.balancer import (
    Algorithm,
    Balancer,
    Kind,
    Listener,
    Member,
    Monitor,
    Pool,
    Protocol,
    Ref,
    Vip,
)
from ovn_lb_provider.options import Features

Fields = Mapping[str, Any]

DEFAULT_AFFINITY = 360
ROUND_ROBIN = "ROUND_ROBIN"


def fields(*objects: Any) -> dict[str, Any]:
    """The fields that are set, a later object's over an earlier one's. None is a value."""
    return {
        name: value
        for each in objects
        for name, value in (each if isinstance(each, Mapping) else vars(each)).items()
        if not isinstance(value, data_models.UnsetType)
    }


def children(parent: Fields, name: str) -> list[dict[str, Any]]:
    return [fields(child) for child in parent.get(name) or () if child]


def balancer(lb: Fields, features: Features) -> Balancer:
    pools = [pool(each, lb["vip_subnet_id"], features) for each in children(lb, "pools")]
    return Balancer(
        id=lb["loadbalancer_id"],
        vips=vips(lb),
        enabled=enabled(lb),
        listeners={each.id: each for each in map(listener, children(lb, "listeners"))},
        pools={each.id: each for each in pools},
    )


def vips(lb: Fields) -> tuple[Vip, ...]:
    additional = [Vip(v["ip_address"], v["port_id"]) for v in children(lb, "additional_vips")]
    return Vip(lb["vip_address"], lb["vip_port_id"]), *additional


def listener(given: Fields) -> Listener:
    return Listener(
        id=given["listener_id"],
        protocol=Protocol(given["protocol"].lower()),
        port=given["protocol_port"],
        pool_id=given.get("default_pool_id"),
        enabled=enabled(given),
    )


def pool(given: Fields, default_subnet_id: str, features: Features) -> Pool:
    members = [member(each, default_subnet_id, features) for each in children(given, "members")]
    return Pool(
        id=given["pool_id"],
        protocol=Protocol(given["protocol"].lower()),
        enabled=enabled(given),
        members={each.id: each for each in members},
        monitor=monitor(fields(given["healthmonitor"])) if given.get("healthmonitor") else None,
        algorithm=algorithm(given),
        affinity=affinity(given),
    )


def pool_refs(given: Fields) -> frozenset[Ref]:
    """A pool and its children, whatever their settings: deleting must not depend on those."""
    refs = {Ref(Kind.MEMBER, each["member_id"]) for each in children(given, "members")}
    if given.get("healthmonitor"):
        refs.add(Ref(Kind.MONITOR, fields(given["healthmonitor"])["healthmonitor_id"]))
    return frozenset({*refs, Ref(Kind.POOL, given["pool_id"])})


def algorithm(given: Fields) -> Algorithm | None:
    """A ROUND_ROBIN pool that was once accepted keeps working, whatever the option says now."""
    if (name := given.get("lb_algorithm")) == ROUND_ROBIN:
        return Algorithm.SOURCE_IP_PORT
    return Algorithm(name) if name else None


def affinity(given: Fields) -> int:
    persistence = given.get("session_persistence")
    return (
        int(fields(persistence).get("persistence_timeout") or DEFAULT_AFFINITY)
        if persistence
        else 0
    )


def member(given: Fields, default_subnet_id: str, features: Features) -> Member:
    if not keys.is_address(given["address"]):
        raise BadRequest(
            f"the member address {given['address']!r} has a zone; give a plain IP address"
        )
    return Member(
        id=given["member_id"],
        address=given["address"],
        port=given["protocol_port"],
        subnet_id=given.get("subnet_id") or default_subnet_id,
        enabled=enabled(given),
        weight=_weight(given) if features.member_weights else None,
        backup=features.backup_members and bool(given.get("backup")),
    )


def _weight(member: Fields) -> int:
    return 1 if member.get("weight") is None else int(member["weight"])


def monitor(given: Fields) -> Monitor:
    return Monitor(
        id=given["healthmonitor_id"],
        interval=given["delay"],
        timeout=given["timeout"],
        successes=given["max_retries"],
        failures=given.get("max_retries_down") or 3,
        enabled=enabled(given),
    )


def enabled(given: Fields) -> bool:
    return bool(given.get("admin_state_up", True))
