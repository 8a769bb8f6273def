"""The agent follows router interfaces."""

import pytest

from .harness import wait
from .harness.neutron import names
from .harness.octavia_models import service

pytestmark = pytest.mark.usefixtures("agent")


@pytest.fixture
def sits_on(ovn):
    def check(lb, *places):
        wait.becomes(lambda: ovn.attachments(lb), names(*places))

    return check


def test_plugging_and_unplugging_the_vip_subnet(api, ovn, routing, front, back, sits_on):
    router = routing.router(back)
    lb = api.create_lb(front)

    routing.plug(router, front)
    sits_on(lb, front, back, router)
    assert ovn.row(lb).external_ids["lr_ref"] == router.nb_name
    assert ovn.json_key(lb, "ls_refs") == {front.nb_name: 1}

    routing.unplug(router, front)
    sits_on(lb, front)
    assert "lr_ref" not in ovn.row(lb).external_ids


def test_unrelated_network_comes_and_goes(cloud, api, front, back, router, sits_on):
    lb = api.create_lb(front, service(cloud.neutron.server(back)))
    other = cloud.neutron.network("10.2.0.0/24")

    cloud.routing.plug(router, other)
    sits_on(lb, front, back, other, router)

    cloud.routing.unplug(router, other)
    sits_on(lb, front, back, router)


def test_unplugging_one_of_two_routers(api, neutron, routing, front, back, router, sits_on):
    beyond = neutron.network("10.2.0.0/24")
    second = routing.router(front, back, beyond)
    lb = api.create_lb(front)
    sits_on(lb, front, back, beyond, router, second)

    routing.unplug(second, front)

    sits_on(lb, front, back, router)


def test_router_stays_while_another_subnet_needs_it(cloud, api, ovn, front, back, router, sits_on):
    lb = api.create_lb(front, service(cloud.neutron.server(back)))
    later = cloud.neutron.network("10.2.0.0/24")

    cloud.routing.unplug(router, back)
    cloud.routing.plug(router, later)

    sits_on(lb, front, back, later, router)
    assert ovn.row(lb).external_ids["lr_ref"] == router.nb_name


def test_subnet_added_to_an_existing_interface(api, neutron, routing, front6, sits_on):
    second = neutron.subnet(front6, "fd01::/64")
    router = routing.router(front6)
    lb = api.create_lb(second)
    sits_on(lb, second)

    routing.extend(router, front6, second)
    sits_on(lb, second, router)

    routing.unplug(router, second)
    sits_on(lb, second)


def test_every_protocol_follows(api, ovn, routing, front, back):
    lb = api.create_lb(front, service(), service(protocol="UDP"))

    router = routing.router(front, back)

    expected = names(front, back, router)
    wait.becomes(lambda: [ovn.attachments(lb, p) for p in ("tcp", "udp")], [expected] * 2)


def test_creates_racing_new_interfaces_end_on_every_switch(api, neutron, routing, front, sits_on):
    router = routing.router(front)
    subnets = [neutron.network(f"10.{n}.0.0/24") for n in range(10, 20)]
    balancers = []

    for subnet in subnets:
        balancers.append(api.but(wait=False).create_lb(front))
        routing.plug(router, subnet)

    for lb in balancers:
        api.settle(lb.id)
        sits_on(lb, front, router, *subnets)
