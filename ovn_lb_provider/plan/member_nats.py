"""Members' own floating IPs, under distributed routing.

A member behind a VIP's floating IP must answer through the gateway chassis, where the connection
is tracked. Its own distributed floating IP would send the answer out of its hypervisor instead.

Newer releases of OVN send all that comes from a backend's port to the gateway, whether or not the
VIP has a floating IP. Only a centralised floating IP is translated there.

Centralising clears the NAT row's ``logical_port``, by which ovn-bgp-agent finds what to announce.
So a floating IP that was already distributed when we took over stays so, until its server joins a
load balancer, the VIP gets a floating IP, or somebody asks for a sync.
"""

from collections.abc import Iterable

from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.network.topology import Nat
from ovn_lb_provider.plan.facts import Environment


def to_centralise(
    before: Balancer | None, after: Balancer | None, environment: Environment, *, was_exposed: bool
) -> list[Nat]:
    """Return the members' floating IPs that must be centralised now.

    ``was_exposed`` says whether the stored rows have a floating IP for a VIP.
    """
    exposed = any(environment.floating_ips.values())
    if not (exposed or environment.replies_by_gateway):
        return []
    old, new = (_places(each.members() if each else ()) for each in (before, after))

    def is_due(nat: Nat, *, joins: bool) -> bool:
        if not nat.distributed:  # without distributed routing, all rows are bound
            return exposed and nat.bound and joins
        asked = joins or environment.centralise_inherited or (exposed and not was_exposed)
        return asked or not nat.inherited

    nats = environment.member_nats.items()
    return [nat for place, nat in nats if place in new and is_due(nat, joins=place not in old)]


def to_hand_back(
    before: Balancer | None, after: Balancer | None, environment: Environment
) -> list[Nat]:
    """Return the centralised floating IPs of members that have left, and have finished draining."""
    if not environment.member_nats:
        return []
    old, new = (each.members_and_draining() if each else () for each in (before, after))
    left = _places(old) - _places(new)
    return [
        nat for place, nat in environment.member_nats.items() if place in left and not nat.bound
    ]


def of_new_servers(balancer: Balancer, environment: Environment) -> set[tuple[str, str]]:
    """Return the subnet id and address of each non-member that has just got a floating IP.

    We centralised the floating IP of a former member, so a distributed one at its address is most
    likely another server's. Empty unless OVN would break a backend's distributed floating IP.
    """
    nats = environment.member_nats.items() if environment.replies_by_gateway else ()
    new = {place for place, nat in nats if nat.distributed and not nat.inherited}
    return new - _places(balancer.members()) if new else new


def _places(members: Iterable[Member]) -> set[tuple[str, str]]:
    """Return the subnet id and the address of each member."""
    return {(member.subnet_id, member.address) for member in members}
