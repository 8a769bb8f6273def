"""What work costs, in counts. The benchmark measures the time."""

import gc
import os
import threading
from pathlib import Path

import pytest

from .harness.octavia_models import service

OPERATIONS = int(os.environ.get("ENDURANCE_OPERATIONS", "300"))


def test_adding_to_a_large_pool_is_one_transaction_and_four_records(cloud, api, ovn, front, back):
    *old, new = cloud.neutron.servers(back, 201)
    lb = api.create_lb(front, service(*old))
    writes, requests = ovn.writes(), cloud.neutron_api.count()
    messages, gets = len(cloud.sockets.messages), len(cloud.sockets.gets)

    api.create_member(lb.pools[0], new)

    assert (ovn.writes(), cloud.neutron_api.count()) == (writes + 1, requests)
    assert (len(cloud.sockets.messages), len(cloud.sockets.gets)) == (messages + 1, gets)
    assert len(cloud.sockets.records(since=messages)) == 4


def holdings():
    gc.collect()
    return {
        "objects": len(gc.get_objects()),
        "threads": threading.active_count(),
        "descriptors": len(list(Path("/proc/self/fd").iterdir())),
        "kB": int(Path("/proc/self/statm").read_text().split()[1]) * 4,
    }


@pytest.mark.timeout(120 + OPERATIONS)
def test_a_worker_does_not_grow_with_its_operations(cloud, front, back, router):
    worker = cloud.start_worker()
    api = cloud.api.but(driver=worker.driver)
    first, second = cloud.neutron.servers(back, 2)
    lb = api.create_lb(front, service(first, monitor={}))

    def after(operations):
        for _ in range(operations // 3):
            member = api.create_member(lb.pools[0], second)
            api.update(member, admin_state_up=False)
            api.delete(member)
        return worker.run(holdings)

    warm, later = after(150), after(OPERATIONS)

    print(warm, later)
    # One object for each operation would show. Pools grow a little as chance has work overlap.
    allowed = {"objects": 250, "threads": 2, "descriptors": 2, "kB": 4000}
    assert {name for name in warm if later[name] - warm[name] > allowed[name]} == set()
