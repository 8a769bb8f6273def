"""Operating statuses, as the agent derives them from ``Service_Monitor`` rows."""

import threading

import pytest

from .harness import ovsdb, wait
from .harness.layout import at, backends, mappings
from .harness.octavia_models import member, service


@pytest.fixture
def shows(octavia):
    def check(status, *things):
        wait.becomes(lambda: octavia.health(*things), [status] * len(things))

    return check


@pytest.mark.parametrize("family", ["front", "front6"])
def test_failures_and_recoveries_move_the_whole_tree(
    request, cloud, api, ovn, shows, agent, family
):
    subnet = request.getfixturevalue(family)
    servers = cloud.neutron.servers(subnet, 3)
    lb = api.create_lb(subnet, service(*servers, monitor={}))
    parents = lb, *lb.listeners, *lb.pools

    for verdict, status in (("offline", "ERROR"), ("online", "ONLINE")):
        for count, server in enumerate(servers, 1):
            ovn.set_health(verdict, server)
            shows(status, *lb.members[:count])
            shows(status if count == 3 else "DEGRADED", *parents)
            stored = ovn.json_key(lb, "neutron:member_status")
            assert [stored[each.id] for each in lb.members] == cloud.octavia.health(*lb.members)
            assert ovn.vips(lb) == {at(lb.vip_address): backends(*servers)}


def test_verdict_reaches_only_its_own_address_port_and_protocol(
    cloud, api, ovn, front, shows, agent
):
    server, lookalike = (cloud.neutron.server(front, f"10.0.0.{n}") for n in (11, 111))
    lb = api.create_lb(
        front,
        service(lookalike, server, member(server, protocol_port=808), monitor={}),
        service(server, ports=[81], monitor={}),
        service(server, protocol="UDP", monitor={}),
    )

    ovn.set_health("offline", server)

    shows("ERROR", lb.members[1], lb.members[3])
    shows("ONLINE", lb.members[0], lb.members[2], lb.members[4])


def test_same_address_on_another_network_is_another_server(cloud, api, ovn, front, shows, agent):
    servers = [cloud.neutron.server(cloud.neutron.network("10.7.0.0/24")) for _ in range(2)]
    healthy, failing = (api.create_lb(front, service(server, monitor={})) for server in servers)

    ovn.set_health("offline", servers[1])

    shows("ERROR", failing)
    wait.stays(lambda: cloud.octavia.health(healthy), ["ONLINE"], 0.3)


def test_load_balancer_status_spans_its_protocols(cloud, api, ovn, front, shows, agent):
    one, two = cloud.neutron.servers(front, 2)
    lb = api.create_lb(
        front, service(one, two, monitor={}), service(one, two, protocol="UDP", monitor={})
    )
    ovn.set_health("offline", one, protocol="tcp")
    ovn.set_health("offline", one, protocol="udp")
    shows("DEGRADED", *lb.listeners)

    ovn.set_health("online", one, protocol="udp")

    shows("ONLINE", lb.listeners[1])
    wait.stays(lambda: cloud.octavia.health(lb), ["DEGRADED"], 0.3)


def test_shared_backend_shows_in_old_and_new_load_balancers(cloud, api, ovn, front, shows, agent):
    server = cloud.neutron.server(front)
    first, second = (api.create_lb(front, service(server, monitor={})) for _ in range(2))

    ovn.set_health("offline", server)
    shows("ERROR", *first.members, *second.members)

    latecomer = api.create_lb(front, service(server, monitor={}))
    shows("ERROR", *latecomer.members, latecomer)


@pytest.mark.slow
def test_backend_that_is_dead_from_the_start(cloud, api, ovn, front, shows, agent):
    server = cloud.neutron.server(front)

    with ovn.northd_paused():
        lb = api.create_lb(front, service(server, monitor={}))
        row = {
            "ip": server.address,
            "port": 8080,
            "protocol": "tcp",
            "logical_port": server.id,
            "src_ip": cloud.probe_ports()[0]["fixed_ips"][0]["ip_address"],
            "src_mac": ovn.probe_mac,
            "status": "offline",
        }
        ovn.sb.transact(ovsdb.insert("Service_Monitor", row))
        shows("ERROR", *lb.members, lb)


def test_monitor_row_without_a_verdict_leaves_the_status(cloud, api, ovn, front, shows, agent):
    dead, other = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(dead, other, monitor={}))
    ovn.set_health("offline", dead)
    shows("ERROR", lb.members[0])

    ovn.set_health([], dead)
    ovn.set_health("offline", other)

    shows("ERROR", *lb.members)


def test_disabled_member_is_offline_and_then_shows_its_health(cloud, api, ovn, front, shows, agent):
    server, other = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(server, other, monitor={}))
    subject = lb.members[0]
    ovn.set_health("online", server, other)

    api.update(subject, admin_state_up=False)
    wait.becomes(lambda: ovn.probes(server), set())
    wait.stays(lambda: cloud.octavia.health(subject, lb), ["OFFLINE", "ONLINE"], 0.5)

    api.update(subject, admin_state_up=True)
    ovn.set_health("offline", server)
    shows("ERROR", subject)


def test_rebuilt_server_is_probed_again_untouched(cloud, api, ovn, front, shows, agent):
    server, other = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(server, other, monitor={}))
    ovn.set_health("online", server, other)

    cloud.neutron.delete_port(server.id)
    shows("ERROR", lb.members[0])
    shows("DEGRADED", *lb.pools, lb)
    api.update(lb.pools[0], lb_algorithm="SOURCE_IP")
    assert ovn.vips(lb) == {at(lb.vip_address): backends(server, other)}

    rebuilt = cloud.neutron.server(front, server.address)
    ovn.set_health("online", rebuilt)
    shows("ONLINE", *lb.members, lb)
    assert ovn.row(lb).ip_port_mappings == mappings(*cloud.probe_ports(), rebuilt, other)


def test_repeated_batch_does_not_flash_a_failing_member_online(
    cloud, api, ovn, front, shows, agent
):
    servers = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(*servers, monitor={}))
    ovn.set_health("offline", servers[0])
    shows("DEGRADED", lb)
    writes, since = ovn.writes(), len(cloud.sockets.messages)

    for _ in range(3):
        api.set_members(lb.pools[0], servers)

    records = [r for r in cloud.sockets.records(since) if r["id"] in (lb.members[0].id, lb.id)]
    assert "ONLINE" not in {record.get("operating_status") for record in records}
    assert ovn.writes() == writes


def test_health_report_leaves_a_pending_load_balancer_locked(cloud, api, ovn, front, shows, agent):
    server = cloud.neutron.server(front)
    lb = api.create_lb(front, service(server, monitor={}))
    cloud.dying_api.update(lb.members[0], name="renamed")

    ovn.set_health("offline", server)

    shows("ERROR", *lb.members, lb)
    assert cloud.octavia.statuses(lb, *lb.members) == ["PENDING_UPDATE/ERROR"] * 2


def test_burst_of_verdicts_is_merged_into_few_messages(cloud, api, ovn, front, shows):
    server = cloud.neutron.server(front)
    balancers = [api.create_lb(front, service(server, monitor={})) for _ in range(40)]
    ovn.set_health("online", server)
    # Reports are merged by project. An agent that starts now knows each load balancer's project
    # before it lists the pools. The long timeout puts off its routine reports.
    agent = cloud.start_agent(operation_timeout=600)
    wait.until(lambda: cloud.octavia_rest.count("GET", "/pools$"))
    before = wait.quiet(lambda: len(cloud.sockets.messages))
    written = threading.Event()
    cloud.sockets.before_status = lambda _: written.wait(wait.PATIENCE)  # as a slow Octavia

    ovn.set_health("offline", server)
    wait.becomes(lambda: agent.log().count("ONLINE -> ERROR"), len(balancers))
    written.set()

    shows("ERROR", *balancers, *(each for lb in balancers for each in lb.members))
    # A project has six messages under way. Six more share what waited, and the last nine reports
    # may go singly: none of them has more than eight companions.
    assert len(cloud.sockets.messages) - before <= 6 + 6 + 9


def test_verdict_is_delivered_once_the_status_socket_is_back(cloud, api, ovn, front, shows, agent):
    server = cloud.neutron.server(front)
    lb = api.create_lb(front, service(server, monitor={}))
    cloud.sockets.stop(keep_files=True)

    ovn.set_health("offline", server)
    wait.becomes(lambda: ovn.json_key(lb, "neutron:member_status"), {lb.members[0].id: "ERROR"})
    wait.stays(lambda: cloud.octavia.health(lb), ["ONLINE"], 0.5)
    cloud.sockets.start()

    shows("ERROR", *lb.members, lb)
