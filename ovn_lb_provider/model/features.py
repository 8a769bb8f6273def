"""What ovn-octavia-provider refuses or ignores. Each is an option, and a key of flavors."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any


def _feature(text: str) -> Any:
    return field(default=False, metadata={"help": text})


@dataclass(frozen=True)
class Features:
    accept_round_robin: bool = _feature(
        "Accept ROUND_ROBIN pools, and spread their connections as SOURCE_IP_PORT does: evenly on "
        "average, not in strict rotation."
    )
    member_weights: bool = _feature("Spread connections by the members' weights. Weight 0 drains.")
    backup_members: bool = _feature(
        "Give a backup member traffic only while every other member is down or disabled. The "
        "switch on a failure needs a running agent."
    )
    reject_without_backends: bool = _feature(
        "Answer with a TCP reset or an ICMP error, instead of silence, when a listener has no "
        "live member."
    )
    flush_udp_connections: bool = _feature(
        "Move UDP flows away from a member as soon as it leaves."
    )
    failover_as_repair: bool = _feature(
        "Let a failover sync the load balancer, which also brings it back from ERROR."
    )
    refuse_ineffective: bool = _feature(
        "Answer 501 to vip_sg_ids, vip_qos_policy_id, and a weight or backup flag that would be "
        "ignored, instead of accepting them without effect."
    )
    separate_pools: bool = _feature(
        "Let each pool keep its own algorithm and session persistence, instead of sharing them "
        "with the other pools of its protocol."
    )
    accept_monitor_port: bool = _feature(
        "Probe a member at its monitor_port, and at a monitor_address that is on its own port. "
        "Taking a failed member out of such a pool needs a running agent."
    )
    tcp_monitors_everywhere: bool = _feature(
        "Let a TCP monitor on a UDP or SCTP pool probe with TCP. Taking a failed member out of "
        "such a pool needs a running agent."
    )
    find_member_subnets: bool = _feature(
        "Give a member without a subnet the one that holds its address, among the project's "
        "subnets on the VIP's routers."
    )
    accept_https: bool = _feature(
        "Accept HTTPS listeners and pools, which pass TLS through untouched, as TCP."
    )
    accept_open_cidrs: bool = _feature("Accept allowed_cidrs that allow everyone.")

    def under(self, flavor: Mapping[str, bool]) -> "Features":
        """For one load balancer. A key may come from a later release."""
        return replace(self, **{name: on for name, on in flavor.items() if name in HELP})


HELP: Mapping[str, str] = {each.name: each.metadata["help"] for each in fields(Features)}
