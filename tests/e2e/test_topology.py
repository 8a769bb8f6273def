"""Load balancers follow floating IPs and routers as Neutron changes them."""

import pytest

from tests.e2e.world import World, reaches
from tools.lib.client import Cloud, LoadBalancer, Network, Router, eventually, ovsdb, specs
from tools.lib.client.ovsdb import endpoint


def attached(lb: LoadBalancer, *places: Network | Router) -> None:
    __tracebackhide__ = True
    eventually(lambda: ovsdb.attachments(lb.id), {place.id for place in places})


def test_both_protocols_carry_only_the_current_floating_ip(cloud: Cloud, world: World) -> None:
    member = specs.member(world.web1)
    lb = cloud.load_balancer(
        world.front.v4,
        specs.service("tcp", member, monitored=True),
        specs.service("udp", member, protocol="UDP", monitored=True),
    )

    def keys() -> list[list[str]]:
        found = []
        for protocol in "tcp", "udp":
            found.append(sorted(ovsdb.backends(lb.id, protocol)))
            found.append([check["vip"] for check in ovsdb.health_checks(lb.id, protocol)])
        return found

    for floating in cloud.floating_ip(), cloud.floating_ip():
        floating.move_to(lb.vip_port_id)
        eventually(keys, [sorted([endpoint(lb.vip, 80), endpoint(floating.address, 80)])] * 4)
        for protocol in "TCP", "UDP":
            reaches(floating.address, world.web1, protocol=protocol)
        floating.move_to(None)
        eventually(keys, [[endpoint(lb.vip, 80)]] * 4)


def test_an_additional_vip_can_have_a_floating_ip(cloud: Cloud, world: World) -> None:
    web = specs.service("web", specs.member(world.web1), specs.member(world.web2, 6))
    lb = cloud.load_balancer(world.front.v6, web, also_on=world.front.v4)
    (port,) = cloud.neutron.find("ports", name=f"ovn-lb-vip-additional-1-{lb.id}")
    reaches(cloud.floating_ip(port["id"]).address, world.web1)


def test_a_network_has_the_load_balancer_while_it_is_on_the_router(
    cloud: Cloud, world: World
) -> None:
    lb = cloud.load_balancer(world.front.v4, specs.service("web", specs.member(world.web1)))
    side = cloud.network("side", "10.0.3.0/24")
    visitor = cloud.vm("visitor", side)

    world.router.plug(side.v4)
    try:
        attached(lb, world.front, world.back, world.router, side)
        reaches(lb.vip, world.web1, source=visitor)
    finally:
        world.router.unplug(side.v4)
        visitor.unplug()

    attached(lb, world.front, world.back, world.router)
    reaches(lb.vip, world.web1, source=world.far)


@pytest.mark.slow
def test_unplugging_one_of_two_routers_keeps_what_the_other_reaches(cloud: Cloud) -> None:
    home, east, west = (cloud.network(f"net{n}", f"10.1.{n}.0/24") for n in range(3))
    first, second = cloud.router("first", home.v4, east.v4), cloud.router("second", west.v4)
    second.plug(home.v4, as_gateway=False)
    lb = cloud.load_balancer(home.v4)
    assert ovsdb.attachments(lb.id) == {each.id for each in (home, east, west, first, second)}

    first.unplug(home.v4)
    attached(lb, home, west, second)


@pytest.mark.slow
def test_a_gateway_moves_no_load_balancer(admin: Cloud) -> None:
    home, later = admin.network("home", "10.2.0.0/24"), admin.network("later", "10.2.1.0/24")
    router = admin.router("edge", home.v4)
    member = {"name": "a", "address": "10.2.0.10", "protocol_port": 80, "subnet_id": home.v4.id}
    private = admin.load_balancer(home.v4)
    public = admin.load_balancer(admin.public.v4, specs.service("web"))

    # Each change of gateway is followed by one that does move something. The agent sees changes
    # in order, so once the second shows, the first has had its chance.
    router.set_gateway(admin.public)
    router.plug(later.v4)
    attached(private, home, later, router)
    assert ovsdb.attachments(public.id) == set()

    public.add_member("web", member)
    attached(public, home, later, router)

    router.set_gateway(None)
    router.unplug(later.v4)
    attached(private, home, router)
    attached(public, home, router)

    public.remove("web-listener")  # or the member would drain for minutes
    public.remove("web/a")
    attached(public)
