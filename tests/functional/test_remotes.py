"""``tcp:`` remotes. The other tests use ``unix:``, and those of clusters ``ssl:``."""

import contextlib
import socket

import pytest

from .harness import wait
from .harness.layout import at, backends
from .harness.listening import over_tcp
from .harness.octavia_models import service


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_driver_and_agent_work_over_tcp(cloud, api, ovn, front, host):
    server = cloud.neutron.server(front)
    with over_tcp(ovn.nb, host) as nb, over_tcp(ovn.sb, host) as sb:
        cloud.sections["ovn"] = {"ovn_nb_connection": nb, "ovn_sb_connection": sb}
        cloud.configure()
        cloud.start_agent()

        lb = api.create_lb(front, service(server, monitor={}))
        ovn.set_health("offline", server)

        assert ovn.vips(lb) == {at(lb.vip_address): backends(server)}
        wait.becomes(lambda: cloud.octavia.status(lb), "ACTIVE/ERROR")


def test_servers_that_accept_and_never_answer_are_passed_over(cloud, api, ovn, front):
    with over_tcp(ovn.nb) as live, contextlib.closing(socket.socket()) as hung:
        hung.bind(("127.0.0.1", 0))
        hung.listen(socket.SOMAXCONN)
        silent = f"tcp:{at(*hung.getsockname())}"
        # A session picks a remote at random, so it takes several to be sure of meeting this one.
        workers = [cloud.start_worker(ovn_nb_connection=f"{silent},{live}") for _ in range(8)]

        balancers = [api.but(driver=w.driver, wait=False).create_lb(front) for w in workers]

        for lb in balancers:
            api.settle(lb.id)
        assert set(cloud.octavia.statuses(*balancers)) == {"ACTIVE/ONLINE"}
        assert len(ovn.rows()) == len(workers)
