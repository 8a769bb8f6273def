"""What was written for the amphora provider, with real packets."""

import contextlib
import json

import pytest

from ovn_lb_provider.model.features import HELP
from tests.e2e.world import reaches, shows, status, unsupported
from tools.lib.client import Cloud, ask, eventually, faults, ovsdb, specs

CLOSED = 9  # no server listens there
both_versions = pytest.mark.parametrize("version", [4, 6])


@pytest.fixture(scope="module", params=["flavor", pytest.param("option", marks=pytest.mark.slow)])
def asking(request):
    """The fields with which a load balancer gets every feature."""
    if request.param == "flavor":
        yield {"flavor_id": Cloud("admin").flavor("full", **dict.fromkeys(HELP, True))}
        return
    with contextlib.ExitStack() as stack:
        for service in faults.API, faults.AGENT:
            stack.enter_context(faults.configured(service, "ovn", features="full"))
        yield {}


@both_versions
def test_https_for_everyone_to_members_without_a_subnet(cloud, world, asking, version):
    first, second = (specs.member(vm, version, subnet_id=None) for vm in (world.web3, world.web1))
    web = specs.service("web", first, port=443, protocol="HTTPS", lb_algorithm="ROUND_ROBIN")
    web["allowed_cidrs"] = ["0.0.0.0/0" if version == 4 else "::/0"]
    lb = cloud.load_balancer(world.front.subnet(version), web, **asking)
    reaches(lb.vip, world.web3, source=world.near, port=443)

    lb.set_members("web", second)
    lb.add_member("web", first)
    lb.add_monitor("web", specs.monitor())
    reaches(lb.vip, world.web1, world.web3, source=world.near, port=443)


@both_versions
@pytest.mark.parametrize("protocol", ["TCP", "UDP"])
def test_members_are_judged_at_their_monitor_port(cloud, world, asking, version, protocol):
    good, bad = (
        specs.member(vm, version, monitor_port=port)
        for vm, port in [(world.web1, 80), (world.web3, CLOSED)]
    )
    web = specs.service("web", good, bad, protocol=protocol, healthmonitor=specs.monitor("TCP"))
    lb, label = (
        cloud.load_balancer(world.front.subnet(version), web, **asking),
        f"web/{bad['name']}",
    )

    shows(lb, {"lb": "DEGRADED", label: "ERROR", f"web/{good['name']}": "ONLINE"})
    reaches(lb.vip, world.web1, source=world.near, protocol=protocol)

    lb.update(label, monitor_port=80)
    shows(lb, {"lb": "ONLINE", label: "ONLINE"})
    reaches(lb.vip, world.web1, world.web3, source=world.near, protocol=protocol)


@both_versions
@pytest.mark.slow
def test_a_member_is_probed_at_its_monitor_address(admin, cloud, world, asking, version):
    first, second = (f"10.0.2.{n}" if version == 4 else f"fd00:2::{n}" for n in (201, 202))
    vm = cloud.vm("twice", world.back, first, second)
    try:
        twice = specs.member(vm, version, name="twice", address=first, monitor_address=second)
        web = specs.service("web", twice, monitored=True)
        lb = cloud.load_balancer(world.front.subnet(version), web, **asking)
        eventually(
            lambda: [(x["ip"], x["status"]) for x in ovsdb.probes(vm.port_id)],
            [(second, ["online"])],
        )
        reaches(lb.vip, vm, source=world.near)
    finally:
        vm.unplug()
        admin.neutron.delete(f"ports/{vm.port_id}")


def test_a_flavor_reaches_a_sync_and_no_other_load_balancer(admin, cloud, world):
    flavor = admin.flavor("rejecting", reject_without_backends=True)
    web = specs.service("web")
    flavored, plain = (
        cloud.load_balancer(world.front.v4, web, flavor_id=each)
        for each in (flavor, admin.flavor("empty"))
    )
    ovsdb.erase(flavored.id, plain.id)

    done = status("--format=json", program="octavia-ovn-db-sync-util")

    assert json.loads(done.stdout)["errors"] == []
    eventually(
        lambda: ask(flavored.vip, 80, source=world.near, count=1), {"!ConnectionRefusedError": 1}
    )
    assert [row["options"] for row in ovsdb.rows(plain.id)] == [{}]


def test_octavia_lists_the_keys_and_refuses_a_wrong_one(admin):
    listed = admin.octavia.find("providers/ovn/flavor_capabilities")
    assert {each["name"] for each in listed} == set(HELP)
    assert admin.octavia.find("providers/ovn/availability_zone_capabilities") == []
    with unsupported(f"OVN provider has no flavor key 'backups'. Its keys: {', '.join(HELP)}"):
        admin.flavor("wrong", backups=True)
