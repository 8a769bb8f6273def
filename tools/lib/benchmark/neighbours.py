"""How soon a member's failure reaches Octavia, while another project keeps the agent busy."""

import threading
import time
from collections.abc import Callable

from tools.lib import ovsdb
from tools.lib.benchmark import crowd, crowded, meters
from tools.lib.benchmark.crowd_records import Records, forget_balancers
from tools.lib.benchmark.stage import Stage
from tools.lib.sandbox.octavia_hosts import FIRST, REFERENCE

CALM = "my member fails, in a calm cloud"
_MINE = crowd.Network(0).balancers[0]
_SHARED = crowd.Network(9000, size=100)
_ROUTERS, _BATCH = 300, 1000
_WATCHED = 30  # seconds


def prepare(records: Records) -> list[str]:
    """Add 100 load balancers and 300 routers on one subnet. Returns the routers' names."""
    records.add_ports(_MINE.network.servers)  # the agent looks a failed member's port up
    crowd.add([_SHARED])
    records.add([_SHARED])
    return crowd.add_routers(_SHARED, _ROUTERS)


def measure(stage: Stage, provider: str, routers: list[str], runs: int) -> None:
    """In a calm cloud, during a neighbour's batch, and after a neighbour's new route."""
    stage.switch_to(provider)
    crowded.wait_for_quiet()
    for _ in range(runs):
        _fail_mine(stage, CALM)
    # The reference needs minutes for such a batch.
    for _ in range(runs if provider != REFERENCE else 0):
        _during_a_batch(stage)
    for number in range(runs):
        for title, prefix in ("to the VIPs", _SHARED.cidr), ("elsewhere", "198.51.100.0/24"):
            route = {"ip_prefix": prefix, "nexthop": _SHARED.address(1)}
            change = (
                ovsdb.insert("Logical_Router_Static_Route", route),
                ovsdb.add(
                    "Logical_Router", "static_routes", [ovsdb.new("row")], name=routers[number]
                ),
            )
            work = f"my member fails, after a route {title} beside {_ROUTERS} routers"
            _fail_mine(stage, work, lambda change=change: crowd.nb.transact(*change))


def make_orphans(stage: Stage) -> None:
    """Delete the crowd's VIP ports and its records in Octavia, and leave its rows."""
    forget_balancers(stage)
    owned = ["external_ids", "includes", ["map", [["neutron:device_owner", "ovn-lb:vip"]]]]
    select = {"op": "select", "table": "Logical_Switch_Port", "where": [owned]}
    (found,) = crowd.nb.transact(select | {"columns": ["_uuid"]})
    ports = ["set", [row["_uuid"] for row in found["rows"]]]
    mutate = {"op": "mutate", "table": "Logical_Switch", "where": []}
    crowd.nb.transact(mutate | {"mutations": [["ports", "delete", ports]]})


def measure_orphans(stage: Stage, provider: str) -> None:
    crowded.start_agent(stage, provider, "agent start, all rows orphaned", audit_interval=_WATCHED)
    sockets, cpu = meters.Tail(meters.SOCKET_CALLS), meters.usage(FIRST.agent).cpu
    time.sleep(_WATCHED)
    cpu = meters.usage(FIRST.agent).cpu - cpu
    figures = {"CPU seconds": cpu, "socket calls": len(sockets.lines())}
    stage.runs(f"the next {_WATCHED} s, with an audit").append(figures)


def _during_a_batch(stage: Stage) -> None:
    """The neighbour's member fails too, and its report waits for the batch's row lock."""
    theirs = stage.create(2, 0, monitored=True)
    crowd.imitate_northd(theirs["id"])
    pools = [stage.cloud.octavia.get(f"pools/{each['id']}") for each in theirs["pools"]]
    path = f"pools/{next(x['id'] for x in pools if not x['members'])}/members"
    body = {"members": stage.members(_BATCH, port=9000)}
    batch = threading.Thread(target=stage.cloud.octavia.put, args=(path, body))
    locked = "SELECT 1 FROM octavia.load_balancer WHERE id = %s FOR UPDATE SKIP LOCKED"

    def disturb() -> None:
        batch.start()
        stage.wait(lambda: not stage.query(locked, [theirs["id"]]))
        address = stage.members(1)[0]["address"]
        crowd.sb.transact(ovsdb.update("Service_Monitor", {"status": "offline"}, ip=address))
        time.sleep(0.5)

    _fail_mine(stage, f"my member fails, during a neighbour's batch of {_BATCH:,}", disturb)
    batch.join()
    stage.settle()
    stage.forget_own()


def _fail_mine(stage: Stage, work: str, disturb: Callable[[], object] = lambda: None) -> None:
    """Time the report of a failure that follows the disturbance. Then let the member recover."""
    id, port = next(iter(_MINE.members.items()))

    def report(status: str, shown: str) -> None:
        crowd.sb.transact(ovsdb.update("Service_Monitor", {"status": status}, logical_port=port.id))
        stage.wait(lambda: stage.record("octavia.member", "id", id)["operating_status"] == shown)

    meters.rest(FIRST.agent, FIRST.api, seconds=1)
    cpu = meters.usage(FIRST.agent).cpu
    disturb()
    began = time.monotonic()
    report("offline", "ERROR")
    seconds = time.monotonic() - began
    meters.rest(FIRST.agent, seconds=1)
    cpu = meters.usage(FIRST.agent).cpu - cpu
    stage.runs(work).append({"seconds": seconds, "CPU seconds of the agent": cpu})
    report("online", "ONLINE")
