"""A failure, or a delay, stays with its object."""

import contextlib
import time
from collections.abc import Iterator

import pytest

from tests.e2e.world import World, probe_ports, probed, reaches, shows
from tools.lib.client import (
    ApiError,
    Cloud,
    LoadBalancer,
    Vm,
    eventually,
    faults,
    ovsdb,
    specs,
    stays,
    who_answers,
)
from tools.lib.sandbox import vms
from tools.lib.sandbox.shell import output

LONGEST = (2**31 - 1) // 1000  # OVN counts milliseconds in 32 bits


def unwell(lb: LoadBalancer) -> dict[str, str]:
    """The objects that are not ACTIVE once nothing is pending."""
    statuses = lb.settle(timeout=70).items()
    return {label: each.provisioning for label, each in statuses if each.provisioning != "ACTIVE"}


def test_a_batch_fails_only_the_member_on_a_full_subnet(cloud: Cloud, world: World) -> None:
    full = cloud.network("full", "10.0.60.0/29")
    address = cloud.port("web3", full)["fixed_ips"][0]["ip_address"]
    with pytest.raises(ApiError, match="No more IP addresses"):
        for _ in range(8):
            cloud.port("filler", full)
    web = specs.service("web", specs.member(world.web1), monitored=True)
    lb = cloud.load_balancer(world.front.v4, web)
    web3 = {"name": "web3", "address": address, "protocol_port": 8080, "subnet_id": full.v4.id}

    cloud.octavia.put(f"{lb.path('web')}/members", {"members": [specs.member(world.web2), web3]})

    assert unwell(lb) == {"web/web3": "ERROR"}
    assert "web/web1" not in lb.statuses()
    probed(world.web2)
    reaches(lb.vip, world.web2, source=world.near)


@pytest.mark.slow
def test_a_failed_listener_stays_closed(cloud: Cloud, world: World) -> None:
    lb = cloud.load_balancer(world.front.v4, specs.service("web", specs.member(world.web1)))
    failed = specs.listener("failed", 81, loadbalancer_id=lb.id, default_pool_id=lb.id_of("web"))
    with faults.stopped(faults.NB), faults.configured(faults.API, "ovn", operation_timeout=3):
        cloud.octavia.create("listeners", **failed)
        assert unwell(lb) == {"failed": "ERROR"}

    cloud.octavia.create(f"{lb.path('web')}/members", **specs.member(world.web2))

    assert unwell(lb) == {"failed": "ERROR"}
    reaches(lb.vip, world.web1, world.web2, source=world.near)
    assert who_answers(lb.vip, 81, source=world.near) == set()


@pytest.mark.slow
def test_twelve_slow_deletes_do_not_hold_up_another_tenant(
    cloud: Cloud, admin: Cloud, world: World
) -> None:
    members = [specs.member(world.web1, port=9000 + n, name=f"m{n}") for n in range(25)]
    web = specs.service("web", *members)
    doomed = [cloud.load_balancer(world.front.v4, web, wait=False) for _ in range(12)]
    other = admin.load_balancer(admin.public.v4)

    def provisioning() -> set[str]:
        listed = cloud.octavia.find("loadbalancers")
        return {each["provisioning_status"] for each in listed if each["id"] in ids}

    ids = {lb.id for lb in doomed}
    eventually(provisioning, {"ACTIVE"})
    with faults.stalled_deletions(cloud.project_id):
        for lb in doomed:
            lb.delete(wait=False)
        admin.octavia.update(other.path("lb"), name="renamed")
        # Sooner than octavia-lib gives up on the stalled messages, which would free their threads.
        other.wait_active(timeout=15)
        assert provisioning() == {"PENDING_DELETE"}

    eventually(provisioning, set(), timeout=90)
    assert [row for id in ids for row in ovsdb.rows(id)] == []


def received(vm: Vm) -> int:
    lines = output(*vms.inside(vm.name), "cat", "/proc/net/dev").splitlines()[2:]
    return sum(int(line.partition(":")[2].split()[1]) for line in lines)


@pytest.mark.parametrize("seconds", [0, LONGEST + 1])
def test_a_monitor_with_times_that_ovn_cannot_keep(
    cloud: Cloud, world: World, seconds: int
) -> None:
    lb = cloud.load_balancer(world.front.v4, specs.service("web", specs.member(world.web1)))

    lb.add_monitor("web", specs.monitor(delay=seconds, timeout=seconds))

    (check,) = ovsdb.health_checks(lb.id)
    assert all(1 <= int(check["options"][name]) <= LONGEST for name in ("interval", "timeout"))
    probed(world.web1)
    shows(lb, {"web/web1": "ONLINE"})
    began, packets = time.monotonic(), received(world.web1)
    stays(lambda: lb.operating("web/web1"), {"web/web1": "ONLINE"}, seconds=3)
    # A probe is two packets. Without a pause there are hundreds a second.
    assert received(world.web1) - packets <= 4 * (time.monotonic() - began) + 10
    reaches(lb.vip, world.web1, source=world.near)


@contextlib.contextmanager
def room_for_one_port(cloud: Cloud, admin: Cloud) -> Iterator[None]:
    path = f"quotas/{cloud.project_id}"
    usual = admin.neutron.get(path)["port"]
    used = len(admin.neutron.find("ports", project_id=cloud.project_id))
    admin.neutron.update(path, port=used + 1)
    try:
        yield
    finally:
        admin.neutron.update(path, port=usual)


@pytest.mark.slow
class TestWhatTheAgentFinishes:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _quick_agent(cls) -> Iterator[None]:
        with faults.configured(faults.AGENT, "ovn", operation_timeout=5):
            yield

    def test_a_member_whose_port_took_the_last_of_the_quota(
        self, cloud: Cloud, admin: Cloud, world: World
    ) -> None:
        network = cloud.network("late", "10.0.61.0/24")
        address, subnet = "10.0.61.77", network.v4
        absent = {"name": "late", "address": address, "protocol_port": 8080, "subnet_id": subnet.id}
        lb = cloud.load_balancer(
            world.front.v4,
            specs.service("web", specs.member(world.web1), absent, monitored=True),
            specs.listener("other", 81),
        )
        with contextlib.ExitStack() as stack:
            world.router.plug(subnet)
            stack.callback(world.router.unplug, subnet)
            with room_for_one_port(cloud, admin):
                late = cloud.vm("late", network, address)
                stack.callback(late.unplug)

                lb.update("lb", name="renamed")
                lb.remove("other")

                assert probe_ports(cloud, network) == []
                shows(lb, {"web/web1": "ONLINE", "web/late": "ERROR"})
                reaches(lb.vip, world.web1, source=world.near)

            probed(late)
            shows(lb, {"web/late": "ONLINE"})
            reaches(lb.vip, world.web1, late, source=world.near)

    def test_ports_that_neutron_failed_to_delete(self, cloud: Cloud, world: World) -> None:
        web = specs.service(
            "web", specs.member(world.web1), specs.member(world.web3), monitored=True
        )
        lb, doomed = cloud.load_balancer(world.front.v4, web), cloud.load_balancer(world.front.v4)

        with faults.undeletable_ports():
            cloud.octavia.delete(lb.path("web/web3"))
            doomed.delete(wait=False)

            assert unwell(lb) == {}
            assert "web/web3" not in lb.statuses()
            assert unwell(doomed) in ({}, {"lb": "ERROR"})
            reaches(lb.vip, world.web1, source=world.near)
            assert probe_ports(cloud, world.back)
            assert doomed.vip_port_id in cloud.ports(world.front)

        if doomed.statuses():
            doomed.delete()
        eventually(lambda: probe_ports(cloud, world.back), [])
        eventually(lambda: doomed.vip_port_id in cloud.ports(world.front), False)

    def test_a_listener_left_pending_by_a_change_that_never_took_effect(
        self, cloud: Cloud, world: World
    ) -> None:
        web = specs.service("web", specs.member(world.web1), specs.member(world.web2))
        lb = cloud.load_balancer(world.front.v4, web)
        rows = ovsdb.rows(lb.id)

        faults.sql(
            f"UPDATE octavia.pool SET lb_algorithm = 'SOURCE_IP' WHERE id = '{lb.id_of('web')}';"
            "UPDATE octavia.listener SET provisioning_status = 'PENDING_UPDATE' "
            f"WHERE id = '{lb.id_of('web-listener')}'"
        )

        lb.wait_active()
        assert ovsdb.rows(lb.id) == rows
        reaches(lb.vip, world.web1, world.web2, source=world.near)

        lb.update("web", lb_algorithm="SOURCE_IP")
        one_member = ({"web1"}, {"web2"})
        eventually(lambda: who_answers(lb.vip, 80, source=world.near) in one_member, True)
