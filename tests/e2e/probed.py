"""Load balancers under the probers' monitors, and web servers for those to ask."""

import contextlib
import json

import pytest

from tools.lib.client import eventually, ovsdb, specs
from tools.lib.client.web import HTTP, Web
from tools.lib.sandbox import probers


def alive():
    """The hosts whose probers the agent takes to be alive."""
    (row,) = ovsdb.nb.rows("NB_Global")
    roster = json.loads(row["external_ids"].get("ovn-lb-provider:probers", "{}"))
    return {each["host"] for each in roster.values() if each["alive"]}


def prober_ports(cloud, network):
    return cloud.neutron.find("ports", network_id=network.id, device_owner="ovn-lb:prober")


@pytest.fixture
def flavor(admin):
    eventually(alive, set(probers.HOSTS))
    return admin.flavor("probed", accept_http_monitors=True, accept_monitor_port=True)


@pytest.fixture
def webs(world):
    """A web server in each of the world's three servers."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Web(vm)) for vm in world.servers]


def service(name, *vms, version=4, port=80, at=HTTP, protocol="TCP", **monitor):
    """A listener whose members serve on port 8080, and are probed at port ``at``."""
    members = [specs.member(vm, version, monitor_port=at) for vm in vms]
    monitor = specs.monitor(**{"type": "HTTP"} | monitor)
    return specs.service(name, *members, port=port, protocol=protocol, healthmonitor=monitor)
