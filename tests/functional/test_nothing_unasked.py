"""Taking over, recovery, the audit and a sync destroy nothing, and put back nothing, unasked."""

import pytest

from .harness import upgrades, wait
from .harness.layout import at
from .harness.octavia_models import service

LONG_AGO = "2020-01-01T00:00:00"
OBJECTS = {
    "load balancer": lambda lb: lb,
    "listener": lambda lb: lb.listeners[0],
    "pool": lambda lb: lb.pools[0],
    "member": lambda lb: lb.members[0],
    "monitor": lambda lb: lb.monitors[0],
}


def backends(ovn, lb):
    return ovn.vips(lb).get(at(lb.vip_address, 80), [])


def test_members_on_ports_that_are_never_bound_stay_until_another_is_up(
    cloud, api, ovn, octavia, neutron, front
):
    outside = neutron.servers(front, 2)
    lb = api.create_lb(front, service(*outside, monitor={}))
    for each in outside:  # as ovn-octavia-provider leaves them: served, and never probed
        neutron.update_port(each.id, status="DOWN")
    everybody = [at(each.address, 8080) for each in outside]

    cloud.start_agent()
    wait.becomes(lambda: octavia.health(*lb.members), ["ERROR", "ERROR"])
    assert (backends(ovn, lb), cloud.sync("--dry-run").code) == (everybody, 0)

    inside = neutron.server(front)
    member = api.create_member(lb.pools[0], inside)
    wait.becomes(lambda: backends(ovn, lb), [at(inside.address, 8080)])
    ovn.set_health("offline", inside)
    wait.until(lambda: set(backends(ovn, lb)) >= set(everybody))
    api.delete(member)
    assert backends(ovn, lb) == everybody


@pytest.mark.parametrize("kind", OBJECTS)
@pytest.mark.slow
def test_a_deletion_from_long_ago_is_left_to_its_owner(
    cloud, api, ovn, octavia, neutron, front, kind
):
    servers = neutron.servers(front, 2)
    lb = api.create_lb(front, service(*servers, monitor={}))
    thing, ports = OBJECTS[kind](lb), cloud.provider_ports()
    cloud.dying_api.delete(thing)
    octavia.backdate(lb, LONG_AGO)
    ovn.set_health("offline", servers[1])  # its report must not make the deletion look recent
    before = ovn.vips(lb), ovn.checked(lb)

    cloud.start_agent(operation_timeout=2)

    wait.until(lambda: not any("PENDING" in each for each in octavia.provisioning(lb)))
    assert octavia.get(thing) and octavia.get(thing).provisioning_status == "ERROR"
    assert ((ovn.vips(lb), ovn.checked(lb)), cloud.provider_ports()) == (before, ports)
    wait.becomes(lambda: octavia.health(lb), ["DEGRADED"])
    api.delete(thing)
    assert octavia.status(thing) == "DELETED"


@pytest.mark.parametrize("old", [False, True], ids=["recent", "old, and its rows are gone"])
def test_any_other_deletion_is_finished(cloud, api, ovn, octavia, neutron, front, old):
    lb = api.create_lb(front, service(neutron.server(front), monitor={}))
    cloud.dying_api.delete(lb)
    if old:
        octavia.backdate(lb, LONG_AGO)
        ovn.erase(lb)

    cloud.start_agent(operation_timeout=2)

    wait.becomes(lambda: octavia.status(lb), "DELETED")
    assert (ovn.rows(lb), cloud.provider_ports()) == ([], [])


@pytest.mark.parametrize("created", [True, False], ids=["that served", "whose creation failed"])
def test_a_sync_puts_back_no_load_balancer_whose_deletion_failed(
    cloud, api, ovn, octavia, neutron, front, created
):
    lb = api.create_lb(front, service(neutron.server(front)))
    if not created:
        octavia.fail(lb, *lb.listeners, *lb.pools, *lb.members)
        ovn.erase(lb)
    with cloud.neutron_api.fault("fail", "DELETE", status=403):
        api.delete(lb)
    assert (octavia.get(lb).provisioning_status, ovn.rows(lb)) == ("ERROR", [])

    run = cloud.sync()

    assert (octavia.get(lb).provisioning_status, ovn.rows(lb)) == ("ERROR", [])
    assert "perhaps from a deletion" in run.out


@pytest.mark.parametrize("failed", ["load balancer", "pool", "member"])
def test_nor_a_member_that_a_failed_deletion_removed(
    cloud, api, ovn, octavia, neutron, front, failed
):
    lb = api.create_lb(front, service(*neutron.servers(front, 2)))
    removed, kept = lb.members
    entry = f"member_{kept.id}_{kept.address}:8080_{front.id}"
    ovn.edit(lb, put={f"pool_{lb.pools[0].id}": entry})
    ovn.assign(lb, vips={at(lb.vip_address, 80): at(kept.address, 8080)})
    octavia.fail(OBJECTS[failed](lb))

    run = cloud.sync()

    assert backends(ovn, lb) == [at(kept.address, 8080)]
    assert octavia.get(OBJECTS[failed](lb)).provisioning_status == "ERROR"
    assert f"member {removed.id}" in run.out

    assert cloud.sync("--restore-failed").code == 2
    assert cloud.sync("--restore-failed", "--loadbalancer", lb.id).code == 0
    assert (len(backends(ovn, lb)), octavia.provisioning(lb)) == (2, {"ACTIVE"})


def test_an_audit_that_reports_names_only_what_one_that_repairs_changes(
    cloud, api, ovn, octavia, neutron, front
):
    failed, broken = (api.create_lb(front, service(neutron.server(front))) for _ in range(2))
    octavia.fail(*failed.members)
    ovn.assign(broken, vips={})

    agent = cloud.start_agent(audit_interval=1)

    wait.until(lambda: "Audited 2" in agent.log())
    assert "is ERROR in Octavia" not in agent.log()


@pytest.fixture
def announced(neutron, routing, router, back):
    """A server with a distributed floating IP, which ovn-bgp-agent finds by ``logical_port``."""
    routing.distributed = True
    server = neutron.server(back)
    return server, routing.associate(router, server.id)


@pytest.mark.own_ovn
def test_taking_over_withdraws_no_floating_ip(cloud, api, ovn, routing, front, announced):
    server, fip = announced
    upgrades.online(ovn.nb, lambda _tables: None, version="7.1.0")
    row = ovn.nat(fip)
    lb = api.create_lb(front, service(server))
    routing.distribute(fip)  # as ovn-octavia-provider leaves it

    agent = cloud.start_agent(audit="repair", audit_interval=1)
    cloud.configure()
    api.update(lb, name="renamed")
    wait.until(lambda: "Audited 1" in agent.log())

    assert (ovn.nat(fip).logical_port, ovn.nat(fip).external_mac) == (server.id, row.external_mac)
    cloud.sync()
    assert ovn.nat(fip).logical_port is None


@pytest.mark.own_ovn
@pytest.mark.parametrize(
    ("schema", "centralised"), [("7.0.4", False), ("7.1.0", True)], ids=["OVN 23.06", "OVN 23.09"]
)
def test_a_joining_members_floating_ip_is_centralised_only_where_ovn_needs_that(
    api, ovn, front, announced, schema, centralised
):
    upgrades.online(ovn.nb, lambda _tables: None, version=schema)
    server, fip = announced
    api.create_lb(front, service(server))
    assert (ovn.nat(fip).logical_port is None) == centralised
