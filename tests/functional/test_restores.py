"""A standalone Northbound database that is restored from an old backup."""

import pytest

from .harness import wait
from .harness.octavia_models import service

pytestmark = pytest.mark.own_ovn


@pytest.mark.parametrize("how", ["from its file", "online", "while no agent runs"])
@pytest.mark.slow
def test_the_agent_names_what_differs_and_leaves_a_deleted_load_balancer_alone(
    cloud, api, ovn, octavia, neutron, front, back, router, how
):
    server = neutron.server(back)
    deleted = api.create_lb(front, service(server, monitor={}))
    changed = api.create_lb(front, service(neutron.server(front)))
    agent = None if how == "while no agent runs" else cloud.start_agent(operation_timeout=10)
    backup = ovn.nb.back_up()
    api.delete(deleted)
    added = api.create_member(changed.pools[0], neutron.server(front))
    created = api.create_lb(front)
    ports, heard = cloud.provider_ports(), wait.quiet(lambda: len(cloud.sockets.messages))

    ovn.nb.restore(backup, online=how == "online")
    neutron.drop_stale_switch_ports()
    expected = [
        f"{created.id}: the load balancer is missing from OVN",
        f"Nothing owns the rows of load balancer {deleted.id}",
        *([f"member {added.id} is missing from OVN"] if agent else []),
    ]
    agent = agent or cloud.start_agent(operation_timeout=10)

    wait.becomes(lambda: [line for line in expected if line not in agent.log()], [])
    wait.becomes(lambda: ovn.row(deleted).ip_port_mappings, {})
    wait.stays(cloud.provider_ports, ports, 1.5)
    its_own = {each.id for each in (deleted, *deleted.listeners, *deleted.pools, *deleted.members)}
    assert [each for each in cloud.sockets.records(heard) if each["id"] in its_own] == []


def test_a_list_from_before_the_deletion_does_not_vouch_for_restored_rows(
    cloud, api, ovn, neutron, front
):
    lb = api.create_lb(front, service(neutron.server(front), monitor={}))
    backup = ovn.nb.back_up()
    with cloud.octavia_rest.fault("late", "GET", "/loadbalancers$", times=1) as listing:
        agent = cloud.start_agent(operation_timeout=10)
        wait.until(lambda: listing.hits)
        wait.quiet(lambda: len(cloud.sockets.messages))
        api.delete(lb)
        heard = wait.quiet(lambda: len(cloud.sockets.messages))
    wait.quiet(cloud.octavia_rest.count)

    ovn.nb.restore(backup, online=True)
    neutron.drop_stale_switch_ports()

    wait.until(lambda: f"Nothing owns the rows of load balancer {lb.id}" in agent.log())
    wait.becomes(lambda: ovn.row(lb).ip_port_mappings, {})
    wait.stays(lambda: cloud.sockets.records(heard), [])
