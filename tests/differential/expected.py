"""The values that a user's requests call for, worked out without either provider.

``of`` returns the acceptable values of each field; a field that it does not list should be absent.
compare.py holds our values against these, both where the providers differ and where they agree.
"""

import math
from collections import Counter
from collections.abc import Iterator

from tests.differential import world as w
from tests.differential.fields import PRESENT, spelled
from tests.differential.world import Balancer, Member, Pool, World, bracketed, version

Choices = dict[str, set[str | None]]
Pairs = Iterator[tuple[str, str]]

_PARKING = {4: "0.0.0.1", 6: "[100::1]"}
_SELECTION = {"SOURCE_IP_PORT": "ip_dst,ip_src,tp_dst,tp_src", "SOURCE_IP": "ip_dst,ip_src"}


def of(world: World) -> Choices:
    if not (lb := world.lb):
        return {}
    choices: Choices = {f"provisioning {label}": {"ACTIVE"} for label in lb.labels()}
    choices |= {f"operating {label}": {status} for label, status in _operating(lb)}
    for label, pool in lb.pools.items():
        if pool.enabled and not pool.members:
            choices[f"operating {label}"] = {"ONLINE", "OFFLINE"}
        for member in _probed(pool):
            choices[f"port probe-{member.subnet}"] = set(_probe_ports(member.subnet))
    for protocol in lb.protocols or {"bare"}:
        row, pools = protocol.lower(), lb.pools_of(protocol)
        pairs = (*_keys(lb, protocol), *_traffic(lb, protocol), *_places(world, lb, protocol))
        choices |= {f"{row} {name}": {value} for name, value in pairs}
        for label, pool in pools.items():
            choices[f"{row} selection_fields {label}"] = {_SELECTION[pool.algorithm]}
            affinity = str(pool.affinity) if pool.affinity else None
            choices[f"{row} option affinity_timeout {label}"] = {affinity}
        if not pools:
            choices[f"{row} selection_fields"] = {*_SELECTION.values()}
        choices.setdefault(f"{row} key ls_refs", {PRESENT, None})
    return choices


def health(pool: Pool, member: Member) -> str:
    if not member.enabled:
        return "OFFLINE"
    if not (pool.monitor and pool.monitor.enabled):
        return "NO_MONITOR"
    return "ONLINE" if member.server else "ERROR"  # no probe is ever sent


def _probed(pool: Pool) -> list[Member]:
    return [member for member in pool.members.values() if health(pool, member) == "ONLINE"]


def _probe_ports(subnet: str) -> Iterator[str]:
    """Which of a network's two comes first, and has a device id, depends on the calls' order."""
    name, address = f"ovn-lb-hm-{subnet}", f"{w.PREFIXES[subnet]}{w.PROBE_SOURCE}"
    port = {"id": f"probe-{subnet}", "name": name, "project": "project", "up": 1, "security": 0}
    port |= {"owner": "ovn-lb-hm:distributed", "subnet": subnet, "address": address}
    for device in (name, "") if f"{subnet[0]}6" in w.PREFIXES else (name,):
        yield spelled({**port, "device": device})


def _operating(lb: Balancer) -> Pairs:
    def worst(enabled: bool, children: list[str]) -> str:
        bad = [status for status in ("ERROR", "DEGRADED") if status in children]
        return [*bad, "ONLINE"][0] if enabled else "OFFLINE"

    pools: dict[str | None, str] = {None: "ONLINE"}
    for label, pool in lb.pools.items():
        members = {name: health(pool, member) for name, member in pool.members.items()}
        seen = set(members.values()) - {"OFFLINE"}
        partly = "ERROR" in seen and len(seen) > 1
        if members and not seen:
            seen = {"ERROR"}
        pools[label] = worst(pool.enabled, ["DEGRADED"] if partly else list(seen))
        yield from (*members.items(), (label, pools[label]))
        if pool.monitor:
            yield pool.monitor.label, worst(pool.monitor.enabled, [])
    listeners = {name: worst(x.enabled, [pools[x.pool]]) for name, x in lb.listeners.items()}
    yield from (*listeners.items(), (lb.label, worst(lb.enabled, list(listeners.values()))))


def _keys(lb: Balancer, protocol: str) -> Pairs:
    yield "name", lb.label
    yield "key enabled", str(lb.enabled)
    addresses = list(lb.vips.values())
    yield from (("key neutron:vip", addresses[0]), ("key neutron:vip_port_id", lb.vip_ports[0]))
    if addresses[1:]:
        yield "key neutron:additional_vips", addresses[1]
        yield "key neutron:additional_vip_port_ids", lb.vip_ports[1]
    if lb.floating_ip:
        key = "vip_fip" if version(addresses[0]) == 4 else "additional_vip_fips"
        yield f"key neutron:{key}", w.FLOATING_IPS[lb.floating_ip]
    for label, each in lb.listeners.items():
        if each.protocol == protocol:
            value = f"{each.port}:pool_{each.pool}" if each.pool else f"{each.port}:"
            yield f"key listener_{label}{'' if each.enabled else ':D'}", value
    pools = lb.pools_of(protocol)
    for label, pool in pools.items():
        entries = (f"member_{n}_{m.address}:{m.port}_{m.subnet}" for n, m in pool.members.items())
        yield f"key pool_{label}{'' if pool.enabled else ':D'}", ",".join(sorted(entries))
        for name, member in pool.members.items():
            yield "key neutron:member_status", PRESENT
            yield f"member_status {name}", health(pool, member)
        shares = _shares(list(pool.members.values()))
        if set(shares) - {1}:
            yield from ((f"weight {n}", str(x)) for n, x in zip(pool.members, shares, strict=True))
        if pool.monitor:
            yield "key octavia:healthmonitors", PRESENT
            yield f"key octavia:healthmonitors {pool.monitor.label}", PRESENT
    if protocol == "UDP":
        yield from (("option ct_flush", "true"), ("key ovn-lb-provider:options", "ct_flush"))


def _shares(members: list[Member]) -> list[int]:
    unit = math.gcd(*(member.weight for member in members))
    return [member.weight // unit for member in members]


def _traffic(lb: Balancer, protocol: str) -> Pairs:
    addresses = [*lb.vips.values(), *filter(None, [w.FLOATING_IPS.get(lb.floating_ip or "")])]
    for each in lb.listeners.values():
        if protocol == each.protocol == "UDP" and each.enabled and lb.enabled:
            # Empty, unless a later pair gives it backends.
            yield from ((f"vips {bracketed(address)}:{each.port}", "") for address in addresses)
    for label, pool in lb.pools_of(protocol).items():
        for member in _probed(pool):
            source = bracketed(f"{w.PREFIXES[member.subnet]}{w.PROBE_SOURCE}")
            yield f"mapping {bracketed(member.address)}", f"{member.server}:{source}"
        for address in addresses:
            members = [
                member
                for member in pool.members.values()
                if member.enabled and version(member.address) == version(address)
            ]
            dead = [each for each in members if health(pool, each) == "ERROR"]
            parked = dead if dead != members and (pool.affinity or protocol == "UDP") else []
            members = [each for each in members if each not in parked]
            backends = sorted(
                f"{bracketed(each.address)}:{each.port}"
                for each, share in zip(members, _shares(members), strict=True)
                for _ in range(share)
            )
            fronts = {
                f"{bracketed(address)}:{each.port}": each.enabled
                for each in lb.listeners_of(label).values()
            }
            for front, enabled in fronts.items():
                if backends and enabled and pool.enabled and lb.enabled:
                    yield f"vips {front}", ",".join(backends)
                    if parked and not pool.affinity:  # or else they are on another row
                        key = f"{_PARKING[version(address)]}:{front.rpartition(':')[2]}"
                        listed = (f"{bracketed(each.address)}:{each.port}" for each in parked)
                        yield f"vips {key}", ",".join(sorted(listed))
            if pool.monitor:
                yield from _checks(label, pool.monitor, address, list(fronts))


def _checks(pool: str, monitor: w.Monitor, address: str, fronts: list[str]) -> Pairs:
    values = {
        "interval": monitor.delay,
        "timeout": monitor.timeout,
        "success_count": monitor.max_retries,
        "failure_count": monitor.max_retries_down,
        "octavia:healthmonitor": monitor.label,
        "octavia:pool_id": pool,
        "octavia:vip": address,
        **({} if monitor.enabled else {"ovn-lb-provider:disabled": True}),
    }
    for front in fronts if fronts and monitor.enabled else [""]:
        yield f"check {monitor.label} {front or address}", spelled({"vip": front, **values})


def _places(world: World, lb: Balancer, protocol: str) -> Pairs:
    subnets, families = list(lb.vips), {subnet[1] for subnet in lb.vips}
    subnets += [m.subnet for pool in lb.pools_of(protocol).values() for m in pool.members.values()]
    counts = Counter(subnet[0] for subnet in subnets if subnet[0] != "e")
    routers = {router for router, subnet in world.plugged if subnet in subnets}
    beyond = {s[0] for router, s in world.plugged if router in routers and s[1] in families}
    for network, count in counts.items():
        yield from (("key ls_refs", PRESENT), (f"ls_refs neutron-net-{network}", str(count)))
    yield from ((f"switch neutron-net-{network}", PRESENT) for network in {*counts, *beyond})
    for router in routers:
        yield from ((f"{name} neutron-{router}", PRESENT) for name in ("router", "lr_ref"))
