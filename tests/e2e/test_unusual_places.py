"""Routers and members that OVN treats specially: ``show`` blames them only if traffic stops."""

import pytest

from tests.e2e.world import reaches, status
from tools.lib.client import ApiError, Vm, specs
from tools.lib.sandbox import vms
from tools.lib.sandbox.settings import CHASSIS
from tools.lib.sandbox.shell import sh

pytestmark = pytest.mark.slow


def test_a_router_with_two_gateway_ports_is_not_blamed(admin):
    front = admin.network("twin-front", "10.0.41.0/24", "fd00:41::/64")
    back = admin.network("twin-back", "10.0.42.0/24", "fd00:42::/64")
    router = admin.router("twin", *front.subnets, *back.subnets, gateway=True)
    second = {"external_gateways": [{"network_id": admin.public.id}]}
    admin.neutron.put(f"routers/{router.id}/add_external_gateways", {"router": second})
    assert len(admin.neutron.get(f"routers/{router.id}")["external_gateways"]) == 2
    server, client = admin.vms(twinweb=back, twinclient=front)
    try:
        web = specs.service("web", specs.member(server), specs.member(server, 6))
        lb = admin.load_balancer(front.v4, web, also_on=front.v6)
        floating = admin.floating_ip(lb.vip_port_id).address
        for vip in lb.vip, *lb.additional_vips:
            reaches(vip, server, source=client)

        shown = status("show", lb.id).stdout

        assert "no traffic" not in shown
        if "several gateway ports" not in shown:  # from OVN 25.03
            reaches(floating, server)
    finally:
        for vm in server, client:
            vm.unplug()


@pytest.mark.parametrize("version", [4, 6])
def test_a_bare_metal_member_serves_and_is_refused_a_monitor(admin, version):
    front = admin.network("metal-front", "10.0.43.0/24", "fd00:43::/64")
    router = admin.router("metal", *front.subnets, gateway=True)
    client = admin.vm("metalclient", front)
    port = admin.port("metal", admin.public, **{"binding:vnic_type": "baremetal"})
    server = Vm("metal", port["id"], admin.public, tuple(vms.plug(port["id"], host=CHASSIS)[1]))
    try:
        outer = admin.neutron.get(f"routers/{router.id}")["external_gateway_info"]
        hop = next(x["ip_address"] for x in outer["external_fixed_ips"] if ":" in x["ip_address"])
        sh("ip", "-n", server.name, "route", "add", front.v6.cidr, "via", hop)
        web = specs.service("web", specs.member(server, version))
        lb = admin.load_balancer(front.subnet(version), web)
        reaches(lb.vip, server, source=client)
        assert "no traffic" not in status("show", lb.id).stdout

        with pytest.raises(ApiError, match=r": 501 .*bare-metal port"):
            lb.add_monitor("web", specs.monitor())

        reaches(lb.vip, server, source=client)
    finally:
        for vm in server, client:
            vm.unplug()
