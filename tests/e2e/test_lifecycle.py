"""Whole load balancers coming and going, and the Neutron ports that they hold."""

import uuid

import pytest

from tests.e2e.world import World, backend, probe_ports, probed, reaches, shows, unsupported
from tools.lib.client import ApiError, Cloud, Network, eventually, faults, ovsdb, specs
from tools.lib.sandbox.settings import RELEASE

# An older Octavia gives a provider no way to answer 409.
CONFLICT = "500 Provider 'ovn' reports error: " if RELEASE <= "2025.1" else "409 "


def test_one_call_creates_everything_and_a_cascade_removes_it(cloud: Cloud, world: World) -> None:
    def traces() -> tuple[object, ...]:
        checks = {row["_uuid"] for row in ovsdb.nb.rows("Load_Balancer_Health_Check")}
        return checks, cloud.ports(world.front), cloud.ports(world.back)

    before = traces()
    members = specs.member(world.web1, subnet_id=None), specs.member(world.web3)
    lb = cloud.load_balancer(
        world.front.v4,
        specs.service("tcp", *members, monitored=True),
        specs.service("udp", *members, protocol="UDP", monitored=True),
        also_on=world.front.v6,
    )

    children = [f"{pool}{part}" for pool in ("tcp", "udp") for part in ("", "-listener")]
    children += [
        f"{pool}/{part}" for pool in ("tcp", "udp") for part in ("web1", "web3", "monitor")
    ]
    shows(lb, dict.fromkeys(["lb", *children], "ONLINE"))
    entry = f"member_{lb.id_of('tcp/web1')}_{backend(world.web1)}_{world.front.v4.id}"
    assert entry in ovsdb.rows(lb.id)[0]["external_ids"][f"pool_{lb.id_of('tcp')}"].split(",")
    probed(world.web1, world.web3)
    for protocol in "TCP", "UDP":
        reaches(lb.vip, world.web1, world.web3, source=world.near, protocol=protocol)
    assert traces() != before

    lb.delete()
    assert ovsdb.rows(lb.id) == []
    assert traces() == before


def test_a_cascade_gives_back_the_quota_of_every_child(admin: Cloud, world: World) -> None:
    project = uuid.uuid4().hex  # one that has used nothing; Octavia does not look it up
    limits = dict.fromkeys(["loadbalancer", "listener", "pool", "member", "healthmonitor"], 1)
    admin.octavia.update(f"quotas/{project}", **limits)
    # No port has this address. The world's servers are another project's, and may not be probed.
    nobody = specs.member(world.web1) | {"address": "192.0.2.7"}
    web = specs.service("web", nobody, monitored=True)

    admin.load_balancer(world.front.v4, web, project_id=project).delete()
    admin.load_balancer(world.front.v4, web, project_id=project)

    with pytest.raises(ApiError, match="403 Quota has been met"):
        admin.load_balancer(world.front.v4, project_id=project)


def test_what_was_removed_by_hand_can_still_be_deleted(cloud: Cloud, world: World) -> None:
    web = specs.service("web", specs.member(world.web1), specs.member(world.web2))
    lb = cloud.load_balancer(world.front.v4, web)
    key = f"pool_{lb.id_of('web')}"
    entries = ovsdb.rows(lb.id)[0]["external_ids"][key].split(",")
    (kept,) = [entry for entry in entries if lb.id_of("web/web1") not in entry]
    changes = [
        ["external_ids", "delete", ["set", [key]]],
        ["external_ids", "insert", ["map", [[key, kept]]]],
    ]
    where = [["name", "==", lb.id]]
    ovsdb.nb.transact(
        {"op": "mutate", "table": "Load_Balancer", "where": where, "mutations": changes}
    )

    lb.remove("web/web1")
    reaches(lb.vip, world.web2, source=world.near)

    ovsdb.erase(lb.id)
    lb.remove("web/web2")

    ovsdb.erase(lb.id)
    cloud.neutron.delete(f"ports/{lb.vip_port_id}")
    lb.delete()
    assert ovsdb.rows(lb.id) == []


@pytest.mark.slow
def test_a_users_own_vip_port_is_used_and_left_as_it_was(cloud: Cloud, world: World) -> None:
    port = cloud.port("mine", world.front, fixed_ips=[{"subnet_id": world.front.v4.id}])

    def ports() -> tuple[object, ...]:
        now = cloud.neutron.get(f"ports/{port['id']}")
        return now["name"], now["device_owner"], now["device_id"], cloud.ports(world.front)

    before = ports()
    with unsupported("OVN provider does not support HTTP protocol"):
        cloud.load_balancer(world.front.v4, specs.listener("x", 80, "HTTP"), vip_port_id=port["id"])
    assert ports() == before

    web = specs.service("web", specs.member(world.web1))
    lb = cloud.load_balancer(world.front.v4, web, vip_port_id=port["id"])
    assert (lb.vip, lb.vip_port_id) == (port["fixed_ips"][0]["ip_address"], port["id"])
    faults.stop(faults.AGENT)
    faults.start(faults.AGENT)
    reaches(cloud.floating_ip(port["id"]).address, world.web1)  # so the new agent is at work
    assert ports() == before

    lb.delete()
    assert ports() == before


def test_a_vip_address_in_use_is_a_conflict(cloud: Cloud, world: World) -> None:
    before = cloud.ports(world.front)
    with pytest.raises(ApiError, match=f"{CONFLICT}.*IP address .* already allocated"):
        cloud.load_balancer(world.front.v4, vip_address=world.web1.address())
    assert cloud.ports(world.front) == before


def test_a_full_subnet_is_a_conflict(cloud: Cloud) -> None:
    network = cloud.network("tiny", "10.0.9.0/30")
    cloud.port("last", network, "10.0.9.2")
    before = cloud.ports(network)
    with pytest.raises(ApiError, match=f"{CONFLICT}.*No more IP addresses"):
        cloud.load_balancer(network.v4)
    assert cloud.ports(network) == before


@pytest.mark.slow
def test_a_probe_port_goes_with_its_subnets_last_monitored_member(cloud: Cloud) -> None:
    one, two = cloud.network("one", "10.0.7.0/24"), cloud.network("two", "10.0.8.0/24")
    ports = [cloud.port("a", one, "10.0.7.10"), cloud.port("b", two, "10.0.8.10")]
    a = {"name": "a", "address": "10.0.7.10", "protocol_port": 80, "subnet_id": one.v4.id}
    b = {"name": "b", "address": "10.0.8.10", "protocol_port": 80, "subnet_id": two.v4.id}

    def has_probe_ports(*networks: Network) -> None:
        expected = [f"ovn-lb-hm-{network.v4.id}" for network in networks]
        eventually(lambda: probe_ports(cloud, one) + probe_ports(cloud, two), expected)

    lb = cloud.load_balancer(one.v4, specs.service("web", a, b, monitored=True))
    has_probe_ports(one, two)
    lb.remove("web/b")
    has_probe_ports(one)
    lb.remove("web/monitor")
    has_probe_ports()
    lb.add_monitor("web", specs.monitor())
    lb.add_member("web", b)
    has_probe_ports(one, two)
    lb.remove("web")
    has_probe_ports()

    lb.delete()
    for port in ports:
        cloud.neutron.delete(f"ports/{port['id']}")
    for network in one, two:
        assert cloud.neutron.find("ports", fixed_ips=f"subnet_id={network.v4.id}") == []
        cloud.neutron.delete(f"networks/{network.id}")
