"""Which members a prober probes, and from which of its ports. Nothing here does I/O.

The provider has checked all that it wrote to the rows. The prober checks it again, against
Neutron's own description of the ports: a probe goes to the MAC address of a port in the same
project and network as the port that it comes from, and to one of that port's fixed IPs.
"""

import ipaddress
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from ovn_lb_provider.model import requests
from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Monitor, Pool


@dataclass(frozen=True, slots=True)
class SwitchPort:
    """A Neutron port, as the Northbound database has it."""

    id: str
    project_id: str
    switch: str
    mac: str
    cidrs: Mapping[str, str]  # by fixed IP: that address with its prefix length
    is_up: bool
    is_local: bool  # it is on the prober's host
    is_virtual: bool = False  # its address is in use on some other port


@dataclass(frozen=True, slots=True)
class Source:
    """A port of the prober's own."""

    id: str
    mac: str
    ip: str


@dataclass(frozen=True, slots=True)
class Target:
    """One member to probe. Unless ``obstacle`` says why no probe is sent, all fields are known."""

    pool_id: str
    member_id: str
    monitor: Monitor
    project_id: str
    ip: str
    port: int
    obstacle: str = ""
    source: Source | None = None
    mac: str = ""
    is_local: bool = False


# An obstacle that is the member's own, and counts as its silence.
PORT_IS_DOWN = "no answer, since its port is down"


def find(
    pools: Iterable[Pool],
    own_ports: Mapping[tuple[str, str], SwitchPort],
    member_ports: Mapping[str, SwitchPort],
) -> Iterator[Target]:
    """Yield a target for each member of these pools that the provider wants probed.

    ``own_ports`` are the prober's, by project id and subnet id. ``member_ports`` are by id.
    """
    sources: dict[str, Source | None] = {}
    for pool in pools:
        if not (pool.monitor and (request := pool.monitor.request)):
            continue
        monitor = replace(pool.monitor, timeout=min(pool.monitor.timeout, requests.LONGEST_TIMEOUT))
        bad_field = request.bad_field
        for member in pool.members.values():
            if not (member.eligible and (probe := member.probe)):
                continue
            own, port = (
                own_ports.get((probe.project_id, member.subnet_id)),
                member_ports.get(probe.port_id),
            )
            if own and not sources.get(own.id):
                sources[own.id] = _source(own, member)
            source = sources[own.id] if own else None
            obstacle = f"the monitor's {bad_field} cannot be used" if bad_field else ""
            yield Target(
                pool.id,
                member.id,
                monitor,
                probe.project_id,
                *member.target,
                obstacle or _obstacle(member.target[0], own, source, port),
                source,
                port.mac if port else "",
                bool(port and port.is_local),
            )


def _source(own: SwitchPort, member: Member) -> Source | None:
    """Return the prober's port with its address on the member's subnet, or None if it has none."""
    address = ipaddress.ip_address(member.ip)
    on_subnet = (x for x in map(ipaddress.ip_interface, own.cidrs.values()) if address in x.network)
    return next((Source(own.id, own.mac, str(each.ip)) for each in on_subnet), None)


def _obstacle(
    ip: str, own: SwitchPort | None, source: Source | None, port: SwitchPort | None
) -> str:
    """Return why no probe is sent to this address of a member's ``port``, or "" if one is."""
    if not requests.may_probe(ip):
        return "its address is one that is never probed"
    if not (own and source and family(source.ip) == family(ip)):
        return "the prober has no port on its subnet"
    if not port or ip not in port.cidrs:
        return "no port has its address"
    if (port.project_id, port.switch) != (own.project_id, own.switch) or port.id == own.id:
        return "its port is not the project's own on that subnet"
    if port.is_virtual:
        return "its port only reserves the address for other ports"
    if not own.is_up:
        return "the prober's port on its subnet is down"
    return "" if port.is_up else PORT_IS_DOWN
