"""``octavia-ovn-status list``: the load balancers that need attention, and no others."""

import subprocess
import sys
from importlib import metadata
from types import SimpleNamespace

from ovn_lb_provider.cmd import progress

from .harness.octavia_models import member, service
from .harness.status import Status


def test_a_sound_cloud_lists_nothing(cloud, api, ovn, neutron, front, router):
    up, down = neutron.servers(front, 2)
    api.create_lb(front, service(up, down, member(up, protocol_port=81, backup=True), monitor={}))
    ovn.set_health("online", up)
    ovn.set_health("online", up, port=81)
    ovn.bind(down)

    run = Status(cloud, "list")

    assert (run.code, run.out, run.err) == (0, "0 of 1 load balancers listed\n", "")


def test_each_one_is_named_with_its_reasons(cloud, api, ovn, octavia, neutron, front, router):
    server, unbound = neutron.servers(front, 2)
    ovn.bind(server)
    limited = api.create_lb(front, service(server), name="shop\x1b[31m")
    octavia.write(limited.listeners[0].id, connection_limit=2)
    erased = api.create_lb(front, service(server))
    ovn.erase(erased)
    silent = {
        "it has no listener": api.create_lb(front),
        "listener TCP 80: its pool has no member": api.create_lb(front, service()),
        "is not bound to a host": api.create_lb(front, service(unbound)),
        "its weight is 0": api.create_lb(front, service(member(server, weight=0))),
        "OVN does not list it as a backend": erased,
    }
    writes = ovn.writes()

    run, text = Status(cloud, "list", "--format", "json"), Status(cloud, "list").out

    found = {each["id"]: each for each in run.json["loadbalancers"]}
    assert (run.code, run.json["total"], list(found)[-1]) == (1, 6, limited.id)
    for reason, lb in silent.items():
        assert reason in found[lb.id]["no_traffic_because"][0]
    assert found[erased.id]["awaiting_sync"] == ["the load balancer is missing from OVN"]
    assert f"  without effect: listener {limited.listeners[0].id}: connection_limit has no" in text
    assert ("\x1b" in text, ovn.writes()) == (False, writes)


def test_an_outage_is_no_empty_list(cloud, api, front):
    api.create_lb(front)
    cloud.sockets.stop()
    run = Status(cloud, "list", request_timeout=0.5)
    assert (run.code, run.out) == (2, "")
    assert "driver agent" in run.err


def test_both_commands_give_their_version():
    version = metadata.version("ovn-lb-provider")
    for command in "status", "sync":
        done = subprocess.run(
            [sys.executable, "-m", f"ovn_lb_provider.cmd.{command}", "--version"],
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stdout.strip()) == (0, version)


def test_progress_reaches_a_pipe_now_and_then(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now[0]))
    meter = progress.Progress()
    for now[0] in range(1, 12):
        meter.show(now[0], 11)
    assert capsys.readouterr() == ("", "5 of 11 load balancers\n10 of 11 load balancers\n")
