"""Whom a member's security groups keep out, as phrases for an operator.

In a phrase, "it" is the member. No status shows such a fault: OVN's probes pass every security
group, so the member is ONLINE. Nothing is said if port security is off, or if a group could not be
read.
"""

import ipaddress
from collections.abc import Collection, Iterator

from ovn_lb_provider.diagnose.evidence import Evidence
from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Pool, Protocol
from ovn_lb_provider.model.requests import RequestType
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.network.neutron_ports import Group, Rule

OWN_CALL = "when it calls the VIP and is picked itself"

_PROTOCOL_NUMBERS = {Protocol.TCP: "6", Protocol.UDP: "17", Protocol.SCTP: "132"}
_ICMP = ("icmp", "1", "ipv6-icmp", "icmpv6", "58")


def no_traffic(pool: Pool, member: Member, evidence: Evidence) -> Iterator[str]:
    """Yield the reasons why the member's security groups keep clients out."""
    if (groups := _groups(member, evidence)) is None:
        return
    admitting = _admitting(groups.values(), pool, member)
    where = f"{pool.protocol.upper()} port {member.port}"
    asked = evidence.client if family(evidence.client or member.ip) == family(member.ip) else None
    if not admitting:
        yield f"its security groups admit nobody on {where}"
    elif all(rule.from_group for rule in admitting) and _is_public(evidence):
        yield f"its security groups admit only other groups' ports on {where}, so no outside client"
    elif asked and not any(rule.from_group or _admits(rule, asked, ()) for rule in admitting):
        yield f"its security groups do not admit {asked} on {where}"
    if not all(group.stateful for group in groups.values()):
        yield "its security groups are stateless, and OVN balances only tracked connections"


def own_calls(pool: Pool, member: Member, evidence: Evidence) -> Iterator[str]:
    """Yield a phrase for each VIP through which the member cannot reach itself.

    OVN gives such a packet the VIP as its source. That matters if the groups admit the member's own
    address, but not the VIP's.
    """
    groups = _groups(member, evidence) or {}
    admitting = _admitting(groups.values(), pool, member)
    if not any(_admits(rule, member.ip, groups.keys()) for rule in admitting):
        return
    for vip, port in evidence.vip_ports.items():
        # OVN counts a port's address among its groups' only if the port has a device owner.
        in_groups = (port.security_groups if port and port.device_owner else None) or ()
        admitted = (_admits(rule, vip, in_groups) for rule in admitting)
        if family(vip) == family(member.ip) and not any(admitted):
            yield (
                f"{OWN_CALL}, the packet arrives from {vip}, which its security groups do not admit"
            )


def keeps_probers_out(kind: RequestType, member: Member, evidence: Evidence) -> Iterator[str]:
    """Yield a phrase if the member's groups do not admit the probers, which send such probes."""
    ports = (x for (id, _), x in evidence.prober_ports.items() if id == member.subnet_id)
    sources = sorted(filter(None, (port.address_on(member.subnet_id) for port in ports)))
    if (groups := _groups(member, evidence)) is None:
        return
    ping, port = kind is RequestType.PING, member.target[1]
    admitting = [
        rule
        for group in groups.values()
        for rule in group.rules
        if rule.version == family(member.ip)
        and rule.protocol in (None, "0", *(_ICMP if ping else ("tcp", "6")))
        and (ping or port in rule.ports)
    ]
    if kept_out := [x for x in sources if not any(_admits(rule, x, ()) for rule in admitting)]:
        what = "ICMP" if ping else f"TCP port {port}"
        yield (
            f"its security groups do not admit the probers at {', '.join(kept_out)}: "
            f"admit {what} from its subnet"
        )


def _groups(member: Member, evidence: Evidence) -> dict[str, Group] | None:
    """Return the security groups of the member's port by id, or None if none can be judged."""
    ids = port.security_groups if (port := evidence.port(member)) else None
    if ids is None or not evidence.groups.keys() >= set(ids):
        return None
    return {id: evidence.groups[id] for id in ids}


def _admitting(groups: Collection[Group], pool: Pool, member: Member) -> list[Rule]:
    """Return the rules that admit somebody to the member's protocol and port."""
    return [
        rule
        for group in groups
        for rule in group.rules
        if rule.version == family(member.ip)
        and rule.protocol in (None, "0", pool.protocol, _PROTOCOL_NUMBERS[pool.protocol])
        and member.port in rule.ports
    ]


def _admits(rule: Rule, address: str, group_ids: Collection[str]) -> bool:
    """Whether the rule admits a source with this address, whose port is in these groups."""
    if rule.from_group:
        return rule.from_group in group_ids
    block = rule.from_prefix and ipaddress.ip_network(rule.from_prefix, strict=False)
    return not block or ipaddress.ip_address(address) in block


def _is_public(evidence: Evidence) -> bool:
    """Whether outside clients can reach a VIP: by a floating IP, or on a provider network."""
    floating = any(keys.floating_ips(row.external_ids) for row in evidence.rows or ())
    topology = evidence.topology
    return floating or bool(topology and topology.vip_switches & topology.provider_switches)
