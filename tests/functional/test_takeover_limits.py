"""What the agent leaves alone when it takes over, and what a worker must not do afterwards."""

import contextlib
import os
import re
import signal
import threading

import pytest
from oslo_config import cfg

from ovn_lb_provider import engine

from .harness import wait
from .harness.layout import ADDRESSES_ONLY, FIVE_TUPLE
from .harness.nb_proxy import nb_proxy
from .harness.octavia_models import member, persistence, service

LONGEST_OF_THE_REFERENCE = 107  # seconds, for the cascade delete of 250 members


def spread(ovn, lb):
    row = ovn.row(lb, "tcp")
    return row.selection_fields, "affinity_timeout" in row.options


@pytest.mark.parametrize("pending", ["listener", "load balancer"])
@pytest.mark.parametrize("ended_by", ["sync", "a call on the pool"])
def test_a_change_that_never_took_effect_moves_no_client(
    cloud, api, ovn, octavia, front, pending, ended_by
):
    server = cloud.neutron.server(front)
    lb = api.create_lb(front, service(server), service(server, protocol="UDP"))
    wishes = {"lb_algorithm": "SOURCE_IP", "session_persistence": persistence()}
    octavia.write(lb.pools[0].id, **wishes)
    stuck = lb.listeners[0] if pending == "listener" else lb
    octavia.write(stuck.id, provisioning_status="PENDING_UPDATE")

    cloud.start_agent(operation_timeout=1)
    wait.becomes(lambda: octavia.provisioning(lb), {"ACTIVE"})
    assert spread(ovn, lb) == (FIVE_TUPLE, False)
    api.update(lb, name="renamed")
    api.update(lb.pools[1], name="renamed")
    assert spread(ovn, lb) == (FIVE_TUPLE, False)

    if ended_by == "sync":
        assert cloud.sync().code == 0
    else:
        api.update(lb.pools[0], **wishes)
    assert spread(ovn, lb) == (ADDRESSES_ONLY, True)


@pytest.mark.slow
def test_recovery_outwaits_the_longest_operation_of_the_reference(cloud, api, octavia, front):
    server = cloud.neutron.server(front)
    members = [member(server, protocol_port=port) for port in range(8000, 8250)]
    lb = api.create_lb(front, service(*members))
    deadline = 2
    scaled = LONGEST_OF_THE_REFERENCE * deadline / cfg.CONF.ovn.operation_timeout
    cloud.start_agent(operation_timeout=deadline)
    wait.until(lambda: cloud.octavia_rest.count(path="/loadbalancers$"))

    cloud.dying_api.delete(lb)

    def state():
        return octavia.get(lb).provisioning_status, len(cloud.ovn.rows())

    wait.stays(state, ("PENDING_DELETE", 1), scaled)
    wait.becomes(state, ("DELETED", 0))


@pytest.mark.parametrize(
    "moment", ["frozen in Neutron", "frozen in NB", "frozen before the unlock", "unlock under way"]
)
@pytest.mark.slow
def test_a_late_worker_does_not_revive_a_deleted_load_balancer(
    cloud, api, ovn, octavia, front, moment
):
    lb = api.create_lb(front, service(cloud.neutron.server(front)))
    stalled, go_on = threading.Event(), threading.Event()

    def freeze():
        if not stalled.is_set():
            os.kill(worker.pid, signal.SIGSTOP)
            stalled.set()

    def before_status(message):
        unlocks = "provisioning_status" in repr(message.get("loadbalancers"))
        if message.sender == worker.pid and unlocks and not stalled.is_set():
            stalled.set()
            go_on.wait()

    with nb_proxy(cloud) as proxy, contextlib.ExitStack() as stack:
        # A worker takes an unlock within request_timeout to be in time, so that must come first.
        worker = cloud.start_worker(
            ovn_nb_connection=proxy.remote, operation_timeout=2, request_timeout=1
        )
        stack.callback(go_on.set)
        remote = api.but(driver=worker.driver, wait=False)
        if moment == "frozen in Neutron":
            with cloud.neutron_api.fault("late", "POST", times=1) as fault:
                remote.create_monitor(lb.pools[0])
                wait.until(lambda: fault.hits)
                freeze()
        elif moment == "frozen in NB":
            proxy.before_write = freeze
            remote.create_monitor(lb.pools[0])
        elif moment == "frozen before the unlock":
            proxy.before_write = cloud.sockets.stop
            remote.create_monitor(lb.pools[0])
            wait.until(lambda: ovn.checked(lb))
            wait.quiet(cloud.neutron_api.count, 0.2)
            freeze()
            proxy.before_write = None
            cloud.sockets.start()
        else:
            cloud.sockets.before_status = before_status
            remote.create_monitor(lb.pools[0])
        wait.until(stalled.is_set)

        cloud.start_agent(operation_timeout=1)
        api.settle(lb.id)
        api.delete(lb)
        assert octavia.status(lb) == "DELETED"
        since = len(cloud.sockets.messages)

        go_on.set()
        os.kill(worker.pid, signal.SIGCONT)
        worker.run(engine.shutdown)

    if moment != "unlock under way":  # which cannot be called back, only made good
        assert set(cloud.sockets.provisioning_reports(lb, since)) <= {"DELETED"}
    wait.becomes(
        lambda: (octavia.status(lb), ovn.rows(), cloud.provider_ports()), ("DELETED", [], []), 15
    )


@pytest.mark.parametrize("kind", ["listeners", "pools"])
@pytest.mark.slow
def test_what_another_provider_has_pending_costs_only_the_polls(cloud, octavia, front, kind):
    for status in "ACTIVE", "PENDING_UPDATE":
        lb = cloud.dying_api.create_lb(front, service(), provider="amphora")
        for thing in *lb.listeners, *lb.pools:
            settled = "PENDING_UPDATE" if thing.kind == kind else "ACTIVE"
            octavia.write(thing.id, provisioning_status=settled)
        octavia.write(lb.id, provisioning_status=status)

    cloud.start_agent(operation_timeout=1, audit="off")
    wait.until(lambda: cloud.octavia_rest.count(path=f"/{kind}$") >= 8)

    asked = [f"{each.path} {each.query}" for each in cloud.octavia_rest.requests]
    assert [each for each in asked if re.search("|".join(octavia.view()), each)] == []
    assert (cloud.sockets.gets, cloud.sockets.messages) == ([], [])
