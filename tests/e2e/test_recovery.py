"""No load balancer stays pending: not when the API dies, and not under a burst of calls."""

import pytest

from tests.e2e.world import World, backend, reaches
from tools.lib.client import Cloud, faults, ovsdb, specs
from tools.lib.client.ovsdb import endpoint


@pytest.mark.slow
def test_the_agent_finishes_what_a_killed_api_had_accepted(cloud: Cloud, world: World) -> None:
    web1, web2 = specs.member(world.web1), specs.member(world.web2)
    web = specs.service("web", web1, web2)
    updated, shrunk, deleted = (cloud.load_balancer(world.front.v4, web) for _ in range(3))
    port = cloud.port("spare", world.front, fixed_ips=[{"subnet_id": world.front.v4.id}])

    # The agent takes an operation over some time after this timeout has passed.
    with faults.configured(faults.AGENT, "ovn", operation_timeout=10):
        # Without NB the API can accept calls but not finish them, so the kill is never too late.
        with faults.stopped(faults.NB):
            created = cloud.load_balancer(
                world.front.v4,
                specs.service("web", web1, web2, monitored=True),
                vip_port_id=port["id"],
                wait=False,
            )
            cloud.octavia.update(updated.path("web/web1"), admin_state_up=False)
            cloud.octavia.delete(shrunk.path("web/web2"))
            deleted.delete(wait=False)
            faults.kill(faults.API)
        faults.start(faults.API)

        assert len(created.wait_active(timeout=90)) == 6
        assert updated.wait_active()["web/web1"].operating == "OFFLINE"
        assert "web/web2" not in shrunk.wait_active()
        deleted.wait_deleted()

    reaches(created.vip, world.web1, world.web2, source=world.near)
    reaches(updated.vip, world.web2, source=world.near)
    reaches(shrunk.vip, world.web1, source=world.near)
    assert ovsdb.rows(deleted.id) == []
    assert deleted.vip_port_id not in cloud.ports(world.front)


@pytest.mark.slow
def test_fifty_single_call_creates_in_a_row_all_become_active(cloud: Cloud, world: World) -> None:
    web = specs.service("web", specs.member(world.web3), monitored=True)
    balancers = [cloud.load_balancer(world.front.v4, web, wait=False) for _ in range(50)]

    for lb in balancers:
        assert len(lb.wait_active(timeout=120)) == 5
        assert ovsdb.backends(lb.id) == {endpoint(lb.vip, 80): {backend(world.web3)}}
    reaches(balancers[-1].vip, world.web3, source=world.near)
