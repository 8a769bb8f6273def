"""A much shorter delay restarts the probes, since OVN would wait out the longer one."""

import pytest

from .harness import wait
from .harness.layout import at
from .harness.octavia_models import service


def _probe_rows(ovn):
    return {row.uuid for row in ovn.sb.find("Service_Monitor")}


@pytest.fixture
def servers(neutron, front):
    return neutron.server(front), neutron.server(front)


@pytest.fixture
def lb(api, ovn, octavia, agent, front, servers):
    """It probes once in 100 s, and its second member is dead."""
    lb = api.create_lb(front, service(*servers, monitor={"delay": 100}))
    wait.becomes(lambda: len(_probe_rows(ovn)), 2)
    for server in servers:  # so that "offline" is never a probe's first status
        ovn.set_health("online", server)
    wait.quiet(ovn.writes, 0.5)
    ovn.set_health("offline", servers[1])
    wait.becomes(lambda: octavia.health(lb), ["DEGRADED"])
    return lb


def test_members_keep_their_health_until_the_new_probes_have_results(
    cloud, api, ovn, octavia, agent, servers, lb
):
    old, key = _probe_rows(ovn), at(lb.vip_address, 80)
    live, dead = (at(server.address, 8080) for server in servers)

    api.update(lb.monitors[0], delay=20)

    wait.becomes(lambda: len(_probe_rows(ovn) - old), 2)
    assert (ovn.vips(lb), octavia.health(lb)) == ({key: [live]}, ["DEGRADED"])
    assert not any(ovn.checked(lb))  # newer OVN would drop a member until its first result
    assert cloud.sync("--dry-run").code == 0
    rows = ovn.snapshot(lb), ovn.annexes(lb)
    agent.freeze()
    api.update(lb, name="renamed")
    assert (ovn.snapshot(lb), ovn.annexes(lb)) == rows
    agent.thaw()

    ovn.set_health("online", *servers)
    wait.becomes(lambda: (ovn.vips(lb), ovn.annexes(lb)), ({key: [live, dead]}, []))
    wait.becomes(lambda: octavia.health(lb), ["ONLINE"])
    assert (ovn.checked(lb), cloud.sync("--dry-run").code) == ([key], 0)


@pytest.mark.parametrize("delay", [70, 3600])
def test_a_slightly_shorter_or_a_longer_delay_restarts_nothing(api, ovn, lb, delay):
    old = _probe_rows(ovn)

    api.update(lb.monitors[0], delay=delay)

    wait.becomes(
        lambda: {row.options["interval"] for row in ovn.sb.find("Service_Monitor")}, {str(delay)}
    )
    wait.stays(lambda: _probe_rows(ovn), old, 1)
