"""The driver under a real uWSGI, with several processes and threads."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from .harness import wait
from .harness.layout import at, backends
from .harness.octavia_models import service
from .harness.uwsgi_server import PROCESSES, THREADS, Uwsgi


@pytest.fixture(params=[False, True], ids=["forking", "lazy-apps"])
def uwsgi(request, cloud):
    flags = ["--lazy-apps"] if request.param else []
    with contextlib.closing(Uwsgi(cloud.conf("uwsgi"), *flags)) as server:
        for pid, loaded_by in server.workers().items():
            assert loaded_by == (pid if request.param else server.pid)
        yield server


def test_every_worker_serves_calls_and_finishes_them_through_a_reload(cloud, uwsgi, ovn, front):
    api, server = cloud.api.but(driver=uwsgi.driver), cloud.neutron.server(front)
    old_workers, balancers = set(uwsgi.workers()), []

    def create(_number):
        lb = api.create_lb(front, service())
        api.create_member(lb.pools[0], server)
        return lb

    def create_more():
        with ThreadPoolExecutor(PROCESSES * THREADS) as threads:
            balancers.extend(threads.map(create, range(PROCESSES * THREADS)))
        return {message.sender for message in cloud.sockets.messages} == old_workers

    def provisioning():
        return {cloud.octavia.get(lb).provisioning_status for lb in balancers}

    wait.until(create_more)
    assert provisioning() == {"ACTIVE"}
    assert len(ovn.rows()) == len(balancers)

    # No agent runs, so only the workers that accepted these calls can finish them.
    with cloud.neutron_api.fault("fail"):
        for lb in balancers:
            api.but(wait=False).create_monitor(lb.pools[0])
        uwsgi.reload()
        wait.becomes(lambda: uwsgi.log().count("Gracefully killing worker"), PROCESSES)
        wait.stays(provisioning, {"PENDING_UPDATE"})

    for lb in balancers:
        api.settle(lb.id)
        assert cloud.octavia.provisioning(lb) == {"ACTIVE"}
        assert ovn.vips(lb) == {at(lb.vip_address): backends(server)}
        assert ovn.checked(lb) == [at(lb.vip_address)]
    api.delete(balancers[0])
    assert ovn.rows(balancers[0]) == []
    assert cloud.sockets.messages[-1].sender not in old_workers
