"""A small cloud, and the planner's view of it."""

from dataclasses import replace

from ovn_lb_provider.model.balancer import Balancer, Listener, Vip
from ovn_lb_provider.model.changes import Change, Replace
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Algorithm, Monitor, Pool, Protocol
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.network.neutron_ports import PROBE_OWNER, Port
from ovn_lb_provider.network.topology import Interface, Place, Topology
from ovn_lb_provider.plan.facts import Environment, Facts
from ovn_lb_provider.plan.planner import intent, plan

VIP4, VIP6 = Vip("10.0.0.100", "vip4"), Vip("fd00::100", "vip6")
SUBNETS = {
    "a": "neutron-A",
    "a6": "neutron-A",
    "b": "neutron-B",
    "c": "neutron-C",
    "p": "neutron-P",
}
SOURCES = {"a": "10.0.0.2", "a6": "fd00::2", "b": "10.1.0.2", "c": "10.2.0.2", "p": "172.24.4.2"}


def plug(router, subnet, **how):
    """R1 has the subnet's first address, and R2 its third."""
    address = SOURCES[subnet][:-1] + {"R1": "1", "R2": "3"}[router]
    networks = (f"{address}/{64 if ':' in address else 24}",)
    return Interface(f"neutron-{router}", SUBNETS[subnet], frozenset({subnet}), networks, **how)


def cloud(*interfaces, vip="a", **facts):
    """Network P is a provider network."""
    topology = Topology(
        vips={VIP4.address: Place(vip, SUBNETS[vip]), VIP6.address: Place("a6", SUBNETS[vip])},
        subnets=SUBNETS,
        switches=frozenset(SUBNETS.values()),
        provider_switches=frozenset({"neutron-P"}),
        routers=frozenset({"neutron-R1", "neutron-R2"}),
        interfaces=interfaces,
    )
    return Environment(topology, **facts)


def member(id, address="10.0.0.11", subnet="a", port=8080, **fields):
    return Member(id, address, port, subnet, **fields)


def monitor(id="hm", **fields):
    return Monitor(id, **{"interval": 5, "timeout": 3, "successes": 2, "failures": 4} | fields)


def pool(id, *members, protocol=Protocol.TCP, **fields):
    fields = {"algorithm": Algorithm.SOURCE_IP_PORT, "affinity": 0} | fields
    return Pool(id, protocol, members={each.id: each for each in members}, **fields)


def listener(id, pool_id=None, port=80, protocol=Protocol.TCP, **fields):
    return Listener(id, protocol, port, pool_id, **fields)


def balancer(*children, vips=(VIP4,), **fields):
    pools = {each.id: each for each in children if isinstance(each, Pool)}
    listeners = {each.id: each for each in children if isinstance(each, Listener)}
    for each in listeners.values():
        assert each.pool_id is None or pools[each.pool_id].protocol == each.protocol
    return Balancer("lb", vips, listeners=listeners, pools=pools, **fields)


def _port(id, subnet, address, name="", owner="compute:nova"):
    return Port(id, name, SUBNETS[subnet], "project", owner, "", True, "", {address: subnet})


def neutron(*members):
    """Every member has a port, unless its address ends in 99. Every subnet has a probe port."""
    probe_ports = {
        id: _port(f"probe-{id}", id, SOURCES[id], f"ovn-lb-hm-{id}", PROBE_OWNER) for id in SUBNETS
    }
    ports = {(id, SOURCES[id]): port for id, port in probe_ports.items()} | {
        (m.subnet_id, m.ip): _port(f"port-{m.ip}".replace(":", ""), m.subnet_id, m.ip)
        for m in members
        if not m.ip.endswith("99")
    }
    ids = frozenset(m.id for m in members)
    return Facts(project_id="project", looked_up=ids, ports=ports, probe_ports=probe_ports)


def planned(rows, change=None, environment=None, **facts):
    """The planner's answer in that cloud. Further keywords replace its facts."""
    stored, change = decode("lb", rows), change or Change()
    after = intent(stored, change, Facts(**facts)).after
    known = neutron(*after.members()) if after else Facts()
    return plan(stored, change, replace(known, environment=environment or cloud(), **facts))


def step(rows, change=None, environment=None, **facts):
    """The rows after a change, as the database would return them."""
    assert not decode("lb", rows).damage
    return written(planned(rows, change, environment, **facts).rows)


def build(graph, environment=None):
    return step((), Replace(graph=graph), environment)


_uuids = (f"{n:09}" for n in range(10**9))


def written(rows):
    return tuple(
        replace(
            row,
            uuid=row.uuid or next(_uuids),
            checks=tuple(replace(check, uuid=check.uuid or next(_uuids)) for check in row.checks),
        )
        for row in rows
    )
