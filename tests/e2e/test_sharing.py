"""Ordinary projects on networks that they share, with packets from where their clients are."""

import json
from types import SimpleNamespace

import pytest

from tests.e2e.world import probe_ports, probed, reaches, shows, status
from tools.lib.client import Cloud, eventually, faults, ovsdb, specs, stays, who_answers


@pytest.fixture(scope="module")
def town(shared_world):
    """The neighbour has a router with a gateway, and shares the landlord's network with us.

    public -- theirs -- private: stranger (10.0.7.9)
                `------ shared: lodger (ours), boarder (theirs)
    """
    demo, neighbour, landlord, admin = map(Cloud, ["demo", "neighbour", "landlord", "admin"])
    shared = landlord.network("shared", "10.0.6.0/24")
    landlord.share(shared, demo, neighbour)
    admin.share(admin.public, demo)
    private = neighbour.network("private", "10.0.7.0/24")
    router = neighbour.router("theirs", private.v4, gateway=True)
    router.plug(shared.v4, as_gateway=False)
    lodger, boarder = demo.vm("lodger", shared), neighbour.vm("boarder", shared)
    stranger, server = neighbour.vm("stranger", private), neighbour.vm("own", private, "10.0.7.9")
    yield SimpleNamespace(**locals())
    for vm in lodger, boarder, stranger, server:
        vm.unplug()


@pytest.fixture
def neighbour():
    made = Cloud("neighbour")
    yield made
    made.clean_up()


@pytest.mark.slow
def test_a_public_vip_serves_from_behind_every_router(cloud, admin, world, town):
    lb = cloud.load_balancer(cloud.public.v4, specs.service("web", specs.member(world.web1)))
    for source in town.stranger, world.far, None:
        reaches(lb.vip, world.web1, source=source)

    admin.neutron.update(f"ports/{lb.vip_port_id}", device_owner="ovn-lb:vip")  # as it once was
    reaches(lb.vip, source=town.stranger)
    assert status("--loadbalancer", lb.id, program="octavia-ovn-db-sync-util").returncode == 0
    reaches(lb.vip, world.web1, source=town.stranger)


@pytest.mark.slow
def test_a_vip_serves_its_own_subnet_with_ignore_lsp_down(cloud, world):
    with faults.lsp_down_ignored():
        web = specs.service("web", specs.member(world.web3))
        lb = cloud.load_balancer(world.front.v4, web)
        reaches(lb.vip, world.web3, source=world.near)
        assert cloud.neutron.get(f"ports/{lb.vip_port_id}")["device_owner"] == ""


@pytest.mark.slow
def test_an_additional_vip_serves_a_network_of_its_family_alone(cloud, world):
    side = cloud.network("side", "10.0.5.0/24")
    world.router.plug(side.v4)
    client = cloud.vm("aside", side)
    try:
        web = specs.service("web", specs.member(world.web1), specs.member(world.web1, 6))
        lb = cloud.load_balancer(world.front.v6, web, also_on=world.front.v4)
        reaches(lb.additional_vips[0], world.web1, source=client)
    finally:
        client.unplug()
        world.router.unplug(side.v4)


def test_a_vip_with_the_address_of_a_neighbours_server_captures_nothing(cloud, town):
    decoy = cloud.network("decoy", "10.0.7.0/24")
    cloud.router("decoy", decoy.v4).plug(town.shared.v4, as_gateway=False)
    web = specs.service("web", specs.member(town.lodger))
    lb = cloud.load_balancer(decoy.v4, web, vip_address=town.server.address())

    assert not ovsdb.attachments(lb.id) & {town.router.id, town.private.id}
    reaches(lb.vip, town.server, source=town.stranger)


@pytest.mark.slow
def test_each_project_has_its_own_probe_port_and_a_deleted_one_is_replaced(cloud, neighbour, town):
    def monitoring(tenant, vm):
        return tenant.load_balancer(
            town.shared.v4, specs.service("web", specs.member(vm), monitored=True)
        )

    def source(lb):
        (mapping,) = ovsdb.rows(lb.id)[0]["ip_port_mappings"].values()
        return mapping.partition(":")[2]

    def held_by(tenant):
        ports = tenant.neutron.find("ports", network_id=town.shared.id)
        return {x["fixed_ips"][0]["ip_address"]: x["id"] for x in ports if "-hm-" in x["name"]}

    first, second = monitoring(cloud, town.lodger), monitoring(neighbour, town.boarder)
    assert [list(held_by(x)) for x in (cloud, neighbour)] == [[source(first)], [source(second)]]
    first.delete()
    assert probe_ports(cloud, town.shared) == []

    (old,) = held_by(neighbour).values()
    neighbour.neutron.delete(f"ports/{old}")
    eventually(lambda: list(held_by(neighbour)) == [source(second)], True)
    probed(town.boarder)
    stays(lambda: second.operating("web/boarder"), {"web/boarder": "ONLINE"}, 4)
    town.boarder.stop()
    shows(second, {"web/boarder": "ERROR"})
    town.boarder.start()
    shows(second, {"web/boarder": "ONLINE"})


def test_show_finds_a_floating_ip_and_names_a_deleted_vip_port(cloud, world):
    lb = cloud.load_balancer(world.front.v4, specs.service("web", specs.member(world.web1)))
    floating = cloud.floating_ip(lb.vip_port_id).address
    reaches(floating, world.web1)
    healthy = status("show", floating)
    assert (healthy.returncode, lb.id in healthy.stdout) == (0, True), healthy
    assert "no traffic" not in healthy.stdout

    cloud.neutron.delete(f"ports/{lb.vip_port_id}")

    gone = f"VIP port {lb.vip_port_id} has been deleted"
    assert gone in status("show", lb.vip).stdout
    dry_run = status("--dry-run", "--loadbalancer", lb.id, program="octavia-ovn-db-sync-util")
    assert gone in dry_run.stdout


@pytest.mark.slow
def test_show_names_what_keeps_each_member_from_its_clients(cloud, world):
    lonely, apart = cloud.network("lonely", "10.0.8.0/24"), cloud.network("apart", "10.0.9.0/24")
    other = cloud.router("apart", apart.v4)
    vms = closed, stateless, remote = cloud.vms(closed=world.back, lax=world.back, remote=apart)
    shut = cloud.neutron.create("security-groups", name="shut")["id"]
    lax = cloud.neutron.create("security-groups", name="lax", stateful=False)["id"]
    cloud.neutron.create("security-group-rules", security_group_id=lax, direction="ingress")
    cloud.neutron.update(f"ports/{closed.port_id}", security_groups=[shut])
    cloud.neutron.update(f"ports/{stateless.port_id}", security_groups=[lax])

    def reasons(subnet, vm):
        lb = cloud.load_balancer(subnet, specs.service("web", specs.member(vm)))
        shown = json.loads(status("show", lb.id, "--format", "json").stdout)["loadbalancer"]
        (member,) = shown["children"][1]["children"][0]["children"]
        return lb, " ".join(member["no_traffic_because"])

    try:
        for subnet, vm, reason in [
            (lonely.v4, world.web1, f"the VIP's subnet {lonely.v4.id} is on no router"),
            (world.front.v4, remote, f"it is behind router {other.id}"),
            (world.front.v4, closed, "admit nobody on TCP port 8080"),
        ]:
            lb, given = reasons(subnet, vm)
            assert reason in given
            assert who_answers(lb.vip, 80, source=world.near) == set() or subnet == lonely.v4
        assert "are stateless" in reasons(world.front.v4, stateless)[1]
    finally:
        for vm in vms:
            vm.unplug()
