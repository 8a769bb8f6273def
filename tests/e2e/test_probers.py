"""HTTP, HTTPS, TLS-HELLO and PING monitors, with a real prober and real packets."""

import contextlib
import os
import signal
import time

import pytest

from tests.e2e.probed import alive, flavor, prober_ports, service, webs
from tests.e2e.world import reaches, shows, status, unsupported
from tools.lib.client import ask, eventually, faults, ovsdb, specs, stays, who_answers
from tools.lib.client.waiting import until
from tools.lib.client.web import HTTP, HTTPS, Web
from tools.lib.sandbox import chassis, probers, services
from tools.lib.sandbox.shell import sh

__all__ = ["flavor", "webs"]


def test_clients_follow_the_primary_of_a_database(cloud, world, flavor, webs):
    def elect(primary):
        for web in webs:
            web.answer("200 GET /primary " if web.vm == primary else "503")

    elect(world.web1)
    db = service("db", *world.servers, url_path="/primary")
    lb = cloud.load_balancer(world.front.v4, db, flavor_id=flavor)
    floating = cloud.floating_ip(lb.vip_port_id).address
    for address, source in (lb.vip, world.near), (lb.vip, world.far), (floating, None):
        reaches(address, world.web1, source=source)
    shows(lb, {"db/web1": "ONLINE", "db/web2": "ERROR", "db/web3": "ERROR", "db": "DEGRADED"})
    assert "503 from /primary" in status("show", lb.id).stdout

    elect(world.web3)
    began = time.monotonic()
    while ask(floating, 80, count=8) != {"web3": 8} and time.monotonic() - began < 40:
        pass
    print(f"clients followed after {time.monotonic() - began:.1f} s")
    reaches(lb.vip, world.web3, source=world.near)

    elect(None)
    shows(lb, {"db/web3": "ERROR", "db": "ERROR"})
    reaches(floating)
    reaches(lb.vip, source=world.near)

    lb.delete()
    assert prober_ports(cloud, world.front) == prober_ports(cloud, world.back) == []


@contextlib.contextmanager
def ping_admitted(cloud):
    rules = [
        cloud.neutron.create(
            "security-group-rules",
            security_group_id=cloud.open_group,
            direction="ingress",
            ethertype=ethertype,
            protocol="icmp",
        )
        for ethertype in ("IPv4", "IPv6")
    ]
    try:
        yield
    finally:
        for rule in rules:
            cloud.neutron.delete(f"security-group-rules/{rule['id']}")


def ignore_ping(vm, on):
    for name in "ipv4/icmp_echo_ignore_all", "ipv6/icmp/echo_ignore_all":
        sh(*vm.inside, "sh", "-c", f"echo {int(on)} > /proc/sys/net/{name}")


@pytest.mark.parametrize("version", [4, pytest.param(6, marks=pytest.mark.slow)])
def test_each_type_takes_a_member_out_and_brings_it_back(cloud, world, flavor, webs, version):
    monitors = {
        "http": {},
        "udp": {"protocol": "UDP"},
        "https": {"type": "HTTPS", "at": HTTPS},
        "hello": {"type": "TLS-HELLO", "at": HTTPS},
        "ping": {"type": "PING", "at": None},
    }
    both = world.web1, world.web2
    listeners = [
        service(name, *both, version=version, port=80 + n, **fields)
        for n, (name, fields) in enumerate(monitors.items())
    ]
    lb = cloud.load_balancer(world.front.subnet(version), *listeners, flavor_id=flavor)

    def fail_exactly(*names):
        suffix = "-v6" * (version == 6)
        shows(lb, {f"{x}/web1{suffix}": "ERROR" if x in names else "ONLINE" for x in monitors})
        for n, (name, fields) in enumerate(monitors.items()):
            how = {"port": 80 + n, "protocol": fields.get("protocol", "TCP")}
            reaches(lb.vip, *both[name in names :], source=world.near, **how)

    with ping_admitted(cloud):
        fail_exactly()
        webs[0].answer("500")
        fail_exactly("http", "udp", "https")
        webs[0].stop()
        ignore_ping(world.web1, True)
        try:
            fail_exactly(*monitors)
        finally:
            ignore_ping(world.web1, False)
        webs[0].answer("200")
        webs[0].start()
        fail_exactly()


def test_the_request_and_the_codes_are_the_monitors(cloud, world, flavor, webs):
    one, other, _ = webs
    other.answer("200")
    one.answer("204 Host: db.example")
    web = service("web", one.vm, other.vm, expected_codes="200, 204")
    lb = cloud.load_balancer(world.front.v4, web, flavor_id=flavor)

    def has_health(health):
        shows(lb, {"web/web1": health, "web/web2": "ONLINE"})
        reaches(lb.vip, *(one.vm, other.vm)[health == "ERROR" :], source=world.near)

    has_health("ERROR")
    asked = {"http_version": 1.1, "domain_name": "db.example", "url_path": "/é?a=%20"}
    lb.update("web/monitor", http_method="HEAD", **asked)
    has_health("ONLINE")
    assert one.requests()[-1][1].startswith("HEAD /%C3%A9?a=%20 HTTP/1.1\r\nHost: db.example\r\n")
    lb.update("web/monitor", expected_codes="200-203")
    has_health("ERROR")
    lb.update("web/monitor", expected_codes="200-204")
    has_health("ONLINE")
    lb.update("web/monitor", domain_name=None)
    has_health("ERROR")


@pytest.mark.slow
def test_a_member_is_probed_at_its_monitor_address(cloud, world, flavor, webs):
    twin = cloud.vm("twin", world.front, "10.0.1.201", "10.0.1.202")
    with Web(twin) as web:
        web.answer("200 Host: 10.0.1.202:")
        listener = service("web", twin, world.web1, http_version=1.1)
        lb = cloud.load_balancer(world.front.v4, listener, flavor_id=flavor)
        for address, health in (None, "ERROR"), ("10.0.1.202", "ONLINE"), (None, "ERROR"):
            lb.update("web/twin", monitor_address=address)
            shows(lb, {"web/twin": health})
            reaches(lb.vip, *(twin, world.web1)[health == "ERROR" :], source=world.near)
    twin.unplug()


@pytest.mark.slow
def test_a_new_member_gets_no_client_until_it_passes(cloud, world, flavor, webs):
    lb = cloud.load_balancer(world.front.v4, service("db", world.web1), flavor_id=flavor)
    lb.update("db/monitor", max_retries_down=10)
    shows(lb, {"db/web1": "ONLINE"})
    webs[2].answer("503")

    lb.add_member("db", specs.member(world.web3, monitor_port=HTTP))

    assert lb.operating("db/web3") == {"db/web3": "OFFLINE"}
    stays(lambda: who_answers(lb.vip, 80, source=world.near), {"web1"}, 5)
    webs[2].answer("200")
    reaches(lb.vip, world.web1, world.web3, source=world.near)


@pytest.mark.slow
def test_show_names_the_security_group_that_keeps_the_prober_out(cloud, world, flavor):
    ping = service("ping", world.web1, world.web2, type="PING", at=None)
    lb = cloud.load_balancer(world.front.v4, ping, flavor_id=flavor)

    listed = until(lambda: status("list").stdout, lambda text: "no prober hears" in text)

    assert "security groups do not admit the probers" in listed
    assert "admit ICMP from its subnet" in status("show", lb.id).stdout
    assert lb.operating("ping/web1") == {"ping/web1": "NO_MONITOR"}
    reaches(lb.vip, world.web1, world.web2, source=world.near)


@pytest.mark.slow
def test_a_deleted_port_is_replaced_and_none_outlasts_the_monitor(cloud, world, flavor, webs):
    lb = cloud.load_balancer(world.front.v4, service("web", world.web1), flavor_id=flavor)
    shows(lb, {"web/web1": "ONLINE"})
    old = {port["id"] for port in prober_ports(cloud, world.front)}

    for id in old:
        cloud.neutron.delete(f"ports/{id}")
    webs[0].answer("503")

    shows(lb, {"web/web1": "ERROR"})
    eventually(lambda: len({x["id"] for x in prober_ports(cloud, world.front)} - old), len(old))
    lb.remove("web/monitor")
    reaches(lb.vip, world.web1, source=world.near)
    eventually(lambda: prober_ports(cloud, world.front), [])


@pytest.mark.slow
def test_without_a_prober_members_stay_and_everybody_is_told(cloud, world, flavor, webs):
    webs[1].answer("503")
    db = service("db", world.web1, world.web2)
    lb = cloud.load_balancer(world.front.v4, db, flavor_id=flavor)
    as_it_was = {"db/web1": "ONLINE", "db/web2": "ERROR"}
    shows(lb, as_it_was)

    with faults.crashed(probers.GROUP):
        eventually(alive, set())
        webs[0].answer("503")
        webs[1].answer("200")
        assert "no prober is alive" in status("check").stdout
        assert "no prober is alive" in status("list").stdout
        why = "OVN provider cannot carry out an HTTP, HTTPS, TLS-HELLO or PING monitor, because no "
        why += "octavia-ovn-prober is alive in this cloud. Ask the cloud's operator, or use a TCP "
        with unsupported(f"{why}monitor."):
            cloud.load_balancer(world.front.v4, db, flavor_id=flavor)
        assert lb.operating(*as_it_was) == as_it_was
        reaches(lb.vip, world.web1, source=world.near)

    reaches(lb.vip, world.web2, source=world.near)


@pytest.mark.slow
def test_a_prober_that_has_hung_does_not_come_back_with_its_old_verdicts(
    cloud, world, flavor, webs
):
    lb = cloud.load_balancer(world.front.v4, service("db", world.web1), flavor_id=flavor)
    lb.update("db/monitor", max_retries_down=10)
    shows(lb, {"db/web1": "ONLINE"})
    group = services.process_group(probers.service(probers.HOSTS[0]))

    os.killpg(group, signal.SIGSTOP)
    try:
        eventually(alive, set(probers.HOSTS[1:]))
        webs[0].answer("503")
    finally:
        os.killpg(group, signal.SIGCONT)

    eventually(alive, set(probers.HOSTS))
    (row,) = ovsdb.sb.rows("Chassis_Private", name=probers.HOSTS[0])
    assert "pass" not in row["external_ids"].get(f"ovn-lb-provider:verdicts:{lb.id_of('db')}", "")
    shows(lb, {"db/web1": "ERROR"})


@pytest.mark.slow
def test_probing_goes_on_after_open_vswitch_restarts(cloud, world, flavor, webs):
    lb = cloud.load_balancer(world.front.v4, service("web", world.web1), flavor_id=flavor)
    shows(lb, {"web/web1": "ONLINE"})

    for host in probers.HOSTS:
        faults.stop(chassis.service(host, "ovs-vswitchd"))
        faults.start(chassis.service(host, "ovs-vswitchd"))
    reaches(cloud.floating_ip(lb.vip_port_id).address, world.web1)
    webs[0].answer("503")

    shows(lb, {"web/web1": "ERROR"})


@pytest.mark.slow
def test_only_a_stopped_prober_can_be_retired(flavor):
    host = probers.HOSTS[0]

    def retire():
        return sh(*probers.command(host), "--retire", check=False, capture_output=True, text=True)

    def keys():
        (row,) = ovsdb.sb.rows("Chassis_Private", name=host)
        return [key for key in row["external_ids"] if key.startswith("ovn-lb-provider:")]

    refused = retire()
    assert (refused.returncode, refused.stderr) == (
        2,
        "octavia-ovn-prober: a prober is running on this host\n",
    )
    with faults.stopped(probers.service(host)):
        assert keys()
        assert retire().returncode == 0
        assert keys() == []
    eventually(keys, ["ovn-lb-provider:prober_host"])
