"""Rebuilding the Northbound database from Octavia's, with either command."""

import subprocess

import pytest

from tests.e2e.world import World, probed, reaches, shows
from tools.lib.client import Cloud, eventually, ovsdb, specs
from tools.lib.sandbox.settings import RELEASE


def run(*command: str) -> str:
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=180
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def neutron_sync(mode: str) -> str:
    return run(
        "neutron-ovn-db-sync-util",
        "--config-file=/etc/neutron/neutron.conf",
        f"--ovn-neutron_sync_mode={mode}",
        "--sync_plugin=octavia_ovn_sync",
    )


def test_sync_restores_erased_rows_and_then_writes_nothing(cloud: Cloud, world: World) -> None:
    members = [
        specs.member(vm, version, admin_state_up=vm is not world.web2)
        for vm in world.servers
        for version in (4, 6)
    ]
    full = cloud.load_balancer(
        world.front.v4,
        specs.service("tcp", *members, monitored=True),
        specs.service("udp", *members, protocol="UDP"),
        specs.service("empty", port=81),
        also_on=world.front.v6,
    )
    full.add_pool(specs.pool("unused"))
    bare = cloud.load_balancer(world.back.v4)
    floating = cloud.floating_ip(full.vip_port_id).address
    alive = world.web1, world.web3
    reaches(floating, *alive)
    probed(*alive)
    probed(*alive, version=6)
    shows(full, {f"tcp/{vm.name}{family}": "ONLINE" for vm in alive for family in ("", "-v6")})

    def data_plane() -> list[object]:
        return [
            [ovsdb.backends(lb.id, protocol) for protocol in ("tcp", "udp")]
            + [[check["vip"] for check in ovsdb.health_checks(lb.id)]]
            + [len(ovsdb.rows(lb.id)), ovsdb.attachments(lb.id)]
            for lb in (full, bare)
        ]

    rows, statuses = data_plane(), full.statuses()
    ovsdb.erase(full.id, bare.id)
    reaches(floating)
    assert ovsdb.rows(full.id) + ovsdb.rows(bare.id) == []

    run("octavia-ovn-db-sync-util")

    assert data_plane() == rows
    for protocol in "TCP", "UDP":
        reaches(full.vip, *alive, source=world.near, protocol=protocol)
        reaches(full.additional_vips[0], *alive, source=world.far, protocol=protocol)
        reaches(floating, *alive, protocol=protocol)
    probed(*alive)
    probed(*alive, version=6)
    eventually(full.statuses, statuses)

    written = ovsdb.versions()
    run("octavia-ovn-db-sync-util")
    assert ovsdb.versions() == written


@pytest.mark.skipif(RELEASE <= "2025.1", reason="this Neutron's sync command takes no plugins")
@pytest.mark.slow
def test_neutrons_command_reports_in_log_mode_and_mends_in_repair_mode(
    cloud: Cloud, world: World
) -> None:
    lb = cloud.load_balancer(world.front.v4, specs.service("web", specs.member(world.web1)))
    ovsdb.erase(lb.id)
    erased = ovsdb.versions()

    assert lb.id in neutron_sync("log")
    assert ovsdb.versions() == erased

    neutron_sync("repair")
    reaches(lb.vip, world.web1, source=world.far)
    lb.wait_active()
