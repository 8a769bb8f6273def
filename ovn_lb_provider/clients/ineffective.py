"""The settings of Octavia's API that OVN cannot carry out, and what to do instead.

The driver refuses them, and ``octavia-ovn-status list`` names those that are stored already.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from ovn_lb_provider.clients import convert
from ovn_lb_provider.clients.convert import Fields
from ovn_lb_provider.model.balancer import Algorithm, Kind, Ref, Vip, family

_NO_TLS = "Leave it out, and let clients and members speak TLS to each other."
_NO_HTTP = "Leave it out: OVN neither reads nor changes what a connection carries."
_ONE_CLIENT = "255.255.255.255"

# By kind, the fields that have no effect with any value but an empty one.
_UNLESS_EMPTY: Mapping[Kind, Mapping[str, str]] = {
    Kind.BALANCER: {
        "vip_sg_ids": "Filter clients in the members' security groups, which see their addresses.",
        "vip_qos_policy_id": "Give the policy to the members' ports.",
    },
    Kind.LISTENER: {
        "insert_headers": _NO_HTTP,
        "hsts_max_age": _NO_HTTP,
        "hsts_include_subdomains": _NO_HTTP,
        "hsts_preload": _NO_HTTP,
        "default_tls_container_ref": _NO_TLS,
        "sni_container_refs": _NO_TLS,
        "client_ca_tls_container_ref": _NO_TLS,
        "client_crl_container_ref": _NO_TLS,
    },
    Kind.POOL: dict.fromkeys(
        ["tls_enabled", "tls_container_ref", "ca_tls_container_ref", "crl_container_ref"], _NO_TLS
    ),
}


class Setting(NamedTuple):
    name: str
    value: object  # only to tell whether an update changes it
    advice: str


class Ineffective(NamedTuple):
    """Finds the settings without effect. Which those are depends on two facts about the cloud."""

    timeouts: Mapping[str, int]  # the shortest listener time-outs that are let pass
    lacks_ipv6_hash: Callable[[], bool]

    def of_object(
        self, kind: Kind, vips: Callable[[], Iterable[Vip]], given: Fields
    ) -> set[Setting]:
        """The settings without effect among one object's own fields."""
        found = _of_fields(kind, given, self.timeouts)
        return found | _of_algorithm(given, vips, self.lacks_ipv6_hash)

    def of_graph(self, lb: Fields) -> Iterator[tuple[Ref, Setting]]:
        """All the settings without effect in a load balancer, each after the object that has it."""
        protocols = {each["pool_id"]: each["protocol"] for each in convert.children(lb, "pools")}
        for ref, given in convert.objects(lb):
            found = self.of_object(ref.kind, partial(convert.vips, lb), given)
            if ref.kind is Kind.MONITOR:
                found |= of_monitor(given, protocols[given["pool_id"]])
            yield from ((ref, each) for each in sorted(found))


def _of_fields(kind: Kind, given: Fields, timeouts: Mapping[str, int]) -> set[Setting]:
    """Those among one object's own fields. ``timeouts`` has the shortest that are let pass."""
    found = {
        Setting(name, frozenset(value) if isinstance(value, list | dict) else value, advice)
        for name, advice in _UNLESS_EMPTY.get(kind, {}).items()
        if (value := given.get(name))
    }
    if kind is Kind.LISTENER:
        found.update(_of_listener(given, timeouts))
    mask = convert.fields(given.get("session_persistence") or {}).get("persistence_granularity")
    if mask not in (None, _ONE_CLIENT):
        advice = "Leave it out: persistence is kept for each client address."
        found.add(Setting("persistence_granularity", mask, advice))
    if given.get("vnic_type") == "direct":
        advice = "Leave it out: members are reached at their own ports."
        found.add(Setting("request_sriov", True, advice))
    return found


def _of_listener(given: Fields, timeouts: Mapping[str, int]) -> Iterator[Setting]:
    """To Octavia, a limit or a time-out of 0 means none, which is what OVN does."""
    if (limit := given.get("connection_limit") or 0) > 0:
        advice = "Set it to -1, and limit connections on the members."
        yield Setting("connection_limit", limit, advice)
    for name, shortest in timeouts.items():
        if 0 < (milliseconds := given.get(name) or 0) < shortest:
            advice = f"Give at least {shortest}, and let clients or members time connections out."
            yield Setting(name, milliseconds, advice)
    if (mode := given.get("client_authentication")) not in (None, "NONE"):
        yield Setting("client_authentication", mode, _NO_TLS)


def of_monitor(monitor: Fields, pool_protocol: str) -> set[Setting]:
    """The monitor's type, if it cannot probe a pool of this protocol."""
    kind, protocol = monitor.get("type"), pool_protocol.upper()
    if kind == "TCP" or protocol == "UDP":
        return set()
    advice = "Use the type TCP, with a TCP port on which the members listen."
    return {Setting(f"the monitor type {kind} on {protocol} pools", kind, advice)}


def _of_algorithm(
    pool: Fields, vips: Callable[[], Iterable[Vip]], lacks_ipv6_hash: Callable[[], bool]
) -> set[Setting]:
    """``SOURCE_IP``, if this OVN would hash all IPv6 clients to one member."""
    by_source = pool.get("lb_algorithm") == Algorithm.SOURCE_IP
    if not (by_source and any(family(vip.address) == 6 for vip in vips()) and lacks_ipv6_hash()):
        return set()
    advice = "Use SOURCE_IP_PORT with SOURCE_IP session persistence."
    return {Setting("the algorithm SOURCE_IP with an IPv6 VIP in this cloud", True, advice)}
