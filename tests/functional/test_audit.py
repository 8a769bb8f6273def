"""The agent's periodic comparison of NB with Octavia."""

import pytest

from .harness import wait
from .harness.layout import at, backends
from .harness.octavia_models import service


@pytest.fixture
def drifted(cloud, api, ovn, front):
    """A load balancer whose member is disabled in Octavia and serving in NB."""
    lb = api.create_lb(front, service(*cloud.neutron.servers(front, 2)))
    cloud.octavia.write(lb.members[0].id, admin_state_up=False)
    return lb


def _mentions(agent, lb):
    return sum(lb.id in line and lb.members[0].id in line for line in agent.log().splitlines())


def test_by_default_differences_are_logged_and_left(cloud, ovn, drifted):
    writes = ovn.writes()

    agent = cloud.start_agent(audit_interval=1)

    wait.until(lambda: _mentions(agent, drifted))
    assert ovn.writes() == writes


def test_repair_mends_them(cloud, ovn, drifted):
    disabled, enabled = drifted.members

    agent = cloud.start_agent(audit="repair", audit_interval=1)

    wait.becomes(lambda: ovn.vips(drifted), {at(drifted.vip_address): backends(enabled)})
    wait.becomes(lambda: cloud.octavia.status(disabled), "ACTIVE/OFFLINE")
    wait.until(lambda: _mentions(agent, drifted))


def test_off_compares_nothing(cloud, ovn, drifted):
    writes = ovn.writes()

    agent = cloud.start_agent(audit="off", audit_interval=1)

    wait.stays(lambda: (_mentions(agent, drifted), ovn.writes()), (0, writes), 3)
