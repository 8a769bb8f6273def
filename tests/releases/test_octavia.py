"""Octavia's own configuration and loader, its libraries, and a real Northbound database."""

import contextlib
import functools
import multiprocessing
import subprocess
import sys
import sysconfig
import uuid
from pathlib import Path

import pytest
from oslo_config import cfg

from ovn_lb_provider import options
from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Outage
from tests.functional.harness import octavia_session, ovsdb, wait
from tests.functional.harness.layout import at, backends
from tests.functional.harness.octavia_models import service

CROWD = 1000


class Remote:
    def __init__(self, connection):
        self._connection = connection

    def __getattr__(self, method):
        def call(*arguments):
            octavia_session.current().followers = [functools.partial(self._send, "end")]
            return self._send(method, *arguments)

        return call

    def _send(self, method, *arguments):
        tables = (request := octavia_session.current()) and request.tables
        self._connection.send((method, arguments, tables["pool"] if tables else []))
        return self._connection.recv()


@contextlib.contextmanager
def api_worker(cloud):
    ours, theirs = multiprocessing.Pipe()
    module = f"{__package__}.in_octavia"
    command = [sys.executable, "-m", module, str(theirs.fileno()), cloud.conf("octavia")]
    with ours, subprocess.Popen(command, pass_fds=[theirs.fileno()]) as process:
        theirs.close()
        try:
            yield cloud.api.but(driver=lambda: Remote(ours))
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def enabled(cloud):
    cloud.sections["api_settings"] = {
        "enabled_provider_drivers": "ovn:OVN provider driver",
        "default_provider_driver": "ovn",
    }
    cloud.sections["driver_agent"]["enabled_provider_agents"] = "ovn"
    cloud.sections["database"] = {"connection": f"sqlite:///{cloud.directory}/octavia.db"}
    cloud.sections["quotas"] = {"default_load_balancer_quota": 100_000}


@pytest.fixture
def crowd(cloud, ovn, back):
    """One load balancer that the provider made, and copies of its row."""
    with api_worker(cloud) as api:
        row = ovn.row(api.create_lb(back, service(cloud.neutron.server(back))))
    (members,) = row.vips.values()

    def copy(number):
        vip = f"10.200.{number // 250}.{number % 250 + 1}"
        ids = {"neutron:vip": vip, "neutron:vip_port_id": str(uuid.uuid4())}
        columns = {
            "name": str(uuid.uuid4()),
            "protocol": row.protocol,
            "vips": {at(vip): members},
            "external_ids": row.external_ids | ids,
        }
        return ovsdb.insert("Load_Balancer", columns, f"row{number}")

    ovn.nb.transact(*map(copy, range(1, CROWD)))
    assert len(ovn.rows()) == CROWD


@pytest.mark.usefixtures("crowd")
def test_a_new_worker_creates_a_load_balancer_among_a_thousand(cloud, ovn, front):
    server = cloud.neutron.server(front)

    with api_worker(cloud) as api:
        lb = api.create_lb(front, service(server))

    assert ovn.vips(lb) == {at(lb.vip_address): backends(server)}
    assert cloud.octavia.statuses(lb, *lb.members) == ["ACTIVE/ONLINE", "ACTIVE/NO_MONITOR"]
    assert len(ovn.rows()) == CROWD + 1


def test_a_member_call_can_read_octavias_own_tables(cloud, ovn, front):
    first, second = cloud.neutron.servers(front, 2)

    with api_worker(cloud) as api:
        lb = api.create_lb(front, service(first))
        api.but(wait=False).create_member(lb.pools[0], second)
        wait.becomes(lambda: ovn.vips(lb), {at(lb.vip_address): backends(first, second)})


@pytest.mark.usefixtures("agent")
def test_check_finds_nothing_wrong(cloud):
    command = Path(sysconfig.get_path("scripts"), "octavia-ovn-status")

    subprocess.run(
        [command, "--config-file", cloud.conf("check"), "check"],
        check=True,
        timeout=3 * wait.PATIENCE,
    )


def test_an_outage_is_named_by_its_cause(cloud):
    options.register(cfg.CONF)
    neutron = Neutron(cfg.CONF, wait.PATIENCE)

    with cloud.neutron_api.fault("lose"), pytest.raises(Outage, match="closed connection"):
        neutron.ping(Deadline(wait.PATIENCE))
