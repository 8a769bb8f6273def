"""With several database writers, a report can miss its record, and can abort another's call."""

import os

import pytest

from .harness import wait
from .harness.octavia_db import RejectedError
from .harness.octavia_models import service


@pytest.mark.parametrize("status", ["PENDING_CREATE", "PENDING_UPDATE", "PENDING_DELETE"])
@pytest.mark.slow
def test_a_lost_status_of_a_member_or_a_monitor_is_mended(cloud, api, ovn, octavia, front, status):
    server = cloud.neutron.server(front)
    balancers = [api.create_lb(front, service(server, monitor={})) for _ in range(7)]
    children = [balancers[0].members[0], balancers[-1].monitors[0]]
    for child in children:
        octavia.write(child.id, provisioning_status=status)

    cloud.start_agent(operation_timeout=2)

    # What is still in the rows was never deleted, so its owner decides.
    final = "ERROR/ONLINE" if status == "PENDING_DELETE" else "ACTIVE/ONLINE"
    wait.becomes(lambda: octavia.statuses(*children), [final] * 2)
    assert ovn.vips(balancers[0])


def test_so_is_the_lost_report_of_a_deletion(cloud, api, octavia, front):
    lb = api.create_lb(front, service(cloud.neutron.server(front)))
    record = vars(octavia.get(lb.members[0]))
    api.delete(lb.members[0])
    octavia.write(record["id"], **record | {"provisioning_status": "PENDING_DELETE"})

    cloud.start_agent(operation_timeout=2)

    wait.becomes(lambda: octavia.status(lb.members[0]), "DELETED")


@pytest.mark.slow
def test_a_load_balancer_that_is_left_alone_is_read_once(cloud, api, front):
    lb = api.create_lb(front, service(cloud.neutron.server(front)))

    def asked(part):
        return sum(part in request.path for request in cloud.octavia_rest.requests)

    cloud.start_agent(operation_timeout=2)

    wait.until(lambda: asked("/listeners") >= 4)
    assert asked(f"{lb.id}/status") == 1


def test_the_agent_repeats_no_status_that_a_call_has_reported(cloud, api, ovn, octavia, front):
    servers = cloud.neutron.servers(front, 4)
    agent = cloud.start_agent(operation_timeout=5, recovery=False)
    wait.until(lambda: "Connected to the Southbound" in agent.log())

    lb = api.create_lb(front, service(servers[0]))
    for server in servers[1:]:
        api.create_member(lb.pools[0], server)
    api.create_monitor(lb.pools[0])
    ovn.set_health("online", *servers)

    wait.until(lambda: [x for x in cloud.octavia_rest.requests if x.path.endswith("/status")])
    wait.stays(lambda: cloud.sockets.records(sender=agent.pid), [], 1)


@pytest.mark.parametrize("api_is_up", [True, False])
def test_an_operating_status_that_was_lost_is_sent_again(cloud, api, octavia, front, api_is_up):
    first, second = cloud.neutron.servers(front, 2)
    cloud.start_agent(operation_timeout=5, recovery=False)
    lb = api.create_lb(front, service(first, monitor={}))
    if not api_is_up:
        cloud.octavia_rest.stop()

    def lose_it(message):
        for record in message.get("members", ()) if message.sender == os.getpid() else ():
            del record["operating_status"]

    cloud.sockets.before_status = lose_it
    added = api.create_member(lb.pools[0], second)

    wait.becomes(lambda: octavia.status(added), "ACTIVE/OFFLINE")  # it is starting


@pytest.mark.parametrize("kind", ["listeners", "pools", "members", "monitors"])
@pytest.mark.parametrize("cascade", [False, True])
def test_a_deletion_that_loses_a_conflict_is_sent_again(
    cloud, api, octavia, front, monkeypatch, kind, cascade
):
    lb = api.create_lb(front, service(cloud.neutron.server(front), monitor={}))
    (child,), report, conflicts = getattr(lb, kind), octavia.report, ["Deadlock found"]

    def conflicting(collection, record):
        if record["id"] == child.id and conflicts:
            raise RejectedError(conflicts.pop())
        report(collection, record)

    monkeypatch.setattr(octavia, "report", conflicting)
    api.delete(lb if cascade else child)

    assert (conflicts, octavia.statuses(child)) == ([], ["DELETED"])


def test_a_new_lock_holder_reports_only_what_octavia_has_wrong(cloud, api, octavia, front):
    server = cloud.neutron.server(front)
    _, wrong = (api.create_lb(front, service(server, monitor={})) for _ in range(2))
    octavia.write(wrong.members[0].id, operating_status="ERROR")
    since = len(cloud.sockets.messages)

    agent = cloud.start_agent(recovery=False)
    wait.becomes(lambda: octavia.health(*wrong.members), ["ONLINE"])
    agent.stop()

    assert [record["id"] for record in cloud.sockets.records(since)] == [wrong.members[0].id]
