"""The provider inside API workers: several at once, forked, exiting, and long-lived."""

import gc
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from octavia_lib.api.drivers import data_models

from ovn_lb_provider import engine
from ovn_lb_provider.driver import OvnProviderDriver

from .harness import octavia_session, processes, wait
from .harness.last_call import LastCall
from .harness.layout import at, backends
from .harness.neutron import new_id
from .harness.octavia_models import service


def _build_driver():
    OvnProviderDriver()


def _memory():
    gc.collect()
    return len(gc.get_objects()), int(Path("/proc/self/statm").read_text().split()[1]) / 256


def _at_once(function, *items):
    with ThreadPoolExecutor(len(items)) as threads:
        list(threads.map(function, items))


def test_two_processes_changing_one_row_lose_no_update(cloud, api, ovn, front, back):
    lb = api.create_lb(front, service())
    workers = cloud.start_worker(), cloud.start_worker()
    addresses = [str(back.block[10 + n]) for n in range(60)]
    tables = octavia_session.tables_of(cloud.octavia.view(), {}, lb.id)

    def add_members(index):
        # Straight to the driver: Octavia's lock would let only one call in at a time.
        for address in addresses[index::2]:
            new = data_models.Member(
                member_id=new_id(),
                pool_id=lb.pools[0].id,
                address=address,
                protocol_port=8080,
                subnet_id=back.id,
                admin_state_up=True,
            )
            octavia_session.call_and_commit(workers[index].driver().member_create, [new], tables)
        workers[index].run(engine.shutdown)

    _at_once(add_members, 0, 1)

    assert sorted(ovn.vips(lb)[at(lb.vip_address)]) == sorted(at(a, 8080) for a in addresses)
    assert ovn.json_key(lb, "ls_refs") == {front.nb_name: 1, back.nb_name: 60}


def test_two_processes_adding_one_protocol_make_no_twin_row(cloud, api, ovn, front):
    balancers = [api.but(wait=False).create_lb(front, service()) for _ in range(20)]
    workers = cloud.start_worker(), cloud.start_worker()
    for worker in workers:
        api.but(driver=worker.driver).create_lb(front)

    for lb in balancers:
        api.settle(lb.id)

        def add_pool(worker, lb=lb):
            new = data_models.Pool(
                pool_id=new_id(),
                loadbalancer_id=lb.id,
                protocol="UDP",
                lb_algorithm="SOURCE_IP_PORT",
                admin_state_up=True,
            )
            worker.driver().pool_create(new)

        _at_once(add_pool, *workers)
    for worker in workers:
        worker.run(engine.shutdown)

    for lb in balancers:
        assert sum(key.startswith("pool_") for key in ovn.row(lb, "udp").external_ids) == 2


def test_calls_may_alternate_between_workers(cloud, api, ovn, front):
    apis = [api.but(driver=cloud.start_worker().driver) for _ in range(2)]
    server = cloud.neutron.server(front)

    lb = apis[0].create_lb(front)
    pool = apis[1].create_pool(lb)
    added = apis[0].create_member(pool, server)
    apis[1].create_listener(lb, pool)
    for _ in range(5):
        apis[0].update(added, admin_state_up=False)
        assert ovn.row(lb).vips == {at(lb.vip_address): ""}
        apis[1].update(added, admin_state_up=True)
        assert ovn.vips(lb) == {at(lb.vip_address): backends(server)}


def test_building_the_driver_again_starts_and_opens_nothing(cloud, api, front):
    worker = cloud.start_worker()
    api.but(driver=worker.driver).create_lb(front)
    wait.quiet(lambda: worker.run(processes.usage), 0.3)
    before, requests = worker.run(processes.usage), len(cloud.keystone.requests)

    worker.run(_build_driver)

    assert (worker.run(processes.usage), len(cloud.keystone.requests)) == (before, requests)


def test_worker_forked_after_first_use_has_an_engine_of_its_own(cloud, api, ovn, front):
    worker = cloud.start_worker()
    remote = api.but(driver=worker.driver)
    lb = remote.create_lb(front, service())

    worker.run(processes.fork)
    server = cloud.neutron.server(front)
    remote.create_member(lb.pools[0], server)

    assert cloud.sockets.messages[-1].sender != worker.pid
    assert ovn.vips(lb) == {at(lb.vip_address): backends(server)}


def test_exiting_worker_finishes_what_it_accepted(cloud, api, ovn, front):
    lb = api.create_lb(front, service(cloud.neutron.server(front)))
    worker = LastCall(cloud.conf("exiting"))

    try:
        # The first attempt fails, so the worker has a retry to make as well.
        with cloud.neutron_api.fault("fail", "POST", times=1):
            api.but(driver=lambda: worker, wait=False).create_monitor(lb.pools[0])
            assert worker.process.wait(wait.PATIENCE) == 0
    finally:
        worker.process.kill()

    assert cloud.octavia.provisioning(lb) == {"ACTIVE"}
    assert ovn.checked(lb) == [at(lb.vip_address)]


def test_each_operation_logs_one_line_with_its_request_id(cloud, api, front):
    worker = cloud.start_worker()
    remote = api.but(driver=worker.driver)
    lb = remote.create_lb(front)
    request_ids = []
    for port in (80, 81):
        remote.create_listener(lb, protocol_port=port)
        request_ids.append(worker.request_id)
    worker.run(engine.shutdown)

    for request_id in request_ids:
        (line,) = [line for line in worker.log().splitlines() if request_id in line]
        assert lb.id in line
        assert "listener" in line.lower()
        assert re.search(r"\d ?m?s\b", line)


@pytest.mark.slow
def test_thousands_of_calls_leave_threads_connections_and_memory_flat(cloud, api, ovn, front):
    worker = cloud.start_worker()
    worker.run(gc.set_threshold, 100, 2, 2)
    hasty = api.but(driver=worker.driver, wait=False)
    balancers = [hasty.create_lb(front) for _ in range(40)]

    def usage_after(rounds):
        for number in range(rounds):
            for lb in balancers:
                api.settle(lb.id)
                hasty.update(lb, admin_state_up=number % 10 > 0)
        for lb in balancers:
            api.settle(lb.id)
        return *wait.quiet(lambda: worker.run(processes.usage), 0.1), ovn.nb.sessions()

    early, (objects, megabytes) = usage_after(5), worker.run(_memory)
    late, memory = usage_after(125), worker.run(_memory)

    print(f"threads, descriptors, sessions: {early} {late}; memory: {objects, megabytes} {memory}")
    assert memory[0] < objects + 1000  # one for each call would be 5,000
    assert memory[1] < megabytes + 5
    assert all(now <= before for now, before in zip(late, early, strict=True)), (early, late)
    assert set(cloud.octavia.statuses(*balancers)) == {"ACTIVE/ONLINE"}
