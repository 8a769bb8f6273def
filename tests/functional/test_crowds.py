"""Beside many other load balancers, work costs the same, and waits for none of theirs."""

import pytest

from ovn_lb_provider.agent.shown import FEW

from .harness import wait
from .harness.nb_proxy import nb_proxy
from .harness.neutron import NEIGHBOUR, PROJECT
from .harness.octavia_db import RejectedError
from .harness.octavia_models import service

_LONG_AGO = "2020-01-01T00:00:00"


def test_a_worker_reads_nothing_of_a_cloud_that_it_does_not_touch(
    cloud, api, ovn, neutron, routing, front, back, router
):
    def bytes_for_a_life():
        proxy.received = 0
        fresh = api.but(driver=cloud.start_worker(ovn_nb_connection=proxy.remote).driver)
        lb = fresh.create_lb(front, service(first, monitor={}))
        fresh.create_member(lb.pools[0], second)
        fresh.delete(lb)
        assert not [x for x in cloud.probe_ports() if x["network_id"] == back.network_id]
        return proxy.received

    first, second = neutron.servers(back, 2)
    with nb_proxy(cloud) as proxy:
        alone = bytes_for_a_life()
        for _ in range(10):
            theirs = neutron.network("10.1.0.0/22")  # with the same addresses
            lb = api.create_lb(theirs, service(*neutron.servers(theirs, 3), monitor={}))
            routing.associate(routing.router(theirs), lb.vip_port_id)

        assert bytes_for_a_life() == pytest.approx(alone, abs=200)


@pytest.mark.parametrize("kind", ["own", "shared", "provider"])
def test_a_worker_keeps_a_probe_port_until_its_last_user_has_gone(cloud, api, neutron, front, kind):
    place = neutron.network(
        "10.5.0.0/24",
        physical="public" if kind == "provider" else None,
        project_id=NEIGHBOUR if kind == "shared" else PROJECT,
    )
    server = neutron.server(place)
    first, last = (api.create_lb(front, service(server, monitor={})) for _ in range(2))

    api.but(driver=cloud.start_worker().driver).delete(first)
    assert len(cloud.probe_ports()) == 1
    api.but(driver=cloud.start_worker().driver).delete(last)
    assert cloud.probe_ports() == []


@pytest.fixture
def server(neutron, front):
    return neutron.server(front)


@pytest.fixture
def crowd(api, ovn, octavia, front, server):
    """Healthy monitored load balancers. Octavia has changed the first ten long ago."""
    made = [api.create_lb(front, service(server, monitor={})) for _ in range(FEW + 10)]
    ovn.set_health("online", server)
    for lb in made[:10]:
        octavia.backdate(lb, _LONG_AGO)
    return made


def test_a_new_agent_asks_only_about_what_the_lists_do_not_prove(cloud, octavia, crowd):
    wrong = crowd[0], crowd[1].listeners[0], crowd[2].pools[0], crowd[-1].members[0]
    for each in wrong:
        octavia.write(each.id, operating_status="ERROR")
    octavia.backdate(crowd[0], _LONG_AGO)
    gets = len(cloud.sockets.gets)

    cloud.start_agent()

    wait.becomes(lambda: octavia.health(*wrong), ["ONLINE"] * 4)
    asked = {lb.id for lb in (*crowd[:3], *crowd[10:])}
    wait.becomes(cloud.compared, asked)
    wait.stays(lambda: (cloud.compared(), len(cloud.sockets.gets)), (asked, gets))


def test_the_audit_corrects_a_member_that_the_lists_hide(cloud, octavia, crowd):
    hidden = crowd[0].members[0]
    octavia.write(hidden.id, operating_status="OFFLINE")

    cloud.start_agent(audit_interval=2, operation_timeout=5)

    wait.becomes(lambda: octavia.health(hidden), ["ONLINE"])


def test_a_failure_is_reported_while_the_lists_hang(cloud, ovn, octavia, server, crowd):
    with cloud.octavia_rest.fault("hang", path="/loadbalancers"):
        cloud.start_agent(request_timeout=60)
        ovn.set_health("offline", server)

        wait.becomes(lambda: set(octavia.health(*(lb.members[0] for lb in crowd))), {"ERROR"})


@pytest.mark.parametrize("count", [2, FEW + 10])
def test_rows_without_a_port_or_a_record_are_left_alone(cloud, api, octavia, front, count):
    made = [api.create_lb(front) for _ in range(count + 1)]
    for lb in made:
        cloud.neutron.delete_port(lb.vip_port_id)
    for lb in made[1:]:
        octavia.write(lb.id, provisioning_status="DELETED")

    def questions():
        return sum(each["id"] != made[0].id for each in cloud.sockets.gets)

    agent = cloud.start_agent(audit_interval=1, operation_timeout=5)

    wait.until(lambda: agent.log().count("Audited 1 load") >= 2)
    asked, audits = questions(), agent.log().count("Audited 1 load")
    wait.until(lambda: agent.log().count("Audited 1 load") >= audits + 3)
    assert questions() == asked
    assert count < FEW or asked <= 2 * FEW  # the agent's start and the audit each take a sample
    assert all(f"Nothing owns the rows of load balancer {x.id}" in agent.log() for x in made[1:])


@pytest.mark.parametrize("project", [PROJECT, NEIGHBOUR], ids=["same", "other"])
def test_a_report_that_waits_for_a_row_lock_holds_up_no_other(
    cloud, api, ovn, octavia, neutron, front, server, project
):
    place = neutron.network("10.5.0.0/24", project_id=project)
    theirs = neutron.server(place, project_id=project)
    mine = api.create_lb(front, service(server, monitor={}))
    busy = api.create_lb(place, service(theirs, monitor={}), project_id=project)
    ovn.set_health("online", server, theirs)
    cloud.start_agent()
    wait.until(lambda: {mine.id, busy.id} <= cloud.compared())

    with octavia.transaction() as call:
        call.write(busy.id, name="under way")
        ovn.set_health("offline", theirs)
        wait.becomes(lambda: octavia.health(*busy.members), ["ERROR"])
        ovn.set_health("offline", server)

        # Well before octavia-lib would give up on the other message.
        wait.becomes(lambda: octavia.health(mine, *mine.members), ["ERROR"] * 2, timeout=15)
    wait.becomes(lambda: octavia.health(busy), ["ERROR"])


def test_a_status_that_octavia_keeps_refusing_holds_up_no_other(
    cloud, ovn, octavia, server, crowd, monkeypatch
):
    def refusing(kind, record, report=octavia.report):
        if record["id"] in poisoned:
            raise RejectedError("Data too long")
        report(kind, record)

    poisoned = {lb.members[0].id for lb in crowd[::10]}
    monkeypatch.setattr(octavia, "report", refusing)
    cloud.sockets.stop(keep_files=True)  # so that all reports wait together
    ovn.set_health("offline", server)
    cloud.start_agent()
    wait.until(lambda: all("ERROR" in repr(row.external_ids) for row in ovn.rows()))

    cloud.sockets.start()

    others = [lb for lb in crowd if lb.members[0].id not in poisoned]
    wait.becomes(lambda: set(octavia.health(*others)), {"ERROR"})


def test_a_standby_asks_about_the_rows_that_it_saw_change_last(cloud, ovn, octavia, crowd):
    first = cloud.start_agent()
    wait.until(cloud.compared)
    sessions = ovn.sb.sessions()
    second = cloud.start_agent()
    wait.until(lambda: ovn.sb.sessions() > sessions and "Northbound" in second.log())
    first.freeze()
    # As if the first agent had ended the member's start in the rows, and not reported it.
    octavia.write(crowd[0].members[0].id, operating_status="OFFLINE")
    ovn.edit(crowd[0], put={"touched": "yes"})

    first.kill()

    wait.becomes(lambda: octavia.health(*crowd[0].members), ["ONLINE"])


def test_a_recovery_is_reported_while_the_lists_hang(cloud, api, ovn, octavia, front, crowd):
    server = cloud.neutron.server(front)
    own_port = cloud.neutron.server(front, device_owner="", device_id="")
    lb = api.create_lb(front, service(server, monitor={}), vip_port_id=own_port.id)
    first = cloud.start_agent()
    ovn.set_health("offline", server)
    wait.becomes(lambda: octavia.health(*lb.members), ["ERROR"])
    first.stop()
    ovn.set_health("online", server)

    with cloud.octavia_rest.fault("hang", path="/loadbalancers"):
        cloud.start_agent(request_timeout=60)

        wait.becomes(lambda: octavia.health(*lb.members), ["ONLINE"], timeout=15)
