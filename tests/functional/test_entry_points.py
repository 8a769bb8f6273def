"""The provider as Octavia, Neutron and an operator find it: by its entry points.

The tests of the packages run this file again, against each kind of installation.
"""

import importlib.metadata
import importlib.util
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import ovn_lb_provider
from ovn_lb_provider import agent

from .harness import wait
from .harness.layout import at, backends
from .harness.octavia_models import service

_PLUGIN = "ovn_lb_provider.cmd.neutron_plugin"
_NEUTRON_LIB = tuple(map(int, importlib.metadata.version("neutron-lib").split(".")[:2]))
_HAS_PLUGINS = _NEUTRON_LIB >= (3, 24)  # that of 2026.1


def _load(group, name):
    entry_points = importlib.metadata.distribution("ovn-lb-provider").entry_points
    return entry_points.select(group=group)[name].load()


def test_every_module_imports_without_octavia_or_neutron():
    assert not any(map(importlib.util.find_spec, ["octavia", "neutron"]))

    names = [m.name for m in pkgutil.walk_packages(ovn_lb_provider.__path__, "ovn_lb_provider.")]
    for name in names:
        if name != _PLUGIN or _HAS_PLUGINS:
            importlib.import_module(name)

    assert _PLUGIN in names


def test_driver_makes_rows_and_the_sync_command_restores_them(cloud, api, ovn, front):
    server = cloud.neutron.server(front)
    expected = backends(server)

    lb = api.but(driver=_load("octavia.api.drivers", "ovn")).create_lb(front, service(server))

    assert ovn.vips(lb) == {at(lb.vip_address): expected}
    assert cloud.octavia.statuses(lb, *lb.members) == ["ACTIVE/ONLINE", "ACTIVE/NO_MONITOR"]

    ovn.erase(lb)
    command = Path(sys.executable).with_name("octavia-ovn-db-sync-util")
    subprocess.run(
        [command, "--config-file", cloud.conf("sync")], check=True, timeout=3 * wait.PATIENCE
    )

    assert ovn.vips(lb) == {at(lb.vip_address): expected}


def test_status_command_is_installed():
    command = Path(sys.executable).with_name("octavia-ovn-status")

    assert b"usage: octavia-ovn-status" in subprocess.check_output([command, "--help"])


def test_agent_is_the_one_that_the_tests_run():
    assert _load("octavia.driver_agent.provider_agents", "ovn") is agent.run


@pytest.mark.skipif(not _HAS_PLUGINS, reason="Neutron has no sync plugins before 2026.1")
def test_neutron_would_accept_the_plugin():
    # Not at the top: the other tests also run with a neutron-lib that is too old for plugins.
    from neutron_lib.ovn import db_sync

    plugin = _load("neutron.ovn.db_sync", "octavia_ovn_sync")

    assert issubclass(plugin, db_sync.BaseOvnDbSynchronizer)


def test_options_are_listed_for_the_generator():
    groups = dict(_load("oslo.config.opts", "octavia.api.drivers.ovn")())

    assert set(groups) == {"ovn", "neutron"}
    assert "ovn_nb_connection" in [option.name for option in groups["ovn"]]
