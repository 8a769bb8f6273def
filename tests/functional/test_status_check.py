"""``octavia-ovn-status check``: break one thing, and see its line and the exit code."""

import contextlib
import datetime
import select
import socket
import socketserver
import threading

import pytest

from .harness import config, ovsdb, wait
from .harness.octavia_models import member, persistence, service
from .harness.ovn import SHARED_LOCK
from .harness.status import Status


@pytest.fixture
def sound(cloud):
    cloud.sections["api_settings"] = {"enabled_provider_drivers": "amphora:Amphora, ovn: OVN"}
    cloud.sections["driver_agent"]["enabled_provider_agents"] = "amphora_agent, ovn"
    cloud.sections["quotas"] = {"default_load_balancer_quota": 10}
    cloud.agent = cloud.start_agent(recovery=False)
    return cloud


def troubles(cloud, code, **options):
    """The checks that warn or fail, each of which must come with a remedy."""
    run = Status(cloud, "check", "--format", "json", **options)
    found = [each for each in run.json["checks"] if each["result"] in ("warning", "failure")]
    assert all(each["remedy"] for each in found)
    assert (run.code, run.err) == (code, ""), found
    return {each["name"]: f"{each['detail']} {each['remedy']}" for each in found}


def test_a_sound_cloud_passes_and_is_not_changed(sound, api, ovn, front):
    api.create_lb(front, service(sound.neutron.server(front), monitor={}))
    before = wait.quiet(lambda: (ovn.writes(), sound.octavia.view()))

    run = Status(sound, "check")

    assert (run.code, {line.split()[0] for line in run.out.splitlines()}) == (0, {"ok"}), run.out
    assert (ovn.writes(), sound.octavia.view()) == before


def test_features_are_listed_and_options_without_effect_are_named(sound):
    found = troubles(sound, 1, member_weights=False, acept_https="secret")
    run = Status(sound, "check", accept_https=True)

    assert list(found) == ["options"]
    assert "acept_https is unknown; is it accept_https?" in found["options"]
    assert "member_weights is no longer used" in found["options"]
    assert "secret" not in found["options"]
    assert "on: accept_https, detect_dead_hosts, refuse_ineffective; off: " in run.out


@pytest.mark.parametrize(
    ("group", "option", "check"),
    [
        ("api_settings", "enabled_provider_drivers", "provider"),
        ("driver_agent", "enabled_provider_agents", "agent"),
    ],
)
def test_a_part_that_is_not_enabled(sound, group, option, check):
    sound.sections[group][option] = "amphora:like ovn"
    run = Status(sound, "check")
    (line,) = [each for each in run.out.splitlines() if each.startswith("failure")]
    assert (run.code, line.split()[1]) == (2, check)
    assert option in line
    assert "Remedy:" in run.out


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"enabled_provider_drivers": "ovn:OVN"}, "default_provider_driver, 'amphora'"),
        ({"default_provider_driver": "f5"}, "default_provider_driver, 'f5'"),
        ({"enabled_provider_drivers": "amphora:Amphora,ovn"}, "NAME:VALUE"),
    ],
)
def test_providers_that_octavia_cannot_use(sound, settings, named):
    sound.sections["api_settings"] |= settings
    assert named in troubles(sound, 2)["provider"]


def test_ovn_alone_as_the_default_provider(sound):
    only = {"enabled_provider_drivers": "ovn:OVN", "default_provider_driver": "ovn"}
    sound.sections["api_settings"] = only
    assert troubles(sound, 0) == {}


@pytest.mark.parametrize("quotas", [{}, {"default_load_balancer_quota": -1}])
def test_an_unlimited_quota_of_load_balancers(sound, quotas):
    sound.sections["quotas"] = quotas
    found = troubles(sound, 1)
    assert list(found) == ["quota"]
    assert "default_load_balancer_quota is unlimited" in found["quota"]


def test_every_load_balancer_past_a_limit_is_named(sound, api, front):
    servers = sound.neutron.servers(front, 3)
    large = [api.create_lb(front, service(*servers)) for _ in range(4)]
    sticky = api.create_lb(front, service(*servers[:2], session_persistence=persistence()))
    small = api.create_lb(front, service(*servers[:2]))

    found = troubles(sound, 1, max_pool_members_ipv4=2, max_persistent_backends=3)

    assert list(found) == ["limits"]
    for lb in large:
        named = f"{lb.id} (3 in pool {lb.pools[0].id}, above max_pool_members_ipv4 = 2)"
        assert named in found["limits"]
    assert f"{sticky.id} (4, above max_persistent_backends = 3)" in found["limits"]
    assert small.id not in found["limits"]


@pytest.mark.parametrize("value", ["", "0", "many"])
def test_a_limit_that_is_no_positive_number(sound, value):
    assert "max_backends" in troubles(sound, 2, max_backends=value)["nb-options"]


def test_an_option_that_only_the_agent_reads(sound):
    assert "audit_interval" in troubles(sound, 2, audit_interval="nan")["nb-options"]


def test_a_second_package_with_the_same_name(sound, tmp_path):
    info = tmp_path / "rival-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: rival\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[octavia.api.drivers]\novn = rival:Driver\n")
    found = troubles(sound, 2, path=[tmp_path])
    assert list(found) == ["package"]
    assert "Uninstall rival" in found["package"]


@pytest.mark.parametrize("short", ["nb", "sb"])
def test_a_missing_tls_file(sound, tmp_path, short):
    options = {
        f"ovn_{short}_connection": "ssl:127.0.0.1:1",
        f"ovn_{short}_private_key": tmp_path / "key",
    }
    found = troubles(sound, 2, **options)
    assert list(found) == [f"{short}-options"]
    assert f"ovn_{short}_private_key = '{tmp_path}/key'" in found[f"{short}-options"]


@pytest.mark.parametrize("short", ["nb", "sb"])
def test_an_unreachable_database(sound, tmp_path, short):
    found = troubles(
        sound, 2, request_timeout=3, **{f"ovn_{short}_connection": f"unix:{tmp_path}/none"}
    )
    assert list(found) == [short]
    assert f"unix:{tmp_path}/none" in found[short]


@contextlib.contextmanager
def _stalling(database, path, after):
    """A remote that passes on only the first bytes of what the database sends in a session."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
                server.connect(database.remote.removeprefix("unix:"))
                peer, passed = {server: self.request, self.request: server}, 0
                while data := (source := select.select(list(peer), [], [])[0][0]).recv(65536):
                    if (passed := passed + len(data)) < after:
                        peer[source].sendall(data)

    with socketserver.ThreadingUnixStreamServer(str(path), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,)).start()
        try:
            yield f"unix:{path}"
        finally:
            relay.shutdown()


@pytest.mark.own_ovn
@pytest.mark.parametrize(
    ("short", "table", "column"),
    [("nb", "Load_Balancer", "name"), ("sb", "Service_Monitor", "logical_port")],
)
@pytest.mark.slow
def test_a_database_that_answers_but_cannot_be_loaded(sound, ovn, short, table, column):
    database = getattr(ovn, short)
    with (
        ovn.northd_paused(),
        _stalling(database, sound.directory / "relay", after=400_000) as remote,
    ):
        database.transact(ovsdb.insert(table, {column: "x" * 500_000}))
        options = {f"ovn_{short}_connection": remote, "ovsdb_connection_timeout": 1}
        assert list(troubles(sound, 2, request_timeout=3, **options)) == [short]


def test_no_agent_holds_the_lock_and_the_check_does_not_keep_it(sound, ovn):
    sound.agent.stop()
    assert list(troubles(sound, 2)) == ["lock"]
    wait.becomes(lambda: ovn.nb.lock_is_held(SHARED_LOCK), False)


def test_the_driver_agent_is_down(sound):
    sound.sockets.stop(keep_files=True)
    assert list(troubles(sound, 2)) == ["sockets"]


def test_neutron_is_down(sound):
    sound.neutron_api.stop()
    assert list(troubles(sound, 2)) == ["neutron"]


def test_a_silent_octavia_does_not_hang_the_check(sound):
    with sound.octavia_rest.fault("hang"):
        assert list(troubles(sound, 2, request_timeout=3)) == ["credentials"]


def test_credentials_that_see_one_project(sound):
    sound.sections["service_auth"] = config.password(sound.keystone, "ordinary")
    assert "get_all-global" in troubles(sound, 1)["credentials"]


@pytest.mark.parametrize(
    "rule",
    [
        "listener:get_all-global",
        "pool:get_all-global",
        "loadbalancer:get_one",
        "loadbalancer:get_status",
        "pool:get_one",
        "member:get_all",
        "healthmonitor:get_one",
    ],
)
def test_each_policy_of_octavia_that_repair_needs(sound, api, front, rule):
    api.create_lb(front, service(sound.neutron.server(front), monitor={}))
    sound.octavia_rest.denied = {rule}
    run = Status(sound, "check", "--format", "json")
    (found,) = [each for each in run.json["checks"] if each["name"] == "credentials"]
    assert found["result"] == "warning"
    assert found["remedy"].endswith(f"the policies os_load-balancer_api:{rule}.")


@pytest.fixture
def exposed(sound, routing, router, front):
    """A tenant's server with a floating IP, and the port in which Neutron holds that address."""
    fip = routing.associate(router, sound.neutron.server(front).id)
    public = sound.neutron.network("172.24.0.0/16", physical="public")
    sound.neutron.server(public, device_owner="network:floatingip", device_id=fip.id, project_id="")


def test_the_service_role_cannot_refresh_floating_ips(sound, exposed):
    sound.sections["neutron"] = config.password(sound.keystone, "service")

    assert "policies get_floatingip, update_floatingip." in troubles(sound, 1)["neutron"]
    assert {request.method for request in sound.neutron_api.requests} == {"GET"}

    sound.neutron_api.policy["get_floatingip"].add("service")
    assert troubles(sound, 0) == {}


def test_the_service_role_is_judged_by_the_default_policy_in_an_empty_cloud(sound):
    sound.sections["neutron"] = config.password(sound.keystone, "service")
    assert "policies get_floatingip" in troubles(sound, 1)["neutron"]


def test_the_service_role_sees_no_subnets_in_the_oldest_neutron(sound, exposed):
    sound.sections["neutron"] = config.password(sound.keystone, "service")
    sound.neutron_api.policy["get_subnet"] = {"admin"}
    assert "policies get_subnet, get_floatingip" in troubles(sound, 2)["neutron"]


def test_an_ordinary_user_cannot_make_ports(sound, exposed):
    sound.sections["neutron"] = config.password(sound.keystone, "ordinary")
    assert "create_port" in troubles(sound, 2)["neutron"]


def test_a_stuck_load_balancer(sound, front):
    lb = sound.dying_api.create_lb(front)
    assert troubles(sound, 0) == {}
    pending = wait.until(
        lambda: "failure" in (out := Status(sound, "check", operation_timeout=1).out) and out
    )
    assert [line.split()[1] for line in pending.splitlines() if lb.id in line] == ["pending"]
    assert list(troubles(sound, 2, operation_timeout=1)) == ["pending"]


def test_a_large_load_balancer_is_stuck_only_once_the_agent_should_have_finished(sound, api, front):
    server = sound.neutron.server(front)
    members = [member(server, protocol_port=port) for port in range(8000, 8400)]
    lb = api.create_lb(front, service(*members))
    sound.dying_api.update(lb, name="pending")

    def pending_for(seconds):
        since = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(seconds=seconds)
        sound.octavia.backdate(lb, since.strftime("%Y-%m-%dT%H:%M:%S"))

    pending_for(200)  # the limit is 140 s, and half a second for each member
    assert troubles(sound, 0) == {}
    pending_for(350)
    assert lb.id in troubles(sound, 2)["pending"]


def test_what_a_first_sync_would_change(sound, api, ovn, front):
    lb = api.create_lb(front)
    ovn.erase(lb)
    found = troubles(sound, 1)
    assert list(found) == ["sync"]
    assert f"{lb.id} (the load balancer is missing from OVN)" in found["sync"]
    assert ovn.rows(lb) == []


@pytest.mark.own_ovn
def test_a_server_that_would_never_drop_a_frozen_agent(sound, ovn):
    ovn.nb.transact(
        ovsdb.insert("Connection", {"target": "pssl:6641", "inactivity_probe": 0}),
        ovsdb.add("NB_Global", "connections", [ovsdb.new("row")]),
    )
    assert "pssl:6641" in troubles(sound, 1)["failover"]

    ovn.nb.transact(ovsdb.update("Connection", {"inactivity_probe": 60000}))
    assert "loses the lock within 120 s" in Status(sound, "check").out
