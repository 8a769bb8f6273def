"""The keys of ``external_ids`` and the spelling of their values.

* parked backend: one that is listed under a key that no client uses.
* auxiliary row: one that serves no client, and lists parked, draining or probed backends.
* centralise: move a member's own floating IP from its host to the gateway chassis.

Neutron reads ``neutron:vip_port_id`` and the ``pool_`` values, and ovn-octavia-provider reads
all of them, so none may change. Parsers take every form that deployed databases hold.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ovn_lb_provider.model.addresses import canonical, family
from ovn_lb_provider.model.balancer import Listener
from ovn_lb_provider.model.member import Member, Probe
from ovn_lb_provider.model.pool import Pool

VIP = "neutron:vip"
VIP_PORT = "neutron:vip_port_id"
ADDITIONAL_VIPS = "neutron:additional_vips"
ADDITIONAL_VIP_PORTS = "neutron:additional_vip_port_ids"
FLOATING_IP = "neutron:vip_fip"
ADDITIONAL_FLOATING_IPS = "neutron:additional_vip_fips"
ENABLED = "enabled"
MEMBER_STATUS = "neutron:member_status"
MONITORS = "octavia:healthmonitors"
SWITCH_REFS = "ls_refs"
ROUTER_REFS = "lr_ref"
LISTENER = "listener_"
POOL = "pool_"
WEIGHTS = "ovn-lb-provider:weights"
BACKUPS = "ovn-lb-provider:backups"
AWAITING_PROBE = "ovn-lb-provider:silent"
OWN_OPTIONS = "ovn-lb-provider:options"
FLAVOR = "ovn-lb-provider:flavor"
SPLIT = "ovn-lb-provider:split"
MONITOR_ADDRESSES = "ovn-lb-provider:monitor_addresses"
MONITOR_PORTS = "ovn-lb-provider:monitor_ports"
OWNER_PROBES = "ovn-lb-provider:owner_probes"
SURGES = "ovn-lb-provider:surges"
LOST_VIPS = "ovn-lb-provider:lost_vips"
FOR_REFERENCE = "ovn-lb-provider:for_reference"
PROBE_RESTARTS = "ovn-lb-provider:probe_restarts"
STARTING = "ovn-lb-provider:starting"
DRAINS = "ovn-lb-provider:draining"  # on an auxiliary row
ALLOWED_CIDRS = "ovn-lb-provider:allowed_cidrs"
CLOSED = "ovn-lb-provider:closed"
ON_TWIN = "ovn-lb-provider:on_twin"  # see ``twins``
TWIN = "ovn-lb-provider:twin"  # on an auxiliary row
FOR_PROBERS = "ovn-lb-provider:prober"  # also on a check. See ``probers``
REQUESTS = "ovn-lb-provider:requests"
PROBED_PORTS = "ovn-lb-provider:probed_ports"
PROJECT = "ovn-lb-provider:project"

CHECK_MONITOR = "octavia:healthmonitor"
CHECK_POOL = "octavia:pool_id"
CHECK_ADDRESS = "octavia:vip"
CHECK_DISABLED = "ovn-lb-provider:disabled"
CHECK_TCP = "ovn-lb-provider:tcp"
CHECK_TRYING_TCP = "ovn-lb-provider:trying_tcp"

DISABLED = ":D"  # ends the key of a disabled listener or pool
NEUTRON_PREFIX = "neutron-"
AUXILIARY_PREFIX = "ovn-lb-parked-"
# By IP version. None of these can be routed to (RFC 1122 and RFC 6666).
PARKING = {4: "0.0.0.1", 6: "100::1"}
PROBING = {4: "0.0.0.2", 6: "100::2"}
DRAINING = {4: "0.0.0.3", 6: "100::3"}

_UNROUTABLE = frozenset({*PARKING.values(), *PROBING.values(), *DRAINING.values()})
_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = re.compile(rf"{_OCTET}(?:\.{_OCTET}){{3}}")  # many times quicker than ``ipaddress``
_MEMBER = re.compile(r"member_(?P<id>[^_]+)_(?P<address>[^_]+):(?P<port>\d+)(_(?P<subnet>[^_]*))?")


def owner(name: str, external_ids: Mapping[str, str]) -> str | None:
    """Return the id of the load balancer that a row belongs to, or None if it is not Octavia's.

    Neutron's port forwardings, among others, live in the same table.
    """
    if name.startswith(AUXILIARY_PREFIX):
        return name.removeprefix(AUXILIARY_PREFIX)
    if is_port_forwarding(external_ids):
        return None
    return name if VIP in external_ids or VIP_PORT in external_ids else None


def is_port_forwarding(external_ids: Mapping[str, str]) -> bool:
    return external_ids.get("neutron:device_owner") == "port_forwarding_plugin"


def split(value: str | None) -> list[str]:
    """Return the non-empty items of a comma-separated value."""
    return list(filter(None, map(str.strip, value.split(",")))) if value else []


def json_object(value: str | None) -> dict[str, Any]:
    """Return the JSON object in ``value``, or an empty one if it holds anything else."""
    return found if value and isinstance(found := _json(value), dict) else {}


def json_list(value: str | None) -> list[str]:
    """Return the JSON list in ``value`` as strings, or an empty one if it holds anything else."""
    return list(map(str, found)) if value and isinstance(found := _json(value), list) else []


def flavor(given: Mapping[str, Any]) -> dict[str, bool]:
    """Return the entries of a flavor that are booleans, as all our keys are."""
    return {name: on for name, on in given.items() if isinstance(on, bool)}


def _json(value: str) -> Any:
    try:
        return json.loads(value)
    except ValueError:
        return None


def is_address(text: str) -> bool:
    """Whether the text is an IP address, without a zone such as ``%eth0``."""
    if ":" not in text:
        return bool(_IPV4.fullmatch(text))
    try:
        canonical(text)
    except ValueError:
        return False
    return "%" not in text


def bracketed(address: str) -> str:
    return f"[{address}]" if family(address) == 6 else address


def endpoint(address: str, port: int) -> str:
    return f"{bracketed(address)}:{port}"


def address_of(key: str) -> str:
    """Return the address in a key of ``vips``, without its port and brackets."""
    return key.rpartition(":")[0].strip("[]")


def is_parking(key: str) -> bool:
    """Whether a key of ``vips`` lists parked backends, which get no new connections."""
    return address_of(key) in PARKING.values()


def is_probing(key: str) -> bool:
    """Whether a key of ``vips`` lists only the targets of probes.

    OVN probes only backends, so a monitor address or port is listed as one, under such a key.
    """
    return address_of(key) in PROBING.values()


def is_draining(key: str) -> bool:
    """Whether a key of ``vips`` lists backends that have left, and finish their connections."""
    return address_of(key) in DRAINING.values()


def is_serving(key: str) -> bool:
    """Whether a key of ``vips`` is one that clients use."""
    return address_of(key) not in _UNROUTABLE


def child_ids(external_ids: Mapping[str, str], prefix: str) -> list[str]:
    return [id for id, _, _ in children(external_ids, prefix)]


def children(external_ids: Mapping[str, str], prefix: str) -> Iterator[tuple[str, bool, str]]:
    """Yield the id, the admin state and the value of each listener or pool, as ``prefix`` says."""
    for key, value in external_ids.items():
        if key.startswith(prefix):
            id = key.removeprefix(prefix).removesuffix(DISABLED)
            yield id, not key.endswith(DISABLED), value


def listener_entry(listener: Listener) -> tuple[str, str]:
    pool = POOL + listener.pool_id if listener.pool_id else ""
    return _key(LISTENER, listener), f"{listener.port}:{pool}"


def parse_listener(value: str) -> tuple[int, str | None]:
    """Return a listener's port and the id of its default pool, or None if it has none.

    Some rows have two pools run together in the value. The later one is the default.
    """
    port, _, pools = value.partition(":")
    pool_id = pools.rpartition(POOL)[2].removesuffix(DISABLED)
    return int(port), None if pool_id in ("", "None") else pool_id


def pool_entry(pool: Pool) -> tuple[str, str]:
    return _key(POOL, pool), ",".join(map(member_entry, pool.members.values()))


def member_entry(member: Member) -> str:
    subnet = f"_{member.subnet_id}" if member.subnet_id else ""
    return f"member_{member.id}_{member.address}:{member.port}{subnet}"


def parse_member(entry: str) -> tuple[str, str, int, str] | None:
    """Return the member's id, address, port and subnet id in an item of a pool's value.

    Returns None if the item is unreadable. The oldest releases wrote no subnet, whose id is then
    empty.
    """
    match = _MEMBER.fullmatch(entry)
    if not match or not is_address(match["address"]):
        return None
    return match["id"], match["address"], int(match["port"]), match["subnet"] or ""


def mapping_entry(ip: str, probe: Probe) -> tuple[str, str]:
    """Return a member's key and value in ``ip_port_mappings``."""
    return bracketed(ip), f"{probe.port_id}:{bracketed(probe.source)}"


def parse_mappings(mappings: Mapping[str, str]) -> dict[str, Probe]:
    """Return the probes in ``ip_port_mappings``, by member address.

    Older releases wrote IPv6 without brackets.
    """
    probes = {}
    for key, value in mappings.items():
        port_id, _, source = value.partition(":")
        ip, source = key.strip("[]"), source.strip("[]")
        if is_address(ip) and is_address(source):
            probes[canonical(ip)] = Probe(port_id, source)
    return probes


def floating_ips(external_ids: Mapping[str, str]) -> list[str]:
    listed = split(external_ids.get(FLOATING_IP)) + split(external_ids.get(ADDITIONAL_FLOATING_IPS))
    return list(dict.fromkeys(listed))


def vip_addresses(external_ids: Mapping[str, str]) -> list[str]:
    listed = split(external_ids.get(VIP)) + split(external_ids.get(ADDITIONAL_VIPS))
    return [canonical(each) for each in listed if is_address(each)]


def vip_port_ids(external_ids: Mapping[str, str]) -> list[str]:
    return split(external_ids.get(VIP_PORT)) + split(external_ids.get(ADDITIONAL_VIP_PORTS))


def mentions(external_ids: Mapping[str, str]) -> set[str]:
    """Return the ids and names to index a row by: VIP ports, pools, subnets, switches, lost VIPs.

    A row with a floating IP adds its members' addresses, because their own floating IPs must then
    be centralised.
    """
    found = {*vip_port_ids(external_ids), *json_object(external_ids.get(SWITCH_REFS))}
    found.update(json_object(external_ids.get(LOST_VIPS)))
    parts = ("subnet", "address") if floating_ips(external_ids) else ("subnet",)
    found.update(child_ids(external_ids, POOL))
    found.update(match[part] for match in _members(external_ids) for part in parts if match[part])
    return found


def member_addresses(external_ids: Mapping[str, str]) -> list[str]:
    """Return the addresses of the row's members, and of former ones that are still draining."""
    return [each["address"] for each in _members(external_ids)]


def has_member(external_ids: Mapping[str, str], subnet_id: str, address: str) -> bool:
    """Whether the row has a member at this address, or a former one that is still draining."""
    return any((x["subnet"], x["address"]) == (subnet_id, address) for x in _members(external_ids))


def _members(external_ids: Mapping[str, str]) -> Iterator[re.Match[str]]:
    """Yield the readable entries of the row's pools, and of its draining members."""
    entries = [entry for _, _, value in children(external_ids, POOL) for entry in split(value)]
    drains = json_object(external_ids.get(DRAINS)).values()
    entries += (entry for each in drains if isinstance(each, dict) for entry in each)
    return filter(None, map(_MEMBER.fullmatch, entries))


def _key(prefix: str, child: Listener | Pool) -> str:
    return prefix + child.id + ("" if child.enabled else DISABLED)
