"""The features, which decide what the driver accepts. Each is an option and a flavor key."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

# Options and flavor keys of release 1.0, for what is now always done. Flavors may still hold them.
RETIRED = frozenset(
    {
        "backup_members",
        "flush_udp_connections",
        "member_weights",
        "separate_pools",
        "tcp_monitors_everywhere",
    }
)


def _feature(text: str, *, default: bool = False) -> Any:
    """Return a field of ``Features`` that carries its help text."""
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class Features:
    accept_round_robin: bool = _feature(
        "Accept ROUND_ROBIN pools, and spread their connections as SOURCE_IP_PORT does: evenly on "
        "average, not in strict rotation."
    )
    reject_without_backends: bool = _feature(
        "Answer with a TCP reset or an ICMP error, instead of silence, when a listener has no "
        "live member."
    )
    failover_as_repair: bool = _feature(
        "Let a failover sync the load balancer, which also brings it back from ERROR."
    )
    refuse_ineffective: bool = _feature(
        "Answer 501 to a setting that OVN cannot carry out, such as vip_sg_ids or "
        "connection_limit. If false, such a setting is accepted, logged and ignored.",
        default=True,
    )
    accept_monitor_port: bool = _feature(
        "Probe a member at its monitor_port, and at a monitor_address that is on its own port. "
        "Taking a failed member out of such a pool needs a running agent."
    )
    accept_http_monitors: bool = _feature(
        "Accept HTTP, HTTPS, TLS-HELLO and PING health monitors, while an octavia-ovn-prober is "
        "alive to send their probes."
    )
    find_member_subnets: bool = _feature(
        "Give a member without a subnet the one that holds its address, among the project's "
        "subnets on the VIP's routers."
    )
    accept_https: bool = _feature(
        "Accept HTTPS listeners and pools, which pass TLS through untouched, as TCP."
    )
    accept_open_cidrs: bool = _feature("Accept allowed_cidrs that allow everyone.")
    accept_allowed_cidrs: bool = _feature(
        "Accept any allowed_cidrs, and drop other clients' packets before they reach a member."
    )

    def under(self, flavor: Mapping[str, bool]) -> "Features":
        """Return these features as a load balancer's flavor overrides them.

        Unknown keys are ignored, since the flavor may come from another release.
        """
        return replace(self, **{name: on for name, on in flavor.items() if name in HELP})


HELP: Mapping[str, str] = {each.name: each.metadata["help"] for each in fields(Features)}
