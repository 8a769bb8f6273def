"""One load balancer as Octavia, the two OVN databases and Neutron see it, for ``show``.

* graph: the load balancer with all its children, as Octavia has it.
* rows: its rows in the Northbound database (NB). The Southbound database (SB) has probe results.
* plan: the rows that a repair would write. Nothing is written here.
* evidence: the facts from which ``reasons`` explains why something gets no traffic.
* inherited setting: one that Octavia holds, but that the provider which wrote the rows ignored.

The settings shown are those in effect. They differ from Octavia's if the provider that wrote the
rows has ignored some.

Octavia must answer. Any other source that is out of reach is named as unavailable, and the rest is
shown without it.
"""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from oslo_config import cfg

from ovn_lb_provider import settings
from ovn_lb_provider.clients.convert import Fields, objects
from ovn_lb_provider.clients.octavia import Octavia, StatusTree
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.diagnose import reasons
from ovn_lb_provider.diagnose.reasons import Evidence
from ovn_lb_provider.engine import Engine, gather, modes
from ovn_lb_provider.engine.reconcile import reconcile
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.model import inherited, status
from ovn_lb_provider.model.balancer import Balancer, Kind, Member, Operating, Pool, Ref, canonical
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import Replace
from ovn_lb_provider.model.cost import MOST_FLOATING_IPS
from ovn_lb_provider.nbformat import keys, spread
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.network.reach import Reach
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.southbound import Southbound
from ovn_lb_provider.plan.planner import Plan
from ovn_lb_provider.settings import Timing

_PROBES = {Operating.ONLINE: "online", Operating.ERROR: "offline", None: "no result"}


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
    disagreements: list[str] = field(default_factory=list)
    children: list["Node"] = field(default_factory=list)

    def walk(self) -> Iterator["Node"]:
        """Yield this node and all its descendants."""
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass
class Inspection:
    loadbalancer: Node
    unavailable: list[str]  # the error of each source that could not be asked
    differences: list[str]  # what a sync would change; also among the nodes' disagreements

    @property
    def agrees(self) -> bool:
        """Whether Octavia and the OVN databases agree about every object."""
        return not any(node.disagreements for node in self.loadbalancer.walk())


def inspect(conf: cfg.ConfigOpts, name_or_id: str) -> Inspection:
    """Return the inspection of the load balancer with this id, name, VIP or floating IP.

    Raises ``ProviderError`` unless exactly one load balancer matches.
    """
    with contextlib.closing(Engine(conf).start()) as engine:
        id = _resolve(engine.octavia, engine.nb, engine.timing, name_or_id)
        if found := picture(engine, id):
            return found
        raise ProviderError(f"load balancer {id} has just been deleted")


def picture(engine: Engine, id: str, sb: Southbound | None = None) -> Inspection | None:
    """Return the inspection of load balancer ``id``, or None if Octavia no longer has it.

    ``sb`` is a copy of the Southbound database to share between calls. Without it, only the
    Southbound rows of this load balancer's members are fetched.
    """
    deadline = Deadline(engine.timing.work)
    tree = engine.octavia.status_tree(id, deadline)
    fields = Deadline(engine.timing.request).enforce(
        "the driver agent", lambda _: engine.sockets.balancer(id)
    )
    return _Inspector(engine, sb, fields, tree, deadline).picture() if tree and fields else None


@contextlib.contextmanager
def southbound(conf: cfg.ConfigOpts, port_ids: Iterable[str] = ()) -> Iterator[Southbound]:
    """Yield a loaded copy of the Southbound database, limited to ``port_ids`` if any are given."""
    database, timeout = settings.database(conf, "sb"), settings.value(conf, "dead_host_timeout")
    with contextlib.closing(Southbound(database, port_ids, timeout)) as sb:
        sb.start()
        sb.wait_for_dump(settings.timing(conf).request)
        yield sb


def _resolve(octavia: Octavia, nb: Northbound, timing: Timing, text: str) -> str:
    """Return the id of the one load balancer that ``text`` names, or raise ``ProviderError``.

    The text is tried as an id, then as a name, then as a VIP or a floating IP.
    """
    find = partial(octavia.balancers, Deadline(timing.work))
    ids, having = list(find(id=text) or find(name=text)) if text else [], "are named"
    if not ids and keys.is_address(text):
        # Octavia finds only a main VIP, so OVN is searched too.
        ids, having = list(find(vip_address=canonical(text))), "have the address"
        with contextlib.suppress(Outage) if ids else contextlib.nullcontext():
            nb.wait_for_dump(timing.request)
            ids = sorted({*ids, *nb.answering_at(canonical(text))})
    if not ids:
        what = "name or address" if keys.is_address(text) else "name or id"
        raise ProviderError(f"this provider has no load balancer with the {what} {text!r}")
    if len(ids) > 1:
        raise ProviderError(
            f"{len(ids)} load balancers {having} {text!r}; give one id: {', '.join(ids)}"
        )
    return ids[0]


def _in_effect(graph: Balancer, stored: Balancer | None, rows: Rows) -> Balancer:
    """Return the graph with the settings and the members' health that the rows really have.

    Those, not Octavia's, decide where packets go. So it drops inherited settings and those that
    would empty a pool, and takes algorithm and persistence from the rows. ``stored`` is what the
    rows decode to, or None if there are none.
    """
    kept = inherited.in_effect(graph, stored).with_ovn_state(stored)
    return spread.in_effect(inherited.holding_back(stored, kept, frozenset()), rows)


class _Inspector:
    """Gathers the evidence about one load balancer, and builds its tree of nodes."""

    def __init__(
        self,
        engine: Engine,
        sb: Southbound | None,
        fields: Fields,
        tree: StatusTree,
        deadline: Deadline,
    ) -> None:
        self._engine = engine
        self._sb = sb
        self._status_tree = tree
        self._deadline = deadline
        self._graph = engine.graphs.adopt(fields)
        self._names = {ref.id: each.get("name") for ref, each in objects(fields)}
        self._without_effect: dict[Ref, list[str]] = {}
        found = engine.ineffective.of_graph(fields)
        for ref, setting in found:
            self._without_effect.setdefault(ref, []).append(f"{setting.name} has no effect")
        self._unavailable: list[str] = []
        self._evidence = Evidence()
        self._plan: Plan | None = None
        self._routers: dict[str, str | None] = {}  # each floating IP's router
        self._nb_statuses: dict[Ref, Operating] | None = None

    def picture(self) -> Inspection:
        """Ask each source, and return the inspection. A source that fails is named as unavailable.

        Each difference from the plan is noted on the nodes whose id it mentions, or else on the
        root.
        """
        for ask in self._ask_northbound, self._ask_neutron, self._ask_southbound:
            try:
                ask()
            except ProviderError as error:
                self._unavailable.append(str(error))
        root = self._tree()
        awaiting = self._plan.awaiting_sync() if self._plan else []
        differences = self._plan.differences() if self._plan else []
        for difference in differences + [f"{each}, until a sync" for each in awaiting]:
            concerned = [node for node in root.walk() if node.id in difference] or [root]
            for node in concerned:
                node.disagreements.append(difference)
        return Inspection(root, list(dict.fromkeys(self._unavailable)), awaiting + differences)

    def _ask_northbound(self) -> None:
        """Read the rows and plan a repair, and keep the statuses, settings and topology found.

        Each result is kept as soon as it is known, because the later steps also ask Neutron, and
        may fail.
        """
        engine, graph = self._engine, self._graph
        engine.nb.wait_for_dump(engine.timing.request)
        rows = self._evidence.rows = engine.nb.read(graph.id)
        stored = decode(graph.id, rows).balancer
        self._nb_statuses = status.operating(stored) if stored else {}
        self._graph = _in_effect(graph, stored, rows)
        graph = engine.graphs.with_subnets(graph, self._deadline)
        self._graph = _in_effect(graph, stored, rows)
        if stored:
            for ref, text in inherited.held_back(graph, stored):
                self._without_effect.setdefault(ref, []).append(text)
        mode = replace(modes.SYNC.dry, wait=False)  # an outage is shown, not waited out
        change = Replace(call=Call.REPAIR, graph=graph)
        self._plan = reconcile(engine, graph.id, change, mode, self._deadline, snapshot=rows)
        self._evidence.topology = self._plan.facts.environment.topology
        self._evidence.foreign = self._plan.probe_facts.foreign
        self._routers = {
            ip: engine.nb.router_of(vip, ip)
            for vip in graph.vips
            for ip in self._plan.facts.environment.floating_ips.get(vip.address, ())
        }

    def _ask_neutron(self) -> None:
        """Add the members' ports and their security groups to the evidence."""
        neutron, evidence = self._engine.neutron, self._evidence
        evidence.ports = gather.member_ports(
            self._engine.ports, list(self._graph.members()), self._deadline
        )
        ids = {id for port in evidence.ports.values() for id in port.security_groups or ()}
        evidence.groups = neutron.security_groups(ids, self._deadline)

    def _ask_southbound(self) -> None:
        """Add the probe results, bindings and dead hosts of the members' ports to the evidence."""
        if not (port_ids := {port.id for port in (self._evidence.ports or {}).values()}):
            return
        evidence, shared = self._evidence, self._sb
        with (
            contextlib.nullcontext(shared)
            if shared
            else southbound(self._engine.conf, port_ids) as sb
        ):
            evidence.probe_results, evidence.bound = (
                sb.probe_results(port_ids),
                sb.bound_ports(port_ids),
            )
            evidence.down_hosts = sb.down_hosts(port_ids)

    def _tree(self) -> Node:
        """Return the load balancer's node, with all its descendants.

        Its children are the VIPs, the listeners with their pools, the pools without a listener, and
        the networks and routers.
        """
        graph = self._graph
        root = self._node(graph.ref)
        root.children += self._vips(graph)
        for listener in sorted(
            graph.listeners.values(), key=lambda each: (each.port, each.protocol)
        ):
            node = self._node(
                Ref(Kind.LISTENER, listener.id), f"{listener.protocol.upper()} {listener.port}"
            )
            node.children += [self._pool(graph.pools[listener.pool_id])] if listener.pool_id else []
            root.children.append(node)
        root.children += [
            self._pool(p) for p in graph.pools.values() if not graph.listeners_of(p.id)
        ]
        root.children += self._attachments()
        return root

    def _vips(self, graph: Balancer) -> Iterator[Node]:
        """Yield a node for each VIP, with its floating IPs as children.

        A node's ``nb`` says whether the rows have the address. A floating IP that gets no traffic
        has the reasons.
        """
        rows = self._evidence.rows
        vips_in_rows = {
            ip
            for row in rows or ()
            for key in (keys.VIP, keys.ADDITIONAL_VIPS)
            for ip in keys.split(row.external_ids.get(key))
        }
        floating_in_rows = {ip for row in rows or () for ip in keys.floating_ips(row.external_ids)}
        associated = self._plan.facts.environment.floating_ips if self._plan else {}
        wanted = self._plan.rows if self._plan else ()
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
                        graph, ip, self._routers.get(ip), self._evidence
                    )
                    if ip in planned
                    else [f"a VIP is served at no more than {MOST_FLOATING_IPS} floating IPs"],
                )
                for ip in associated.get(vip.address, ())
            ]
            yield node

    def _pool(self, pool: Pool) -> Node:
        """Return the pool's node, with its monitor and its members as children."""
        persistence = f", persistence {pool.affinity} s" if pool.affinity else ""
        node = self._node(Ref(Kind.POOL, pool.id), f"{pool.algorithm}{persistence}")
        if monitor := pool.monitor:
            node.children.append(
                self._node(Ref(Kind.MONITOR, monitor.id), f"every {monitor.interval} s")
            )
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
        node.no_traffic_because = reasons.no_traffic(self._graph, pool, member, self._evidence)
        probe_results, target = (
            self._evidence.probe_results or {},
            self._evidence.target(pool, member),
        )
        if pool.monitored and member.eligible and target and target in probe_results:
            node.sb = _PROBES[probe_results[target]]
            stale = target.port_id in self._evidence.down_hosts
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
        shown = self._status_tree.statuses.get(ref, status.Status())
        stored = (self._nb_statuses or {}).get(ref)
        node = Node(
            kind=ref.kind.noun.replace(" ", ""),
            id=ref.id,
            name=self._names.get(ref.id),
            detail=detail,
            octavia="/".join(filter(None, shown)) or None,
            nb=stored,
            without_effect=self._without_effect.get(ref, []),
        )
        pool = self._graph.pools.get(ref.id)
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
        rows, wanted = self._evidence.rows or (), self._plan.rows if self._plan else ()
        for kind, column in ("network", "switches"), ("router", "routers"):
            for name in sorted({name for row in (*rows, *wanted) for name in getattr(row, column)}):
                on = {row.protocol or "attached" for row in rows if name in getattr(row, column)}
                yield Node(
                    kind, name.removeprefix(keys.NEUTRON_PREFIX), nb=", ".join(sorted(on)) or None
                )
        topology, attached = self._evidence.topology, {x for row in rows for x in row.switches}
        for name in sorted(Reach(topology).lost_clients() - attached) if topology else ():
            why = "it is another project's, and one of its subnets routes a VIP elsewhere"
            yield Node("network", name.removeprefix(keys.NEUTRON_PREFIX), no_traffic_because=[why])
