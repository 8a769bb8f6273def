"""Everyday work, and the same at ten times the size."""

from octavia_lib.api.drivers import driver_lib

from tools.lib.benchmark import crowd, meters
from tools.lib.benchmark.stage import FLOOR, Stage
from tools.lib.client import Json, ovsdb
from tools.lib.sandbox import octavia_hosts
from tools.lib.sandbox.shell import sh

_FAILING = 10


def measure(stage: Stage, *, slow: bool) -> None:
    """Each work once."""
    stage.add_member(stage.create(1), 1)  # a worker's first calls are slower
    with stage.measuring("create a load balancer"):
        stage.create()
    lb = stage.create(1)
    with stage.measuring("add a member to a pool of 1"):
        stage.add_member(lb, 1)
    lb = stage.create(0)
    with stage.measuring("batch of 200 new members"):
        stage.set_members(lb, 200)
    with stage.measuring("the same batch again"):
        stage.set_members(lb, 200)
    with stage.measuring("add a member to a pool of 200"):
        stage.add_member(lb, 200)
    with stage.measuring("single-call create, 5 x 50 monitored members"):
        lb = stage.create(*[50] * 5, monitored=True)
    _fail(stage, lb)
    if slow:
        with stage.measuring("its cascade delete"):
            stage.delete(lb)


def measure_large(stage: Stage) -> None:
    stage.add_member(stage.create(1), 1)  # a worker's first call is slower
    for size in 200, 2000:
        lb = stage.create(0)
        with stage.measuring(f"batch of {size:,} new members, once"):
            stage.set_members(lb, size)
        with stage.measuring(f"add a member to a pool of {size:,}, once"):
            stage.add_member(lb, size)
        if stage.provider != FLOOR:  # it would have to find out which members are dropped
            with stage.measuring(f"drop 50 of {size:,} members"):
                stage.set_members(lb, size - 49)
        stage.runs(f"API worker after {size:,} members").append(
            {"MB": meters.usage(octavia_hosts.FIRST.api).memory}
        )


def measure_sync(stage: Stage, runs: int) -> None:
    for number in range(26):
        stage.create(4, monitored=number % 2 == 0)
    command = octavia_hosts.venv(stage.provider) / "bin/octavia-ovn-db-sync-util"
    for _ in range(runs):
        with stage.measuring("sync of 26 healthy load balancers"):
            sh(command, capture_output=True, cwd="/")


def _fail(stage: Stage, lb: Json) -> None:
    addresses = [member["address"] for member in stage.members(_FAILING)]
    mine = "FROM octavia.member WHERE protocol_port = 8080 AND ip_address IN %s AND pool_id IN %s"
    values = addresses, [pool["id"] for pool in lb["pools"]]

    def reported() -> bool:
        statuses = {status for (status,) in stage.query(f"SELECT operating_status {mine}", values)}
        own = stage.record("octavia.load_balancer", "id", lb["id"])["operating_status"]
        return (statuses, own) == ({"ERROR"}, "DEGRADED")

    if stage.crowded:
        crowd.imitate_northd(lb["id"])
    elif stage.provider != FLOOR:
        stage.wait(lambda: len(ovsdb.sb.rows("Service_Monitor")) == 250)
    ids = [id for (id,) in stage.query(f"SELECT id {mine}", values)]
    with stage.measuring("10 of its members fail at once"):
        if stage.provider == FLOOR:
            driver_lib.DriverLibrary().update_loadbalancer_status(
                {
                    "members": [{"id": id, "operating_status": "ERROR"} for id in ids],
                    "loadbalancers": [{"id": lb["id"], "operating_status": "DEGRADED"}],
                }
            )
        else:
            (crowd.sb if stage.crowded else ovsdb.sb).transact(*map(_offline, addresses))
        stage.wait(reported)


def _offline(address: str) -> Json:
    where = [["ip", "==", address], ["port", "==", 8080]]
    return {
        "op": "update",
        "table": "Service_Monitor",
        "where": where,
        "row": {"status": "offline"},
    }
