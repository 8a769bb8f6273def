"""Nothing depends on a service having been up, or on having seen an event."""

import pytest

from tests.e2e.world import World, probed, reaches, shows
from tools.lib.client import Cloud, eventually, faults, ovsdb, specs
from tools.lib.client.ovsdb import endpoint


@pytest.mark.parametrize("missing", [faults.NB, faults.AGENT])
@pytest.mark.slow
def test_the_api_starts_without_a_service_and_works_once_it_is_up(
    cloud: Cloud, world: World, missing: str
) -> None:
    with faults.stopped(missing):
        faults.stop(faults.API)
        faults.start(faults.API)
        assert [provider["name"] for provider in cloud.octavia.find("providers")] == ["ovn"]
    cloud.port("waits", world.front)  # until Neutron too is back: it tries one server every 8 s

    lb = cloud.load_balancer(world.front.v4, specs.service("web", specs.member(world.web1)))
    reaches(lb.vip, world.web1, source=world.near)


@pytest.mark.slow
def test_the_agent_catches_up_with_what_it_missed(cloud: Cloud, world: World) -> None:
    web = specs.service("web", specs.member(world.web1), specs.member(world.web2), monitored=True)
    lb = cloud.load_balancer(world.front.v4, web)
    leaving, joining = cloud.network("leaving", "10.0.4.0/24"), cloud.network("new", "10.0.5.0/24")
    other = cloud.router("other", leaving.v4)
    old, new = cloud.floating_ip(lb.vip_port_id), cloud.floating_ip()
    other.plug(world.front.v4, as_gateway=False)
    try:
        eventually(lambda: ovsdb.attachments(lb.id), world.attachments | {other.id, leaving.id})
        world.web1.stop()
        shows(lb, {"web/web1": "ERROR", "web/web2": "ONLINE"})
        reaches(old.address, world.web2)

        with faults.stopped(faults.AGENT):
            world.web1.start()
            world.web2.stop()
            old.move_to(None)
            new.move_to(lb.vip_port_id)
            other.unplug(leaving.v4)
            other.plug(joining.v4)
            reaches(lb.vip, world.web1, source=world.near)  # so both verdicts are already in

        shows(lb, {"web/web1": "ONLINE", "web/web2": "ERROR", "lb": "DEGRADED"})
        reaches(new.address, world.web1)
        assert set(ovsdb.backends(lb.id)) == {endpoint(lb.vip, 80), endpoint(new.address, 80)}
        eventually(lambda: ovsdb.attachments(lb.id), world.attachments | {other.id, joining.id})
    finally:
        other.unplug(world.front.v4)


@pytest.mark.slow
def test_everything_carries_on_after_the_databases_restart(cloud: Cloud, world: World) -> None:
    web = specs.service("web", specs.member(world.web1), specs.member(world.web2), monitored=True)
    lb = cloud.load_balancer(world.front.v4, web)
    probed(world.web1, world.web2)

    with faults.stopped(faults.NB, faults.SB):
        world.web1.stop()
        lb.octavia.update(lb.path("web/monitor"), max_retries_down=1)

    lb.wait_active()
    assert [check["options"]["failure_count"] for check in ovsdb.health_checks(lb.id)] == ["1"]
    shows(lb, {"web/web1": "ERROR", "web/web2": "ONLINE", "lb": "DEGRADED"})
    reaches(cloud.floating_ip(lb.vip_port_id).address, world.web2)
    world.web1.start()
    shows(lb, {"web/web1": "ONLINE", "lb": "ONLINE"})
