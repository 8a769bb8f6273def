"""allowed_cidrs, with packets counted at the member."""

import contextlib

import pytest

from tests.e2e.matrix import LISTED, OPEN, Client, Matrix
from tests.e2e.world import reaches, shows
from tools.lib.client import Cloud, Flow, eventually, faults, ovsdb, specs
from tools.lib.client.arrivals import Door
from tools.lib.sandbox.settings import OVN_VERSION, PUBLIC_GATEWAYS
from tools.lib.sandbox.shell import output, sh

OUTSIDE = Client(None, list(PUBLIC_GATEWAYS.values()))
TABLES = ("Logical_Switch_Port", "Port_Group", "ACL", "Logical_Router_Policy")


def filter_rows():
    marked = (ovsdb.nb.rows(x, external_ids={"ovn-lb-provider:filter": "True"}) for x in TABLES)
    return {x["_uuid"] for rows in (*marked, ovsdb.nb.rows("Load_Balancer_Group")) for x in rows}


def open_doors(matrix, *names):
    """The cells that must be served before there is any list."""
    return [(x, Door("tcp", address, OPEN)) for x in names for address in matrix.addresses]


def test_only_listed_clients_get_in(cloud, world):
    with Matrix.built(cloud, world.front, world.web3) as matrix:
        matrix.clients = {"near": Client(world.near), "far": Client(world.far), "outside": OUTSIDE}
        outside = "outside", Door("tcp", matrix.addresses[-1], OPEN)
        baseline = matrix.baseline(*open_doors(matrix, "near", "far"), outside)

        matrix.admit(*(subnet.cidr for subnet in world.front.subnets))

        matrix.holds(baseline)
    matrix.lb.delete()
    assert not filter_rows()


@pytest.fixture
def boot():
    """Boots VMs that last for one test."""
    with contextlib.ExitStack() as stack:

        def boot(cloud, *arguments):
            vm = cloud.vm(*arguments)
            stack.callback(vm.unplug)
            return vm

        yield boot


def addresses_on(network, router):
    """The router's addresses on a network, IPv4 first."""
    ports = Cloud("admin").neutron.find("ports", network_id=network.id, device_id=router.id)
    found = (each["ip_address"] for port in ports for each in port["fixed_ips"])
    return sorted(found, key=lambda address: ":" in address)


def routes(network, hops):
    return dict(zip((network.v4.cidr, network.v6.cidr), hops, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("home", ["front", "back"])
def test_no_denied_packet_arrives_from_anywhere(admin, cloud, boot, home):
    base = {"front": 40, "back": 50}[home]
    front, back, beyond, late = (
        cloud.network(f"filter{n}", f"10.{base}.{n}.0/24", f"fd00:{base}:{n}::/64")
        for n in range(4)
    )
    router = cloud.router("filter", *front.subnets, *back.subnets, gateway=True)
    second = cloud.router("beyond", *beyond.subnets)
    for subnet in back.subnets:
        second.plug(subnet, as_gateway=False)
    router.set_routes(routes(beyond, addresses_on(back, second)))
    second.set_routes(dict(zip(("0.0.0.0/0", "::/0"), addresses_on(back, router), strict=True)))
    member = boot(cloud, "member", {"front": front, "back": back}[home])
    cloud.floating_ip(member.port_id)
    vms = {
        name: boot(cloud, name, network)
        for name, network in [("own", front), ("next", back), ("behind", beyond), ("late", late)]
    }
    vms |= {"member": member, "provider": boot(admin, "provider", cloud.public)}
    vms["floating"] = boot(cloud, "floating", back)
    cloud.floating_ip(vms["floating"].port_id)
    if OVN_VERSION != "23.03":  # whose Open vSwitch aborts on a stateless group, filter or not
        vms["stateless"] = boot(cloud, "stateless", back)
        group = cloud.neutron.create("security-groups", name="stateless", stateful=False)["id"]
        for ethertype in "IPv4", "IPv6":
            rule = {"security_group_id": group, "direction": "ingress", "ethertype": ethertype}
            cloud.neutron.create("security-group-rules", **rule)
        cloud.neutron.update(f"ports/{vms['stateless'].port_id}", security_groups=[group])

    def route_from_outside():
        for cidr, hop in routes(front, addresses_on(cloud.public, router)).items():
            sh("ip", "route", "replace", cidr, "via", hop)
        sh("ip", "neigh", "flush", "all")

    route_from_outside()

    with Matrix.built(cloud, front, member) as matrix:
        # Another project has the same subnet, with a server of its own at the VIP's address.
        neighbour = Cloud("neighbour")
        theirs = neighbour.network("filter", front.v4.cidr)
        their_router = neighbour.router("filter", theirs.v4, gateway=True)
        boot(neighbour, "twin", theirs, matrix.lb.vip)
        tenant = boot(neighbour, "tenant", theirs)
        snat = addresses_on(cloud.public, their_router)[0]
        matrix.clients = {name: Client(vm) for name, vm in vms.items()}
        matrix.clients |= {"outside": OUTSIDE, "tenant": Client(tenant, [snat])}
        baseline = matrix.baseline(
            *open_doors(matrix, "own", "next", "behind", "floating"),
            *(
                (x, Door("tcp", matrix.addresses[-1], OPEN))
                for x in ("outside", "provider", "tenant")
            ),
        )
        assert baseline["tenant", Door("tcp", matrix.lb.vip, LISTED)] == "twin"

        cidrs = [f"10.{base}.0.0/24", f"10.{base}.2.0/23", f"fd00:{base}::/48", f"{snat}/32"]
        matrix.admit(*cidrs)
        matrix.holds(baseline)
        reaches(member.address(), member, source=vms["next"], port=8080)

        # With a monitor, and through Neutron's own repair.
        matrix.lb.add_monitor(f"TCP{LISTED}", specs.monitor())
        shows(matrix.lb, {f"TCP{LISTED}/member": "ONLINE"})
        with faults.stopped(faults.AGENT):
            rows = filter_rows()
            repair = "--config-file=/etc/neutron/neutron.conf", "--ovn-neutron_sync_mode=repair"
            output("neutron-ovn-db-sync-util", *repair, "--sync_plugin=neutron_nb_sync")
            assert filter_rows() == rows
            matrix.holds(baseline)

            # The tenant adds a network, and replaces an interface, the gateway and the floating IP.
            for each in cloud.neutron.find("floatingips", router_id=router.id):
                cloud.neutron.update(f"floatingips/{each['id']}", port_id=None)
            router.set_routes({})
            router.set_gateway(None)
            router.set_gateway(cloud.public)
            route_from_outside()
            for subnet in back.subnets:
                router.unplug(subnet)
            for subnet in *back.subnets, *late.subnets:
                router.plug(subnet)
            router.set_routes(routes(beyond, addresses_on(back, second)))
            matrix.addresses.append(cloud.floating_ip(matrix.lb.vip_port_id).address)
            for vm in vms.values():
                sh(*vm.inside, "ip", "neigh", "flush", "all")
            for _ in range(3):
                matrix.look()
        del matrix.addresses[-2]
        eventually(
            lambda: matrix.look()["late", Door("tcp", matrix.addresses[-1], LISTED)], "member"
        )
        filtered = matrix.look()
        matrix.admit()
        baseline = matrix.baseline(*open_doors(matrix, "own", "next", "late"))
        matrix.cidrs = cidrs
        assert all(filtered[x] == baseline[x] for x in baseline if not matrix.is_denied(x))
        matrix.admit(*cidrs)

    for subnet in late.subnets:
        router.unplug(subnet)
    with faults.stopped(faults.AGENT):
        admin.neutron.delete(f"ports/{vms['late'].port_id}")
        cloud.neutron.delete(f"networks/{late.id}")
    matrix.lb.delete()
    assert not filter_rows()


@pytest.mark.slow
def test_a_client_that_leaves_the_list_loses_the_connections_that_a_router_balances(cloud, world):
    with Matrix.built(cloud, world.front, world.web3, ["TCP"]) as matrix:
        floating, listener = matrix.addresses[-1], f"TCP{LISTED}-listener"
        reaches(floating, world.web3)
        with Flow(floating, LISTED) as outside, Flow(floating, LISTED, source=world.near) as inside:
            assert outside.ask() == inside.ask() == "web3"
            matrix.lb.update(listener, allowed_cidrs=[world.front.v4.cidr, *PUBLIC_GATEWAYS])
            sh("ovn-nbctl", "--wait=hv", "sync")
            assert outside.ask() == inside.ask() == "web3"

            matrix.lb.update(listener, allowed_cidrs=[world.back.v4.cidr])

            eventually(outside.ask, "!TimeoutError")
            assert inside.ask() == "web3"


@pytest.mark.slow
def test_the_agent_closes_a_filter_that_would_leak(cloud, world):
    option = ("ovn-nbctl", "set", "NB_Global", ".")
    with Matrix.built(cloud, world.front, world.web3) as matrix:
        matrix.clients = {"near": Client(world.near), "outside": OUTSIDE}
        baseline = matrix.baseline(*open_doors(matrix, "near"))
        matrix.admit(world.front.v4.cidr)
        output(*option, "options:acl_ct_translation=true")
        try:
            shows(matrix.lb, {f"TCP{LISTED}-listener": "ERROR", f"TCP{OPEN}-listener": "ONLINE"})
            matrix.holds({x: each if x[1].port == OPEN else None for x, each in baseline.items()})
        finally:
            output(*option, "options:acl_ct_translation=false")
        shows(matrix.lb, {"lb": "ONLINE"})
        matrix.holds(baseline)
