"""Why a member gets no traffic, in plain words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ovn_lb_provider.layout import backends, keys
from ovn_lb_provider.layout.ports import Port
from ovn_lb_provider.layout.rows import Rows
from ovn_lb_provider.layout.surroundings import Topology
from ovn_lb_provider.model.balancer import Balancer, Member, Operating, Pool, family
from ovn_lb_provider.model.health import Target


@dataclass
class Evidence:
    """None: its source was out of reach, and nothing is concluded from it."""

    rows: Rows | None = None
    topology: Topology | None = None
    ports: Mapping[tuple[str, str], Port] | None = None  # by subnet and address
    bound: frozenset[str] | None = None
    verdicts: Mapping[Target, Operating | None] | None = None

    def port(self, member: Member) -> Port | None:
        return (self.ports or {}).get((member.subnet_id, member.ip))

    def target(self, pool: Pool, member: Member) -> Target | None:
        port = self.port(member)
        return Target(port.id, member.ip, member.port, pool.protocol) if port else None


def no_traffic(graph: Balancer, pool: Pool, member: Member, evidence: Evidence) -> list[str]:
    """What the user chose hides the rest, which may only follow from it."""
    return list(_chosen(graph, pool, member)) or [
        *_in_ovn(graph, pool, member, evidence),
        *_at_the_port(pool, member, evidence),
    ]


def _chosen(graph: Balancer, pool: Pool, member: Member) -> Iterator[str]:
    listeners = graph.listeners_of(pool.id)
    for holds, reason in [
        (not member.enabled, "it is disabled"),
        (member.weight == 0, "its weight is 0, so it is draining"),
        (member.id in pool.standby, "it is a backup, and another member is up"),
        (not pool.enabled, "its pool is disabled"),
        (not listeners, "no listener uses its pool"),
        (listeners and not any(each.enabled for each in listeners), "its listener is disabled"),
        (not graph.enabled, "the load balancer is disabled"),
        (
            all(family(vip.address) != family(member.ip) for vip in graph.vips),
            "no VIP has its IP version",
        ),
    ]:
        if holds:
            yield reason


def _in_ovn(graph: Balancer, pool: Pool, member: Member, evidence: Evidence) -> Iterator[str]:
    if evidence.rows is None:
        return
    rows = [row for row in evidence.rows if row.protocol == pool.protocol]
    listeners = graph.listeners_of(pool.id)
    listed = {each for row in rows for each in backends.listed(row.vips, listeners)}
    if keys.endpoint(member.address, member.port) not in listed:
        yield "OVN does not list it as a backend"
    if not (rows and (topology := evidence.topology)):
        return
    routers = {
        i.router for i in topology.interfaces if member.subnet_id in i.subnet_ids and not i.gateway
    }
    for router in sorted(routers - rows[0].routers):
        id = router.removeprefix(keys.NEUTRON_PREFIX)
        yield f"the load balancer is not attached to its router {id}"
    switch = topology.subnets.get(member.subnet_id)
    if (
        not routers
        and topology.vip
        and switch not in (topology.vip.switch, *topology.provider_switches)
    ):
        yield "its subnet is on no router, and not on the VIP's network"


def _at_the_port(pool: Pool, member: Member, evidence: Evidence) -> Iterator[str]:
    port, target = evidence.port(member), evidence.target(pool, member)
    if not port or not target:
        if evidence.ports is not None:
            # Only under a monitor does OVN insist on a port.
            unless = "" if pool.monitored else " (unless it is reached some other way)"
            yield f"no port has its address{unless}"
    elif not port.enabled:
        yield f"its port {port.id} is disabled"
    elif evidence.bound is not None and port.id not in evidence.bound:
        yield f"its port {port.id} is not bound to a host"
    elif pool.monitored and (evidence.verdicts or {}).get(target) is Operating.ERROR:
        yield "its probe is failing"
