"""Ordinary projects that share a network can neither spy on each other nor capture traffic."""

import contextlib
from types import SimpleNamespace

import pytest

from tests.e2e.world import probed, reaches, shows, status
from tools.lib.client import (
    ApiError,
    Cloud,
    Network,
    Subnet,
    eventually,
    faults,
    ovsdb,
    specs,
    stays,
)
from tools.lib.sandbox import services

SYNC = "octavia-ovn-db-sync-util"


@pytest.fixture(scope="module")
def street():
    """The landlord shares a routed network. We and the neighbour each have a server on it."""
    demo, neighbour, landlord = map(Cloud, ["demo", "neighbour", "landlord"])
    shared = landlord.network("street", "10.0.20.0/24")
    landlord.share(shared, demo, neighbour)
    router = landlord.router("street", shared.v4)
    mine, theirs = demo.vm("mine", shared), neighbour.vm("theirs", shared)
    yield SimpleNamespace(**locals())
    for vm in mine, theirs:
        vm.unplug()


@pytest.fixture
def neighbour():
    made = Cloud("neighbour")
    yield made
    made.clean_up()


def test_a_neighbour_cannot_probe_my_server(neighbour, street):
    ports = [specs.member(street.mine, port=port, name=f"port-{port}") for port in (22, 8080)]
    with pytest.raises(ApiError, match=r"501 .* belongs to another project"):
        neighbour.load_balancer(street.shared.v4, specs.service("spy", *ports, monitored=True))

    lb = neighbour.load_balancer(street.shared.v4, specs.service("spy", *ports))
    with pytest.raises(ApiError, match=r"501 .* belongs to another project"):
        lb.add_monitor("spy", specs.monitor())

    assert ovsdb.probes(street.mine.port_id) == []
    assert set(lb.operating("spy/port-22", "spy/port-8080").values()) == {"NO_MONITOR"}


def test_nor_a_server_that_gets_a_members_address_later(neighbour, street):
    waiting = {"name": "trap", "address": "10.0.20.201", "protocol_port": 8080}
    web = specs.service("web", specs.member(street.theirs), waiting, monitored=True)
    lb = neighbour.load_balancer(street.shared.v4, web)
    late = street.landlord.vm("late", street.shared, waiting["address"])
    try:
        assert "belongs to another project" in status("show", lb.id).stdout
        stays(
            lambda: (ovsdb.probes(late.port_id), lb.operating("web/trap")),
            ([], {"web/trap": "ERROR"}),
            3,
        )
        reaches(lb.vip, street.theirs, source=street.mine)
    finally:
        late.unplug()


@pytest.mark.slow
def test_an_inherited_monitor_of_a_neighbours_follows_mine(cloud, neighbour, street):
    lazy = specs.service("web", specs.member(street.mine))
    lazy["default_pool"]["healthmonitor"] = specs.monitor(delay=200_000)
    with contextlib.ExitStack() as stack:
        for api in services.members(faults.API):
            stack.enter_context(faults.configured(api, "ovn", probe_other_projects=True))
        inherited = neighbour.load_balancer(street.shared.v4, lazy)
    assert f"of load balancer {inherited.id}" in status("check").stdout
    own = cloud.load_balancer(
        street.shared.v4, specs.service("web", specs.member(street.mine), monitored=True)
    )
    inherited.update("web/monitor", delay=100_000)
    eventually(lambda: [x["options"]["interval"] for x in ovsdb.probes(street.mine.port_id)], ["1"])
    probed(street.mine)
    reaches(inherited.vip, street.mine, source=street.theirs)

    street.mine.stop()
    for lb in own, inherited:
        shows(lb, {"web/mine": "ERROR"})
    street.mine.start()
    for lb in own, inherited:
        shows(lb, {"web/mine": "ONLINE"})
    reaches(inherited.vip, street.mine, source=street.theirs)

    stop = status("--stop-foreign-probes", "--loadbalancer", inherited.id, program=SYNC)
    assert stop.returncode == 0, stop
    shows(inherited, {"web/mine": "ERROR"})
    reaches(inherited.vip, source=street.theirs)
    reaches(own.vip, street.mine, source=street.theirs)


def test_a_server_that_gets_a_deleted_vip_ports_address_gets_its_own_traffic(neighbour, street):
    lb = neighbour.load_balancer(
        street.shared.v4, specs.service("web", specs.member(street.theirs))
    )

    neighbour.neutron.delete(f"ports/{lb.vip_port_id}")
    shows(lb, {"lb": "ERROR"})
    reaches(lb.vip, street.theirs, source=street.mine)

    heir, client = (
        street.landlord.vm("heir", street.shared, lb.vip),
        street.demo.vm("new", street.shared),
    )
    try:
        reaches(lb.vip, heir, source=client)
        assert (ovsdb.backends(lb.id), lb.operating("lb")) == ({}, {"lb": "ERROR"})
    finally:
        for vm in heir, client:
            vm.unplug()


@pytest.mark.slow
def test_a_second_subnet_keeps_its_own_way_to_the_vips_address(cloud, admin):
    """The landlord routes one subnet to our VIP, and another to a server with the same address.

    front: served -- ours -- yard, first subnet: invited, gate
    twin: rightful -- other -- yard, second subnet: bystander
    """
    landlord = Cloud("landlord")
    yard, twin = landlord.network("yard", "10.0.21.0/24"), landlord.network("twin", "10.0.23.0/24")
    landlord.share(yard, cloud)
    front = cloud.network("front-twin", "10.0.23.0/24")
    gate, ours = landlord.router("gate", yard.v4), cloud.router("yard", front.v4)
    ours.plug(yard.v4, as_gateway=False)
    (leg,) = cloud.neutron.find("ports", network_id=yard.id, device_id=ours.id)
    gate.set_routes({front.v4.cidr: leg["fixed_ips"][0]["ip_address"]})
    vms = served, invited = cloud.vm("served", front), landlord.vm("invited", yard)
    try:
        web = specs.service("web", specs.member(served))
        lb = cloud.load_balancer(front.v4, web, vip_address="10.0.23.250")
        reaches(lb.vip, served, source=invited)
        assert yard.id in ovsdb.attachments(lb.id)

        cidr = "10.0.22.0/24"
        made = landlord.neutron.create(
            "subnets", network_id=yard.id, cidr=cidr, ip_version=4, enable_dhcp=False
        )
        second = Network(yard.id, (Subnet(made["id"], yard.id, cidr),))
        other = landlord.router("other", second.v4, twin.v4)
        vms += (rightful := landlord.vm("rightful", twin, lb.vip),)
        vms += (bystander := landlord.vm("bystander", second, "10.0.22.9"),)

        reaches(lb.vip, rightful, source=bystander)
        assert yard.id not in ovsdb.attachments(lb.id)

        admin.neutron.delete(f"ports/{bystander.port_id}")  # as Nova would
        other.unplug(second.v4)
        landlord.neutron.delete(f"subnets/{second.v4.id}")
        reaches(lb.vip, served, source=invited)
    finally:
        for vm in vms:
            vm.unplug()
