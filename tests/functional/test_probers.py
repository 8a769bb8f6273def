"""Monitors for the probers: what is accepted, their ports, and what verdicts do to the rows."""

import contextlib

import pytest
from octavia_lib.api.drivers import exceptions

from .harness import wait
from .harness.layout import at, backends
from .harness.neutron import NEIGHBOUR, PROJECT
from .harness.octavia_models import member, service
from .harness.prober import Prober, alive
from .harness.status import Status
from .test_metrics import port, scrape

__all__ = ["port"]

HTTP = {"type": "HTTP", "url_path": "/primary"}


def refused(text):
    return pytest.RaisesExc(
        exceptions.UnsupportedOptionError, check=lambda error: text in error.user_fault_string
    )


@pytest.fixture
def start_prober(cloud, ovn):
    cloud.sections["ovn"]["features"] = "full"
    cloud.configure()
    with contextlib.ExitStack() as stack:

        def start(host):
            prober = stack.enter_context(contextlib.closing(Prober(ovn, host)))
            wait.until(lambda: alive(ovn).get(host))
            return prober

        yield start


@pytest.fixture
def one(start_prober, agent):
    return start_prober("one")


@pytest.fixture
def two(start_prober, one):
    return start_prober("two")


@pytest.fixture
def servers(neutron, front):
    return neutron.servers(front, 2)


def serving(ovn, lb):
    return list(filter(None, ovn.vips(lb)[at(lb.vip_address)]))


def prober_ports(cloud):
    return [each for each in cloud.probe_ports() if each["device_owner"] == "ovn-lb:prober"]


def test_a_refusal_says_whether_the_prober_or_the_agent_is_missing(
    cloud, api, front, servers, start_prober
):
    lb = api.create_lb(front, service(*servers))
    with refused("no octavia-ovn-prober is alive"):
        api.create_monitor(lb.pools[0], **HTTP)

    agent = cloud.start_agent()
    start_prober("one")
    agent.stop()

    with refused("its agent is not running"):
        api.create_lb(front, service(*servers, monitor=HTTP))
    assert cloud.probe_ports() == []


def test_what_a_prober_must_not_send_is_refused(cloud, api, neutron, front, servers, one):
    cloud.configure(probe_other_projects=True)
    lb = api.create_lb(front, service(*servers))
    for fields, text in [
        ({"url_path": "/\x1b[2J"}, r"cannot use '/\x1b[2J' as a monitor's url_path"),
        ({"http_version": 1.1, "domain_name": "a.example\n"}, "monitor's domain_name"),
        ({"expected_codes": "299-200"}, "monitor's expected_codes"),
        ({"delay": 0}, "a delay of at least 1 s"),
        ({"timeout": 61}, "a timeout of at most 60 s"),
    ]:
        with refused(text):
            api.create_monitor(lb.pools[0], **HTTP | fields)
    monitor = api.create_monitor(lb.pools[0], **HTTP)

    with refused("monitor's url_path"):
        api.update(monitor, url_path="/\0")
    with refused("link-local"):
        api.create_member(lb.pools[0], servers[0], address="169.254.7.7")
    with refused("belongs to another project"):
        api.create_member(lb.pools[0], neutron.server(front, project_id=NEIGHBOUR))


def test_a_projects_monitors_share_one_budget(cloud, api, neutron, front, servers, one):
    cloud.configure(max_project_probe_rate=5)
    first = api.create_lb(front, service(*servers, monitor={"type": "HTTPS"}))  # 2 x 10 / 5 s
    second = api.create_lb(front, service(*servers, monitor=HTTP | {"delay": 2}))
    theirs = neutron.network("10.9.0.0/24", project_id=NEIGHBOUR)
    neighbour = service(neutron.server(theirs, project_id=NEIGHBOUR), monitor={"type": "HTTPS"})
    api.create_lb(theirs, neighbour, project_id=NEIGHBOUR)

    with refused("would make 5.5. The limit is the operator's [ovn] max_project_probe_rate"):
        api.create_member(second.pools[0], neutron.server(front))
    with refused("would make 6"):
        api.update(second.monitors[0], delay=1)
    api.update(first.monitors[0], delay=10)
    api.update(second.monitors[0], delay=1)


def test_each_prober_has_a_port_for_as_long_as_a_monitor_needs_it(cloud, api, front, servers, two):
    first = api.create_lb(front, service(*servers, monitor=HTTP))
    both = service(*servers, monitor={"type": "PING"}), service(*servers, ports=[81], monitor={})
    second = api.create_lb(front, *both)

    ports = prober_ports(cloud)
    assert sorted(each["binding:host_id"] for each in ports) == ["one", "two"]
    (group,) = (cloud.neutron.security_groups[x] for x in {x["security_groups"][0] for x in ports})
    assert group["security_group_rules"] == []
    assert {each["project_id"] for each in ports} == {PROJECT} != {group["project_id"]}

    api.delete(first)
    assert prober_ports(cloud) == ports
    api.delete(second.monitors[0])
    wait.becomes(lambda: prober_ports(cloud), [])
    assert len(cloud.probe_ports()) == 1  # for OVN's own probes
    api.create_monitor(second.pools[0], **HTTP)
    api.delete(second)
    assert cloud.provider_ports() == []


def test_a_deleted_port_and_a_new_probers_port_are_made(
    cloud, api, front, servers, one, start_prober
):
    lb = api.create_lb(front, service(*servers, monitor=HTTP))
    one.says("pass", *lb.monitors, *lb.members)
    wait.becomes(lambda: cloud.octavia.health(*lb.members), ["ONLINE"] * 2)
    (old,) = prober_ports(cloud)

    cloud.neutron.delete_port(old["id"])
    wait.until(lambda: prober_ports(cloud))
    start_prober("two")

    wait.becomes(lambda: sorted(x["binding:host_id"] for x in prober_ports(cloud)), ["one", "two"])


def test_a_monitor_that_can_get_no_port_fails_and_stops_nothing(
    cloud, api, ovn, front, servers, one
):
    lb = api.create_lb(front, service(*servers))
    cloud.neutron.port_quota[PROJECT] = 0

    monitor = api.create_monitor(lb.pools[0], **HTTP)

    assert cloud.octavia.status(monitor) == "ERROR/ERROR"
    assert serving(ovn, lb) == backends(*servers)


def test_the_prober_reads_the_monitor_and_ovn_probes_nothing(api, ovn, front, servers, one):
    asked = HTTP | {"http_version": 1.1, "domain_name": "db.example", "expected_codes": "200, 204"}
    lb = api.create_lb(front, service(*servers, protocol="UDP", monitor=asked))

    def read():
        return [
            (str(pool.monitor.request), pool.monitor.interval, len(pool.members))
            for pool in one.monitors.pools()
        ]

    wait.becomes(read, [("HTTP GET db.example/primary for 200,204 in HTTP/1.1", 5, 2)])
    assert (ovn.checked(lb), ovn.row(lb).ip_port_mappings, ovn.annexes(lb)) == ([""], {}, [])
    api.update(lb.monitors[0], delay=7, domain_name=None)
    wait.becomes(read, [("HTTP GET /primary for 200,204 in HTTP/1.1", 7, 2)])
    api.update(lb.monitors[0], admin_state_up=False)
    wait.becomes(read, [])


def test_a_member_leaves_only_when_every_prober_that_hears_fails_it(
    api, ovn, octavia, front, servers, one, two
):
    lb = api.create_lb(front, service(*servers, monitor=HTTP))
    (monitor,), (first, second) = lb.monitors, lb.members

    one.says("fail", monitor, first)
    one.says("pass", monitor, second)
    wait.becomes(lambda: octavia.health(first, second), ["NO_MONITOR", "ONLINE"])
    two.says("abstain", monitor, first)
    wait.becomes(lambda: serving(ovn, lb), backends(servers[1]))
    two.says("pass", monitor, first)
    wait.becomes(lambda: serving(ovn, lb), backends(*servers))

    for prober in one, two:
        prober.says("fail", monitor, first, second)
    wait.becomes(lambda: octavia.health(first, second, lb), ["ERROR"] * 3)
    assert serving(ovn, lb) == []


def test_a_dead_prober_counts_no_longer_and_the_last_one_changes_nothing(
    cloud, api, ovn, front, servers, start_prober, port
):
    cloud.start_agent(metrics_port=port)
    one, two = start_prober("one"), start_prober("two")
    lb = api.create_lb(front, service(*servers, monitor=HTTP))
    one.says("pass", *lb.monitors, *lb.members)
    two.says("fail", *lb.monitors, *lb.members, answer="503")
    wait.becomes(lambda: cloud.octavia.health(*lb.members), ["ONLINE"] * 2)

    one.hang()
    wait.becomes(lambda: serving(ovn, lb), [])
    assert "the probe from two: 503 from /primary" in Status(cloud, "show", lb.id).out
    two.close()
    wait.becomes(lambda: alive(ovn), {"one": False, "two": False})
    api.update(lb.members[0], name="renamed")

    assert "no prober is alive" in Status(cloud, "list").out
    assert "failure  probers      no prober is alive" in Status(cloud, "check").out
    metrics = scrape(port)
    assert (metrics["pools_without_prober"], metrics['probers{state="dead"}']) == (1, 2)
    assert serving(ovn, lb) == []
    one.resume()
    wait.becomes(lambda: serving(ovn, lb), backends(*servers))


def test_a_new_member_gets_no_client_during_an_election(
    cloud, api, ovn, front, servers, one, agent
):
    lb = api.create_lb(front, service(servers[0], monitor=HTTP))
    one.says("fail", *lb.monitors, *lb.members)
    wait.becomes(lambda: serving(ovn, lb), [])
    agent.stop()

    new = api.create_member(lb.pools[0], servers[1])

    assert (cloud.octavia.status(new), serving(ovn, lb)) == ("ACTIVE/OFFLINE", [])
    one.says("pass", *lb.monitors, new)
    cloud.start_agent()
    wait.becomes(lambda: serving(ovn, lb), backends(servers[1]))


def test_a_member_that_joins_a_disabled_pool_waits_too(api, ovn, front, servers, one):
    lb = api.create_lb(front, service(servers[0], monitor=HTTP))
    api.update(lb.pools[0], admin_state_up=False)

    api.create_member(lb.pools[0], servers[1])
    api.update(lb.pools[0], admin_state_up=True)

    assert serving(ovn, lb) == backends(servers[0])


def test_a_backup_serves_while_the_main_member_fails(api, ovn, front, servers, one):
    lb = api.create_lb(front, service(servers[0], member(servers[1], backup=True), monitor=HTTP))

    one.says("fail", *lb.monitors, lb.members[0])
    wait.becomes(lambda: serving(ovn, lb), backends(servers[1]))
    one.says("pass", *lb.monitors, *lb.members)
    wait.becomes(lambda: serving(ovn, lb), backends(servers[0]))


def test_a_sync_keeps_the_verdicts_and_will_not_hand_the_monitor_over(
    cloud, api, ovn, front, servers, one
):
    lb = api.create_lb(front, service(*servers, monitor=HTTP | {"http_version": 1.10000002}))
    one.says("fail", *lb.monitors, lb.members[0])
    wait.becomes(lambda: cloud.octavia.health(lb.members[0], lb), ["ERROR", "DEGRADED"])
    before = ovn.snapshot(lb)

    assert cloud.sync("--dry-run").code == 0
    handover = cloud.sync("--for-reference")

    assert f"cannot carry out monitor {lb.monitors[0].id}" in handover.out
    assert (bool(handover.code), ovn.snapshot(lb)) == (True, before)
    ovn.erase(lb)
    assert cloud.sync().code == 0
    wait.becomes(lambda: serving(ovn, lb), backends(servers[1]))


def test_a_type_that_the_rows_have_ignored_stays_without_effect(cloud, api, ovn, front, servers):
    lb = api.create_lb(front, service(*servers, monitor={}))
    before = ovn.snapshot(lb)
    cloud.octavia.write(lb.monitors[0].id, **HTTP)

    cloud.sync()
    api.update(lb.monitors[0], name="renamed")

    assert ovn.snapshot(lb) == before
    assert "only tests the port: create it anew" in Status(cloud, "list").out


def test_the_probers_limits_spare_a_monitor_that_only_tests_the_port(cloud, api, front, servers):
    cloud.configure(max_project_probe_rate=1)
    lb = api.create_lb(front, service(*servers, monitor={"delay": 1, "timeout": 90}))
    cloud.octavia.write(lb.monitors[0].id, **HTTP)

    api.update(lb.monitors[0], admin_state_up=False)

    assert cloud.octavia.status(lb.monitors[0]) == "ACTIVE/OFFLINE"


@pytest.mark.slow
def test_a_retired_prober_is_forgotten_with_its_ports(
    cloud, api, ovn, front, servers, start_prober
):
    cloud.start_agent(operation_timeout=1)
    start_prober("one")
    two = start_prober("two")
    api.create_lb(front, service(*servers, monitor=HTTP))

    two.retire()

    wait.becomes(lambda: alive(ovn), {"one": True})
    wait.becomes(lambda: [each["binding:host_id"] for each in prober_ports(cloud)], ["one"])
