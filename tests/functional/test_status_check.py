"""``octavia-ovn-status check``: break one thing, and see its line and the exit code."""

import pytest

from .harness import config, wait
from .harness.octavia_models import service
from .harness.ovn import AGENT_LOCK
from .harness.status import Status


@pytest.fixture
def sound(cloud):
    cloud.sections["api_settings"] = {"enabled_provider_drivers": "amphora:Amphora, ovn: OVN"}
    cloud.sections["driver_agent"]["enabled_provider_agents"] = "amphora_agent, ovn"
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


def _without_health_checks(tables):
    columns = tables["Load_Balancer"]["columns"]
    columns["unused"] = columns.pop("health_check")


@pytest.mark.own_ovn(edit_nb_schema=_without_health_checks)
def test_a_schema_without_health_checks(sound):
    assert "monitors are refused" in troubles(sound, 1)["nb"]


def test_no_agent_holds_the_lock_and_the_check_does_not_keep_it(sound, ovn):
    sound.agent.stop()
    assert list(troubles(sound, 2)) == ["lock"]
    wait.becomes(lambda: ovn.nb.lock_is_held(AGENT_LOCK), False)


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


def test_a_stuck_load_balancer(sound, front):
    lb = sound.dying_api.create_lb(front)
    assert troubles(sound, 0) == {}
    pending = wait.until(
        lambda: "failure" in (out := Status(sound, "check", operation_timeout=1).out) and out
    )
    assert [line.split()[1] for line in pending.splitlines() if lb.id in line] == ["pending"]
    assert list(troubles(sound, 2, operation_timeout=1)) == ["pending"]


def test_what_a_first_sync_would_change(sound, api, ovn, front):
    lb = api.create_lb(front)
    ovn.erase(lb)
    found = troubles(sound, 1)
    assert list(found) == ["sync"]
    assert f"{lb.id} (the load balancer is missing from OVN)" in found["sync"]
    assert ovn.rows(lb) == []
