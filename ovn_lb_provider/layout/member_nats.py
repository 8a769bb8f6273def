"""Members' own floating IPs, under distributed routing.

A member behind a VIP's floating IP must answer through the gateway chassis, where the connection
is tracked. Its own distributed floating IP would send the answer out of its hypervisor instead.

Newer releases of OVN send all that comes from a backend's port to the gateway, whether or not the
VIP has a floating IP. Only a centralised floating IP is translated there.
"""

from ovn_lb_provider.layout.surroundings import Nat, Surroundings
from ovn_lb_provider.model.balancer import Balancer


def to_centralise(
    before: Balancer | None, after: Balancer | None, around: Surroundings
) -> list[Nat]:
    exposed = any(around.floating_ips.values())
    if not (exposed or around.replies_by_gateway):
        return []
    old, new = _places(before), _places(after)
    return [
        nat
        for place, nat in around.member_nats.items()
        # Without distributed routing all rows are bound, and taking over must not rewrite them.
        if place in new and (nat.distributed or (exposed and nat.bound and place not in old))
    ]


def to_hand_back(
    before: Balancer | None, after: Balancer | None, around: Surroundings
) -> list[Nat]:
    left = _places(before) - _places(after)
    return [nat for place, nat in around.member_nats.items() if place in left and not nat.bound]


def _places(balancer: Balancer | None) -> set[tuple[str, str]]:
    return {(m.subnet_id, m.address) for m in balancer.members()} if balancer else set()
