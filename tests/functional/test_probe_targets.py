"""Pools whose probes go elsewhere than their traffic."""

import pytest
from octavia_lib.api.drivers import exceptions

from .harness import ovsdb, wait
from .harness.layout import at, backends
from .harness.octavia_models import member, persistence, service

FULL = {"features": "full"}


@pytest.fixture(autouse=True)
def full(cloud):
    cloud.configure(**FULL)


@pytest.mark.parametrize(
    ("protocol", "port", "ipv6", "pool"),
    [
        ("TCP", 9000, False, {}),
        ("TCP", 9000, True, {"session_persistence": persistence()}),
        ("UDP", None, False, {}),
        ("SCTP", 9000, True, {}),
    ],
)
def test_the_agent_acts_on_the_verdict(
    cloud, api, ovn, octavia, neutron, front, front6, agent, protocol, port, ipv6, pool
):
    subnet = front6 if ipv6 else front
    first, second = servers = neutron.servers(subnet, 2)
    members = [member(server, monitor_port=port) for server in servers]
    lb = api.create_lb(
        subnet, service(*members, protocol=protocol, monitor={"type": "TCP"}, **pool)
    )

    def settles(serving, *health):
        wait.becomes(lambda: octavia.health(lb, *lb.members), list(health))
        assert ",".join(ovn.vips(lb)[at(lb.vip_address)]) == ",".join(backends(*serving))
        assert [ovn.probes(server) for server in servers] == [{("tcp", port or 8080)}] * 2

    ovn.set_health("online", second, port=port or 8080)
    ovn.set_health("offline", first, port=port or 8080)
    settles([second], "DEGRADED", "ERROR", "ONLINE")
    api.update(lb.members[0], name="renamed")
    settles([second], "DEGRADED", "ERROR", "ONLINE")
    assert cloud.sync("--dry-run", **FULL).code == 0
    ovn.set_health("offline", second, port=port or 8080)
    settles([], "ERROR", "ERROR", "ERROR")
    ovn.set_health("online", *servers, port=port or 8080)
    settles(servers, "ONLINE", "ONLINE", "ONLINE")

    api.delete(lb)
    assert (ovn.rows(), cloud.provider_ports()) == ([], [])


def test_a_sync_restores_the_targets_whatever_the_options_say(cloud, api, ovn, neutron, front):
    first, second = neutron.servers(front, 2)
    dns = service(second, protocol="UDP", monitor={"type": "TCP"})
    lb = api.create_lb(front, service(first, monitor={}), dns)
    api.update(lb.members[0], monitor_port=9000)

    def probes():
        return [*ovn.probes(first), *ovn.probes(second)]

    wait.becomes(probes, [("tcp", 9000), ("tcp", 8080)])
    ovn.erase(lb)
    ovn.nb.transact(*(ovsdb.delete("Load_Balancer", _uuid=row.uuid) for row in ovn.annexes(lb)))
    wait.becomes(probes, [])
    assert cloud.sync().code == 0
    wait.becomes(probes, [("tcp", 9000), ("tcp", 8080)])


def test_a_monitor_address_must_be_on_the_members_port(cloud, api, ovn, neutron, front, front6):
    server, other = neutron.servers(front, 2)
    addresses = {server.address: front, "10.0.0.77": front, "fd00::77": front6}
    fixed_ips = [{"ip_address": ip, "subnet_id": x.id} for ip, x in addresses.items()]
    neutron.update_port(server.id, fixed_ips=fixed_ips)
    lb = api.create_lb(front, service(member(server, monitor_address="10.0.0.77"), monitor={}))

    def probed():
        return [row.ip for row in ovn.sb.find("Service_Monitor", logical_port=server.id)]

    wait.becomes(probed, ["10.0.0.77"])
    for address in other.address, "192.0.2.1", "fd00::77":
        wrong = member(server, monitor_address=address, protocol_port=1)
        for call in (
            lambda x=wrong: api.create_lb(front, service(x)),
            lambda x=wrong: api.set_members(lb.pools[0], [x]),
            lambda x=address: api.update(lb.members[0], monitor_address=x),
        ):
            with pytest.raises(exceptions.UnsupportedOptionError) as refusal:
                call()
            assert f"cannot probe {address}" in refusal.value.user_fault_string

    api.update(lb.members[0], monitor_address=None)
    wait.becomes(probed, [server.address])
    assert ovn.annexes(lb) == []


def test_a_member_without_a_port_gets_no_traffic(api, ovn, octavia, neutron, front):
    server = neutron.server(front)
    nobody = {"address": "10.0.0.99", "subnet_id": front.id}
    lb = api.create_lb(front, service(member(server, monitor_port=9000), nobody, monitor={}))
    assert octavia.health(*lb.members) == ["ONLINE", "ERROR"]
    assert ovn.vips(lb)[at(lb.vip_address)] == backends(server)


def test_the_call_that_moves_the_probes_parks_the_dead(cloud, api, ovn, octavia, front, agent):
    dead, alive = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(dead, alive, monitor={}))
    ovn.set_health("offline", dead)
    wait.becomes(lambda: octavia.health(lb), ["DEGRADED"])
    agent.stop()

    api.update(lb.members[1], monitor_port=9000)

    assert ovn.vips(lb)[at(lb.vip_address)] == backends(alive)


def test_an_sctp_member_returns_when_its_monitor_goes(cloud, api, ovn, octavia, front, agent):
    server = cloud.neutron.server(front)
    lb = api.create_lb(front, service(server, protocol="SCTP", monitor={"type": "TCP"}))
    ovn.set_health("offline", server)
    wait.becomes(lambda: octavia.health(lb), ["ERROR"])

    api.delete(lb.monitors[0])

    assert ovn.vips(lb)[at(lb.vip_address)] == backends(server)
    wait.becomes(lambda: octavia.health(lb), ["ONLINE"])
