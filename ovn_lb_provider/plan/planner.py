"""The planner: from rows, a change and facts to the rows, ports and statuses that should follow.

It does no I/O and reads no clock. Calls and the agent carry a plan out. A dry run, the audit and
``show`` explain the same plan.

* stored: the load balancer's Northbound rows, and what they decode to.
* graph: the load balancer and all its children, as Octavia holds them.
* probe port: the Neutron port whose address a subnet's health probes come from.
* prober: the service that sends HTTP and similar probes. Each has probe ports of its own.
* centralise: make a member's own floating IP use the gateway chassis, as its replies must.
* inherited setting: one that Octavia holds, but that the provider which wrote the rows ignored.
* ``for_reference``: the rows are kept in ovn-octavia-provider's simpler form, for going back.
* auxiliary row: one that is attached as a main row is, or nowhere, and names no listener or pool.
* filter: the ACLs, router policies and groups that enforce listeners' ``allowed_cidrs``.
* twin: a second row of a protocol, for the listeners that have ``allowed_cidrs``.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.model import draining, health, inherited, starting, status, versions
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.calls import Action, Call
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.model.health import ProbeFacts
from ovn_lb_provider.model.refs import Kind, Ref
from ovn_lb_provider.nbformat import keys, twins
from ovn_lb_provider.nbformat.decode import Decoded
from ovn_lb_provider.nbformat.filters import Filter
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.network.neutron_ports import VIP_OWNER, Port
from ovn_lb_provider.network.topology import Nat
from ovn_lb_provider.plan import (
    differences,
    filtering,
    handover,
    lost_vips,
    member_nats,
    probing,
    udp_flows,
)
from ovn_lb_provider.plan.differences import Difference
from ovn_lb_provider.plan.facts import Facts
from ovn_lb_provider.plan.render import render


@dataclass(frozen=True)
class Resources:
    """What a load balancer has from Neutron for its members' sake, and must give back."""

    probe_subnets: frozenset[str] = frozenset()  # whose probe ports it uses
    nats: frozenset[Nat] = frozenset()  # members' floating IPs that are centralised
    prober_subnets: frozenset[str] = frozenset()  # whose probers' ports it uses

    def __bool__(self) -> bool:
        return bool(self.probe_subnets or self.nats or self.prober_subnets)

    def __or__(self, other: "Resources") -> "Resources":
        return Resources(
            self.probe_subnets | other.probe_subnets,
            self.nats | other.nats,
            self.prober_subnets | other.prober_subnets,
        )

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(
            self.probe_subnets - other.probe_subnets,
            self.nats - other.nats,
            self.prober_subnets - other.prober_subnets,
        )

    @property
    def ports(self) -> "Resources":
        """These resources without the floating IPs."""
        return replace(self, nats=frozenset())


@dataclass(frozen=True)
class Plan:
    """What a change leads to: the ``rows`` to write, and Neutron's resources to get or release."""

    change: Change
    stored: Decoded
    facts: Facts
    before: Balancer | None = None  # what is stored, rebuilt from Octavia's graph if need be
    after: Balancer | None = None
    rows: Rows = ()
    filter: Filter | None = None  # None if the facts have none
    centralise: tuple[Nat, ...] = ()
    # The subnets that need a probe port first, each with the port of one of its members.
    reserve: Mapping[str, Port] = field(default_factory=dict)
    # The same for the probers' ports, by subnet id and prober id.
    reserve_for_probers: Mapping[tuple[str, str], Port] = field(default_factory=dict)
    release: Resources = Resources()
    probe_facts: ProbeFacts = field(default_factory=ProbeFacts)

    @property
    def writes(self) -> bool:
        """Whether the plan changes anything in the Northbound database."""
        return self.rows != self.stored.rows or bool(self.centralise or self.filter_differences)

    @property
    def filter_differences(self) -> list[str]:
        """What the plan changes about the filter, in words."""
        if not (self.filter and self.facts.filter):
            return []
        return list(filtering.differences(self.facts.filter.stored, self.filter))

    @property
    def moves(self) -> bool:
        """Whether a row is attached or detached anywhere."""
        old = {row.uuid: (row.switches, row.routers) for row in self.stored.rows}
        return any(old.get(x.uuid) != (x.switches, x.routers) for x in self.rows if not x.auxiliary)

    @property
    def first_step(self) -> Rows | None:
        """The rows to write in a transaction before ``rows``, or None if one transaction will do.

        OVN moves a UDP flow off a backend that leaves only if the row had ``ct_flush`` beforehand.
        So a row that lacks the option gets it first. See ``udp_flows``.
        """
        rows = udp_flows.first_step(twins.merged(self.stored.rows), twins.merged(self.rows))
        return rows and twins.split(rows, self.stored.rows)

    @property
    def due_in(self) -> float | None:
        """The seconds until time alone calls for another plan, or None if it never will.

        That is when a drain ends, a first probe result is overdue, or a probe's restart moves on.
        """
        facts = self.facts
        waits = [each.seconds_left for each in (facts.probe_restarts or {}).values()]
        if after := self.after:
            ends = draining.ending_at(after.drains, facts.environment.drain_timeout)
            times = (*ends, *starting.overdue_at(after))
            waits += [at - facts.now for at in times if at > facts.now]
        return min(waits, default=None)

    @property
    def ends_handover(self) -> bool:
        """Whether the rows stop being kept in the form that ovn-octavia-provider needs."""
        stored, after = self.stored.balancer, self.after
        return bool(stored and stored.for_reference and after and not after.for_reference)

    @property
    def statuses(self) -> status.Report:
        """The report for Octavia, once the plan has been carried out."""
        graph = self.facts.graph
        return status.success(self.stored.id, self.change, self.before, self.after, graph)

    @property
    def resources(self) -> Resources:
        """What the load balancer holds once the plan has been carried out."""
        nats = member_nats.to_hand_back(self.after, None, self.facts.environment)
        for_probers = frozenset(id for _, id in probing.prober_subnets(self.after))
        return Resources(
            frozenset(probing.probed_subnets(self.after)), frozenset(nats), for_probers
        )

    @property
    def disown(self) -> list[Port]:
        """Our VIP ports whose device owner must be cleared, since it keeps clients from the VIP.

        Neutron tells OVN the addresses of a port with an owner. On some networks, routers then send
        the VIP's traffic to that port, which leads nowhere.
        """
        found = (
            () if self.facts.owner_is_harmless else filter(None, self.facts.vip_holders.values())
        )
        return [p for p in found if p.vip_of == self.stored.id and p.device_owner == VIP_OWNER]

    def beyond_repair(self) -> list[str]:
        """Return a sentence for each lost VIP port. Octavia cannot be given another one."""
        return lost_vips.describe(self.after) if self.after else []

    def merged_with(self, unanswered: "Plan") -> "Plan":
        """Return this plan, covering an earlier one whose write got no answer.

        That write may have taken effect. So statuses are compared with the state before it, and
        what it would have released is released too.
        """
        release = (self.release | unanswered.release) - self.resources
        return replace(self, before=unanswered.before, release=release)

    def differences(self) -> list[str]:
        """Return what the plan would change, in words. Changes that move traffic come first."""
        found = [
            *differences.describe(self.stored, self.rows, self.after),
            *(Difference(text, moves=True) for text in self.filter_differences),
            *(
                Difference(f"floating IP {nat.address} of a member is distributed", moves=True)
                for nat in self.centralise
            ),
            *(
                Difference(f"VIP port {port.id} has an owner, which hides the VIP", moves=True)
                for port in self.disown
            ),
            *(
                Difference(f"prober {prober_id} has no port on subnet {subnet_id}")
                for subnet_id, prober_id in self.reserve_for_probers
            ),
        ]
        found.sort(key=lambda each: not each.moves)
        return [each.text for each in found] + self.beyond_repair()

    @property
    def moves_traffic(self) -> bool:
        """Whether some client's new connections would take another way than they do."""
        described = differences.describe(self.stored, self.rows, self.after)
        others = self.centralise or self.disown or self.filter_differences
        return bool(others or any(each.moves for each in described))

    def awaiting_sync(self) -> list[str]:
        """Return, in words, what a sync that somebody asks for would change beyond this repair.

        Empty unless this is the plan of an automatic repair.
        """
        if self.change.call is not Call.REPAIR:
            return []
        synced = plan(self.stored, replace(self.change, call=Call.SYNC), self.facts)
        if synced.rows == self.rows:
            return []
        own = set(self.differences())
        return [each for each in synced.differences() if each not in own]


class Intent(NamedTuple):
    """The load balancer before and after a change, without its members' new health."""

    change: Change
    before: Balancer | None
    after: Balancer | None


def plan(stored: Decoded, change: Change, facts: Facts) -> Plan:
    """Return the plan that takes the ``stored`` rows through the change."""
    change, before, after = intent(stored, change, facts)
    reserve: dict[str, Port] = {}
    for_probers: dict[tuple[str, str], Port] = {}
    probe_facts = ProbeFacts()
    if after:
        after = health.with_owner_probes(
            lost_vips.updated(after, facts.vip_holders), facts.probed_by_owner
        )
        after = health.with_restarts(after, facts.probe_restarts)
        after = starting.updated(stored.balancer, after, facts.now, agent_runs=facts.agent_runs)
        after = health.with_tcp_confirmed(after, facts.probe_results)
        probes = probing.resolve(after, facts)
        probe_facts = probes.probe_facts
        settled = {*facts.probe_ports, *facts.refusals}
        reserve = {id: port for id, port in probes.sourceless.items() if id not in settled}
        for_probers = probing.missing_prober_ports(probes, facts)
        after = health.assess(health.with_failing_parked(stored.balancer, after), probe_facts)
        if probes.refused:
            after = _without_refused(stored.balancer, change, after, probes.refused)
        after = _with_drains(stored.balancer, after, facts)
        if after.for_reference:
            after = handover.simplified(after, stored.rows)
    rows = render(stored.rows, stored.balancer, after, facts.environment, change)
    if after and facts.filter:
        closed = filtering.closure(after, rows, facts.filter, facts.environment.limits)
        if closed is not after.closed:  # the rows record it
            after = replace(after, closed=closed)
            rows = render(stored.rows, stored.balancer, after, facts.environment, change)
    exposed = any(keys.floating_ips(row.external_ids) for row in stored.rows)
    return Plan(
        change,
        stored,
        facts,
        before,
        after,
        rows=rows,
        filter=filtering.wanted(after, rows, facts.filter) if facts.filter else None,
        centralise=tuple(
            member_nats.to_centralise(
                stored.balancer, after, facts.environment, was_exposed=exposed
            )
        ),
        reserve=reserve,
        reserve_for_probers=for_probers,
        release=_no_longer_needed(stored.balancer, before, after, facts),
        probe_facts=probe_facts,
    )


def needs_rebuild(stored: Decoded, change: Change) -> bool:
    """Whether the rows are missing, damaged or at odds with a change that brings no graph."""
    sound = stored.balancer and not stored.damage and change.fits(stored.balancer)
    return not (change.origin or sound)


def needs_graph(stored: Decoded, change: Change) -> bool:
    """Whether sound rows leave something open that only Octavia's graph can tell."""
    return bool(
        stored.ambiguous_members or (stored.balancer and change.needs_graph(stored.balancer))
    )


def intent(stored: Decoded, change: Change, facts: Facts) -> Intent:
    """Apply the change to the stored load balancer, or to the graph if that replaces the rows.

    This is the first half of a plan. The engine reads from it which ports and networks to look up.
    """
    before = start = stored.balancer
    if source := change.origin or _graph_to_rebuild_from(stored, change, facts):
        before = inherited.in_effect(source, stored.balancer).with_ovn_state(stored.balancer)
        if not change.call.adopts:
            source = inherited.in_effect(source, stored.balancer, change.concerns())
        start = source.with_ovn_state(stored.balancer)
    applies = start and change.applies_to(start)
    if facts.rebuild and not applies and change.call.action is not Action.DELETE:
        raise ProviderError("what the call refers to is gone, or its creation had failed")
    if facts.graph and stored.ambiguous_members and before and not source:
        known = inherited.in_effect(facts.graph, before)
        before = start = versions.corrected(before, stored.ambiguous_members, known)
    if facts.graph:
        change = change.with_graph(facts.graph)
    if after := start and change.apply(start):
        after = inherited.holding_back(stored.balancer, after, change.drained)
        after = probing.with_fitting_probes(stored.balancer, after)
        after = handover.settled(after, stored.rows, change)
    return Intent(change, before, after)


def _graph_to_rebuild_from(stored: Decoded, change: Change, facts: Facts) -> Balancer | None:
    """Return Octavia's graph without the objects whose creation failed, or None if no rebuild is
    due.
    """
    if not (facts.rebuild and facts.graph):
        return None
    spared, whole = [*change.subjects(), *change.removes()], not stored.damage
    failed = status.left_out(facts.graph, stored.balancer, facts.statuses, spared, whole=whole)
    return facts.graph.without(failed)


def _without_refused(
    stored: Balancer | None, change: Change, after: Balancer, refused: frozenset[str]
) -> Balancer:
    """Return ``after`` without the new members that are ``refused``, as they cannot be probed.

    Their creation fails. A member that is in the rows already stays, and the agent retries it. A
    new monitor that could probe no member is left out instead.
    """
    for pool in after.pools.values():
        old = stored and stored.pools.get(pool.id)
        blind = refused & pool.members.keys() and not any(m.probe for m in pool.members.values())
        # A monitor that can probe nobody would only stop a pool that serves, so it stays out.
        if blind and old and not old.monitored:
            after = health.assess(
                after.with_pools(replace(pool, monitor=old.monitor)), ProbeFacts()
            )
            refused -= pool.members.keys()
    held = set(stored.refs()) if stored else set()
    return after.without({Ref(Kind.MEMBER, id) for id in refused} & set(change.subjects()) - held)


def _with_drains(stored: Balancer | None, after: Balancer, facts: Facts) -> Balancer:
    """Return ``after`` with the members that have left it, and may still have open connections.

    Only the plan that ends a drain detaches its routers, so that waits for a known topology.
    """
    around = facts.environment
    reused, known = member_nats.of_new_servers(after, around), around.topology is not None
    return draining.updated(
        stored, after, facts.now, around.drain_timeout, around.limits, reused, may_end=known
    )


def _no_longer_needed(
    stored: Balancer | None, before: Balancer | None, after: Balancer | None, facts: Facts
) -> Resources:
    """Return the probe ports' subnets and the centralised floating IPs that ``after`` gives up.

    What is already gone from the rows may have left ports behind, so the graph's members count too.
    """
    earlier = [view for view in (stored, before, facts.graph) if view and view is not after]
    if not earlier:
        return Resources()
    subnets = probing.probed_subnets(stored) - probing.probed_subnets(after)
    monitored = {id for view in earlier for id in probing.monitored_subnets(view)}
    subnets |= monitored - probing.monitored_subnets(after)
    nats = (
        nat for view in earlier for nat in member_nats.to_hand_back(view, after, facts.environment)
    )
    for_probers = probing.prober_subnets(stored) - probing.prober_subnets(after)
    return Resources(frozenset(subnets), frozenset(nats), frozenset(id for _, id in for_probers))
