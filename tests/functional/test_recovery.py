"""The agent finishes what a dead API worker left pending."""

import itertools
import time

import pytest

from .harness import config, wait
from .harness.keystone import SERVICE_PROJECT
from .harness.layout import ADDRESSES_ONLY, at, backends
from .harness.octavia_models import member, service

# The agent takes over at 1.6 times the deadline.
DEADLINE = 2


def test_lost_creates_are_finished(cloud, api, ovn, octavia, front):
    dying, (first, second) = cloud.dying_api, cloud.neutron.servers(front, 2)
    whole = dying.create_lb(front, service(first, monitor={}), service(second, protocol="UDP"))
    bare = dying.create_lb(front)
    parents = [api.create_lb(front, service(first)) for _ in range(4)]
    dying.create_listener(parents[0], parents[0].pools[0], protocol_port=81)
    spare_pool = dying.create_pool(parents[1], protocol="UDP")
    dying.create_member(parents[2].pools[0], second)
    dying.create_monitor(parents[3].pools[0])

    cloud.start_agent(operation_timeout=DEADLINE)

    for lb in (whole, bare, *parents):
        api.settle(lb.id)
        assert octavia.provisioning(lb) == {"ACTIVE"}
    assert ovn.vips(whole, "udp") == {at(whole.vip_address): backends(second)}
    assert ovn.checked(whole, "tcp") == [at(whole.vip_address)]
    assert ovn.row(bare).external_ids["neutron:vip"] == bare.vip_address
    assert at(parents[0].vip_address, 81) in ovn.vips(parents[0])
    assert f"pool_{spare_pool.id}" in ovn.row(parents[1], "udp").external_ids
    assert list(ovn.vips(parents[2]).values()) == [backends(first, second)]
    assert list(ovn.row(parents[3]).ip_port_mappings) == [first.address]


@pytest.mark.usefixtures("no_drains")
def test_lost_updates_are_finished(cloud, api, ovn, octavia, front):
    dying, (first, second, third) = cloud.dying_api, cloud.neutron.servers(front, 3)
    balancers = [api.create_lb(front, service(first, second, monitor={})) for _ in range(6)]
    top, listener, pool, disabled, monitor, batch = balancers
    dying.update(top, admin_state_up=False)
    dying.update(listener.listeners[0], default_pool_id=None)
    dying.update(pool.pools[0], lb_algorithm="SOURCE_IP")
    dying.update(disabled.members[0], admin_state_up=False)
    dying.update(monitor.monitors[0], delay=9)
    dying.set_members(batch.pools[0], [member(second, admin_state_up=False), third])

    cloud.start_agent(operation_timeout=DEADLINE)

    for lb in balancers:
        api.settle(lb.id)
        assert octavia.provisioning(lb) == {"ACTIVE"}
    assert ovn.vips(top) == ovn.vips(listener) == {}
    assert ovn.row(pool).selection_fields == ADDRESSES_ONLY
    assert list(ovn.vips(disabled).values()) == [backends(second)]
    assert ovn.checks(monitor)[0].options["interval"] == "9"
    assert list(ovn.vips(batch).values()) == [backends(third)]
    assert octavia.statuses(*batch.members) == ["DELETED", "ACTIVE/OFFLINE"]


@pytest.mark.usefixtures("no_drains")
def test_lost_deletes_are_finished(cloud, api, ovn, octavia, front, back):
    first, second = cloud.neutron.servers(front, 2)
    whole = api.create_lb(front, service(cloud.neutron.server(back), monitor={}))
    attached = [api.create_lb(front, service(first, second, monitor={})) for _ in range(4)]
    # The status tree leaves out pools that no listener uses.
    detached = [api.create_lb(front, service(first, ports=[], monitor={})) for _ in range(3)]
    doomed = [
        getattr(lb, kind)[0]
        for group in (attached, detached)
        for lb, kind in zip(group, ("members", "monitors", "pools", "listeners"), strict=False)
    ]
    for thing in (whole, *doomed):
        cloud.dying_api.delete(thing)

    cloud.start_agent(operation_timeout=DEADLINE)

    for lb in (*attached, *detached):
        api.settle(lb.id)
        assert octavia.provisioning(lb) == {"ACTIVE"}
    api.settle(whole.id)
    assert octavia.provisioning(whole) == {"DELETED"}
    assert set(octavia.statuses(*doomed)) == {"DELETED"}
    assert octavia.leaked == []
    everything = repr(ovn.rows()) + repr(ovn.nb.find("Load_Balancer_Health_Check"))
    assert not [thing.kind for thing in (whole, *doomed) if thing.id in everything]
    assert not {f"ovn-lb-vip-{whole.id}", f"ovn-lb-hm-{back.id}"} & set(cloud.provider_ports())


def test_worker_killed_halfway_while_health_keeps_changing(cloud, api, ovn, octavia, front, back):
    first, second = cloud.neutron.server(front), cloud.neutron.server(back)
    lb = api.create_lb(front, service(first, monitor={}))
    cloud.start_agent(operation_timeout=DEADLINE)
    worker = cloud.start_worker()

    with cloud.neutron_api.fault("late", "POST", times=1) as probe_port:
        api.but(driver=worker.driver, wait=False).create_member(lb.pools[0], second)
        wait.until(lambda: probe_port.hits)
        worker.kill()

    verdicts = itertools.cycle([("offline", "ERROR"), ("online", "ONLINE")])

    def flip_and_look():
        verdict, status = next(verdicts)
        ovn.set_health(verdict, first)
        wait.becomes(lambda: octavia.health(lb.members[0]), [status])
        return octavia.provisioning(lb) == {"ACTIVE"}

    # Each report refreshes updated_at, which must not pass for a sign of life.
    wait.until(flip_and_look)
    assert set(ovn.row(lb).ip_port_mappings) == {first.address, second.address}
    assert len(cloud.probe_ports()) == 2


def test_live_operation_is_left_to_its_worker(cloud, api, front):
    lb = api.create_lb(front, service(cloud.neutron.server(front)))
    agent = cloud.start_agent(operation_timeout=10)

    with cloud.neutron_api.fault("hang", "POST", times=1):
        api.but(wait=False).create_monitor(lb.pools[0])
        looks = cloud.octavia_rest.count(path="/loadbalancers$")
        wait.until(lambda: cloud.octavia_rest.count(path="/loadbalancers$") >= looks + 6)
    api.settle(lb.id)

    assert not any("provisioning_status" in r for r in cloud.sockets.records(sender=agent.pid))


def test_busy_load_balancer_is_not_mistaken_for_a_stuck_one(cloud, api, octavia, front):
    busy = api.create_lb(front, service(cloud.neutron.server(front)))
    agent = cloud.start_agent(operation_timeout=DEADLINE)
    # Slow reports keep it locked nearly all the time, though by one call after another.
    cloud.sockets.before_status = lambda _message: time.sleep(0.2)
    api.but(wait=False).update(busy.members[0], name="renamed")
    stuck = cloud.dying_api.create_lb(front)

    def call_again_and_look():
        api.settle(busy.id)
        api.but(wait=False).update(busy.members[0], name="renamed")
        return octavia.provisioning(stuck) == {"ACTIVE"}

    wait.until(call_again_and_look)
    api.settle(busy.id)

    taken = {r["id"] for r in cloud.sockets.records(sender=agent.pid) if "provisioning_status" in r}
    assert busy.id not in taken


def test_other_providers_are_left_alone_on_every_page(cloud, api, ovn, octavia, front):
    cloud.octavia_rest.page_size = 2
    cloud.octavia_rest.allow_filtering = False
    foreign = [cloud.dying_api.create_lb(front, provider="amphora") for _ in range(3)]
    healthy = api.create_lb(front)
    ours = [cloud.dying_api.create_lb(front) for _ in range(3)]

    cloud.start_agent(operation_timeout=DEADLINE)

    for lb in ours:
        api.settle(lb.id)
    assert {row.name for row in ovn.rows()} == {lb.id for lb in (healthy, *ours)}
    assert set(octavia.statuses(*foreign)) == {"PENDING_CREATE/OFFLINE"}
    assert cloud.sockets.provisioning_reports(healthy) == ["ACTIVE"]


def test_credentials_that_see_one_project_are_reported_once(cloud, api, ovn, octavia, front):
    server = cloud.neutron.server(front)
    lb = api.create_lb(front, service(server, monitor={}))
    visible = cloud.dying_api.create_lb(front, project_id=SERVICE_PROJECT)
    cloud.sections["service_auth"] = config.password(cloud.keystone, "ordinary")

    agent = cloud.start_agent(operation_timeout=DEADLINE)
    ovn.set_health("offline", server)

    wait.becomes(lambda: octavia.status(lb), "ACTIVE/ERROR")
    api.settle(visible.id)
    complaints = [
        line for line in agent.log().splitlines() if " WARNING " in line or " ERROR " in line
    ]
    assert len([line for line in complaints if "service_auth" in line]) == 1


@pytest.mark.parametrize("service_name", ["octavia_rest", "neutron_api"])
@pytest.mark.slow
def test_recovery_outlasts_an_outage(cloud, api, octavia, front, service_name):
    lb = cloud.dying_api.create_lb(front, service(cloud.neutron.server(front), monitor={}))

    with getattr(cloud, service_name).fault("fail", times=3) as outage:
        cloud.start_agent(operation_timeout=DEADLINE)
        api.settle(lb.id)

    assert outage.hits == 3
    assert octavia.provisioning(lb) == {"ACTIVE"}
