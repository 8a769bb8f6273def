"""Octavia accepts intervals and time-outs that OVN cannot keep."""

import pytest

from .harness import ovsdb, wait
from .harness.octavia_models import service

LONGEST = (2**31 - 1) // 1000  # OVN counts milliseconds in 32 bits


def seconds(ovn, lb):
    (check,) = ovn.checks(lb)
    return int(check.options["interval"]), int(check.options["timeout"])


def is_nearest(found, asked):
    """A long time may be cut by more than it must, but stays over a day."""
    return all(
        86_400 <= value <= LONGEST if wanted > LONGEST else value == max(wanted, 1)
        for value, wanted in zip(found, asked, strict=True)
    )


EXTREMES = pytest.mark.parametrize(
    "asked", [(0, 0), (5, 0), (LONGEST + 1, 4), (2**31 - 1, LONGEST + 1)], ids=str
)


@EXTREMES
@pytest.mark.parametrize("way", ["single call", "create", "update"])
def test_times_are_kept_within_what_ovn_can_do(cloud, api, ovn, front, way, asked):
    fields = dict(zip(("delay", "timeout"), asked, strict=True))
    at_first = {"single call": fields, "create": None, "update": {}}[way]
    lb = api.create_lb(front, service(cloud.neutron.server(front), monitor=at_first))
    if way == "create":
        api.create_monitor(lb.pools[0], **fields)
    elif way == "update":
        api.update(lb.monitors[0], **fields)

    assert is_nearest(seconds(ovn, lb), asked), seconds(ovn, lb)
    assert cloud.octavia.provisioning(lb) == {"ACTIVE"}


@EXTREMES
@pytest.mark.parametrize("mender", ["agent", "sync"])
def test_times_that_another_provider_wrote_are_mended(cloud, api, ovn, front, mender, asked):
    delay, timeout = asked
    monitor = {"delay": delay, "timeout": timeout}
    lb = api.create_lb(front, service(cloud.neutron.server(front), monitor=monitor))
    (check,) = ovn.checks(lb)
    options = check.options | {"interval": str(delay), "timeout": str(timeout)}
    ovn.nb.transact(ovsdb.update("Load_Balancer_Health_Check", {"options": options}))

    if mender == "agent":
        cloud.start_agent()
    else:
        assert cloud.sync().code == 0

    wait.until(lambda: seconds(ovn, lb), lambda found: is_nearest(found, asked))
    assert cloud.sync("--dry-run").code == 0
