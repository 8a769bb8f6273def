"""A busy replica, a 404, an empty list and a remembered answer are no reason to change anything."""

import threading
import time

import pytest

from ovn_lb_provider import agent
from ovn_lb_provider.ovsdb.session import Session

from .harness import wait
from .harness.neutron import OPERATOR, names
from .harness.octavia_models import service


@pytest.fixture
def slow_reading(cloud, monkeypatch):
    """A set of tables whose replica takes 2.5 s over its next update, and an agent's start.

    The replica is locked meanwhile, as it is in a burst of updates on a slower machine.
    """
    tables, run, stop = set(), Session.run, threading.Event()

    def slowly(session):
        if (changed := run(session)) and (struck := tables & session.tables.keys()):
            tables.difference_update(struck)
            time.sleep(2.5)
        return changed

    monkeypatch.setattr(Session, "run", slowly)
    thread = threading.Thread(target=agent.run, args=(stop,))
    yield tables, thread.start
    stop.set()
    thread.join()


def test_failures_are_reported_although_the_replica_is_busy(
    cloud, api, ovn, octavia, neutron, front, slow_reading
):
    busy, start_agent = slow_reading
    servers = neutron.servers(front, 12)
    members = [api.create_lb(front, service(each, monitor={})).members[0] for each in servers]
    ovn.set_health("online", *servers)
    start_agent()
    wait.until(lambda: len(cloud.compared()) == len(servers))
    wait.quiet(cloud.neutron_api.count, 1)

    busy.add("Service_Monitor")
    ovn.set_health("offline", *servers)

    wait.becomes(lambda: octavia.health(*members), ["ERROR"] * len(servers))
    assert not busy


def test_a_404_after_a_sync_has_recreated_the_rows_deletes_nothing(cloud, api, ovn, neutron, front):
    lb = api.create_lb(front, service(neutron.server(front)))
    before = ovn.snapshot(lb)
    ovn.erase(lb)

    # The third comparison is the one after the write.
    with cloud.octavia_rest.fault("fail", path=f"{lb.id}$", skip=2, times=1, status=404) as fault:
        run = cloud.sync()

    assert (fault.hits, run.code, "repaired" in run.out) == (1, 0, True)
    assert (ovn.snapshot(lb), lb.vip_port_id in neutron.ports) == (before, True)


@pytest.mark.parametrize("path", ["/ports", "/subnets", "^/v"])
def test_a_sync_changes_nothing_on_empty_lists(cloud, api, ovn, neutron, front, back, router, path):
    lb = api.create_lb(front, service(neutron.server(back), monitor={}))
    before = ovn.snapshot(lb), cloud.provider_ports()

    with cloud.neutron_api.fault("blank", path=path):
        run = cloud.sync("--delete-orphans", operation_timeout=1)

    assert (ovn.snapshot(lb), cloud.provider_ports()) == before
    assert (run.code, "Neutron did not show" in run.out + run.err) == (1, True)


@pytest.mark.parametrize("path", ["/ports", "/subnets", "^/v"])
def test_nor_does_the_agent(cloud, api, ovn, octavia, neutron, front, back, router, path):
    server = neutron.server(back)
    lb = api.create_lb(front, service(server, monitor={}))
    before = ovn.snapshot(lb), cloud.provider_ports()

    with cloud.neutron_api.fault("blank", path=path) as fault:
        cloud.start_agent()
        wait.until(lambda: fault.hits > 3)
        wait.stays(lambda: (ovn.snapshot(lb), cloud.provider_ports()), before)
        ovn.set_health("offline", server)
        wait.becomes(lambda: octavia.health(*lb.members), ["ERROR"])


def test_an_answer_with_only_the_shared_subnets_proves_nothing(
    cloud, api, ovn, neutron, routing, front, back, router, monkeypatch
):
    shared = neutron.network("10.5.0.0/24", project_id=OPERATOR)
    routing.router(shared)
    for number in range(2):
        routing.router(neutron.network(f"10.6.{number}.0/24"))
    lb = api.create_lb(front, service(neutron.server(back)))
    before = ovn.snapshot(lb)
    visible = {shared.id: cloud.neutron_api._subnets()[shared.id]}
    monkeypatch.setattr(cloud.neutron_api, "_subnets", lambda: visible)

    run = cloud.sync(operation_timeout=1)

    assert (run.code, "did not show subnet" in run.out, ovn.snapshot(lb)) == (1, True, before)


def test_a_sync_finds_the_load_balancers_that_an_empty_list_hides(cloud, api, ovn, neutron, front):
    lb = api.create_lb(front, service(neutron.server(front)))
    before = ovn.snapshot(lb)
    ovn.assign(lb, vips={})

    with cloud.octavia_rest.fault("blank", path="loadbalancers$"):
        cloud.sync()

    assert ovn.snapshot(lb) == before


def test_a_port_that_neutron_left_behind_in_ovn_blocks_nothing(cloud, api, octavia, neutron, front):
    stays, left = neutron.servers(front, 2)
    lb = api.create_lb(front, service(stays, monitor={}))
    del neutron.ports[left.id], neutron.ports[lb.vip_port_id]

    member = api.create_member(lb.pools[0], left)
    assert octavia.status(member) == "ACTIVE/ERROR"
    api.delete(lb)
    assert (octavia.status(lb), cloud.provider_ports()) == ("DELETED", [])


@pytest.mark.usefixtures("no_drains")
def test_a_server_in_two_load_balancers_keeps_its_centralised_floating_ip(
    cloud, api, ovn, neutron, routing, router, front, back
):
    routing.distributed = True
    server = neutron.server(back)
    fip = routing.associate(router, server.id)
    first, second = (api.create_lb(front, service(server)) for _ in range(2))
    for lb in first, second:
        cloud.expose(lb, router)
    centralised = wait.until(lambda: ovn.nat(fip), lambda nat: not nat.logical_port)

    api.delete(first.members[0])
    assert ovn.nat(fip).uuid == centralised.uuid
    api.delete(second)
    wait.until(lambda: ovn.nat(fip), lambda nat: nat and nat.external_mac)


@pytest.mark.parametrize("mover", ["sync", "agent"])
@pytest.mark.slow
def test_a_subnets_new_gateway_is_not_undone_from_memory(
    cloud, api, ovn, neutron, routing, back, mover
):
    public = neutron.network("172.24.4.0/24", physical="public")
    old, new = routing.router(back), routing.router(back)
    for router in old, new:
        routing.set_gateway(router, public)
    lb = api.create_lb(public, service(neutron.server(back)))
    cloud.start_agent(**({"operation_timeout": 2} if mover == "agent" else {}))
    wait.quiet(lambda: cloud.neutron_api.count(path="/ports"), 1)
    assert ovn.attachments(lb) == names(back, old)

    back.gateway = routing.address(new, back)
    if mover == "sync":
        cloud.sync()

    wait.becomes(lambda: ovn.attachments(lb), names(back, new))
    api.update(lb, name="a worker remembers the old gateway too")
    wait.stays(lambda: ovn.attachments(lb), names(back, new), 1.5)
