"""Floating IPs and port forwardings, as the Northbound database has them.

A *distributed* floating IP is translated on its server's host. A *centralised* one is translated on
the gateway chassis.
"""

from collections.abc import Iterable
from uuid import UUID

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.model.balancer import Vip
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.network.topology import Nat, Place
from ovn_lb_provider.ovsdb import routers, subnet_users
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.operations import BALANCERS, ROUTERS
from ovn_lb_provider.ovsdb.tables import NATS
from ovn_lb_provider.ovsdb.views import View


def floating_ips(view: View, vips: Iterable[Vip]) -> dict[str, tuple[str, ...]]:
    """Return each VIP's floating IPs, by VIP address."""
    with view.reading():
        return {
            vip.address: tuple(
                nat.external_ip
                for nat in view.find(NATS, "port", vip.port_id)
                if nat.logical_ip == vip.address
            )
            for vip in vips
        }


def floating_places(view: View, vips: Iterable[Vip]) -> dict[str, Place]:
    """Return the place of each of the VIPs' floating IPs, by floating address.

    The place is that of its router's gateway. If the gateway has several subnets, the lowest id is
    taken.
    """
    with view.reading():
        return {
            nat.external_ip: Place(min(each.subnet_ids, default=""), each.switch)
            for nat in view.find(NATS, "port", *(vip.port_id for vip in vips))
            for router in view.find(ROUTERS, "nats", nat.uuid)
            for each in routers.interfaces_of(view, router)
            if each.gateway
        }


def of_members(
    nb: Northbound, view: View, members: Iterable[Member], switches: routers.Subnets
) -> dict[tuple[str, str], Nat]:
    """Return the members' own floating IPs, by the member's subnet id and address.

    A NAT row counts only if its router is on the member's subnet: tenants reuse addresses, but not
    behind one router. ``switches`` has the subnets' switches, as far as they are known.
    """
    wanted = {(member.subnet_id, member.address) for member in members}
    found = {}
    with view.reading():
        on_subnets = routers.by_subnet(view, {id: switches.get(id) for id, _ in wanted})
        subnets_of: dict[UUID, list[str]] = {}
        for subnet_id, near in on_subnets.items():
            for uuid in (uuid for router in near for uuid in router.nat):
                subnets_of.setdefault(uuid, []).append(subnet_id)
        for nat in view.get(NATS, subnets_of):
            for member in wanted.intersection((id, nat.logical_ip) for id in subnets_of[nat.uuid]):
                if id := nat.external_ids.get("neutron:fip_id"):
                    found[member] = Nat(
                        str(nat.uuid),
                        id,
                        nat.external_ip,
                        bool(nat.external_mac),
                        bool(nat.logical_port),
                        member,
                        inherited=nb.has_inherited(nat.uuid),
                    )
    return found


def is_needlessly_centralised(nb: Northbound, nat: Nat, deadline: Deadline) -> bool:
    """Whether the floating IP is still centralised, although no pool has its server any more.

    False if the NAT row is gone: Neutron replaces the row whenever it refreshes a floating IP.
    """
    view = nb.view(deadline)
    with view.reading():
        if all(row.logical_port for row in view.get(NATS, [UUID(nat.uuid)])):
            return False
    return not subnet_users.has_member(nb, nat, deadline)


def router_of(nb: Northbound, vip: Vip, floating_ip: str) -> str | None:
    """Return the name of the router that translates the VIP's floating IP, or None."""
    with nb.reading():
        uuids = [x.uuid for x in nb.find(NATS, "port", vip.port_id) if x.external_ip == floating_ip]
        return next((router.name for router in nb.find(ROUTERS, "nats", *uuids)), None)


def forwarded_to(nb: Northbound, address: str, place: Place) -> list[str]:
    """Return the outer address and port of each Neutron port forwarding to this address."""
    with nb.reading():
        near = routers.by_subnet(nb, {place.subnet_id: place.switch})[place.subnet_id]
        return sorted(
            front
            for row in nb.get(BALANCERS, {uuid for each in near for uuid in each.load_balancer})
            if keys.is_port_forwarding(row.external_ids)
            for front, backend in row.vips.items()
            if keys.address_of(backend) == address
        )
