"""Members come and go, and no client notices."""

import contextlib

import pytest

from tests.e2e.rolls import Fleet
from tests.e2e.world import probed, reaches, shows, status
from tools.lib.client import Flow, ask, eventually, roll, specs, stays
from tools.lib.sandbox.shell import sh

OWN_OPTIONS = '"ovn-lb-provider:options"'
SLOW = pytest.mark.slow
VERSIONS = [4, pytest.param(6, marks=SLOW)]


def members(version, *servers):
    return [specs.member(vm, version, name=vm.name) for vm in servers]


@pytest.fixture
def exposed(cloud, admin, world):
    """Makes a load balancer, and returns it with its routes from inside and from outside.

    IPv6 has no floating IPs, so there the VIP is on the public network.
    """

    def make(version, *services):
        if version == 6:
            lb = admin.load_balancer(admin.public.v6, *services, project_id=cloud.project_id)
            return lb, [(lb.vip, world.far), (lb.vip, None)]
        lb = cloud.load_balancer(world.front.v4, *services)
        return lb, [(lb.vip, world.far), (cloud.floating_ip(lb.vip_port_id).address, None)]

    return make


@pytest.mark.parametrize("version", VERSIONS)
def test_a_short_roll_loses_nothing(world, exposed, version):
    old, new = [world.web1, world.web3], [world.web2, world.near]
    lb, routes = exposed(version, specs.service("web", *members(version, *old), monitored=True))
    probed(*old, version=version)
    for address, source in routes:
        reaches(address, *old, source=source)

    with roll.load(*routes) as tally:
        roll.replace(lb, "web", old, new, way="batches", late=2, version=version)

    assert (tally.lost, tally.lasting.total()) == (0, roll.LASTING), tally
    for address, source in routes:
        reaches(address, *new, source=source)


@pytest.fixture(scope="module")
def fleet(module_cloud):
    with contextlib.closing(Fleet(module_cloud)) as made:
        yield made


@SLOW
@pytest.mark.parametrize("way", roll.WAYS)
def test_the_full_roll_loses_nothing(fleet, way):
    tally = fleet.roll(way)
    assert not tally.lost, tally


@SLOW
def test_one_batch_replaces_all_members_at_once(cloud, fleet):
    old, new = fleet.old, fleet.new
    web = specs.service("web", *members(4, *old), monitored=True)
    lb = cloud.load_balancer(old[0].network.v4, web)
    address = cloud.floating_ip(lb.vip_port_id).address
    reaches(address, *old)

    with roll.load((address, None)) as tally:
        lb.set_members("web", *members(4, *new))
        reaches(address, *new)

    assert not tally.lost, tally


@SLOW
@pytest.mark.parametrize("version", [4, 6])
def test_a_server_that_is_not_ready_gets_no_client(world, exposed, version):
    monitor = specs.monitor(delay=10, max_retries=3, max_retries_down=3)
    web = specs.service("web", *members(version, world.web1), healthmonitor=monitor)
    lb, routes = exposed(version, web)
    for address, source in routes:
        reaches(address, world.web1, source=source)
    world.web3.stop()

    lb.add_member("web", *members(version, world.web3))

    def seen():
        answers = [ask(address, 80, source=source, count=16) for address, source in routes]
        return answers, lb.operating("web/web3")

    stays(seen, ([{"web1": 16}] * 2, {"web/web3": "OFFLINE"}), 5)


LEAVING = {
    "disabled": lambda lb, new: lb.update("web/web3", admin_state_up=False),
    "deleted": lambda lb, new: lb.remove("web/web3"),
    "dropped": lambda lb, new: lb.set_members("web", new),
    "moved": lambda lb, new: (
        lb.add_pool(specs.pool("green")),
        lb.add_member("green", new),
        lb.update("web-listener", default_pool_id=lb.id_of("green")),
        lb.remove("web"),
    ),
}


@pytest.mark.parametrize(
    ("way", "version", "sticky"),
    [
        ("deleted", 4, False),
        *(pytest.param(way, 4, False, marks=SLOW) for way in ("disabled", "dropped", "moved")),
        *(pytest.param(way, 6, False, marks=SLOW) for way in LEAVING),
        pytest.param("dropped", 4, True, marks=SLOW),
    ],
)
def test_the_last_member_finishes_its_connections(world, exposed, way, version, sticky):
    fields = {"session_persistence": {"type": "SOURCE_IP"}} if sticky else {}
    lb, routes = exposed(version, specs.service("web", *members(version, world.web3), **fields))
    for address, source in routes:
        reaches(address, world.web3, source=source)
    replacements = [world.web1] if way in ("dropped", "moved") else []

    with contextlib.ExitStack() as stack:
        flows = [stack.enter_context(Flow(x, 80, source=source)) for x, source in routes]
        assert [flow.ask() for flow in flows] == ["web3"] * 2

        LEAVING[way](lb, *members(version, world.web1))

        for address, source in routes:
            reaches(address, *replacements, source=source)
        assert [flow.ask() for flow in flows] == ["web3"] * 2


@pytest.mark.parametrize("version", VERSIONS)
def test_a_udp_flow_always_ends_up_on_a_live_member(world, exposed, version):
    lb, routes = exposed(version, specs.service("dns", protocol="UDP", monitored=True))
    first, second = members(version, world.web1, world.web3)
    sh("ovn-nbctl", "--wait=hv", "sync")

    with contextlib.ExitStack() as stack:
        flows = [
            stack.enter_context(Flow(x, 80, source=source, protocol="UDP")) for x, source in routes
        ]

        def all_reach(name):
            """Asking keeps the flows from expiring."""
            eventually(lambda: [flow.ask().partition("!")[0] for flow in flows], [name] * 2)

        if version == 4:  # a public VIP is on no router before its first member
            all_reach("")
        lb.add_member("dns", first)
        sh("ovn-nbctl", "--wait=hv", "sync")
        all_reach("web1")
        lb.add_member("dns", second)
        shows(lb, {"dns/web3": "ONLINE"})
        world.web1.stop()
        all_reach("web3")
        lb.set_members("dns")
        all_reach("")
        world.web1.start()
        lb.add_member("dns", first)
        all_reach("web1")


@SLOW
def test_so_does_one_on_a_row_of_the_other_provider(cloud, world):
    dns = specs.service("dns", specs.member(world.web1), protocol="UDP")
    lb = cloud.load_balancer(world.front.v4, dns)
    remove = "--", "remove", "Load_Balancer", lb.id
    sh("ovn-nbctl", *remove, "options", "ct_flush", *remove, "external_ids", OWN_OPTIONS)
    reaches(lb.vip, world.web1, source=world.near, protocol="UDP")

    with Flow(lb.vip, 80, source=world.near, protocol="UDP") as flow:
        assert flow.ask() == "web1"
        lb.set_members("dns", specs.member(world.web2))
        eventually(flow.ask, "web2")


@SLOW
@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("group", ["its own", "default"])
def test_show_tells_whether_a_member_can_call_itself(cloud, world, version, group):
    if group == "default":
        (id,) = (x["id"] for x in cloud.neutron.find("security-groups", name="default"))
    else:
        id = cloud.neutron.create("security-groups", name="itself")["id"]
        rule = {"direction": "ingress", "ethertype": f"IPv{version}", "remote_group_id": id}
        cloud.neutron.create("security-group-rules", security_group_id=id, **rule)
    lb = cloud.load_balancer(
        world.front.subnet(version), specs.service("web", *members(version, world.web1))
    )
    reaches(lb.vip, world.web1, source=world.web1)
    port = f"ports/{world.web1.port_id}"
    try:
        cloud.neutron.update(port, security_groups=[id])
        reaches(lb.vip, source=world.near)
        served = "web1" in ask(lb.vip, 80, source=world.web1)
        noted = f"the packet arrives from {lb.vip}" in status("show", lb.id).stdout
    finally:
        cloud.neutron.update(port, security_groups=[cloud.open_group])

    # The VIP's port is in the default group too.
    assert (served, noted) == (group == "default", group != "default")


@SLOW
def test_show_tells_why_a_port_forwarding_to_the_vip_is_not_served(cloud, world):
    lb = cloud.load_balancer(world.front.v4, specs.service("web", specs.member(world.web1)))
    floating = cloud.floating_ip()
    path = f"floatingips/{floating.id}/port_forwardings"
    targets = {80: (lb.vip_port_id, lb.vip), 81: (world.web2.port_id, world.web2.address())}
    with contextlib.ExitStack() as stack:
        for port, (id, address) in targets.items():
            inner = {"internal_port_id": id, "internal_ip_address": address, "internal_port": 80}
            made = cloud.neutron.create(path, protocol="tcp", external_port=port, **inner)
            stack.callback(cloud.neutron.delete, f"{path}/{made['id']}")
        reaches(floating.address, world.web2, port=81)

        reaches(floating.address)

        lines = status("show", lb.id).stdout.splitlines()
    assert [x.split()[-1] for x in lines if "port forwarding" in x] == [f"{floating.address}:80"]
