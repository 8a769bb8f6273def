"""What has failed, or was rolled back, harms nothing else."""

import psutil
import pytest

from .harness import wait
from .harness.layout import at, backends
from .harness.octavia_models import service


def test_deleting_one_failed_member_does_not_put_another_into_service(
    cloud, api, ovn, octavia, front, back
):
    good = cloud.neutron.server(front)
    lb = api.create_lb(front, service(good))
    with cloud.neutron_api.fault("fail", status=403):
        first, second = (
            api.create_member(lb.pools[0], each) for each in cloud.neutron.servers(back, 2)
        )

    api.delete(first)

    assert [each.split("/")[0] for each in octavia.statuses(first, second)] == ["DELETED", "ERROR"]
    assert ovn.vips(lb) == {at(lb.vip_address): backends(good)}


@pytest.mark.parametrize(("status", "member_status"), [(503, "ACTIVE"), (403, "ERROR")])
@pytest.mark.slow
def test_a_recovery_that_fails_leaves_the_parents_usable(
    cloud, api, octavia, front, back, status, member_status
):
    lb = api.create_lb(front, service())
    lost = cloud.dying_api.create_member(lb.pools[0], cloud.neutron.server(back))

    with cloud.neutron_api.fault("fail", status=status):
        agent = cloud.start_agent(operation_timeout=1)
        wait.until(lambda: f"recover load balancer {lb.id}" in agent.log())

    api.settle(lb.id)
    found = [octavia.get(each).provisioning_status for each in (lost, *lb.pools, *lb.listeners, lb)]
    assert found == [member_status, "ACTIVE", "ACTIVE", "ACTIVE"]


def test_a_listener_that_octavia_has_forgotten_gives_up_its_port(cloud, api, ovn, octavia, front):
    """Other providers leave one behind when its creation is rolled back."""
    lb = api.create_lb(front, service(cloud.neutron.server(front), monitor={}))
    octavia.report("listeners", {"id": lb.listeners[0].id, "provisioning_status": "DELETED"})

    listener = api.create_listener(lb, lb.pools[0], protocol_port=80)

    assert octavia.provisioning(lb) == {"ACTIVE"}
    assert [key for key in ovn.row(lb).external_ids if "listener" in key] == [
        f"listener_{listener.id}"
    ]
    assert ovn.checked(lb) == [at(lb.vip_address)]


def test_a_disabled_member_that_lost_its_status_gets_no_traffic_on_adoption(cloud, api, ovn, front):
    serving, _ = servers = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(*servers))
    api.update(lb.members[1], admin_state_up=False)
    ovn.edit(lb, drop=["neutron:member_status"])

    cloud.start_agent()

    wait.until(lambda: ovn.json_key(lb, "neutron:member_status"))
    assert ovn.vips(lb) == {at(lb.vip_address): backends(serving)}


def test_the_audit_does_not_bring_back_a_half_deleted_load_balancer(
    cloud, api, ovn, octavia, front
):
    lb = api.create_lb(front)
    with cloud.neutron_api.fault("fail", "DELETE", status=403):
        api.delete(lb)

    agent = cloud.start_agent(audit="repair", audit_interval=1)

    wait.until(lambda: "Audited 1 load balancers" in agent.log())
    assert (ovn.rows(lb), octavia.provisioning(lb)) == ([], {"ERROR"})


def test_an_idle_agent_sleeps(cloud, ovn):
    agent = cloud.start_agent()
    wait.until(lambda: ovn.sb.lock_is_held("neutron_ovn_octavia_event_lock"))
    # A thread that spins would keep this growing for ever.
    wait.quiet(lambda: sum(psutil.Process(agent.pid).cpu_times()[:2]), 0.3)
