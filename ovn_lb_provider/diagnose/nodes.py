"""The tree that ``show`` prints: a node for each object of one load balancer.

* graph: the load balancer with all its children, and with the settings that are in effect.
* rows: its rows in the Northbound database (NB). The Southbound database (SB) has probe results.
* plan: the rows that a repair would write.
* draining: a member that has left its listener, but may finish its open connections.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ovn_lb_provider.cached import cached_property
from ovn_lb_provider.diagnose import probers, reasons, security_groups
from ovn_lb_provider.diagnose.evidence import Evidence
from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.cost import MOST_FLOATING_IPS
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Pool, Protocol
from ovn_lb_provider.model.refs import Kind, Operating, Ref
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.network.reach import Reach
from ovn_lb_provider.plan.planner import Plan

_PROBES = {Operating.ONLINE: "online", Operating.ERROR: "offline", None: "no result"}
_FORWARDED = "OVN translates a packet only once: give the VIP a floating IP of its own instead"
_SEVERAL_GATEWAYS = "it has several gateway ports, and before 25.03 OVN balances only on the first"


@dataclass
class Node:
    """One object, such as a pool or a VIP, in the tree that is shown.

    ``octavia``, ``nb`` and ``sb`` are each source's view of the object, usually a status. None
    means that the source has no such thing, or was not available.
    """

    kind: str
    id: str
    name: str | None = None
    detail: str | None = None
    octavia: str | None = None
    nb: str | None = None
    sb: str | None = None
    no_traffic_because: list[str] = field(default_factory=list)
    without_effect: list[str] = field(default_factory=list)  # its settings that do nothing
    notes: list[str] = field(default_factory=list)  # what else may surprise its owner
    disagreements: list[str] = field(default_factory=list)
    children: list["Node"] = field(default_factory=list)

    def walk(self) -> Iterator["Node"]:
        """Yield this node and all its descendants."""
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass
class TreeBuilder:
    """Collects what the sources say, and builds the tree. A source that failed leaves a default."""

    graph: Balancer
    evidence: Evidence
    names: Mapping[str, str | None]  # by id
    shown: status.Report  # by Octavia
    without_effect: defaultdict[Ref, list[str]] = field(default_factory=lambda: defaultdict(list))
    stored: Balancer | None = None  # what the rows decode to
    plan: Plan | None = None
    routers: Mapping[str, str | None] = field(default_factory=dict)  # by floating IP
    forwardings: Mapping[str, list[str]] = field(default_factory=dict)  # Neutron's, by VIP

    @cached_property
    def _in_rows(self) -> dict[Ref, Operating]:
        return status.operating(self.stored) if self.stored else {}

    def root(self) -> Node:
        """Return the load balancer's node, with all its descendants.

        Its children are the VIPs, the listeners with their pools, the pools without a listener, and
        the networks and routers.
        """
        graph = self.graph
        root = self._node(graph.ref)
        root.children += self._vips(graph)
        for listener in sorted(
            graph.listeners.values(), key=lambda each: (each.port, each.protocol)
        ):
            node = self._node(
                Ref(Kind.LISTENER, listener.id), f"{listener.protocol.upper()} {listener.port}"
            )
            node.children += [self._pool(graph.pools[listener.pool_id])] if listener.pool_id else []
            client = self.evidence.client
            node.no_traffic_because = reasons.listener(graph, listener, client)
            if listener.allowed_cidrs:
                node.notes.append(f"its allowed_cidrs are {' '.join(listener.allowed_cidrs)}")
            if client and not node.no_traffic_because:
                node.notes.append(f"{client} is admitted")
            node.notes += self._drains(listener.id)
            root.children.append(node)
        root.children += [
            self._pool(p) for p in graph.pools.values() if not graph.listeners_of(p.id)
        ]
        root.children += self._attachments()
        return root

    def _drains(self, listener_id: str) -> Iterator[str]:
        """Yield a phrase for each member that is draining from the listener."""
        has_connections = self.graph.listeners[listener_id].protocol is not Protocol.UDP
        if self.plan and self.plan.after and has_connections:
            facts = self.plan.facts
            for member, since in self.plan.after.drains.get(listener_id, ()):
                left = since + facts.environment.drain_timeout - facts.now
                where = keys.endpoint(member.address, member.port)
                yield f"{where} has left, and may finish its connections for {left:.0f} s more"

    def _vips(self, graph: Balancer) -> Iterator[Node]:
        """Yield a node for each VIP, with its floating IPs and port forwardings as children.

        A node's ``nb`` says whether the rows have the address. A floating IP that gets no traffic
        has the reasons.
        """
        rows = self.evidence.rows
        vips_in_rows = {
            ip
            for row in rows or ()
            for key in (keys.VIP, keys.ADDITIONAL_VIPS)
            for ip in keys.split(row.external_ids.get(key))
        }
        floating_in_rows = {ip for row in rows or () for ip in keys.floating_ips(row.external_ids)}
        associated = self.plan.facts.environment.floating_ips if self.plan else {}
        wanted = self.plan.rows if self.plan else ()
        planned = {ip for row in wanted for ip in keys.floating_ips(row.external_ids)}

        def seen(address: str, among: set[str]) -> str | None:
            return "present" if address in among else None

        for vip in graph.vips:
            node = Node(
                "vip",
                vip.port_id,
                detail=vip.address,
                octavia="present",
                nb=seen(vip.address, vips_in_rows),
            )
            node.children += [
                Node(
                    "floating_ip",
                    ip,
                    nb=seen(ip, floating_in_rows),
                    no_traffic_because=reasons.floating(
                        graph, ip, self.routers.get(ip), self.evidence
                    )
                    if ip in planned
                    else [f"a VIP is served at no more than {MOST_FLOATING_IPS} floating IPs"],
                )
                for ip in associated.get(vip.address, ())
            ]
            node.children += [
                Node("port_forwarding", front, no_traffic_because=[_FORWARDED])
                for front in self.forwardings.get(vip.address, ())
            ]
            yield node

    def _pool(self, pool: Pool) -> Node:
        """Return the pool's node, with its monitor and its members as children."""
        persistence = f", persistence {pool.affinity} s" if pool.affinity else ""
        node = self._node(Ref(Kind.POOL, pool.id), f"{pool.algorithm}{persistence}")
        if monitor := pool.monitor:
            what = f"{monitor.request}, " if monitor.request else ""
            own = self._node(Ref(Kind.MONITOR, monitor.id), f"{what}every {monitor.interval} s")
            if pool in self.graph.prober_pools:
                own.without_effect = [*own.without_effect, *probers.of_monitor(pool, self.evidence)]
            node.children.append(own)
        node.children += [
            self._member(pool, each)
            for each in sorted(pool.members.values(), key=lambda m: (m.ip, m.port))
        ]
        return node

    def _member(self, pool: Pool, member: Member) -> Node:
        """Return the member's node, with its probe result and any reasons for getting no traffic.

        A probe result that differs from the Northbound status is a disagreement, since the agent
        should have copied it. That does not hold if the member's host is down: the result is then
        stale.
        """
        node = self._node(Ref(Kind.MEMBER, member.id), keys.endpoint(member.address, member.port))
        node.no_traffic_because = reasons.no_traffic(self.graph, pool, member, self.evidence)
        if not node.no_traffic_because:
            node.notes += security_groups.own_calls(pool, member, self.evidence)
        node.notes += probers.of_member(pool, member, self.evidence)
        probe_results, target = (
            self.evidence.probe_results or {},
            self.evidence.target(pool, member),
        )
        if pool.monitored and member.eligible and target and target in probe_results:
            node.sb = _PROBES[probe_results[target]]
            stale = target.port_id in self.evidence.down_hosts
            if node.nb and probe_results[target] not in (None, node.nb) and not stale:
                node.disagreements.append(
                    f"its probe says {node.sb}, but NB says {node.nb}: is the agent running?"
                )
        return node

    def _node(self, ref: Ref, detail: str | None = None) -> Node:
        """Return a node for one of Octavia's objects, with its status in Octavia and in the rows.

        Different operating statuses are a disagreement, except for an enabled pool without members,
        whose status in Octavia depends on the last API call.
        """
        shown = self.shown.get(ref, status.Status())
        stored = self._in_rows.get(ref)
        node = Node(
            kind=ref.kind.noun.replace(" ", ""),
            id=ref.id,
            name=self.names.get(ref.id),
            detail=detail,
            octavia="/".join(filter(None, shown)) or None,
            nb=stored,
            without_effect=self.without_effect.get(ref, []),
        )
        pool = self.graph.pools.get(ref.id)
        if (
            stored
            and shown.operating != stored
            and not (pool and pool.enabled and not pool.members)
        ):
            node.disagreements.append(f"Octavia says {shown.operating}, but NB says {stored}")
        return node

    def _attachments(self) -> Iterator[Node]:
        """Yield a node for each network and router that the rows are, or should be, attached to.

        A node's ``nb`` lists the protocols of the attached rows. Other projects' networks that have
        a route to a VIP, but must be left unattached, follow with the reason.
        """
        rows, wanted = self.evidence.rows or (), self.plan.rows if self.plan else ()
        for kind, column in ("network", "switches"), ("router", "routers"):
            for name in sorted({name for row in (*rows, *wanted) for name in getattr(row, column)}):
                on = {row.protocol or "attached" for row in rows if name in getattr(row, column)}
                id, nb = name.removeprefix(keys.NEUTRON_PREFIX), ", ".join(sorted(on)) or None
                notes = [_SEVERAL_GATEWAYS] if self._has_unused_gateway(name) else []
                yield Node(kind, id, nb=nb, notes=notes)
        topology, attached = self.evidence.topology, {x for row in rows for x in row.switches}
        for name in sorted(Reach(topology).lost_clients() - attached) if topology else ():
            why = "it is another project's, and one of its subnets routes a VIP elsewhere"
            yield Node("network", name.removeprefix(keys.NEUTRON_PREFIX), no_traffic_because=[why])

    def _has_unused_gateway(self, router: str) -> bool:
        """Whether the router has several gateway ports, and this OVN balances on only one."""
        around = self.plan.facts.environment if self.plan else None
        # The release that balances on all of them is also the first to hash IPv6.
        if not (around and around.topology) or around.hashes_ipv6:
            return False
        return sum(each.pinned for each in around.topology.interfaces if each.router == router) > 1
