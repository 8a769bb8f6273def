"""Every router of a cloud may have its gateway on one provider network."""

import socket

import pytest

from .harness import wait
from .test_metrics import scrape

BYSTANDERS = 12


@pytest.mark.slow
def test_plugging_a_router_looks_only_at_the_load_balancers_there(
    cloud, api, ovn, neutron, routing, front, back
):
    public = neutron.network("172.24.4.0/24", physical="public")
    routing.set_gateway(routing.router(front), public)
    for _ in range(BYSTANDERS):
        api.create_lb(front)
    there = api.create_lb(public)
    outbound, inbound = routing.router(neutron.network("10.5.0.0/24")), routing.router(back)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    cloud.start_agent(metrics_port=port, audit="off")

    def looks():
        return sum(n for name, n in scrape(port).items() if name.startswith("work_seconds_count"))

    wait.until(lambda: looks() > BYSTANDERS)
    before = wait.quiet(looks, 2)

    routing.set_gateway(outbound, public)
    routing.plug(inbound, public)

    wait.until(lambda: {inbound.nb_name, back.nb_name} <= ovn.attachments(there))
    assert wait.quiet(looks, 1) - before < BYSTANDERS
