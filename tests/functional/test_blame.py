"""A call that fails blames only what it would have changed, and a late one changes nothing."""

import os
import signal
import threading
from types import SimpleNamespace

import pytest

from .harness import wait
from .harness.nb_proxy import nb_proxy
from .harness.octavia_models import member, persistence, service

UPDATES = {
    "load balancer": lambda lb: (lb, {"admin_state_up": False}),
    "listener": lambda lb: (lb.listeners[0], {"admin_state_up": False}),
    "pool": lambda lb: (lb.pools[0], {"session_persistence": persistence()}),
    "member": lambda lb: (lb.members[0], {"admin_state_up": False}),
    "monitor": lambda lb: (lb.monitors[0], {"delay": 9}),
}


def provisioning(octavia, *things):
    return [status.partition("/")[0] for status in octavia.statuses(*things)]


@pytest.fixture
def lb(cloud, api, neutron, front):
    """Its worker gives up after a second."""
    made = api.create_lb(front, service(*neutron.servers(front, 2), monitor={}))
    cloud.configure(operation_timeout=1)
    return made


@pytest.mark.own_ovn
def test_a_batch_that_only_adds_blames_only_the_new_member(
    cloud, api, ovn, octavia, neutron, front, lb
):
    new = neutron.server(front)
    cloud.lose_northbound()

    for _ in range(2):  # as a controller that tries again
        members = api.set_members(lb.pools[0], [*lb.members, new])
        assert provisioning(octavia, lb, *members) == ["ACTIVE", "ACTIVE", "ACTIVE", "ERROR"]

    changed = api.set_members(
        lb.pools[0], [lb.members[0], member(lb.members[1], admin_state_up=False)]
    )
    assert provisioning(octavia, *changed) == ["ACTIVE", "ERROR"]


@pytest.mark.own_ovn
@pytest.mark.parametrize("kind", UPDATES)
def test_an_update_ends_in_error_only_if_it_changes_something(cloud, api, octavia, lb, kind):
    thing, change = UPDATES[kind](lb)
    resent = {"lb_algorithm": "SOURCE_IP_PORT"} if kind == "pool" else {"admin_state_up": True}
    cloud.lose_northbound()

    api.update(thing, name="renamed", **resent)
    assert octavia.provisioning(lb) == {"ACTIVE"}
    api.update(thing, **change)
    assert provisioning(octavia, thing) == ["ERROR"]


@pytest.mark.own_ovn
def test_octavia_tells_what_an_update_changes_during_an_outage(cloud, api, octavia, lb):
    cloud.lose_northbound()
    octavia.write(lb.members[0].id, admin_state_up=False)  # by a worker that still reaches OVN

    api.update(lb.members[0], admin_state_up=True)

    assert provisioning(octavia, lb.members[0]) == ["ERROR"]


@pytest.mark.own_ovn
def test_a_worker_that_has_never_seen_the_rows_leaves_an_update_to_the_agent(
    cloud, api, ovn, octavia, lb, caplog
):
    ovn.nb.stop()
    cloud.configure(operation_timeout=1)
    api.but(wait=False).update(lb, name="renamed")
    wait.until(lambda: "left to the agent's recovery" in caplog.text)

    ovn.nb.start()
    cloud.start_agent(operation_timeout=1)

    wait.becomes(lambda: octavia.provisioning(lb), {"ACTIVE"})


@pytest.mark.parametrize("deleted", ["member", "load balancer"])
def test_a_worker_that_is_frozen_at_the_commit_brings_nothing_back(
    cloud, api, ovn, octavia, neutron, front, deleted
):
    lb, server = api.create_lb(front, service(neutron.server(front))), neutron.server(front)
    worker = cloud.start_worker(operation_timeout=1)
    cloud.start_agent(operation_timeout=1)
    frozen = api.but(driver=worker.driver, wait=False, before_commit=worker.freeze)
    creations = {
        "member": lambda: frozen.create_member(lb.pools[0], server),
        "load balancer": lambda: frozen.create_lb(front, service(server)),
    }
    call = threading.Thread(target=creations[deleted])
    call.start()
    wait.until(lambda: server.address in repr(ovn.rows()))
    (new,) = (r for r in octavia.view().values() if r.get("address") == server.address)
    api.settle(new["lb"])
    thing = octavia.get(SimpleNamespace(id=new["id" if deleted == "member" else "lb"]))
    api.delete(thing)
    before = ovn.rows()

    os.kill(worker.pid, signal.SIGCONT)
    call.join()

    wait.until(lambda: f"create {deleted}" in worker.log())
    wait.stays(lambda: (ovn.rows(), octavia.status(thing)), (before, "DELETED"), 0.5)


def test_a_write_that_a_frozen_worker_had_under_way_is_undone(cloud, api, ovn, neutron, front):
    cloud.start_agent(operation_timeout=1)
    with nb_proxy(cloud) as proxy:
        worker = cloud.start_worker(operation_timeout=1, ovn_nb_connection=proxy.remote)
        api.but(driver=worker.driver).create_lb(front)
        thawed = threading.Event()
        proxy.before_write = lambda: (worker.freeze(), thawed.wait())
        lb = api.but(driver=worker.driver).create_lb(front)  # finished by the agent
        api.delete(lb)

        proxy.before_write = None
        thawed.set()
        wait.until(lambda: ovn.rows(lb))
        os.kill(worker.pid, signal.SIGCONT)

        wait.becomes(lambda: ovn.rows(lb), [])
