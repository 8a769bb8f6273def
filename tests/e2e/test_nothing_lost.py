"""An outage blames nothing that it did not change, and taking over destroys nothing that serves."""

import time

import pytest

from tests.e2e.world import backend, reaches, shows
from tools.lib.client import faults, ovsdb, specs, stays
from tools.lib.client.ovsdb import endpoint


@pytest.mark.slow
def test_a_long_northbound_outage_fails_only_what_it_kept_from_changing(cloud, world):
    web1, web2 = specs.member(world.web1), specs.member(world.web2)
    grown, renamed = (cloud.load_balancer(world.front.v4, specs.service("web", web1)) for _ in "ab")

    with faults.stopped(faults.NB):
        cloud.octavia.put(f"{grown.path('web')}/members", {"members": [web1, web2]})
        cloud.octavia.update(renamed.path("lb"), name="renamed")
        time.sleep(70)
        failed = [x for x, each in grown.settle().items() if each.provisioning != "ACTIVE"]
        assert failed == ["web/web2"]
        renamed.wait_active()

    cloud.port("waits", world.front)  # until Neutron too is back
    for lb in grown, renamed:
        reaches(lb.vip, world.web1, source=world.near)


def test_members_on_placeholder_ports_stay_among_the_backends(cloud, world):
    ports = [cloud.port(name, world.back) for name in ("rack-1", "rack-2")]
    members = [
        {"name": port["name"], "address": ip["ip_address"], "subnet_id": ip["subnet_id"]}
        | {"protocol_port": 8080}
        for port in ports
        for ip in port["fixed_ips"]
        if ip["subnet_id"] == world.back.v4.id
    ]
    lb = cloud.load_balancer(world.front.v4, specs.service("web", *members, monitored=True))

    shows(lb, {"web/rack-1": "ERROR", "web/rack-2": "ERROR"})
    everybody = {endpoint(each["address"], 8080) for each in members}
    stays(lambda: ovsdb.backends(lb.id), {endpoint(lb.vip, 80): everybody}, 2)

    lb.add_member("web", specs.member(world.web1))
    reaches(lb.vip, world.web1, source=world.near)
    assert ovsdb.backends(lb.id)[endpoint(lb.vip, 80)] == {backend(world.web1)}


@pytest.mark.slow
def test_a_deletion_that_stuck_months_ago_is_left_to_its_owner(cloud, world):
    web = specs.service("web", specs.member(world.web1), specs.member(world.web2), monitored=True)
    lb = cloud.load_balancer(world.front.v4, web)
    faults.stop(faults.AGENT)
    faults.sql(
        "UPDATE octavia.load_balancer SET provisioning_status = 'PENDING_DELETE', "
        f"updated_at = NOW() - INTERVAL 6 MONTH WHERE id = '{lb.id}'"
    )
    world.web2.stop()  # the new agent's first report must not make the deletion look recent
    reaches(lb.vip, world.web1, source=world.near)

    with faults.configured(faults.AGENT, "ovn", operation_timeout=10):
        assert lb.settle(timeout=60)["lb"].provisioning == "ERROR"

    reaches(lb.vip, world.web1, source=world.near)
    lb.delete()
