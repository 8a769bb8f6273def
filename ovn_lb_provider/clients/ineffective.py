"""The settings of Octavia's API that OVN cannot carry out, and what to do instead.

Such a setting is called *ineffective*. The driver refuses new ones, and ``octavia-ovn-status list``
names those that Octavia has already stored.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from ovn_lb_provider.clients import convert
from ovn_lb_provider.clients.convert import Fields
from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Vip
from ovn_lb_provider.model.pool import Algorithm
from ovn_lb_provider.model.refs import Kind, Ref

_NO_TLS = "Leave it out, and let clients and members speak TLS to each other."
_NO_HTTP = "Leave it out: OVN neither reads nor changes what a connection carries."
_ONE_CLIENT = "255.255.255.255"  # the only persistence netmask that OVN can do

# For each kind of object: the fields that are ineffective unless empty, each with its advice.
_UNLESS_EMPTY: Mapping[Kind, Mapping[str, str]] = {
    Kind.BALANCER: {
        "vip_sg_ids": "Filter clients with the listeners' allowed_cidrs, or in the members' "
        "security groups, which see their addresses.",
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
    """An ineffective setting."""

    name: str
    value: object  # used only to tell whether an update changes the setting
    advice: str  # what the tenant can do instead


class Ineffective(NamedTuple):
    """Finds ineffective settings. Which they are depends on these two facts about the cloud."""

    timeouts: Mapping[str, int]  # by listener field, the shortest time-out that is accepted
    lacks_ipv6_hash: Callable[[], bool]  # whether this OVN cannot hash by IPv6 source address

    def of_object(
        self, kind: Kind, vips: Callable[[], Iterable[Vip]], given: Fields
    ) -> set[Setting]:
        """The ineffective settings of one object, without those of its children.

        ``vips`` returns the load balancer's VIPs, and is called only for a SOURCE_IP pool.
        """
        found = _of_fields(kind, given, self.timeouts)
        return found | _of_algorithm(given, vips, self.lacks_ipv6_hash)

    def of_graph(self, lb: Fields) -> Iterator[tuple[Ref, Setting]]:
        """The ineffective settings of a load balancer and its children, as (object, setting)."""
        protocols = {each["pool_id"]: each["protocol"] for each in convert.children(lb, "pools")}
        for ref, given in convert.objects(lb):
            found = self.of_object(ref.kind, partial(convert.vips, lb), given)
            if ref.kind is Kind.MONITOR:
                found |= of_monitor(given, protocols[given["pool_id"]])
            yield from ((ref, each) for each in sorted(found))


def _of_fields(kind: Kind, given: Fields, timeouts: Mapping[str, int]) -> set[Setting]:
    """The ineffective settings that one object's fields show by themselves.

    ``timeouts`` has the shortest listener time-outs that are accepted.
    """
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
    """A listener's connection limit, short time-outs and client authentication, if it sets them.

    A limit or time-out of 0 is accepted: to Octavia it means "none", which is what OVN does.
    """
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
    """The monitor's type as an ineffective setting, or nothing if it can probe such a pool."""
    kind, protocol = monitor.get("type"), pool_protocol.upper()
    if kind == "TCP" or protocol == "UDP" or convert.request(monitor):
        return set()
    advice = "Use the type TCP, with a TCP port on which the members listen."
    return {Setting(f"the monitor type {kind} on {protocol} pools", kind, advice)}


def _of_algorithm(
    pool: Fields, vips: Callable[[], Iterable[Vip]], lacks_ipv6_hash: Callable[[], bool]
) -> set[Setting]:
    """SOURCE_IP as an ineffective setting, if OVN would send all IPv6 clients to one member."""
    by_source = pool.get("lb_algorithm") == Algorithm.SOURCE_IP
    if not (by_source and any(family(vip.address) == 6 for vip in vips()) and lacks_ipv6_hash()):
        return set()
    advice = "Use SOURCE_IP_PORT with SOURCE_IP session persistence."
    return {Setting("the algorithm SOURCE_IP with an IPv6 VIP in this cloud", True, advice)}
