"""The planner: from rows, a change and facts to the rows, ports and statuses that should follow.

It does no I/O and reads no clock. Calls and the agent carry a plan out; a dry run, the audit and
``show`` explain the same plan.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.layout import differences, keys, lost_vips, member_nats, probes
from ovn_lb_provider.layout.decode import Decoded
from ovn_lb_provider.layout.facts import Facts
from ovn_lb_provider.layout.ports import VIP_OWNER, Port
from ovn_lb_provider.layout.render import render
from ovn_lb_provider.layout.rows import Rows
from ovn_lb_provider.layout.surroundings import Nat
from ovn_lb_provider.model import health, status
from ovn_lb_provider.model.balancer import Balancer, Kind, Ref
from ovn_lb_provider.model.calls import Action
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.model.health import Findings


@dataclass(frozen=True)
class Loans:
    """What a load balancer has from Neutron for its members' sake, and must give back."""

    probe_subnets: frozenset[str] = frozenset()  # whose probe ports it uses
    nats: frozenset[Nat] = frozenset()  # members' floating IPs that are centralised

    def __bool__(self) -> bool:
        return bool(self.probe_subnets or self.nats)

    def __or__(self, other: "Loans") -> "Loans":
        return Loans(self.probe_subnets | other.probe_subnets, self.nats | other.nats)

    def __sub__(self, other: "Loans") -> "Loans":
        return Loans(self.probe_subnets - other.probe_subnets, self.nats - other.nats)


@dataclass(frozen=True)
class Plan:
    change: Change
    stored: Decoded
    facts: Facts
    before: Balancer | None = None  # what is stored, rebuilt from Octavia's graph if need be
    after: Balancer | None = None
    rows: Rows = ()
    centralise: tuple[Nat, ...] = ()
    # The subnets that need a probe port first, each with the port of one of its members.
    reserve: Mapping[str, Port] = field(default_factory=dict)
    release: Loans = Loans()
    findings: Findings = field(default_factory=Findings)

    @property
    def writes(self) -> bool:
        return self.rows != self.stored.rows or bool(self.centralise)

    @property
    def moves(self) -> bool:
        """Whether a row is attached or detached anywhere."""
        old = {row.uuid: (row.switches, row.routers) for row in self.stored.rows}
        return any(old.get(x.uuid) != (x.switches, x.routers) for x in self.rows if not x.annex)

    @property
    def statuses(self) -> status.Report:
        graph = self.facts.graph
        return status.success(self.stored.id, self.change, self.before, self.after, graph)

    @property
    def loans(self) -> Loans:
        nats = member_nats.to_hand_back(self.after, None, self.facts.around)
        return Loans(frozenset(probes.probed_subnets(self.after)), frozenset(nats))

    @property
    def disown(self) -> list[Port]:
        """Our VIP ports whose owner keeps clients from the VIP."""
        found = (
            () if self.facts.owner_is_harmless else filter(None, self.facts.vip_holders.values())
        )
        return [p for p in found if p.vip_of == self.stored.id and p.device_owner == VIP_OWNER]

    def beyond_repair(self) -> list[str]:
        """Octavia cannot be given another VIP port."""
        return lost_vips.describe(self.after) if self.after else []

    def following(self, unanswered: "Plan") -> "Plan":
        """An earlier plan whose write got no answer may be the one that took effect."""
        release = (self.release | unanswered.release) - self.loans
        return replace(self, before=unanswered.before, release=release)

    def differences(self) -> list[str]:
        return [
            *differences.describe(self.stored, self.rows, self.after),
            *(f"floating IP {nat.address} of a member is distributed" for nat in self.centralise),
            *(f"VIP port {port.id} has an owner, which hides the VIP" for port in self.disown),
            *self.beyond_repair(),
        ]


class Intent(NamedTuple):
    """The first half of a plan. It says what else must be found out."""

    change: Change
    before: Balancer | None
    after: Balancer | None


def plan(stored: Decoded, change: Change, facts: Facts) -> Plan:
    change, before, after = intent(stored, change, facts)
    reserve: dict[str, Port] = {}
    findings = Findings()
    if after:
        after = health.deferring(lost_vips.updated(after, facts.vip_holders), facts.probed_by_owner)
        probing = probes.probing(after, facts)
        findings = probing.findings
        settled = {*facts.probe_ports, *facts.refusals}
        reserve = {id: port for id, port in probing.sourceless.items() if id not in settled}
        after = health.assess(health.taken_over(stored.balancer, after), findings)
        if probing.refused:
            after = _without_refused(stored.balancer, change, after, probing.refused)
    exposed = any(keys.floating_ips(row.external_ids) for row in stored.rows)
    return Plan(
        change,
        stored,
        facts,
        before,
        after,
        rows=render(stored.rows, stored.balancer, after, facts.around, change.unplugged),
        centralise=tuple(
            member_nats.to_centralise(stored.balancer, after, facts.around, was_exposed=exposed)
        ),
        reserve=reserve,
        release=_no_longer_needed(stored.balancer, before, after, facts),
        findings=findings,
    )


def needs_rebuild(stored: Decoded, change: Change) -> bool:
    sound = stored.balancer and not stored.damage and change.fits(stored.balancer)
    return not (change.origin or sound)


def needs_graph(stored: Decoded, change: Change) -> bool:
    """Whether rows that are sound leave something open."""
    return bool(stored.doubts or (stored.balancer and change.needs_graph(stored.balancer)))


def intent(stored: Decoded, change: Change, facts: Facts) -> Intent:
    before, graph = stored.balancer, facts.graph
    if change.origin:
        before = _rebuilt(change.origin, stored.balancer, change)
    elif facts.rebuild:
        if graph:
            spared = [*change.subjects(), *change.removes()]
            failed = status.left_out(graph, before, facts.statuses, spared, whole=not stored.damage)
            before = _rebuilt(graph.without(failed), before, change)
        if change.call.action is not Action.DELETE and not (before and change.applies_to(before)):
            raise ProviderError("what the call refers to is gone, or its creation had failed")
    if before and graph:
        before, change = before.corrected(stored.doubts, graph), change.knowing(graph)
    return Intent(change, before, before and change.apply(before))


def _rebuilt(graph: Balancer, stored: Balancer | None, change: Change) -> Balancer:
    """Another hash or affinity moves clients, so it waits for a call on a pool of that row."""
    graph = graph.succeeding(stored)
    if change.call.rehashes or not stored:
        return graph
    subjects = set(change.subjects())
    touched = {
        pool.protocol
        for pool in graph.pools.values()
        if Ref(Kind.POOL, pool.id) in subjects or pool.id not in stored.pools
    }
    kept = (pool for pool in graph.pools.values() if pool.protocol not in touched)
    return graph.with_pools(*(replace(pool, algorithm=None, affinity=None) for pool in kept))


def _without_refused(
    stored: Balancer | None, change: Change, after: Balancer, refused: frozenset[str]
) -> Balancer:
    """A new member that cannot be probed fails, and stays out. An old one waits for the agent."""
    for pool in after.pools.values():
        old = stored and stored.pools.get(pool.id)
        blind = refused & pool.members.keys() and not any(m.probe for m in pool.members.values())
        # A monitor that can probe nobody would only stop a pool that serves, so it stays out.
        if blind and old and not old.monitored:
            after = health.assess(after.with_pools(replace(pool, monitor=old.monitor)), Findings())
            refused -= pool.members.keys()
    held = set(stored.refs()) if stored else set()
    return after.without({Ref(Kind.MEMBER, id) for id in refused} & set(change.subjects()) - held)


def _no_longer_needed(
    stored: Balancer | None, before: Balancer | None, after: Balancer | None, facts: Facts
) -> Loans:
    """What is already gone from the rows may have left ports behind, so the graph counts too."""
    earlier = [view for view in (stored, before, facts.graph) if view]
    subnets = probes.probed_subnets(stored) - probes.probed_subnets(after)
    monitored = {id for view in earlier for id in probes.monitored_subnets(view)}
    subnets |= monitored - probes.monitored_subnets(after)
    nats = (nat for view in earlier for nat in member_nats.to_hand_back(view, after, facts.around))
    return Loans(frozenset(subnets), frozenset(nats))
