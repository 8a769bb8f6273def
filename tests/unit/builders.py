"""A small cloud, and the pure part of the one path."""

from dataclasses import replace

from ovn_lb_provider.layout.decode import decode
from ovn_lb_provider.layout.render import render
from ovn_lb_provider.layout.surroundings import Interface, Place, Surroundings, Topology
from ovn_lb_provider.model import health
from ovn_lb_provider.model.balancer import (
    Algorithm,
    Balancer,
    Listener,
    Member,
    Monitor,
    Pool,
    Probe,
    Protocol,
    Vip,
    family,
)
from ovn_lb_provider.model.changes import Change, Replace

VIP4, VIP6 = Vip("10.0.0.100", "vip4"), Vip("fd00::100", "vip6")
SUBNETS = {
    "a": "neutron-A",
    "a6": "neutron-A",
    "b": "neutron-B",
    "c": "neutron-C",
    "p": "neutron-P",
}


def plug(router, subnet, **how):
    version = 6 if subnet.endswith("6") else 4
    return Interface(f"neutron-{router}", SUBNETS[subnet], frozenset({subnet}), version, **how)


def cloud(*interfaces, vip="a", unplugged=(), **facts):
    """Network P is a provider network."""
    topology = Topology(
        vip=Place(vip, SUBNETS[vip]),
        subnets=SUBNETS,
        switches=frozenset(SUBNETS.values()),
        provider_switches=frozenset({"neutron-P"}),
        routers=frozenset({"neutron-R1", "neutron-R2"}),
        interfaces=interfaces,
        unplugged=frozenset((f"neutron-{r}", SUBNETS[s]) for r, s in unplugged),
    )
    return Surroundings(topology, **facts)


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


def with_ports(graph):
    """Every member has a port, unless its address ends in 99."""
    source = {4: "10.0.0.2", 6: "fd00::2"}
    return health.Findings(
        {
            m.id: None
            if m.ip.endswith("99")
            else Probe(f"port-{m.ip}".replace(":", ""), source[family(m.ip)])
            for m in graph.members()
        }
    )


def step(rows, change=None, around=None):
    """The rows after a change, as the database would return them."""
    change = change or Change()
    stored = decode("lb", rows)
    assert not stored.damage
    before = (
        change.graph.succeeding(stored.balancer) if isinstance(change, Replace) else stored.balancer
    )
    after = change.apply(before)
    after = after and health.assess(after, with_ports(after))
    return written(render(rows, stored.balancer, after, around or cloud()))


def build(graph, around=None):
    return step((), Replace(graph=graph), around)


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
