"""By how much the largest load balancers that the limits admit delay another project's failover.

limits.py [SHAPE...]

Runs inside the sandbox. The project "demo" creates each shape in one call, with a floating IP that
is already on its VIP port. The project "neighbour" has a monitored pool of two servers. A failover
lasts from killing one of them until 32 new connections in a row reach the other. The shape
"one-host" takes minutes, and runs only when named.
"""

import contextlib
import math
import shlex
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pymysql

from ovn_lb_provider.model.cost import Limits
from tools.lib.benchmark import meters
from tools.lib.client import Cloud, Json, ovsdb, specs, who_answers
from tools.lib.polling import Poller
from tools.lib.sandbox import services, vms
from tools.lib.sandbox.settings import PYTHON, RUN
from tools.lib.sandbox.shell import SandboxError, run_main, say, sh

TARGET = 5  # seconds
_PATIENCE = 60  # seconds, for a failover and for a final status
_POLLER = Poller(300, pause=0.05, error=SandboxError)
_OVN = ("ovn-northd", "ovn-controller", "ovs-vswitchd")
_NODES, _NODE_PORTS = 500, range(30000, 30010)
# For each probe, ovn-controller parses all the addresses of its port. So few share a port.
_NODE_VMS = 25
_VIPS = 20
_TABLES = ("load_balancer", "listener", "pool", "member", "health_monitor")
# The kernel completes a probe's handshake, so nothing has to accept.
_LISTEN = (
    "import signal, socket; "
    f"kept = [socket.create_server(('', p), backlog=4096) for p in {_NODE_PORTS}]; signal.pause()"
)


class Shape(NamedTuple):
    pools: int
    listeners: int  # of each pool
    members: int  # of each pool
    version: int = 4
    vips: int = 1
    persistent: bool = False
    weighted: bool = False
    monitored: bool = False
    one_host: bool = False  # all the nodes are on the neighbour's host, and not one in 25


def shapes(limits: Limits) -> dict[str, Shape]:
    """An IPv4 VIP counts as two addresses.

    The wide shapes have many VIPs, because Octavia takes minutes to create 500 listeners.
    """
    v4, v6 = limits.max_pool_members_ipv4, limits.max_pool_members_ipv6
    frontends, backends = limits.max_frontends, limits.max_backends
    persistent = limits.max_persistent_backends
    wide = Shape(1, frontends // _VIPS, backends // frontends, version=6, vips=_VIPS)
    return {
        "ipv4": Shape(1, backends // (2 * v4), v4),
        "ipv6": Shape(1, backends // v6, v6, version=6),
        "frontends": wide,
        "persistence": Shape(1, persistent // 200, 100, persistent=True),
        "persistence-wide": wide._replace(members=persistent // frontends, persistent=True),
        "weights": wide._replace(weighted=True),
        "kubernetes": Shape(limits.max_monitored_members // _NODES, 1, _NODES, monitored=True),
        "one-host": Shape(10, 1, _NODES, monitored=True, one_host=True),
    }


class Neighbour:
    """The project whose failover is timed."""

    def __init__(self) -> None:
        cloud = Cloud("neighbour")
        network = cloud.network("quiet", "10.9.0.0/24")
        cloud.router("quiet", network.v4)
        self._dying, spare, self._client = cloud.vms(dying=network, spare=network, client=network)
        members = map(specs.member, (self._dying, spare))
        lb = cloud.load_balancer(network.v4, specs.service("web", *members, monitored=True))
        self._vip = lb.vip
        if not self.recover():
            raise SandboxError("the neighbour's load balancer does not answer")

    def fail_over(self) -> float:
        began = time.monotonic()
        self._dying.stop()
        return self._await({"spare"}) - began

    def recover(self) -> bool:
        """Start the server again. Returns whether both servers then get connections."""
        self._dying.start()
        return self._await({"dying", "spare"}) < math.inf

    def _await(self, names: set[str]) -> float:
        """Returns when the first round of connections that reached just these servers began.

        That is infinity if none did within ``_PATIENCE``.
        """
        end = time.monotonic() + _PATIENCE
        while (began := time.monotonic()) < end:
            if who_answers(self._vip, 80, source=self._client) == names:
                return began
            time.sleep(0.05)
        return math.inf


class Tenant:
    """The project with the large load balancers."""

    def __init__(self) -> None:
        self._cloud = cloud = Cloud()
        blocks = (f"fd00:1:{n}::/64" for n in range(_VIPS))
        self._front = cloud.network("front", "10.1.0.0/24", *blocks)
        self._back = cloud.network("back", "10.2.0.0/16", "fd00:2::/64")
        cloud.router("router", *self._front.subnets[:2], *self._back.subnets, gateway=True)
        # A chassis computes flows only for the networks that it has a port on, or a route to.
        cloud.vm("node", self._back, "10.2.0.10")
        self._ports: list[str] = []
        self._sql = pymysql.connect(
            unix_socket=str(RUN / "mariadb.sock"), user="root", autocommit=True, ssl_disabled=True
        )

    def start_nodes(self, *, all_here: bool) -> None:
        """Give every node's address a port. One port, or all, get a VM that answers probes.

        The others stand for servers on other hosts: OVN balances to them, and has no verdict.
        """
        if not self._ports:
            self._ports = [self._node_port(number) for number in range(_NODE_VMS)]
        for id in self._ports if all_here else self._ports[:1]:
            if (name := f"nodes{self._ports.index(id)}") not in services.defined():
                vms.plug(id, name, ports="80")
                services.define(name, shlex.join([*vms.inside(name), str(PYTHON), "-c", _LISTEN]))
                services.start(name)
        with self._sql.cursor() as cursor:
            cursor.execute(
                "UPDATE neutron.ports SET status = 'ACTIVE' WHERE id IN %s", [self._ports]
            )

    def _node_port(self, number: int) -> str:
        addresses = (_address(4, n) for n in range(number, _NODES, _NODE_VMS))
        groups = [self._cloud.open_group]
        return str(self._cloud.port("nodes", self._back, *addresses, security_groups=groups)["id"])

    def request(self, shape: Shape) -> Json:
        """The body of a single-call create, on a VIP port that is made here."""
        cloud, subnet = self._cloud, self._front.subnet(shape.version)
        port = cloud.port("vip", self._front, fixed_ips=[{"subnet_id": subnet.id}])
        if shape.version == 4:
            cloud.floating_ip(port["id"])
        body: Json = {"provider": "ovn", "vip_port_id": port["id"], "vip_subnet_id": subnet.id}
        body["additional_vips"] = [
            {"subnet_id": x.id} for x in self._front.subnets[2:][: shape.vips - 1]
        ]
        body["pools"] = [self._pool(shape, n) for n in range(shape.pools)]
        body["listeners"] = [
            specs.listener(f"l{n}", 1000 + n, default_pool={"name": f"p{n % shape.pools}"})
            for n in range(shape.pools * shape.listeners)
        ]
        return body

    def _pool(self, shape: Shape, number: int) -> Json:
        members = [
            {
                "address": _address(shape.version, n),
                "protocol_port": _NODE_PORTS[number],
                "subnet_id": self._back.subnet(shape.version).id,
                "weight": 256 - n % 2 * 13 if shape.weighted else 1,
            }
            for n in range(shape.members)
        ]
        pool = specs.pool(f"p{number}", members=members)
        if shape.persistent:
            pool["session_persistence"] = {"type": "SOURCE_IP"}
        if shape.monitored:
            pool["healthmonitor"] = specs.monitor(delay=5, timeout=3, max_retries_down=3)
        return pool

    def create(self, body: Json) -> None:
        self._cloud.octavia.create("loadbalancers", **body)

    def status(self) -> str:
        statement = "SELECT provisioning_status FROM octavia.load_balancer WHERE project_id = %s"
        with self._sql.cursor() as cursor:
            cursor.execute(statement, [self._cloud.project_id])
            return "".join(status for (status,) in cursor.fetchall())

    def wipe(self, port_id: str) -> None:
        """Remove the load balancer from both databases: Octavia's deletion would take minutes."""
        with self._sql.cursor() as cursor:
            cursor.execute("SET FOREIGN_KEY_CHECKS = 0")
            cursor.execute("DELETE FROM octavia.session_persistence")
            for table in _TABLES:
                statement = f"DELETE FROM octavia.{table} WHERE project_id = %s"
                cursor.execute(statement, [self._cloud.project_id])
        ovsdb.nb.transact({"op": "delete", "table": "Load_Balancer", "where": _on(port_id)})


def _address(version: int, number: int) -> str:
    if version == 6:
        return f"fd00:2::f816:3eff:fe00:{number + 0x1000:x}"
    return f"10.2.{1 + number // 200}.{1 + number % 200}"


def _on(port_id: str) -> list[object]:
    return [["external_ids", "includes", ["map", [["neutron:vip_port_id", port_id]]]]]


def _is_written(port_id: str) -> bool:
    select = {"op": "select", "table": "Load_Balancer", "where": _on(port_id), "columns": ["name"]}
    return bool(ovsdb.nb.transact(select)[0]["rows"])


def _size(port_id: str) -> str:
    rows = ovsdb.nb.rows("Load_Balancer")
    (vips,) = (x["vips"] for x in rows if x["external_ids"].get("neutron:vip_port_id") == port_id)
    return f"{len(vips)} keys, {sum(text.count(',') + 1 for text in vips.values())} entries"


def _catch_up() -> None:
    sh("ovn-nbctl", "--wait=hv", "--timeout=280", "sync")


def _lines(*command: str) -> list[str]:
    return sh(*command, capture_output=True, text=True, check=False).stdout.splitlines()


def _groups_survive() -> bool:
    before = services.process_group("ovs-vswitchd")
    dump = sh(
        "ovs-ofctl", "-OOpenFlow15", "dump-groups", "br-int", capture_output=True, check=False
    )
    return dump.returncode == 0 and services.process_group("ovs-vswitchd") == before


def measure(tenant: Tenant, neighbour: Neighbour, shape: Shape, usual: float) -> dict[str, object]:
    """One failover starts when the row is written, and one when OVN has caught up with it."""
    body = tenant.request(shape)
    _catch_up()
    cpu = sum(meters.usage(name).cpu for name in _OVN)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(tenant.create, body)
        _POLLER.until(
            lambda: (call.done() and call.result()) or _is_written(body["vip_port_id"]),
            wanted="the load balancer's row",
        )
        during = neighbour.fail_over()
        say(f"limits: the first failover took {during:.1f} s")
        _catch_up()
        cpu = sum(meters.usage(name).cpu for name in _OVN) - cpu
    with contextlib.suppress(SandboxError):  # the figures show the status
        _POLLER.until(lambda: "PENDING" not in tenant.status(), timeout=_PATIENCE)
    afterwards = neighbour.fail_over() if neighbour.recover() else math.inf
    flows = _lines("ovs-ofctl", "-OOpenFlow15", "dump-aggregate", "br-int")[0]
    logical = _lines("ovn-sbctl", "--format=csv", "--columns=_uuid", "list", "Logical_Flow")
    figures = {
        "status": tenant.status(),
        "row": _size(body["vip_port_id"]),
        "probes": len(ovsdb.sb.rows("Service_Monitor")) - 2,
        "failover": f"{during:.1f} s, then {afterwards:.1f} s",
        "delay": f"{max(during, afterwards) - usual:.1f} s",
        "OVN's CPU": f"{cpu:.1f} s",
        "logical flows": len(logical) - 1,
        "OpenFlow flows": flows.rpartition("=")[2],
        "dump-groups": "survived" if _groups_survive() else "FAILED",
        "": "on target" if max(during, afterwards) - usual < TARGET else "ABOVE TARGET",
    }
    tenant.wipe(body["vip_port_id"])
    if not neighbour.recover():
        raise SandboxError(f"the neighbour's pool has not recovered, after {figures}")
    return figures


def run(chosen: dict[str, Shape]) -> None:
    with ThreadPoolExecutor() as threads:
        building = threads.submit(Tenant)
        neighbour, tenant = Neighbour(), building.result()
    times = []
    for _ in range(3):
        times.append(neighbour.fail_over())
        neighbour.recover()
    usual = sorted(times)[1]
    print(f"a failover beside nothing: {usual:.1f} s ({min(times):.1f} to {max(times):.1f})")
    for name, shape in chosen.items():
        say(f"limits: {name}, {shape}")
        if shape.monitored:
            tenant.start_nodes(all_here=shape.one_host)
        figures = measure(tenant, neighbour, shape, usual)
        cells = (f"{title} {figure}".strip() for title, figure in figures.items())
        print(f"{name}:", "; ".join(cells), flush=True)


def main() -> None:
    known = shapes(Limits())
    if unknown := set(sys.argv[1:]) - known.keys():
        raise SandboxError(f"no shape {min(unknown)!r}; there are: {' '.join(known)}")
    names = sys.argv[1:] or [name for name, shape in known.items() if not shape.one_host]
    run({name: shape for name, shape in known.items() if name in names})


if __name__ == "__main__":
    run_main("benchmark", main)
