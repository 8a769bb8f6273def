"""A tenant is told what to do. The control plane's addresses and errors are the operator's."""

import contextlib
import re

import pytest
from octavia_lib.api.drivers import exceptions

from .harness.octavia_models import service

INSIDES = r"127\.0\.0\.1|://|/\w+/|\.sock|Errno|\w(Error|Exception)\b|HTTP|out of order|\[\w+\]"
ADVICE = r"(?i)\b(try|retry|ask|contact)\b"


def check(error):
    assert not re.search(INSIDES, error.user_fault_string)
    assert re.search(ADVICE, error.user_fault_string)
    assert error.operator_fault_string != error.user_fault_string


@pytest.mark.parametrize("call", ["load balancer", "member"])
@pytest.mark.parametrize(
    ("name", "trouble"),
    [
        ("neutron_api", "down"),
        ("neutron_api", "hang"),
        ("neutron_api", 500),
        ("neutron_api", 503),
        ("neutron_api", 401),
        ("keystone", "down"),
        ("keystone", 401),
    ],
)
def test_a_service_in_trouble(cloud, api, front, name, trouble, call):
    lb = api.create_lb(front, service())
    server = cloud.neutron.server(front)
    cloud.configure(request_timeout=0.5, operation_timeout=1)
    troubled = getattr(cloud, name)

    with contextlib.ExitStack() as stack:
        if trouble == "down":
            troubled.stop()
            stack.callback(troubled.start)
        elif trouble == "hang":
            stack.enter_context(troubled.fault("hang"))
        else:
            # A real Keystone refuses tokens, never its version document.
            method = "POST" if name == "keystone" else None
            stack.enter_context(troubled.fault("fail", method, status=trouble))
        with pytest.raises(exceptions.DriverError) as raised:
            if call == "member":  # without a subnet, so Neutron is asked for the VIP's
                api.create_member(lb.pools[0], server, subnet_id=None)
            else:
                api.create_lb(front)

    check(raised.value)


@pytest.mark.parametrize("keep_files", [True, False], ids=["killed", "stopped"])
def test_the_driver_agent_is_away(cloud, api, ovn, front, keep_files):
    lb = api.create_lb(front, service())
    ovn.erase(lb)
    cloud.configure(request_timeout=1)
    cloud.sockets.stop(keep_files)

    with pytest.raises(exceptions.DriverError) as raised:
        api.create_member(lb.pools[0], cloud.neutron.server(front))

    check(raised.value)
    assert ".sock" in raised.value.operator_fault_string
