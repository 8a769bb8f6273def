"""Finding out what a plan needs, in a number of requests that members do not grow.

Nothing here changes anything.
"""

import contextlib
from collections.abc import Iterable
from dataclasses import replace

from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.compat import cached_property
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import graphs
from ovn_lb_provider.engine.modes import Mode, Recheck
from ovn_lb_provider.engine.process import Engine
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.layout import keys, plan, probes, spread
from ovn_lb_provider.layout.decode import Decoded
from ovn_lb_provider.layout.facts import Facts
from ovn_lb_provider.layout.ports import Port
from ovn_lb_provider.layout.rows import Rows
from ovn_lb_provider.layout.surroundings import Surroundings, Topology
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model import health
from ovn_lb_provider.model.balancer import Balancer, Kind, Member, Ref
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.model.features import Features
from ovn_lb_provider.model.status import Report
from ovn_lb_provider.ovsdb import topology
from ovn_lb_provider.ovsdb.southbound import Southbound
from ovn_lb_provider.ports import probe


class Gatherer:
    """For one reconcile. What Octavia said is kept over its attempts."""

    def __init__(self, engine: Engine, id: str, mode: Mode, deadline: Deadline) -> None:
        self._engine = engine
        self._id = id
        self._mode = mode
        self._deadline = deadline
        self._graphs: list[Balancer | None] = []

    def graph(self) -> Balancer | None:
        if not self._graphs:
            self._graphs = [graphs.fetch(self._engine, self._id)]
        return self._graphs[0]

    def facts(self, stored: Decoded, change: Change) -> Facts:
        engine, mode = self._engine, self._mode
        facts = self._from_octavia(stored, change)
        _, before, after = plan.intent(stored, change, facts)
        if not before:
            return facts
        views = [view for view in (facts.graph, stored.balancer, before, after) if view]
        members = [member for view in views for member in view.members()]
        # Deleting asks Neutron nothing: the rows go even while it is down.
        ask = mode.ask_neutron is not Recheck.NOBODY and after is not None
        features = engine.features.under(before.flavor)
        around = Surroundings(
            topology=self._topology(stored.rows, views[-1], members, ask=ask),
            floating_ips=engine.nb.floating_ips(views[-1].vips),
            member_nats=engine.nb.member_nats(members),
            hashes_ipv6=engine.nb.hashes_ipv6,
            replies_by_gateway=engine.nb.replies_by_gateway,
            row_options=_row_options(features) if mode.apply_options else None,
            separate_pools=features.separate_pools,
        )
        found, stranded = _probed(engine.sb if mode.read_probes else None, after)
        project_id = engine.neutron.project(views[-1])
        facts = replace(
            facts, around=around, verdicts=found, stranded=stranded, project_id=project_id
        )
        if not (after and ask):
            return facts
        if mode.ask_neutron is Recheck.NEW:
            subjects = {ref.id for ref in change.subjects()}
            ids = frozenset(probes.unmapped(stored.balancer, after, subjects))
        elif mode.ask_neutron is Recheck.SUSPECTS:
            ids = health.suspects(after, found)
        else:
            facts = self._with_vip_ports(facts, after)
            ids = frozenset(member.id for _, member in after.monitored_members())
        return self._with_ports(facts, after, ids) if ids else facts

    def _from_octavia(self, stored: Decoded, change: Change) -> Facts:
        if change.origin:
            return Facts()
        if self._mode.rebuild and plan.needs_rebuild(stored, change):
            graph = self.graph()
            all_or_none = change.call.revives or Ref(Kind.BALANCER, self._id) in change.removes()
            statuses = self._statuses if graph and not all_or_none else {}
            return Facts(graph=graph, rebuild=True, statuses=statuses)
        return Facts(graph=self.graph() if plan.needs_graph(stored, change) else None)

    @cached_property
    def _statuses(self) -> Report:
        """The graph does not say what is in ERROR. Calls must work without the REST API too."""
        engine = self._engine
        briefly = engine.deadline(self._deadline.allow(engine.timing.request))
        try:
            tree = engine.octavia.status_tree(self._id, briefly)
        except ProviderError as error:
            Logger(self._id).warning("rebuilding its objects in ERROR too: %s", error)
            return {}
        return tree.statuses if tree else {}

    def _topology(
        self, rows: Rows, balancer: Balancer, members: list[Member], *, ask: bool
    ) -> Topology | None:
        neutron, deadline, ids = self._engine.neutron, self._deadline, subnet_ids(members)
        if not (ask or neutron.knows(balancer.vips, ())):
            return None
        found = neutron.places(balancer.vips, deadline, afresh=ask)
        # A VIP's port may be a user's, or gone.
        if ask and not (neutron.project(balancer) and all(found.values())) and self.graph():
            found = neutron.places(balancer.vips, deadline)
        vips = {vip.address: place for vip, place in found.items() if place}
        if not ((project_id := neutron.project(balancer)) and all(found.values())):
            return None
        nb = self._engine.nb
        floating = topology.floating_ips(nb, balancer.vips)
        ids.update(place.subnet_id for place in vips.values())
        near = ids | topology.subnets_near(nb, rows, ids)
        near.update(place.subnet_id for place in floating.values() if place.subnet_id)
        if not (ask or neutron.knows((), near)):
            return None
        subnets = neutron.subnets(near, deadline, afresh=ask)
        foreign = {id for id in near if id not in subnets or subnets[id].project_id != project_id}
        switches = {id: keys.NEUTRON_PREFIX + each.network_id for id, each in subnets.items()}
        return replace(
            topology.around(nb, rows, vips, ids, switches | dict(vips.values())),
            floating_ips=floating,
            host_routes={id: each.routes for id, each in subnets.items()},
            foreign=frozenset(foreign),
        )

    def with_current_routes(self, planned: plan.Plan) -> Facts | None:
        """Nothing announces that another project has changed a subnet's routes.

        So attachments do not move on what is remembered of them. None: the plan stands.
        """
        facts, asking = planned.facts, self._mode.ask_neutron
        known = facts.around.topology
        if not (known and known.foreign_switches and (planned.moves or asking is Recheck.ALL)):
            return None
        current = None
        if asking is not Recheck.NOBODY:
            subnets = self._engine.neutron.renew(known.foreign_switches, self._deadline)
            routes = {id: subnet.routes for id, subnet in subnets.items()}
            current = replace(known, host_routes={**known.host_routes, **routes})
        return replace(facts, around=replace(facts.around, topology=current))

    def _with_vip_ports(self, facts: Facts, after: Balancer) -> Facts:
        engine = self._engine
        found = engine.neutron.ports_by("id", [vip.port_id for vip in after.vips], self._deadline)
        harmless = all(engine.nb.owner_is_harmless(port.network_id) for port in found)
        return replace(facts, vip_ports={p.id: p for p in found}, owner_is_harmless=harmless)

    def _with_ports(self, facts: Facts, after: Balancer, ids: frozenset[str]) -> Facts:
        neutron = self._engine.neutron
        members = [member for member in after.members() if member.id in ids]
        facts = replace(facts, looked_up=ids, ports=member_ports(neutron, members, self._deadline))
        sourceless = probes.probing(after, facts).sourceless
        found = probe.find(neutron, facts.project_id, sourceless, self._deadline)
        return replace(facts, probe_ports=found)


def subnet_ids(members: Iterable[Member]) -> set[str]:
    return {member.subnet_id for member in members if member.subnet_id}


def _probed(
    sb: Southbound | None, balancer: Balancer | None
) -> tuple[health.Verdicts | None, health.Stranded]:
    """Both or neither, since a stranded port's verdict is stale. In an outage nothing is known."""
    if sb and balancer:
        port_ids = {member.probe.port_id for member in balancer.members() if member.probe}
        with contextlib.suppress(Outage), sb.reading():
            return sb.verdicts(port_ids), sb.stranded(port_ids)
    return None, {}


def member_ports(
    neutron: Neutron, members: list[Member], deadline: Deadline
) -> dict[tuple[str, str], Port]:
    """The ports that have the members' addresses or their probes', by subnet and address."""
    subnets = neutron.subnets(subnet_ids(members), deadline)
    wanted: dict[str, set[str]] = {}
    for member in members:
        if subnet := subnets.get(member.subnet_id):
            ips = wanted.setdefault(subnet.network_id, set())
            ips.update([member.ip, member.probe.source] if member.probe else [member.ip])
    return {
        (port.addresses[ip], ip): port
        for network_id, ips in wanted.items()
        for ip, port in neutron.ports_at(network_id, ips, deadline).items()
    }


def _row_options(features: Features) -> frozenset[str]:
    asked = {
        spread.REJECT: features.reject_without_backends,
        spread.FLUSH: features.flush_udp_connections,
    }
    return frozenset(name for name, on in asked.items() if on)
