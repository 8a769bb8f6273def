"""The CPU time of one plan, at a usual size and at ten times that size. It needs no service.

* plan: decoding a load balancer's rows, and planning one change on them.
* axis: the one thing that grows, in the load balancer or in the cloud around it.
* refresh: the agent's plan when nothing has changed, with the operating statuses.

A ratio of about 10 or less shows that the cost is linear along the axis.
"""

import gc
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ovn_lb_provider.model import health, status
from ovn_lb_provider.model.balancer import Balancer, Listener, Vip
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import Change, PutMember, Replace
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Algorithm, Monitor, Pool, Protocol
from ovn_lb_provider.model.refs import Operating
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.network.neutron_ports import PROBE_OWNER, Port, probe_name
from ovn_lb_provider.network.topology import Interface, Place, Route, Topology
from ovn_lb_provider.plan.facts import Environment, Facts
from ovn_lb_provider.plan.planner import Plan, plan

_RUNS = 9
_LEAST_SECONDS = 0.02  # of one run, which repeats a quicker plan
_ID, _PROJECT, _ROUTER = "balancer", "project", "neutron-router"
_SHARED = 999  # the number of another project's subnet, which our router is on too
_OUR_HOST, _FIREWALL = _SHARED, 4000  # on that subnet, where a router's host is its number


class Shape(NamedTuple):
    """The size of a monitored load balancer, and of the cloud around it."""

    pools: int = 1
    members: int = 5  # of each pool, on each network
    listeners: int = 1  # of each pool
    vips: int = 1
    networks: int = 1
    routers: int = 0  # of other projects, on the shared subnet, each with a network behind it
    # By a router's number: the host on the shared subnet to which it sends packets for the VIPs.
    nexthop: Callable[[int], int] = lambda _: _OUR_HOST
    split: bool = False  # each pool has its own persistence timeout, and so its own row


# By name: the usual size, and the shape at a given size.
AXES: dict[str, tuple[int, Callable[[int], Shape]]] = {
    "members": (200, lambda size: Shape(members=size)),
    "pools": (40, lambda size: Shape(pools=size)),
    "pools, a row each": (20, lambda size: Shape(pools=size, split=True)),
    "listeners": (100, lambda size: Shape(listeners=size)),
    "VIPs": (200, lambda size: Shape(vips=size)),
    "networks": (90, lambda size: Shape(networks=size, members=1)),
    "routers": (30, lambda size: Shape(routers=size)),
    "routers, in line": (30, lambda size: Shape(routers=size, nexthop=lambda n: n - 1)),
    "routers, astray": (30, lambda size: Shape(routers=size, nexthop=lambda _: _FIREWALL)),
}


def main() -> int:
    print(f"{'axis':<18} {'plan':<13} {'size':>5} {'x 10':>5} {'ms':>8} {'ms x 10':>8} ratio")
    for axis, (size, shape) in AXES.items():
        usual, large = _Scene(shape(size)), _Scene(shape(10 * size))
        for name, work in ("refresh", _Scene.refresh), ("add a member", _Scene.add_member):
            low, high = _milliseconds(work, usual, large)
            sizes, times = f"{size:>5} {10 * size:>5}", f"{low:>8.2f} {high:>8.2f}"
            print(f"{axis:<18} {name:<13} {sizes} {times} {high / low:>5.1f}", flush=True)
    (small,) = _milliseconds(_Scene.refresh, _Scene(Shape()))
    (failing,) = _milliseconds(_Scene.fail_members, _Scene(Shape(pools=5, members=50)))
    print(f"\nrefresh of 1 pool of 5 members: {small:.2f} ms")
    print(f"every tenth member fails, in 5 pools of 50: {failing:.2f} ms")
    return 0


class _Scene:
    """The rows that the planner wrote for a shape, and the facts for further plans on them."""

    def __init__(self, shape: Shape) -> None:
        graph = _balancer(shape)
        known = Facts(
            environment=Environment(_topology(shape, graph.vips), drain_timeout=300),
            project_id=_PROJECT,
        )
        created = plan(decode(_ID, ()), Replace(graph=graph), _with_ports(known, *graph.members()))
        assert created.after
        self._rows = _written(created.rows)
        passing = {target: Operating.ONLINE for target, _ in health.targets(created.after)}
        failing = dict.fromkeys(list(passing)[::10], Operating.ERROR)
        self._passing = replace(
            known, probe_results=passing, probe_restarts={}, probed_by_owner=frozenset()
        )
        self._failing = replace(self._passing, probe_results=passing | failing)
        new = Member("new", _address(0, 9), 8080, _subnet(0))
        self._adding = PutMember(call=Call.MEMBER_CREATE, pool_id="pool-0", member=new)
        self._with_new_port = replace(_with_ports(known, new), agent_runs=True)
        assert len(passing) == shape.pools * shape.members * shape.networks
        assert not self.refresh().writes
        assert self.add_member().writes

    def refresh(self) -> Plan:
        return self._planned(Change(), self._passing)

    def fail_members(self) -> Plan:
        return self._planned(Change(), self._failing)

    def add_member(self) -> Plan:
        return self._planned(self._adding, self._with_new_port)

    def _planned(self, change: Change, facts: Facts) -> Plan:
        planned = plan(decode(_ID, self._rows), change, facts)
        if planned.after and change.call is Call.REFRESH:
            status.measured(planned.after)
        return planned


def _milliseconds(work: Callable[[_Scene], Plan], *scenes: _Scene) -> list[float]:
    """Return the work's median CPU time in each scene.

    The scenes take turns, so that other load on the machine slows them alike.
    """

    def run(scene: _Scene) -> float:
        gc.collect()
        count, start = 0, time.process_time()
        while (spent := time.process_time() - start) < _LEAST_SECONDS:
            work(scene)
            count += 1
        return 1000 * spent / count

    runs = [[run(scene) for scene in scenes] for _ in range(_RUNS)]
    return [statistics.median(times) for times in zip(*runs, strict=True)]


def _balancer(shape: Shape) -> Balancer:
    """Return the load balancer. Its VIPs are on subnet 0, and its members on subnets from 0 on."""
    hosts, ports = itertools.count(10), itertools.count(1000)
    vips = tuple(Vip(_address(0, next(hosts)), f"vip-{n}") for n in range(shape.vips))
    pools, listeners = {}, {}
    for n in range(shape.pools):
        members = (
            Member(f"member-{host}", _address(subnet, host), 8080, _subnet(subnet))
            for subnet in range(shape.networks)
            for host in itertools.islice(hosts, shape.members)
        )
        pools[f"pool-{n}"] = Pool(
            f"pool-{n}",
            Protocol.TCP,
            members={member.id: member for member in members},
            monitor=Monitor(f"monitor-{n}", interval=5, timeout=3, successes=2, failures=3),
            algorithm=Algorithm.SOURCE_IP_PORT,
            affinity=60 + n if shape.split else 0,
        )
        for port in itertools.islice(ports, shape.listeners):
            listeners[f"on-{port}"] = Listener(f"on-{port}", Protocol.TCP, port, f"pool-{n}")
    return Balancer(_ID, vips, listeners=listeners, pools=pools)


def _topology(shape: Shape, vips: Sequence[Vip]) -> Topology:
    """Return our router with its networks, and the other projects' routers with theirs.

    Each of those has a static route to the VIPs' subnet, and our router has one back.
    """
    gateways = dict.fromkeys(range(shape.networks), 1)
    gateways |= {_SHARED: _OUR_HOST} if shape.routers else {}
    interfaces = [_interface(_ROUTER, subnet, host) for subnet, host in gateways.items()]
    theirs = range(_SHARED + 1, _SHARED + 1 + shape.routers)
    routes = {_ROUTER: tuple(Route(_prefix(n), _address(_SHARED, n)) for n in theirs)}
    for subnet in theirs:
        router = f"{_ROUTER}-{subnet}"
        interfaces += _interface(router, _SHARED, subnet), _interface(router, subnet, 1)
        routes[router] = (Route(_prefix(0), _address(_SHARED, shape.nexthop(subnet))),)
        gateways[subnet] = 1
    return Topology(
        vips={vip.address: Place(_subnet(0), _switch(0)) for vip in vips},
        subnets={_subnet(n): _switch(n) for n in gateways},
        switches=frozenset(map(_switch, gateways)),
        routers=frozenset(routes),
        interfaces=tuple(interfaces),
        static_routes=routes,
        # The engine reads host routes only where projects share something.
        host_routes={
            _subnet(n): (
                Route(_prefix(n), None, _switch(n)),
                Route("0.0.0.0/0", _address(n, host), _switch(n)),
            )
            for n, host in gateways.items()
            if shape.routers
        },
        foreign=frozenset(_subnet(n) for n in gateways if n >= _SHARED),
    )


def _interface(router: str, subnet: int, host: int) -> Interface:
    networks = (f"{_address(subnet, host)}/20",)
    return Interface(router, _switch(subnet), frozenset({_subnet(subnet)}), networks)


def _subnet(number: int) -> str:
    return f"subnet-{number}"


def _switch(subnet: int) -> str:
    return f"neutron-network-{subnet}"


def _prefix(subnet: int) -> str:
    return f"{_address(subnet, 0)}/20"


def _address(subnet: int, host: int) -> str:
    return f"10.{subnet // 16}.{subnet % 16 * 16 + host // 256}.{host % 256}"


def _with_ports(facts: Facts, *members: Member) -> Facts:
    """Return the facts with Neutron's ports for these members, and their subnets' probe ports."""

    def port(subnet_id: str, address: str, name: str, owner: str) -> Port:
        return Port(
            f"port-{address}", name, "", _PROJECT, owner, "", True, "", {address: subnet_id}
        )

    sources = {m.subnet_id: _address(int(m.subnet_id.rpartition("-")[2]), 2) for m in members}
    return replace(
        facts,
        looked_up=frozenset(member.id for member in members),
        ports={(m.subnet_id, m.ip): port(m.subnet_id, m.ip, "", "compute:nova") for m in members},
        probe_ports={id: port(id, ip, probe_name(id), PROBE_OWNER) for id, ip in sources.items()},
    )


def _written(rows: Rows) -> Rows:
    """Return new rows as the database would, with a UUID for each row and health check."""
    uuids = (f"{n:09}" for n in itertools.count())
    return tuple(
        replace(
            row,
            uuid=next(uuids),
            checks=tuple(replace(check, uuid=next(uuids)) for check in row.checks),
        )
        for row in rows
    )


if __name__ == "__main__":
    raise SystemExit(main())
