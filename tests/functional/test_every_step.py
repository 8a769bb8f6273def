"""A refusal, a hang and a lost answer at every step of every call.

A step is one request to Neutron, NB, the get socket or the status socket. A call is repeated on a
new load balancer with its first step spoiled, then its second, until it has no more. An agent
then gets the chance to finish, and Octavia's records alone say what OVN must hold. At
no moment on the way may a port in use go, or a backend that the call keeps stop serving.
"""

import contextlib
import itertools
import logging
import math
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from octavia_lib.api.drivers import driver_lib, exceptions

from ovn_lb_provider.backoff import Backoff
from ovn_lb_provider.engine import release

from .harness import ovsdb, traffic, wait
from .harness.calls import CALLS, leaving, scene
from .harness.cloud import Cloud
from .harness.history import History
from .harness.layout import at
from .harness.nb_proxy import nb_proxy
from .harness.octavia_db import children
from .harness.ovn import Ovn

DEADLINE = 2
REQUEST = 0.4
AT_ONCE = 5
QUICK = {"create listener", "update pool", "delete member"}  # the others need --slow
KINDS = ("fail", "lose", "hang")


def _add_a_member_to_lost_rows(api, made):
    made.erase()
    CALLS["create member"](api, made)


ALL_CALLS = CALLS | {"create member after the rows were lost": _add_a_member_to_lost_rows}


def _pending(cloud):
    records = cloud.octavia.view().values()
    return {(r["kind"], r["id"]) for r in records if r["provisioning_status"].startswith("PENDING")}


def _healthy_scene(cloud):
    """The short time-outs may run out by themselves, as while NB is reconnected."""

    def attempt():
        with contextlib.suppress(exceptions.DriverError, AssertionError):
            made = scene(cloud)
            made.erase = partial(cloud.ovn.erase, made.lb)
            return made if cloud.octavia.provisioning(made.lb) == {"ACTIVE"} else None

    return wait.until(attempt, timeout=4 * wait.PATIENCE)


def _wrong(cloud, lb, settled):
    """``settled`` are the objects that were once ACTIVE: in ERROR, they may serve or not."""
    records = {id: r for id, r in cloud.octavia.view().items() if r["lb"] == lb["id"]}
    thing = SimpleNamespace(id=lb["id"])

    def active(record):
        return record["provisioning_status"] == "ACTIVE"

    def must(record):
        return active(record) and record["admin_state_up"]

    def may(record):
        return must(record) or (
            record["provisioning_status"] == "ERROR" and record["id"] in settled
        )

    def paths(serves):
        vips = [lb["vip_address"], *(each["ip_address"] for each in lb["additional_vips"])]
        return {
            (pool["protocol"].lower(), at(vip, listener["protocol_port"]), at(m["address"], 8080))
            for pool in children(records, "pools")
            for listener in children(records, "listeners", default_pool_id=pool["id"])
            for m in children(records, "members", pool_id=pool["id"])
            for vip in vips
            if all(map(serves, (lb, listener, pool, m)))
        }

    found, rows = traffic.paths(cloud.ovn, thing), cloud.ovn.rows(thing)
    yield from (f"{path} does not serve" for path in paths(must) - found)
    yield from (f"{path} serves" for path in found - paths(may))
    if lb["provisioning_status"] == "DELETED" and rows:
        yield "rows are left"
    for record in records.values():
        chain = lb, records.get(record.get("pool_id"), lb), record
        if all(map(active, chain)) and record["id"] not in repr(rows):
            yield f"one of the {record['kind']} is ACTIVE, and not in the rows"
    for monitor in children(records, "healthmonitors"):
        checks = cloud.ovn.nb.find(
            "Load_Balancer_Health_Check", external_ids={"octavia:healthmonitor": monitor["id"]}
        )
        intervals = {int(check.options["interval"]) for check in checks}
        if all(map(active, (lb, records[monitor["pool_id"]], monitor))):
            if intervals != {monitor["delay"]}:
                yield f"the monitor's intervals are {intervals}"
        elif intervals and not may(monitor):
            yield "a monitor that was never made probes"


def _pass_first_probes(cloud):
    """A member that the agent's recovery has added is parked until it has passed a probe."""
    for lb in children(cloud.octavia.view(), "loadbalancers"):
        for backend in cloud.ovn.parked(SimpleNamespace(id=lb["id"])):
            ip = backend.rpartition(":")[0]
            cloud.ovn.sb.transact(ovsdb.update("Service_Monitor", {"status": "online"}, ip=ip))


def _spoil_every_step(cloud, faults, call):
    api, settled, stories, refused = cloud.api, set(), {}, set()
    history, removed = History(cloud), []

    def spoil(service, kind, step):
        made = _healthy_scene(cloud)
        stuck, known = _pending(cloud), set(cloud.octavia.view())
        settled.update(r["id"] for r in cloud.octavia.view().values() if r["lb"] == made.lb.id)
        removed.extend(leaving(call, made.lb))
        with faults[service](kind, skip=step) as fault:
            try:
                ALL_CALLS[call](api.but(wait=False), made)
            except exceptions.DriverError:
                refused.add(made.lb.id)
            with contextlib.suppress(AssertionError):  # the rest is the agent's
                wait.until(lambda: _pending(cloud) <= stuck, timeout=2 * DEADLINE)
        for id in {made.lb.id} | (cloud.octavia.view().keys() - known):
            stories[id] = f"{kind} at request {step + 1} to {service}"
        return fault.hits

    steps = {}
    for service in faults:
        for step in itertools.count():
            if not all(spoil(service, kind, step) for kind in KINDS):
                steps[service] = step
                break
    assert steps["NB"] and steps["status"], steps

    # The worker is not restarted: it may still have ports to give back, which no agent has seen.
    driver_lib.DRIVER_AGENT_TIMEOUT = wait.PATIENCE
    cloud.start_agent(operation_timeout=DEADLINE)
    wait.becomes(lambda: {(kind, stories.get(id)) for kind, id in _pending(cloud)}, set())

    def balancers():
        return children(cloud.octavia.view(), "loadbalancers")

    # A call that was refused, or failed, need not bring back the rows that the test erased.
    failed = {
        r["lb"] for r in children(cloud.octavia.view(), "members", provisioning_status="ERROR")
    }
    spared = {
        id
        for id in refused | failed
        if call not in CALLS and not cloud.ovn.rows(SimpleNamespace(id=id))
    }

    def problems():
        _pass_first_probes(cloud)
        return [
            f"{stories.get(lb['id'])}: {problem}"
            for lb in balancers()
            if lb["id"] not in spared
            for problem in _wrong(cloud, lb, settled)
        ]

    wait.becomes(problems, [], timeout=15)

    harm = [f"{stories.get(id)}: {sentence}" for id, sentence in history.harm(removed)]
    assert not harm, harm

    def delete(lb):
        if not (status := cloud.octavia.status(lb)).startswith(("PENDING", "DELETED")):
            api.but(wait=False).delete(lb)
        return status

    # One at a time, and again after an ERROR: on a busy machine the short deadline can run out.
    for lb in balancers():
        wait.becomes(partial(delete, SimpleNamespace(**lb)), "DELETED")
    wait.becomes(lambda: (cloud.ovn.rows(), cloud.provider_ports()), ([], []))
    assert cloud.octavia.leaked == [], cloud.octavia.leaked
    return steps


class _Impatient(Backoff):
    def after(self, previous):
        return min(super().after(previous), 4)


def _in_a_cloud_of_its_own(call, log):
    # octavia-lib waits 30 s even for a socket that has hung up.
    driver_lib.DRIVER_AGENT_TIMEOUT = driver_lib.SOCKET_TIMEOUT = REQUEST
    # A release that is tried again meets the next faults, and would back off for minutes.
    release.RETRIES = _Impatient(1, math.inf)
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(log.open("w"))
        stack.enter_context(contextlib.redirect_stdout(stream))
        logging.basicConfig(stream=stream, level=logging.INFO, force=True)
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ovn-lb-")))
        ovn = stack.enter_context(contextlib.closing(Ovn(directory)))
        cloud = stack.enter_context(contextlib.closing(Cloud(directory, ovn)))
        proxy = stack.enter_context(nb_proxy(cloud))
        cloud.configure(
            ovn_nb_connection=proxy.remote, operation_timeout=DEADLINE, request_timeout=REQUEST
        )
        faults = {
            "Neutron": partial(cloud.neutron_api.fault, times=1),
            "NB": proxy.steps.fault,
            "get": cloud.sockets.steps["get"].fault,
            "status": cloud.sockets.steps["status"].fault,
        }
        return _spoil_every_step(cloud, faults, call)


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory, shared_ovn):
    """The selected calls, several at once: nearly all their time is spent on time-outs."""
    calls = [x.callspec.params["call"] for x in request.session.items if x.path == request.path]
    logs = {call: tmp_path_factory.mktemp("steps") / "log" for call in calls}
    pool = ProcessPoolExecutor(AT_ONCE, multiprocessing.get_context("spawn"))
    yield {
        call: (pool.submit(_in_a_cloud_of_its_own, call, log), log) for call, log in logs.items()
    }
    pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize(
    "call", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in ALL_CALLS]
)
def test_a_fault_at_any_step_ends_in_statuses_that_are_true(runs, call):
    run, log = runs[call]
    if failure := run.exception():
        print(log.read_text())
        raise failure
    print(f"steps: {run.result()}")
