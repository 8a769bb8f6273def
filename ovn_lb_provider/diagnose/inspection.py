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
from dataclasses import dataclass, replace
from functools import partial

from oslo_config import cfg

from ovn_lb_provider import settings
from ovn_lb_provider.clients.convert import Fields, objects
from ovn_lb_provider.clients.octavia import Octavia, StatusTree
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.diagnose.evidence import Evidence
from ovn_lb_provider.diagnose.nodes import Node, TreeBuilder
from ovn_lb_provider.engine import Engine, gather, modes
from ovn_lb_provider.engine.reconcile import reconcile
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.model import inherited
from ovn_lb_provider.model.addresses import canonical
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import Replace, SetCidrs
from ovn_lb_provider.nbformat import keys, spread
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.ovsdb import nats
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.southbound import Southbound
from ovn_lb_provider.settings import Timing


@dataclass
class Inspection:
    loadbalancer: Node
    unavailable: list[str]  # the error of each source that could not be asked
    differences: list[str]  # what a sync would change; also among the nodes' disagreements

    @property
    def agrees(self) -> bool:
        """Whether Octavia and the OVN databases agree about every object."""
        return not any(node.disagreements for node in self.loadbalancer.walk())


def inspect(conf: cfg.ConfigOpts, name_or_id: str, client: str | None = None) -> Inspection:
    """Return the inspection of the load balancer with this id, name, VIP or floating IP.

    With a ``client`` address, it also tells whether that client is let in. Raises
    ``ProviderError`` unless exactly one load balancer matches.
    """
    with contextlib.closing(Engine(conf).start()) as engine:
        id = _resolve(engine.octavia, engine.nb, engine.timing, name_or_id)
        if found := picture(engine, id, client=client):
            return found
        raise ProviderError(f"load balancer {id} has just been deleted")


def picture(
    engine: Engine, id: str, sb: Southbound | None = None, client: str | None = None
) -> Inspection | None:
    """Return the inspection of load balancer ``id``, or None if Octavia no longer has it.

    ``sb`` is a copy of the Southbound database to share between calls. Without it, only the
    Southbound rows of this load balancer's members are fetched.
    """
    deadline = Deadline(engine.timing.work)
    tree = engine.octavia.status_tree(id, deadline)
    fields = Deadline(engine.timing.request).enforce(
        "the driver agent", lambda _: engine.sockets.balancer(id)
    )
    if not (tree and fields):
        return None
    return _Inspector(engine, sb, fields, tree, client, deadline).picture()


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
    would empty a pool, and takes algorithm, persistence and ``allowed_cidrs`` from the rows.
    ``stored`` is what the rows decode to, or None if there are none.
    """
    kept = inherited.in_effect(graph, stored).with_ovn_state(stored)
    kept = SetCidrs.of(stored).apply(kept) if stored else kept
    return spread.in_effect(inherited.holding_back(stored, kept, frozenset()), rows)


class _Inspector:
    """Asks each source about one load balancer, and passes the answers to a ``TreeBuilder``."""

    def __init__(
        self,
        engine: Engine,
        sb: Southbound | None,
        fields: Fields,
        tree: StatusTree,
        client: str | None,
        deadline: Deadline,
    ) -> None:
        self._engine = engine
        self._sb = sb
        self._deadline = deadline
        self._unavailable: list[str] = []
        self._evidence = Evidence(client)
        self._tree = TreeBuilder(
            graph=engine.graphs.adopt(fields),
            evidence=self._evidence,
            names={ref.id: each.get("name") for ref, each in objects(fields)},
            shown=tree.statuses,
        )
        for ref, setting in engine.ineffective.of_graph(fields):
            self._tree.without_effect[ref].append(f"{setting.name} has no effect")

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
        root, plan = self._tree.root(), self._tree.plan
        awaiting, differences = (plan.awaiting_sync(), plan.differences()) if plan else ([], [])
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
        engine, tree, evidence = self._engine, self._tree, self._evidence
        graph = tree.graph
        engine.nb.wait_for_dump(engine.timing.request)
        rows = evidence.rows = engine.nb.read(graph.id)
        stored = tree.stored = decode(graph.id, rows).balancer
        tree.graph = _in_effect(graph, stored, rows)
        graph = engine.graphs.with_subnets(graph, self._deadline)
        tree.graph = _in_effect(graph, stored, rows)
        for ref, text in inherited.held_back(graph, stored) if stored else ():
            tree.without_effect[ref].append(text)
        mode = replace(modes.SYNC.dry, wait=False)  # an outage is shown, not waited out
        change = Replace(call=Call.REPAIR, graph=graph)
        plan = tree.plan = reconcile(engine, graph.id, change, mode, self._deadline, snapshot=rows)
        around = plan.facts.environment
        evidence.topology, evidence.foreign = around.topology, plan.probe_facts.foreign
        evidence.vip_ports = plan.facts.vip_holders
        evidence.probers, evidence.prober_ports = plan.facts.probers, plan.facts.prober_ports
        tree.routers = {
            ip: nats.router_of(engine.nb, vip, ip)
            for vip in graph.vips
            for ip in around.floating_ips.get(vip.address, ())
        }
        tree.forwardings = {
            address: nats.forwarded_to(engine.nb, address, place)
            for address, place in (around.topology.vips if around.topology else {}).items()
        }

    def _ask_neutron(self) -> None:
        """Add the members' ports and their security groups to the evidence."""
        neutron, evidence = self._engine.neutron, self._evidence
        evidence.ports = gather.member_ports(
            self._engine.ports, list(self._tree.graph.members()), self._deadline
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
            graph, alive = self._tree.graph, evidence.probers or {}
            by_probers = gather.prober_results(sb, graph, alive)
            evidence.probe_results = {**sb.probe_results(port_ids), **by_probers}
            evidence.verdicts = {
                id: each
                for pool in graph.prober_pools
                for id, each in sb.verdicts(pool, alive).items()
            }
            evidence.bound = sb.bound_ports(port_ids)
            evidence.down_hosts = sb.down_hosts(port_ids)
