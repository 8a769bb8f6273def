"""A member that leaves may finish its connections, and then leaves no trace."""

import time

import pytest

from .harness import upgrades, wait
from .harness.layout import at, backends
from .harness.neutron import names
from .harness.octavia_models import persistence, service
from .harness.status import Status
from .harness.traffic import serving


@pytest.fixture
def servers(neutron, back, router):
    return neutron.servers(back, 2)


LEAVING = {
    "disabled": lambda api, lb, other: api.update(lb.members[0], admin_state_up=False),
    "deleted": lambda api, lb, other: api.delete(lb.members[0]),
    "dropped": lambda api, lb, other: api.set_members(lb.pools[0], [other]),
}


@pytest.mark.parametrize("way", LEAVING)
@pytest.mark.parametrize(
    "pool", [{}, {"protocol": "SCTP"}, {"session_persistence": persistence()}], ids=str
)
def test_it_stays_on_the_router_without_clients_or_probes(
    cloud, api, ovn, octavia, front, router, servers, way, pool
):
    leaving, staying = servers
    lb = api.create_lb(front, service(*servers, monitor={"type": "TCP"}, **pool))

    LEAVING[way](api, lb, staying)

    assert (serving(ovn, lb), ovn.draining(lb, router)) == (backends(staying), backends(leaving))
    assert octavia.status(lb.members[0]) == ("ACTIVE/OFFLINE" if way == "disabled" else "DELETED")
    wait.becomes(lambda: ovn.probes(leaving), set())


@pytest.mark.parametrize("way", ["moved", "unlinked", "pool disabled", "pool deleted"])
def test_a_listener_drains_the_pool_that_it_loses(api, ovn, front, router, servers, way):
    lb = api.create_lb(front, service(servers[0]), service(servers[1], ports=[]))
    (listener,), (blue, green) = lb.listeners, lb.pools

    if way == "pool disabled":
        api.update(blue, admin_state_up=False)
    elif way != "pool deleted":
        api.update(listener, default_pool_id=green.id if way == "moved" else None)
    api.delete(blue)

    assert ovn.draining(lb, router) == backends(servers[0])
    # OVN tracks a connection only while its key is there.
    assert ovn.row(lb).vips == {at(lb.vip_address): backends(servers[1])[0] * (way == "moved")}


@pytest.mark.parametrize("ender", ["agent", "restarted agent", "API worker"])
def test_no_trace_is_left_after_the_timeout(cloud, api, ovn, neutron, front, back, ender):
    options = {"drain_timeout": 2, "operation_timeout": 5}
    cloud.routing.router(front)
    own_router = cloud.routing.router(back)
    staying, leaving = neutron.server(front), neutron.server(back)
    cloud.configure(**options)
    lb = api.create_lb(front, service(staying))
    before = ovn.snapshot(lb)
    added = api.create_member(lb.pools[0], leaving)
    agent = cloud.start_agent(**options) if ender != "API worker" else None

    api.delete(added)

    assert ovn.draining(lb, own_router) == backends(leaving)
    assert names(own_router, back) <= ovn.attachments(lb)
    if agent:
        cloud.configure()
    if ender == "restarted agent":
        agent.kill()
        cloud.start_agent(**options)
    wait.becomes(lambda: (ovn.snapshot(lb), ovn.annexes(lb)), (before, []))


def test_it_is_no_difference_and_show_names_it(cloud, api, ovn, front, router, servers):
    ovn.bind(*servers)
    lb = api.create_lb(front, service(*servers))
    api.delete(lb.members[0])
    writes = ovn.writes()

    shown = Status(cloud, "show", lb.id)

    assert (shown.code, f"note: {backends(*servers)[0]} has left" in shown.out) == (0, True)
    assert (Status(cloud, "list").code, cloud.sync().code, ovn.writes()) == (0, 0, writes)


@pytest.mark.parametrize(
    "end",
    [
        lambda api, lb, server: api.create_member(lb.pools[0], server),
        lambda api, lb, server: api.update(lb.listeners[0], admin_state_up=False),
        lambda api, lb, server: api.delete(lb.listeners[0]),
        lambda api, lb, server: api.update(lb, admin_state_up=False),
        lambda api, lb, server: api.delete(lb),
    ],
    ids=["back again", "listener disabled", "listener deleted", "disabled", "deleted"],
)
def test_it_ends_when_nothing_is_left_to_finish(api, ovn, front, servers, end):
    lb = api.create_lb(front, service(*servers))
    api.delete(lb.members[0])
    end(api, lb, servers[0])
    assert ovn.annexes(lb) == []


def test_it_keeps_no_network(cloud, api, ovn, octavia, neutron, front, back, router, servers):
    lb = api.create_lb(front, service(neutron.server(front), servers[0], monitor={}))
    api.delete(lb.members[1])
    assert [port["network_id"] for port in cloud.probe_ports()] == [front.network_id]

    cloud.routing.unplug(router, back)
    neutron.delete_network(back)

    added = api.create_member(lb.pools[0], neutron.server(front))
    assert (octavia.status(added), cloud.sync("--dry-run").code) == ("ACTIVE/ONLINE", 0)


@pytest.mark.parametrize("limit", [{"max_pool_members_ipv4": 3}, {"max_backends": 6}], ids=str)
def test_past_a_limit_the_oldest_ends_early(cloud, api, ovn, neutron, front, router, limit):
    cloud.configure(**limit)
    first, second, third, fourth, fifth = neutron.servers(front, 5)
    lb = api.create_lb(front, service(first, second, third))
    api.delete(lb.members[0])
    time.sleep(1)  # drains are timed in whole seconds
    api.delete(lb.members[1])
    assert ovn.draining(lb, router) == backends(first, second)

    api.create_member(lb.pools[0], fourth)
    assert ovn.draining(lb, router) == backends(second)

    api.create_member(lb.pools[0], fifth)
    assert (ovn.annexes(lb), serving(ovn, lb)) == ([], backends(third, fourth, fifth))


def _is_distributed(ovn, floating_ip):
    return bool(getattr(ovn.nat(floating_ip), "external_mac", None))


def test_its_own_floating_ip_stays_centralised_meanwhile(
    cloud, api, ovn, agent, front, router, servers
):
    cloud.routing.distributed = True
    own = cloud.routing.associate(router, servers[0].id)
    lb = api.create_lb(front, service(*servers))
    cloud.expose(lb, router)

    api.delete(lb.members[0])

    wait.stays(lambda: _is_distributed(ovn, own), False, 0.5)
    agent.kill()
    cloud.start_agent(drain_timeout=1, operation_timeout=5)
    wait.becomes(lambda: (_is_distributed(ovn, own), ovn.annexes(lb)), (True, []))


@pytest.mark.own_ovn
def test_a_new_server_at_its_address_keeps_a_distributed_floating_ip(
    cloud, api, ovn, neutron, front, back, router, servers
):
    upgrades.online(ovn.nb, lambda _tables: None, version="7.11.0")
    cloud.routing.distributed = True
    agent = cloud.start_agent()
    wait.until(lambda: "now holds" in agent.log())
    lb = api.create_lb(front, service(*servers))
    api.delete(lb.members[0])
    assert ovn.draining(lb, router) == backends(servers[0])

    neutron.delete_port(servers[0].id)
    own = cloud.routing.associate(router, neutron.server(back, servers[0].address).id)

    wait.becomes(lambda: ovn.annexes(lb), [])
    assert _is_distributed(ovn, own)


def test_going_back_ends_it_and_says_so(cloud, api, ovn, front, servers):
    lb = api.create_lb(front, service(*servers))
    api.delete(lb.members[0])

    assert "wait for drain_timeout" in cloud.sync("--for-reference", "--dry-run").out
    assert (cloud.sync("--for-reference").code, ovn.annexes(lb)) == (0, [])

    api.delete(lb.members[1])
    assert (ovn.row(lb).vips, ovn.annexes(lb)) == ({}, [])


def test_a_persistent_member_that_stops_listening_keeps_its_connections(
    api, ovn, agent, front, router, servers
):
    lb = api.create_lb(front, service(*servers, monitor={}, session_persistence=persistence()))
    ovn.set_health("offline", servers[0])
    (holder,) = wait.until(lambda: ovn.annexes(lb))
    assert holder.uuid in ovn.nb.one("Logical_Router", name=router.nb_name).load_balancer
