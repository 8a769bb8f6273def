"""Gathering the facts for a plan, from Octavia, Neutron and OVN.

* facts: all that the planner needs to know besides the load balancer's rows and the change.
* graph: the load balancer as Octavia has it.
* replica: the agent's live copy of an OVN database.
* ``stored``: the decoded rows. ``before`` and ``after``: the load balancer without and with the
  change.
* probe port: the Neutron port whose address, the *source*, OVN's probes come from.
* prober: the service that sends HTTP and similar probes. Each has probe ports of its own.

Nothing here changes anything, and the number of requests does not grow with the number of members.
A question that gets no sure answer raises ``Outage``, or leaves its fact at None, which the planner
reads as "keep what is stored".
"""

import time
from collections.abc import Collection, Iterable
from dataclasses import replace

from ovn_lb_provider.cached import cached_property
from ovn_lb_provider.clients import rest
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import locate, port_owners
from ovn_lb_provider.engine.modes import Mode, Recheck
from ovn_lb_provider.engine.process import Engine
from ovn_lb_provider.errors import ConfigError, Outage
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model import health, probers, starting
from ovn_lb_provider.model.addresses import canonical
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.refs import Kind, Ref
from ovn_lb_provider.model.status import Report
from ovn_lb_provider.nbformat import twins
from ovn_lb_provider.nbformat.decode import Decoded
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.network.neutron_ports import Port
from ovn_lb_provider.network.topology import Topology
from ovn_lb_provider.ovsdb import filter_rows, nats, roster, vip_holders
from ovn_lb_provider.ovsdb.filter_rows import FilterRows
from ovn_lb_provider.ovsdb.northbound import LOCK
from ovn_lb_provider.ovsdb.southbound import Southbound
from ovn_lb_provider.ovsdb.views import View
from ovn_lb_provider.plan import planner, probing
from ovn_lb_provider.plan.facts import Environment, Facts, ForeignPorts
from ovn_lb_provider.ports import probe_ports
from ovn_lb_provider.ports.lookup import PortLookup


class Gatherer:
    """Gathers the facts for one reconcile. Octavia's answers are cached across its attempts."""

    def __init__(
        self, engine: Engine, id: str, change: Change, mode: Mode, deadline: Deadline
    ) -> None:
        self._engine = engine
        self._id = id
        self._change = change
        self._mode = mode
        self._deadline = deadline
        self._deletes = Ref(Kind.BALANCER, id) in change.removes()
        # Deleting a load balancer asks Neutron nothing, so the rows go even while Neutron is down.
        self._may_ask_neutron = mode.ask_neutron is not Recheck.NOBODY and not self._deletes

    @cached_property
    def graph(self) -> Balancer | None:
        """Octavia's graph, or None if Octavia has no such load balancer."""
        return self._engine.graphs.fetch(self._id, find_subnets=False)

    @cached_property
    def _graph_with_subnets(self) -> Balancer | None:
        """The graph, with a subnet found for members that name none, if Neutron may be asked.

        It is used when the rows may lack a member's subnet, which Octavia need not have either.
        """
        if not (self.graph and self._may_ask_neutron):
            return self.graph
        return self._engine.graphs.with_subnets(self.graph, self._deadline)

    def facts(self, stored: Decoded, view: View) -> Facts:
        """Return the facts for planning the change on these rows, reading OVN through ``view``.

        It stops early when the rest is not needed: a load balancer that does not exist gets only
        Octavia's facts, and one that the change deletes gets no port look-ups.
        """
        engine, mode, change = self._engine, self._mode, self._change
        facts = self._from_octavia(stored)
        _, before, after = planner.intent(stored, change, facts)
        if not before:
            return facts
        versions = [version for version in (facts.graph, stored.balancer, before, after) if version]
        members = [member for version in versions for member in version.members_and_draining()]
        features = engine.features.under(before.flavor)
        topology = self._topology(view, stored.rows, versions[-1], members)
        switches = engine.subnets.switches(subnet_ids(members))
        environment = Environment(
            topology=topology,
            floating_ips=nats.floating_ips(view, versions[-1].vips),
            member_nats=nats.of_members(engine.nb, view, members, switches),
            hashes_ipv6=engine.nb.hashes_ipv6,
            replies_by_gateway=engine.nb.replies_by_gateway,
            centralise_inherited=mode.requested,
            reject=features.reject_without_backends if mode.apply_options else None,
            drain_timeout=engine.drain_timeout,
            limits=engine.limits,
        )
        facts = self._with_probers(facts, after)
        facts = replace(
            _with_probe_results(facts, engine.sb if mode.read_probes else None, after),
            environment=environment,
            now=time.time(),
            project_id=engine.places.project(versions[-1]),
            foreign_ports=self._foreign_ports,
        )
        if not after:
            return facts
        facts = self._with_agent(facts, stored.balancer, after)
        if mode.read_probes:
            by_owner = port_owners.probed_by_owner(
                engine.nb,
                engine.places,
                engine.graphs,
                after,
                self._deadline,
                ask=self._may_ask_neutron,
            )
            facts = replace(facts, probed_by_owner=by_owner)
        facts = self._with_vip_ports(facts, after)
        ids = self._to_look_up(stored, after, facts)
        return self._with_ports(facts, after, ids) if ids else facts

    def _with_probers(self, facts: Facts, after: Balancer | None) -> Facts:
        """Return the facts with the live probers, if a monitor needs them.

        The agent also sees on which subnets one of them has no port.
        """
        if not (after and any(pool.by_prober for pool in after.pools.values())):
            return facts
        nb = self._engine.nb
        alive = probers.alive(roster.read(nb))
        places = probing.prober_subnets(after) if self._mode.read_probes else set()
        short = roster.short_of_ports(nb, places, alive)
        return replace(facts, probers=alive, short_of_probers=short)

    def _with_agent(self, facts: Facts, stored: Balancer | None, after: Balancer) -> Facts:
        """Return the facts with whether an agent runs, if some member would have to wait for one.

        Only an agent ends a member's start or a probe's restart, so without an agent the facts also
        say that no probe is being restarted. Other processes tell by the agents' lock.
        """
        waiting = any(member.starting or member.probe_restart for member in after.members())
        if not (self._mode.write and (waiting or starting.joining(stored, after))):
            return facts
        if self._engine.sb or self._engine.nb.is_locked(LOCK, self._deadline):
            return replace(facts, agent_runs=True)
        return replace(facts, agent_runs=False, probe_restarts={})

    @property
    def _foreign_ports(self) -> ForeignPorts:
        """Whether the plan may probe members whose port belongs to another project."""
        if self._engine.probes_other_projects:
            return ForeignPorts.PROBE
        return ForeignPorts.STOP if self._mode.stop_foreign_probes else ForeignPorts.KEEP

    def _to_look_up(self, stored: Decoded, after: Balancer, facts: Facts) -> frozenset[str]:
        """Return the ids of the monitored members whose ports this mode looks up in Neutron."""
        match self._mode.ask_neutron:
            case Recheck.NOBODY:
                return frozenset()
            case Recheck.NEW:
                subjects = {ref.id for ref in self._change.subjects()}
                return frozenset(probing.unmapped(stored.balancer, after, subjects))
            case Recheck.SUSPECTS:
                members = (member for _, member in after.monitored_members())
                short = {m.id for m in members if m.subnet_id in facts.short_of_probers}
                return health.suspects(after, facts.probe_results) | short
            case Recheck.ALL:
                return frozenset(member.id for _, member in after.monitored_members())

    def _from_octavia(self, stored: Decoded) -> Facts:
        """Return facts that hold Octavia's graph if the plan needs it, and otherwise empty facts.

        The graph is needed to rebuild unusable rows, or to settle what the rows do not record. A
        change with an ``origin`` brings its own graph. A rebuild also gets the statuses, to leave
        out objects whose creation failed, unless the call restores or deletes all objects anyway.
        """
        change = self._change
        if change.origin:
            return Facts()
        if self._mode.rebuild and planner.needs_rebuild(stored, change):
            all_or_none = change.call.revives or self._deletes
            statuses = self._statuses if self.graph and not all_or_none else {}
            return Facts(graph=self._graph_with_subnets, rebuild=True, statuses=statuses)
        if stored.ambiguous_members:
            return Facts(graph=self._graph_with_subnets)
        return Facts(graph=self.graph if planner.needs_graph(stored, change) else None)

    @cached_property
    def _statuses(self) -> Report:
        """The objects' statuses from Octavia's REST API: the graph does not say what is in ERROR.

        Empty if the API is not configured or refuses: calls must work without REST credentials.
        """
        engine = self._engine
        try:
            tree = engine.octavia.status_tree(
                self._id, self._deadline.at_most(engine.timing.request)
            )
        except (ConfigError, rest.Refused) as error:
            Logger(self._id).warning("rebuilding its objects in ERROR too: %s", error)
            return {}
        return tree.statuses if tree else {}

    def _topology(
        self, view: View, rows: Rows, balancer: Balancer, members: list[Member]
    ) -> Topology | None:
        """Return the routers, switches and subnets around the load balancer, or None if unknown."""
        engine, deadline = self._engine, self._deadline
        if self._may_ask_neutron:
            found = engine.places.of(balancer.vips, deadline, afresh=True)
            if not (engine.places.project(balancer) and all(found.values())):
                # A user's VIP port does not tell the project, and a deleted one not the subnet.
                # Fetching the graph records both in ``engine.places``.
                _ = self.graph
        return locate.topology(
            view,
            engine.places,
            engine.subnets,
            rows,
            balancer,
            subnet_ids(members),
            deadline,
            ask=self._may_ask_neutron,
        )

    def with_current_routes(self, planned: planner.Plan, view: View) -> Facts | None:
        """Return the plan's facts with the subnets' routes read afresh, or None if not needed.

        It is needed if routes decide where the rows belong, and either the plan attaches or
        detaches a row or the mode rechecks everything. No event announces a new gateway or host
        route, so cached routes must not move a row. If Neutron may not be asked, the new facts have
        no topology, which keeps the rows in place.
        """
        facts, after, known = planned.facts, planned.after, planned.facts.environment.topology
        thorough = self._mode.ask_neutron is Recheck.ALL
        if not (after and known and known.routed_networks and (planned.moves or thorough)):
            return None
        current = None
        if self._may_ask_neutron:
            self._engine.subnets.renew(known.routed_networks, self._deadline)
            versions = facts.graph, planned.stored.balancer, planned.before, after
            members = [m for each in versions if each for m in each.members_and_draining()]
            current = self._topology(view, planned.stored.rows, after, members)
        return replace(facts, environment=replace(facts.environment, topology=current))

    def filter_rows(self, planned: planner.Plan, view: View) -> FilterRows | None:
        """Return the rows that enforce ``allowed_cidrs``, or None if none are or will be there.

        They are read after a first plan, which tells the routers that matter.
        """
        rows, nb = (*planned.stored.rows, *planned.rows), self._engine.nb
        had_some = planned.before and planned.before.filtered
        if not (had_some or twins.involved(rows) or filter_rows.are_copied(nb, self._id)):
            return None
        return filter_rows.read(nb, view, self._id, {name for x in rows for name in x.routers})

    def _with_vip_ports(self, facts: Facts, after: Balancer) -> Facts:
        """Return the facts, with the port that now holds each VIP address if that was looked up.

        A VIP's port can be deleted, and its address given to another port. Neutron is asked only if
        the mode rechecks everything, or if the agent's replica suggests such a change.
        """
        engine, deadline, topology = self._engine, self._deadline, facts.environment.topology
        if not topology:
            return facts
        if self._mode.read_probes:
            seen = vip_holders.seen(engine.nb, after, topology.vips)
            doubt = seen.differs or after.has_free_vip
            facts = replace(facts, unusual_vips=seen.unusual, vips_in_doubt=doubt)
        if not (
            self._may_ask_neutron and (facts.vips_in_doubt or self._mode.ask_neutron is Recheck.ALL)
        ):
            return facts
        found = {x.id: x for x in engine.ports.by_id([v.port_id for v in after.vips], deadline)}
        holders: dict[str, Port | None] = {}
        for vip in after.vips:
            ip, port = canonical(vip.address), found.get(vip.port_id)
            if not (port and ip in port.addresses):
                port = engine.ports.at(topology.vips[vip.address].network_id, {ip}, deadline).get(
                    ip
                )
            holders[vip.address] = port
        harmless = all(engine.nb.owner_is_harmless(x.network_id, deadline) for x in found.values())
        return replace(facts, vip_holders=holders, vips_in_doubt=False, owner_is_harmless=harmless)

    def _with_ports(self, facts: Facts, after: Balancer, ids: frozenset[str]) -> Facts:
        """Return the facts, with the Neutron ports of the members in ``ids``.

        OVN needs a member's port to probe it. The project's existing probe ports are added for the
        subnets that have no probe source yet, and the probers' ports where they are needed.
        """
        lookup = self._engine.ports
        members = [member for member in after.members() if member.id in ids]
        facts = replace(facts, looked_up=ids, ports=member_ports(lookup, members, self._deadline))
        probes = probing.resolve(after, facts)
        return replace(
            facts,
            probe_ports=probe_ports.find(
                lookup, facts.project_id, probes.sourceless, self._deadline
            ),
            prober_ports=probe_ports.find_for_probers(lookup, probes.for_probers, self._deadline),
        )


def subnet_ids(members: Iterable[Member]) -> set[str]:
    return {member.subnet_id for member in members if member.subnet_id}


def _with_probe_results(facts: Facts, sb: Southbound | None, balancer: Balancer | None) -> Facts:
    """Return the facts with the members' probe results, hosts that are down, and probe restarts.

    Without a Southbound connection the results are None, for "unknown": the agent reconciles again
    when it has reconnected.
    """
    if not (sb and balancer):
        return facts
    port_ids = {member.probe.port_id for member in balancer.members() if member.probe}
    targets = {target for target, _ in health.targets(balancer)}
    try:
        with sb.reading():
            results = {**sb.probe_results(port_ids), **prober_results(sb, balancer, facts.probers)}
            return replace(
                facts,
                probe_results=results,
                down_hosts=sb.down_hosts(port_ids),
                probe_restarts=sb.restarts.running(targets, results),
            )
    except Outage:
        if sb.connected:
            raise
        return replace(facts, probe_restarts={})


def prober_results(
    sb: Southbound, balancer: Balancer, prober_ids: Collection[str]
) -> health.ProbeResults:
    """Return the results that these probers' verdicts give for the load balancer's members."""
    return {
        health.target_at(pool, member, member.probe.port_id): probers.result(verdicts)
        for pool in balancer.prober_pools
        for id, verdicts in sb.verdicts(pool, prober_ids).items()
        if (member := pool.members[id]).probe
    }


def member_ports(
    lookup: PortLookup, members: list[Member], deadline: Deadline
) -> dict[tuple[str, str], Port]:
    """Return the ports at the members' addresses and probe sources, by subnet id and address.

    An address that no port has is left out.
    """
    subnets = lookup.subnets.by_id(subnet_ids(members), deadline)
    networks = {id: subnet.network_id for id, subnet in subnets.items()}
    # A port that still exists proves that its subnet does, even if Neutron did not list the subnet.
    probed = {m.probe.port_id for m in members if m.probe and m.subnet_id not in subnets}
    for port in lookup.by_id(probed, deadline):
        networks |= dict.fromkeys(port.addresses.values(), port.network_id)
    wanted: dict[str, set[str]] = {}
    for member in members:
        if network_id := networks.get(member.subnet_id):
            ips = wanted.setdefault(network_id, set())
            ips.update(filter(None, [member.ip, member.probe.source if member.probe else ""]))
    return {
        (port.addresses[ip], ip): port
        for network_id, ips in wanted.items()
        for ip, port in lookup.at(network_id, ips, deadline).items()
    }
