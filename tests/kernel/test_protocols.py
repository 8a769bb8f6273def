"""The host has no SCTP, so servers and clients are all in the emulated machine."""

import shlex
import subprocess
from types import SimpleNamespace

import pytest

from tests.e2e import probed
from tests.e2e.matrix import OPEN, Client, Matrix
from tests.e2e.world import reaches
from tools.lib.client import Cloud, ask, eventually, specs
from tools.lib.client.arrivals import Door
from tools.lib.client.waiting import until
from tools.lib.client.web import Web
from tools.lib.sandbox import chassis, kernel, probers, services, vms
from tools.lib.sandbox.chassis import KERNEL
from tools.lib.sandbox.settings import PUBLIC_GATEWAYS
from tools.lib.sandbox.shell import output, sh

PROTOCOLS = ("TCP", "UDP", "SCTP")


@pytest.fixture(scope="module")
def site() -> SimpleNamespace:
    kernel.start()
    cloud = Cloud()
    front = cloud.network("front", "10.0.1.0/24", "fd00:1::/64")
    back = cloud.network("back", "10.0.2.0/24", "fd00:2::/64")
    cloud.router("router", *front.subnets, *back.subnets, gateway=True)
    *servers, client = (
        cloud.vm(name, network, host=KERNEL)
        for name, network in [("web1", front), ("web2", back), ("client", back)]
    )
    members = [specs.member(each, version) for each in servers for version in (4, 6)]
    listeners = [specs.service(each, *members, protocol=each) for each in PROTOCOLS]
    sticky = {"session_persistence": {"type": "SOURCE_IP"}}
    listeners.append(specs.service("sticky", *members, port=81, **sticky))
    lb = cloud.load_balancer(front.v4, *listeners, also_on=front.v6)
    addresses = {"IPv4": lb.vip, "IPv6": lb.additional_vips[0]}
    addresses["floating"] = cloud.floating_ip(lb.vip_port_id).address
    return SimpleNamespace(
        cloud=cloud, front=front, lb=lb, servers=servers, client=client, addresses=addresses
    )


@pytest.mark.parametrize("address", ["IPv4", "IPv6", "floating"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_packets_are_balanced(site: SimpleNamespace, protocol: str, address: str) -> None:
    reaches(site.addresses[address], *site.servers, source=site.client, protocol=protocol)

    datapath = output(*chassis.on(KERNEL), "ovs-vsctl", "get", "Bridge", "br-int", "datapath_type")
    assert datapath == "system"


@pytest.mark.parametrize("address", ["IPv4", "IPv6"])
def test_a_persistent_client_s_first_connection_completes(site, address):
    reaches(site.addresses[address], *site.servers, source=site.client)  # so the flows are in

    (first,) = ask(site.addresses[address], 81, source=site.client, count=1)

    assert first in {each.name for each in site.servers}
    assert ask(site.addresses[address], 81, source=site.client, count=8) == {first: 8}


@pytest.mark.parametrize("protocol", ["TCP", "SCTP"])
def test_the_members_of_a_disabled_pool_finish_their_connections(site, protocol):
    """The emulated machine gets no standard input, so files there pace the client."""
    address, there = site.addresses["floating"], vms.inside(site.client.name)
    answers, go_on = f"/run/{protocol}.answers", f"/run/{protocol}.go"
    hold = shlex.join([*vms.GUEST, "hold", protocol.lower(), address, "80"])
    script = f"(echo; until [ -e {go_on} ]; do sleep 1; done; echo) | {hold} > {answers}"
    sh(*there, "touch", answers)
    with subprocess.Popen([*there, "sh", "-c", script]):
        try:
            name = until(lambda: output(*there, "cat", answers))
            site.lb.update(protocol, admin_state_up=False)
            reaches(address, source=site.client, protocol=protocol)
        finally:
            sh(*there, "touch", go_on)

    assert name in {each.name for each in site.servers}
    assert output(*there, "cat", answers).split() == [name, name]


def test_no_packet_passes_allowed_cidrs(site):
    near, member = site.servers
    with Matrix.built(site.cloud, site.front, member, PROTOCOLS) as matrix:
        matrix.clients = {"near": Client(near), "far": Client(site.client)}
        matrix.clients["outside"] = Client(None, list(PUBLIC_GATEWAYS.values()))
        doors = [Door(x.lower(), address, OPEN) for x in PROTOCOLS for address in matrix.addresses]
        baseline = matrix.baseline(*((name, door) for name in ("near", "far") for door in doors))

        matrix.admit(*(subnet.cidr for subnet in site.front.subnets))

        matrix.holds(baseline)


def test_a_prober_works_on_the_kernel_datapath(site):
    services.stop(probers.GROUP)
    services.start(probers.define_on(KERNEL))
    eventually(probed.alive, {KERNEL}, 300)
    flavor = Cloud("admin").flavor("probed", accept_http_monitors=True, accept_monitor_port=True)
    member = site.cloud.vm("probed", site.front, host="hv3")
    listeners = (
        probed.service(f"v{version}", member, version=version, port=80 + version, timeout=10)
        for version in (4, 6)
    )
    lb = site.cloud.load_balancer(
        site.front.v4, *listeners, also_on=site.front.v6, flavor_id=flavor
    )

    def has_health(health):
        expected = dict.fromkeys(["v4/probed", "v6/probed-v6"], health)
        eventually(lambda: lb.operating(*expected), expected, 120)

    with Web(member) as web:
        has_health("ONLINE")
        switch = chassis.service(KERNEL, "ovs-vswitchd")
        sh(*chassis.on(KERNEL), "ovs-appctl", "exit")
        until(lambda: not services.process_group(switch))
        services.start(switch)
        web.answer("503")
        has_health("ERROR")
        web.answer("200")
        has_health("ONLINE")
