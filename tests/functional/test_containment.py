"""A failure, or a delay, stays with its object."""

import contextlib
import threading
from types import SimpleNamespace

import pytest

from .harness import wait
from .harness.calls import CALLS, scene
from .harness.layout import at, backends
from .harness.nb_proxy import nb_proxy
from .harness.neutron import PROJECT
from .harness.octavia_models import service
from .harness.traffic import serving

DEADLINE = 2


def provisioning(octavia, *things):
    return [status.partition("/")[0] for status in octavia.statuses(*things)]


def parents(lb):
    return lb, *lb.listeners, *lb.pools


def use_up_the_quota(neutron):
    neutron.port_quota[PROJECT] = sum(p["project_id"] == PROJECT for p in neutron.named(""))


@pytest.fixture
def cramped(neutron):
    """A server that has the last address of its subnet."""
    return neutron.server(neutron.network("10.3.0.0/30"))


@pytest.mark.parametrize("shortage", ["addresses", "quota"])
@pytest.mark.parametrize("way", ["batch", "one by one"])
def test_only_the_member_without_a_probe_port_fails(
    cloud, api, ovn, octavia, neutron, front, back, cramped, way, shortage
):
    web1, web2 = neutron.servers(front, 2)
    web3 = cramped if shortage == "addresses" else neutron.server(back)
    lb = api.create_lb(front, service(web1, monitor={}))
    if shortage == "quota":
        use_up_the_quota(neutron)

    if way == "batch":
        bad, good = api.set_members(lb.pools[0], [web3, web2])
    else:
        bad, good = (api.create_member(lb.pools[0], each) for each in (web3, web2))
        api.delete(lb.members[0])

    assert provisioning(octavia, *lb.members, good, bad) == ["DELETED", "ACTIVE", "ERROR"]
    assert provisioning(octavia, *parents(lb), *lb.monitors) == ["ACTIVE"] * 4
    assert serving(ovn, lb) == backends(web2)

    # Room alone does not put into service what its user sees as failed.
    neutron.port_quota.clear()
    api.update(lb.pools[0], name="renamed")
    assert (provisioning(octavia, bad), serving(ovn, lb)) == (["ERROR"], backends(web2))
    api.delete(bad)
    assert octavia.provisioning(lb) == {"ACTIVE"}


def test_a_single_call_create_fails_only_that_member(api, ovn, octavia, neutron, front, cramped):
    web = neutron.server(front)

    lb = api.create_lb(front, service(cramped, web, monitor={}))

    assert provisioning(octavia, *lb.members) == ["ERROR", "ACTIVE"]
    assert provisioning(octavia, *parents(lb), *lb.monitors) == ["ACTIVE"] * 4
    assert serving(ovn, lb) == backends(web)


def test_a_new_monitor_probes_the_members_that_it_can(cloud, api, ovn, octavia, neutron, front):
    narrow = neutron.network("10.3.0.0/29")
    web, (unlucky, neighbour, *_) = neutron.server(front), neutron.servers(narrow, 5)
    lb = api.create_lb(front, service(web, unlucky))

    api.create_monitor(lb.pools[0])

    assert octavia.provisioning(lb) == {"ACTIVE"}
    assert octavia.health(lb.members[1]) == ["ERROR"]
    assert serving(ovn, lb) == backends(web)

    cloud.start_agent(operation_timeout=DEADLINE)
    neutron.delete_port(neighbour.id)
    ovn.set_health("online", web, unlucky)
    wait.becomes(lambda: octavia.health(*lb.members), ["ONLINE"] * 2)


@pytest.mark.parametrize(
    "call", ["rename", "delete a listener", "add a listener", "add a member", "update the monitor"]
)
def test_a_late_port_that_takes_the_last_of_the_quota_fails_no_other_call(
    cloud, api, ovn, octavia, neutron, front, back, call
):
    web, spare = neutron.servers(front, 2)
    absent = SimpleNamespace(address=str(back.block[77]), subnet_id=back.id)
    lb = api.create_lb(front, service(web, absent, monitor={}), service(web, ports=[81]))
    late = neutron.server(back, absent.address)
    use_up_the_quota(neutron)
    with_room = [web, late, *([spare] if call == "add a member" else [])]

    {
        "rename": lambda: api.update(lb, name="renamed"),
        "delete a listener": lambda: api.delete(lb.listeners[1]),
        "add a listener": lambda: api.create_listener(lb, lb.pools[0], protocol_port=82),
        "add a member": lambda: api.create_member(lb.pools[0], spare),
        "update the monitor": lambda: api.update(lb.monitors[0], delay=9),
    }[call]()

    assert octavia.provisioning(lb) == {"ACTIVE"}
    assert octavia.health(lb.members[1]) == ["ERROR"]
    assert serving(ovn, lb) == sorted(backends(*(each for each in with_room if each is not late)))

    # Nothing in OVN announces a larger quota.
    refusals = cloud.neutron_api.count("POST")
    cloud.start_agent(operation_timeout=DEADLINE)
    wait.until(lambda: cloud.neutron_api.count("POST") > refusals)
    neutron.port_quota.clear()
    ovn.set_health("online", *with_room)
    wait.becomes(lambda: octavia.status(lb.members[1]), "ACTIVE/ONLINE")
    assert serving(ovn, lb) == sorted(backends(*with_room))


def fail(cloud, created):
    """End a create that never reached OVN as a provider does: only its own object is in ERROR."""
    for id, record in cloud.octavia.view().items():
        if record["provisioning_status"].startswith("PENDING"):
            cloud.octavia.write(id, provisioning_status="ERROR" if id == created.id else "ACTIVE")
    return created


@pytest.mark.parametrize("call", ["create member", "update member", "update monitor", "batch"])
def test_a_call_on_its_pool_does_not_open_a_failed_listener(cloud, api, ovn, octavia, call):
    made = scene(cloud)
    listener = fail(cloud, CALLS["create listener"](cloud.dying_api, made))

    CALLS[call](api, made)

    assert provisioning(octavia, listener, *parents(made.lb)) == ["ERROR", *["ACTIVE"] * 5]
    assert set(ovn.vips(made.lb, "tcp")) == {at(made.lb.vip_address)}


@pytest.mark.parametrize("rebuilder", ["call", "recovery"])
@pytest.mark.parametrize("kind", ["listener", "pool", "member", "monitor"])
def test_a_failed_create_stays_out_when_the_rows_are_rebuilt(
    cloud, api, ovn, octavia, kind, rebuilder
):
    made = scene(cloud)
    lb = made.lb
    other = api.create_pool(lb)
    vips = ovn.vips(lb, "tcp")
    failed = fail(cloud, CALLS[f"create {kind}"](cloud.dying_api, made))
    ovn.erase(lb)

    if rebuilder == "call":
        added = api.create_member(other, made.near)
    else:
        added = cloud.dying_api.create_member(other, made.near)
        cloud.start_agent(operation_timeout=1)
        api.settle(lb.id)

    assert provisioning(octavia, failed, added, lb) == ["ERROR", "ACTIVE", "ACTIVE"]
    assert ovn.vips(lb, "tcp") == vips
    assert failed.id not in repr(ovn.snapshot(lb))


@pytest.mark.parametrize("status", [503, 403])
def test_neutron_failing_after_the_write_fails_no_member(
    cloud, api, ovn, octavia, front, back, status
):
    first, second = cloud.neutron.server(front), cloud.neutron.server(back)
    lb = api.create_lb(front, service(first, monitor={}))

    with nb_proxy(cloud) as proxy, contextlib.ExitStack() as outage:
        cloud.configure(ovn_nb_connection=proxy.remote, operation_timeout=DEADLINE)
        proxy.before_write = lambda: outage.enter_context(
            cloud.neutron_api.fault("fail", status=status)
        )
        api.create_member(lb.pools[0], second)

    assert octavia.provisioning(lb) == {"ACTIVE"}
    assert serving(ovn, lb) == backends(first, second)


@pytest.mark.slow
def test_a_probe_port_that_neutron_makes_too_late_is_deleted(cloud, api, octavia, front, back):
    lb = api.create_lb(front, service(cloud.neutron.server(front), monitor={}))
    before = cloud.provider_ports()
    cloud.configure(operation_timeout=1, request_timeout=1)

    with cloud.neutron_api.fault("hang", "POST"):
        member = api.create_member(lb.pools[0], cloud.neutron.server(back))
        requests = cloud.neutron_api.count("GET")
        wait.until(lambda: cloud.neutron_api.count("GET") > requests)  # the first sweep
    wait.until(lambda: cloud.provider_ports() != before)

    assert provisioning(octavia, member) == ["ERROR"]
    wait.becomes(cloud.provider_ports, before)


@pytest.mark.parametrize("trouble", ["no rights", "a passing outage"])
def test_a_rebuild_does_not_depend_on_the_rest_api(cloud, api, ovn, octavia, front, trouble):
    web = cloud.neutron.server(front)
    lb = api.create_lb(front, service(web))
    ovn.erase(lb)
    cloud.configure()

    how = {"status": 403} if trouble == "no rights" else {"times": 2}
    with cloud.octavia_rest.fault("fail", **how):
        api.update(lb, name="renamed")

    assert (octavia.provisioning(lb), serving(ovn, lb)) == ({"ACTIVE"}, backends(web))


def test_an_outage_of_the_rest_api_revives_no_failed_member(cloud, api, ovn, octavia, front):
    web, failed = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(web, failed))
    octavia.fail(lb.members[1])
    ovn.erase(lb)
    cloud.configure()

    with cloud.octavia_rest.fault("fail", times=1):
        api.update(lb, name="renamed")

    assert serving(ovn, lb) == backends(web)


def test_a_sync_that_cannot_give_back_a_port_fails(cloud, api, octavia, front):
    lb = api.create_lb(front, service(cloud.neutron.server(front), monitor={}))
    octavia.write(lb.monitors[0].id, admin_state_up=False)

    with cloud.neutron_api.fault("fail", "DELETE", status=403):
        assert cloud.sync().code == 1


@contextlib.contextmanager
def only_the_agent_can_finish(cloud, method, status=503):
    cloud.start_agent(operation_timeout=DEADLINE)
    wait.until(lambda: cloud.octavia_rest.count(path="/loadbalancers$") > 3)  # past its first look
    cloud.configure(operation_timeout=DEADLINE)
    with cloud.neutron_api.fault("fail", method, status=status) as outage:
        yield
        wait.until(lambda: outage.hits)
        cloud.configure()


@pytest.mark.parametrize(
    ("call", "status"),
    [
        ("delete member", 503),
        ("delete member", 403),
        ("batch", 503),
        ("delete monitor", 503),
        ("delete pool", 503),
    ],
)
def test_the_agent_deletes_a_probe_port_that_a_call_could_not(cloud, api, octavia, call, status):
    made = scene(cloud)
    port = f"ovn-lb-hm-{made.lb.members[1].subnet_id}"

    with only_the_agent_can_finish(cloud, "DELETE", status):
        CALLS[call](api, made)
        assert octavia.provisioning(made.lb) == {"ACTIVE"}
        assert port in cloud.provider_ports()

    wait.until(lambda: port not in cloud.provider_ports())


@pytest.mark.parametrize("monitor", [None, {}], ids=["VIP ports", "and a probe port"])
def test_no_port_outlives_a_load_balancer(cloud, api, octavia, front, front6, monitor):
    web = service(cloud.neutron.server(front), monitor=monitor)
    lb = api.create_lb(front, web, additional=[front6])

    with only_the_agent_can_finish(cloud, "DELETE"):
        api.delete(lb)
    if provisioning(octavia, lb) == ["ERROR"]:
        api.delete(lb)

    assert octavia.provisioning(lb) == {"DELETED"}
    wait.becomes(lambda: (cloud.ovn.rows(), cloud.provider_ports()), ([], []))


@pytest.mark.usefixtures("no_drains")
def test_the_agent_hands_back_a_floating_ip_that_a_call_could_not(
    cloud, api, ovn, octavia, routing, front, back, router
):
    routing.distributed = True
    own = cloud.neutron.server(front, name="mine", device_owner="", device_id="")
    server = cloud.neutron.server(back)
    routing.associate(router, own.id)
    fip = routing.associate(router, server.id)
    lb = api.create_lb(front, service(server), vip_port_id=own.id)
    assert not ovn.nat(fip).external_mac

    with only_the_agent_can_finish(cloud, "PUT"):
        api.delete(lb.members[0])
        assert provisioning(octavia, *lb.members, *parents(lb)) == ["DELETED", *["ACTIVE"] * 3]

    wait.until(lambda: (nat := ovn.nat(fip)) and nat.external_mac)


@pytest.mark.parametrize("count", [12, 24])
@pytest.mark.slow
def test_large_deletes_that_octavia_is_slow_to_store_hold_up_nobody(
    cloud, api, octavia, front, back, count
):
    members = [{"address": str(back.block[10 + n]), "subnet_id": back.id} for n in range(150)]
    doomed = [api.create_lb(front, service(*members)) for _ in range(count)]
    other = api.create_lb(front, project_id="another")
    held, go_on = [], threading.Event()

    def hold_deletions(message):
        if "DELETED" in repr(message):
            held.append(message)
            go_on.wait()

    cloud.sockets.before_status = hold_deletions
    try:
        for lb in doomed:
            api.but(wait=False).delete(lb)
        wait.until(lambda: held)
        wait.quiet(lambda: len(held), 1)

        api.but(wait=False).update(other, name="renamed")
        # Sooner than octavia-lib gives up on the held messages, which would free their threads.
        api.settle(other.id, timeout=15)
        assert octavia.provisioning(other) == {"ACTIVE"}
    finally:
        go_on.set()

    wait.becomes(lambda: set(octavia.statuses(*doomed)), {"DELETED"})
    assert {status for lb in doomed for status in octavia.provisioning(lb)} == {"DELETED"}
