"""Backends that get no new connections, but stay known to OVN."""

import pytest

from .harness import ovsdb, wait
from .harness.layout import at, backends
from .harness.octavia_models import member, persistence, service
from .harness.traffic import serving


@pytest.fixture
def servers(neutron, front):
    return neutron.servers(front, 2)


def sticky(*members, **fields):
    return service(*members, session_persistence=persistence(), **fields)


def statuses(octavia, lb):
    return [octavia.status(each).partition("/")[2] for each in lb.members]


@pytest.mark.parametrize("version", [4, 6])
def test_a_dead_member_of_a_persistent_pool_is_parked_probed_and_brought_back(
    api, ovn, neutron, agent, front, front6, version
):
    subnet = front if version == 4 else front6
    first, second = neutron.servers(subnet, 2)
    lb = api.create_lb(subnet, sticky(first, second, monitor={}))
    healthy = ovn.snapshot(lb)

    ovn.set_health("offline", first)
    wait.becomes(lambda: (serving(ovn, lb), ovn.parked(lb)), (backends(second), backends(first)))
    assert list(ovn.row(lb).vips) == [at(lb.vip_address)]
    wait.stays(lambda: ovn.probes(first), {("tcp", 8080)}, 0.5)

    ovn.set_health("online", first)
    wait.becomes(lambda: (ovn.snapshot(lb), ovn.annexes(lb)), (healthy, []))
    where = f"{lb.members[0].id} at {at(first.address, 8080)}"
    wait.until(lambda: f"{where}: ERROR -> ONLINE: it answers" in agent.log())
    assert f"{where}: ONLINE -> ERROR: it fails its probes" in agent.log()


def test_when_all_are_dead_the_first_to_recover_needs_no_agent(api, ovn, agent, front, servers):
    lb = api.create_lb(front, sticky(*servers, monitor={}))
    ovn.set_health("offline", servers[0])
    wait.until(lambda: ovn.parked(lb))
    ovn.set_health("offline", servers[1])
    wait.becomes(lambda: (serving(ovn, lb), ovn.parked(lb)), (backends(*servers), []))


def test_a_persistent_member_whose_server_is_deleted_is_parked(
    api, ovn, neutron, agent, front, servers
):
    lb = api.create_lb(front, sticky(*servers, monitor={}))
    ovn.set_health("online", *servers)
    neutron.delete_port(servers[0].id)
    wait.becomes(lambda: ovn.vips(lb), {at(lb.vip_address): backends(servers[1])})


@pytest.mark.parametrize("kind", [service, sticky])
def test_a_draining_member_stays_on_the_router(cloud, api, ovn, front, router, servers, kind):
    lb = api.create_lb(front, kind(*servers, monitor={}))

    api.update(lb.members[0], weight=0)

    assert (serving(ovn, lb), ovn.parked(lb)) == (backends(servers[1]), backends(servers[0]))
    (holder,) = ovn.annexes(lb) or ovn.rows(lb)
    assert holder.uuid in ovn.nb.one("Logical_Router", name=router.nb_name).load_balancer
    assert cloud.sync("--dry-run").code == 0
    api.delete(lb)
    assert ovn.rows() == []


def test_an_idle_backup_is_probed(cloud, api, ovn, octavia, agent, front, servers):
    lb = api.create_lb(front, service(servers[0], member(servers[1], backup=True), monitor={}))

    ovn.set_health("offline", servers[1])

    wait.becomes(lambda: statuses(octavia, lb), ["ONLINE", "ERROR"])
    assert (serving(ovn, lb), octavia.status(lb)) == (backends(servers[0]), "ACTIVE/DEGRADED")


@pytest.mark.parametrize("kind", [service, sticky])
def test_a_port_without_a_server_gets_no_traffic_until_it_answers(
    cloud, api, ovn, octavia, neutron, front, kind
):
    good, idle = neutron.server(front), neutron.server(front, status="DOWN")
    lb = api.create_lb(front, kind(good, idle, monitor={}))
    assert (statuses(octavia, lb), serving(ovn, lb)) == (["ONLINE", "ERROR"], backends(good))
    api.update(lb, name="changes nothing")
    assert (cloud.sync("--dry-run").code, ovn.parked(lb)) == (0, backends(idle))

    cloud.start_agent()
    ovn.set_health("online", idle)

    wait.becomes(lambda: statuses(octavia, lb), ["ONLINE", "ONLINE"])
    assert (serving(ovn, lb), ovn.parked(lb)) == (backends(good, idle), [])


def test_the_agent_finds_an_inherited_member_that_nobody_probes(
    cloud, api, ovn, octavia, front, servers
):
    lb = api.create_lb(front, service(*servers, monitor={}))
    cloud.neutron.update_port(servers[1].id, status="DOWN")

    cloud.start_agent()

    wait.becomes(lambda: statuses(octavia, lb), ["ONLINE", "ERROR"])
    assert serving(ovn, lb) == backends(servers[0])


def test_a_floating_ip_cannot_be_probed_and_costs_no_probe_port(
    cloud, api, octavia, neutron, front, back
):
    floating = neutron.server(back, device_owner="network:floatingip", status="N/A")
    lb = api.create_lb(front, service(floating, monitor={}))
    assert (statuses(octavia, lb), cloud.probe_ports()) == (["ERROR"], [])


def test_a_monitor_that_starts_offline_is_given_time_for_its_first_probe(
    api, ovn, octavia, agent, front, servers
):
    ovn.bind(*servers)
    with ovn.northd_paused():
        timing = {"delay": 1, "timeout": 1, "max_retries": 1}
        lb = api.create_lb(front, service(*servers, monitor=timing))
        options = {"interval": "1", "timeout": "1", "success_count": "1"}
        row = {"port": 8080, "protocol": "tcp", "status": "offline", "options": options}
        for each in servers:
            where = {"ip": each.address, "logical_port": each.id}
            ovn.sb.transact(ovsdb.insert("Service_Monitor", row | where))
        wait.stays(lambda: statuses(octavia, lb), ["ONLINE", "ONLINE"], 0.5)
        answer = ovsdb.update("Service_Monitor", {"status": "online"}, logical_port=servers[0].id)
        ovn.sb.transact(answer)

        wait.becomes(lambda: statuses(octavia, lb), ["ONLINE", "ERROR"])


def test_an_annex_that_another_provider_left_behind_is_removed(cloud, api, ovn, neutron, front):
    up, down = neutron.server(front), neutron.server(front, status="DOWN")
    lb = api.create_lb(front, sticky(up, down, monitor={}))
    assert ovn.annexes(lb)
    ovn.erase(lb)

    cloud.start_agent()

    wait.becomes(ovn.rows, [])


def test_a_pool_whose_members_are_all_disabled_is_in_error(api, octavia, front, servers):
    lb = api.create_lb(front, service(servers[0]))
    api.update(lb.members[0], admin_state_up=False)
    assert {octavia.status(x) for x in (lb, *lb.listeners, *lb.pools)} == {"ACTIVE/ERROR"}
    api.update(lb.members[0], admin_state_up=True)
    assert {octavia.status(x) for x in (lb, *lb.listeners, *lb.pools)} == {"ACTIVE/ONLINE"}
