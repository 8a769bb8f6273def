"""``octavia-ovn-status`` and the agent's metrics, in a real cloud."""

import subprocess
import urllib.request

import pytest

from tests.e2e.world import World, probed, shows, status
from tools.lib.client import Cloud, eventually, faults, specs
from tools.lib.sandbox import services

METRICS_PORT = 9878


def scrape(*names: str) -> list[float]:
    with urllib.request.urlopen(f"http://127.0.0.1:{METRICS_PORT}/metrics") as answer:
        samples = dict(line.rsplit(" ", 1) for line in answer.read().decode().splitlines())
    return [float(samples[f"ovn_lb_provider_{name}"]) for name in names]


def test_the_check_passes_and_notices_a_stopped_agent() -> None:
    eventually(lambda: status("check").returncode, 0)
    with faults.stopped(faults.AGENT):
        assert status("check").returncode == 2


@pytest.mark.parametrize("command", ["octavia-ovn-status", "octavia-ovn-db-sync-util"])
def test_a_command_prints_no_warnings_in_octavias_environment(command: str) -> None:
    result = subprocess.run([command, "--help"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.slow
def test_a_failed_member_and_a_recovery_are_shown_and_counted(cloud: Cloud, world: World) -> None:
    web = specs.service("web", specs.member(world.web1), specs.member(world.web2), monitored=True)
    lb = cloud.load_balancer(world.front.v4, web)
    probed(world.web1, world.web2)
    world.web1.stop()
    shows(lb, {"web/web1": "ERROR", "lb": "DEGRADED"})
    assert status("show", lb.id).stdout.count("its probe is failing") == 1

    # The sandbox's Octavia hosts share one address, so only one agent can have the port.
    agent, *others = services.members(faults.AGENT)
    with (
        faults.stopped(*others),
        faults.configured(agent, "ovn", operation_timeout=5, metrics_port=METRICS_PORT),
    ):
        with faults.stopped(faults.NB):
            cloud.octavia.update(lb.path("lb"), description="abandoned")
            faults.kill(faults.API)
        faults.start(faults.API)
        lb.wait_active()

        names = "lock_held", 'recoveries_total{outcome="done"}', 'members{status="ERROR"}'
        eventually(lambda: scrape(*names), [1, 1, 1])
