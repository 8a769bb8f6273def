"""Every accepted call ends in a final status, whatever goes wrong around it."""

import contextlib
import time

import pytest

from .harness import ovsdb, wait
from .harness.layout import at, backends
from .harness.octavia_db import RejectedError
from .harness.octavia_models import service


def test_slow_commit_in_octavia_leaves_nothing_pending(cloud, api, octavia, front):
    first, second = cloud.neutron.servers(front, 2)
    api.create_lb(front)
    slow = api.but(before_commit=lambda: time.sleep(0.4))

    lb = slow.create_lb(front, service(first, monitor={}))
    listener = slow.create_listener(lb, lb.pools[0], protocol_port=81)
    for thing in (lb, listener, *lb.pools, *lb.members, *lb.monitors):
        slow.update(thing, name="renamed")
    slow.set_members(lb.pools[0], [second])
    slow.delete(lb.monitors[0])

    assert octavia.provisioning(lb) == {"ACTIVE"}


@pytest.mark.parametrize("keep_files", [True, False], ids=["killed", "stopped"])
def test_report_waits_for_the_driver_agent_to_come_back(cloud, api, ovn, front, keep_files):
    lb = api.create_lb(front)
    cloud.sockets.stop(keep_files)

    listener = api.but(wait=False).create_listener(lb)
    wait.until(lambda: ovn.rows(lb)[0].protocol)
    wait.stays(lambda: cloud.octavia.status(listener), "PENDING_CREATE/OFFLINE", 0.3)
    cloud.sockets.start()

    api.settle(lb.id)
    assert cloud.octavia.status(listener) == "ACTIVE/ONLINE"


def test_report_that_octavia_fails_to_store_is_sent_again(cloud, api, octavia, front, monkeypatch):
    lb = api.create_lb(front)
    store, failures = octavia.report, [RejectedError("Deadlock found when trying to get lock")]

    def report(kind, record):
        if failures and "provisioning_status" in record:
            raise failures.pop()
        store(kind, record)

    monkeypatch.setattr(octavia, "report", report)
    listener = api.create_listener(lb)

    assert len(cloud.sockets.rejected) == 1
    assert octavia.statuses(lb, listener) == ["ACTIVE/ONLINE"] * 2


@pytest.mark.parametrize("fault", ["fail", "hang"])
def test_neutron_failing_after_a_create_is_accepted(cloud, api, octavia, front, fault):
    server = cloud.neutron.server(front)
    cloud.configure(operation_timeout=2)
    driver = api.driver()

    with contextlib.ExitStack() as outage:

        def create(lb):
            outage.enter_context(cloud.neutron_api.fault(fault))
            api.driver().loadbalancer_create(lb)

        driver.loadbalancer_create = create
        lb = api.but(driver=lambda: driver).create_lb(front, service(server, monitor={}))
    assert octavia.get(lb).provisioning_status == "ERROR"

    cloud.configure()
    api.delete(lb)
    assert octavia.provisioning(lb) == {"DELETED"}
    assert (cloud.ovn.rows(), cloud.provider_ports()) == ([], [])


def test_neutron_failing_when_the_vip_port_is_deleted(cloud, api, octavia, front):
    lb = api.create_lb(front, service(cloud.neutron.server(front), monitor={}))
    cloud.configure(operation_timeout=2)

    with cloud.neutron_api.fault("fail", "DELETE"):
        api.delete(lb)
    assert octavia.get(lb).provisioning_status == "ERROR"

    cloud.configure()
    api.delete(lb)
    assert octavia.provisioning(lb) == {"DELETED"}
    assert (cloud.ovn.rows(), cloud.provider_ports()) == ([], [])


def _make_vips_unique(tables):
    tables["Load_Balancer"]["indexes"] = [["protocol", "vips"]]


@pytest.mark.own_ovn(edit_nb_schema=_make_vips_unique)
@pytest.mark.parametrize("change", ["member", "pool"])
@pytest.mark.usefixtures("no_drains")
def test_write_that_nb_refuses_fails_only_its_own_object(cloud, api, ovn, front, change, caplog):
    first, second = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(first))
    (listener,), (pool,) = lb.listeners, lb.pools
    wanted = {at(lb.vip_address): ",".join(backends(first, second))} if change == "member" else {}
    obstacle = {"name": "obstacle", "protocol": "tcp", "vips": wanted}
    ovn.nb.transact(ovsdb.insert("Load_Balancer", obstacle))
    cloud.configure(operation_timeout=3)

    if change == "member":
        failed, spared = api.create_member(pool, second), [pool]
    else:
        api.update(pool, admin_state_up=False)
        failed, spared = pool, []

    assert cloud.octavia.get(failed).provisioning_status == "ERROR"
    for thing in (lb, listener, *lb.members, *spared):
        assert cloud.octavia.get(thing).provisioning_status == "ACTIVE"
    assert ovn.vips(lb) == {at(lb.vip_address): backends(first)}
    wait.until(lambda: any(lb.id in x and "constraint violation" in x for x in caplog.messages))

    ovn.nb.transact(ovsdb.delete("Load_Balancer", name="obstacle"))
    cloud.configure()
    api.delete(failed)
    assert cloud.octavia.status(failed) == "DELETED"


def test_deleting_a_member_that_nb_has_lost(api, ovn, octavia, neutron, front):
    lb = api.create_lb(front, service(neutron.server(front)))
    ovn.edit(lb, put={f"pool_{lb.pools[0].id}": ""})

    api.delete(lb.members[0])

    assert octavia.statuses(*lb.members) == ["DELETED"]
    assert ovn.vips(lb) == {}


@pytest.mark.parametrize("kind", ["members", "monitors", "pools", "listeners"])
def test_deleting_a_child_after_the_row_is_lost(api, ovn, octavia, neutron, front, kind):
    lb = api.create_lb(front, service(neutron.server(front), monitor={}))
    (thing,) = getattr(lb, kind)
    ovn.erase(lb)

    api.delete(thing)

    assert octavia.status(thing) == "DELETED"
    assert octavia.provisioning(lb) == {"ACTIVE"}


@pytest.mark.parametrize("batch", [False, True])
def test_change_after_the_row_is_lost_rebuilds_it(api, ovn, octavia, neutron, front, batch):
    first, second = neutron.servers(front, 2)
    lb = api.create_lb(front, service(first))
    ovn.erase(lb)

    if batch:
        api.set_members(lb.pools[0], [first, second])
    else:
        api.create_member(lb.pools[0], second)

    assert octavia.provisioning(lb) == {"ACTIVE"}
    assert ovn.vips(lb) == {at(lb.vip_address): backends(first, second)}


def test_deleting_a_load_balancer_whose_vip_port_is_gone(api, ovn, octavia, neutron, front):
    lb = api.create_lb(front)
    neutron.delete_port(lb.vip_port_id)

    api.delete(lb)

    assert (octavia.status(lb), ovn.rows()) == ("DELETED", [])


def test_stuck_load_balancers_delay_no_other(cloud, api, octavia, front, back):
    server = cloud.neutron.server(back)
    stuck = [api.but(wait=False).create_lb(front, service(server)) for _ in range(20)]
    for lb in stuck:
        api.settle(lb.id)

    with cloud.neutron_api.fault("fail", "POST", skip=1):
        free = api.create_lb(front)
        for lb in stuck:
            api.but(wait=False).create_monitor(lb.pools[0])
        api.create_listener(free)
        assert {octavia.get(lb).provisioning_status for lb in stuck} == {"PENDING_UPDATE"}

    for lb in stuck:
        api.settle(lb.id)
        assert octavia.provisioning(lb) == {"ACTIVE"}
    assert len(cloud.probe_ports()) == 1


def test_fifty_single_call_creates_back_to_back(cloud, api, ovn, front, back, router):
    servers = cloud.neutron.servers(back, 2)
    hasty = api.but(wait=False)

    balancers = [hasty.create_lb(front, service(*servers, monitor={})) for _ in range(50)]

    for lb in balancers:
        api.settle(lb.id)
        assert cloud.octavia.provisioning(lb) == {"ACTIVE"}
    assert len(ovn.nb.one("Logical_Router").load_balancer) == len(ovn.rows()) == 50
    assert len(cloud.probe_ports()) == 1
