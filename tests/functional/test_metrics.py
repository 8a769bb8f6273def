"""The agent's Prometheus metrics."""

import contextlib
import re
import socket
import urllib.request
from pathlib import Path

import psutil
import pytest

from .harness import wait
from .harness.octavia_models import service

PREFIX = "ovn_lb_provider_"


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def scrape(port):
    with (
        contextlib.suppress(OSError),
        urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page,
    ):
        lines = [
            each.rsplit(" ", 1) for each in page.read().decode().splitlines() if each[0] != "#"
        ]
        return {name.removeprefix(PREFIX): float(value) for name, value in lines}
    return {}


def listening(agent):
    return [
        tuple(each.laddr)
        for each in psutil.Process(agent.pid).net_connections()
        if each.status == "LISTEN"
    ]


def test_a_scrape_shows_the_agents_state_and_work(cloud, api, ovn, front, port):
    servers = cloud.neutron.servers(front, 3)
    lb = api.create_lb(front, service(*servers, monitor={}))
    ovn.erase(api.create_lb(front))
    ovn.set_health("offline", servers[0])
    cloud.dying_api.update(lb, name="lost")

    agent = cloud.start_agent(metrics_port=port, operation_timeout=2, audit_interval=1)

    wait.until(lambda: scrape(port).get("oldest_pending_seconds"))
    expected = {
        "lock_held": 1,
        'database_connected{database="nb"}': 1,
        'database_connected{database="sb"}': 1,
        'members{status="ERROR"}': 1,
        'members{status="ONLINE"}': 2,
        "pools_without_live_member": 0,
        'recoveries_total{outcome="done"}': 1,
        'work_seconds_count{kind="recovery",outcome="done"}': 1,
        "oldest_pending_seconds": 0,
        "audit_differences": 1,
    }
    wait.becomes(lambda: {k: v for k, v in scrape(port).items() if k in expected}, expected)
    scraped = scrape(port)
    assert lb.id not in repr(scraped)
    assert listening(agent) == [("127.0.0.1", port)]

    rules = (Path(__file__).parents[2] / "etc/prometheus-alerts.yaml").read_text()
    assert set(re.findall(PREFIX + r"(\w+)", rules)) <= {name.partition("{")[0] for name in scraped}
    ovn.set_health("offline", *servers)
    wait.becomes(lambda: scrape(port)["pools_without_live_member"], 1)
    agent.stop()
    assert (listening(agent), agent.leftover_threads()) == ([], [])


def test_a_closed_listener_and_a_repaired_filter_are_counted(cloud, api, ovn, front, port):
    cloud.configure(accept_allowed_cidrs=True)
    api.create_listener(api.create_lb(front), allowed_cidrs=["192.0.2.0/24"])

    cloud.start_agent(metrics_port=port, max_filter_flows=1)

    expected = {"closed_listeners": 1, "filter_repairs_total": 1}
    wait.becomes(lambda: {k: v for k, v in scrape(port).items() if k in expected}, expected)


def test_nothing_listens_by_default(agent):
    assert listening(agent) == []


def test_a_port_in_use_costs_only_the_metrics(cloud):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        agent = cloud.start_agent(metrics_port=taken.getsockname()[1])
    assert "No metrics: [ovn] metrics_host" in agent.log()
