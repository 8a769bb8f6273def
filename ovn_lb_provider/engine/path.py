"""The one path: read, decode, apply, look around, render, write the difference, tidy.

API calls, the agent and repair all come through here, and nothing else writes a row.

The write is one transaction, guarded by the rows that were read. If another process got there
first, all is planned again from the new rows. A plan made twice writes nothing the second time,
so a transaction of unknown outcome is safe to repeat.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from ovn_lb_provider.clients import graph
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import survey
from ovn_lb_provider.engine.core import Engine
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.layout import differences, member_nats
from ovn_lb_provider.layout.decode import Decoded, decode
from ovn_lb_provider.layout.ports import Port
from ovn_lb_provider.layout.render import render
from ovn_lb_provider.layout.rows import Rows
from ovn_lb_provider.layout.surroundings import Nat, Surroundings
from ovn_lb_provider.model import health
from ovn_lb_provider.model.balancer import Balancer, Operating
from ovn_lb_provider.model.changes import Action, Change, Replace

Verdicts = Mapping[health.Target, Operating | None]

_RACES = 25


class Damaged(ProviderError):
    """Only a repair, which knows that no call is under way, may rebuild these rows."""


@dataclass(frozen=True)
class Outlook:
    """How closely to look. The default suits an API call."""

    # Octavia has locked the load balancer for us, or we know that it is idle.
    may_rebuild: bool = True
    ask_neutron: bool = True
    dry_run: bool = False
    # The members whose stored mapping is not to be believed.
    recheck: Callable[[Balancer], Iterable[str]] = lambda _: ()
    verdicts: Callable[[Balancer], Verdicts] = lambda _: {}
    unplugged: frozenset[tuple[str, str]] = frozenset()


def every_member(balancer: Balancer) -> Iterable[str]:
    return (member.id for member in balancer.members())


@dataclass(frozen=True)
class Plan:
    rows: Rows
    stored: Decoded
    before: Balancer | None = None  # what is stored, mended from Octavia's graph if need be
    after: Balancer | None = None
    wanted: Rows = ()
    around: Surroundings = field(default_factory=Surroundings)
    centralise: tuple[Nat, ...] = ()
    probe_ports: tuple[Port, ...] = ()  # all that this plan, or a discarded one, came to rely on
    graph: Balancer | None = None  # Octavia's, if it had to be fetched

    @property
    def writes(self) -> bool:
        return self.rows != self.wanted or bool(self.centralise)

    def differences(self) -> list[str]:
        found = differences.describe(self.rows, self.stored, self.wanted, self.after)
        return found + [
            f"floating IP {nat.address} of a member is distributed" for nat in self.centralise
        ]


class Passage:
    """One change on its way through the path, with what it has learned over its attempts."""

    def __init__(self, engine: Engine, id: str, change: Change, deadline: Deadline) -> None:
        self.id = id
        self.change = change
        self.stored: Balancer | None = None  # as last read
        # The first plan that was sent may be the one that was committed, whatever we were told.
        self.first: Plan | None = None
        self._engine = engine
        self._deadline = deadline
        self._graphs: list[Balancer | None] = []
        self._probe_ports: dict[str, Port] = {}

    def write(self, outlook: Outlook | None = None) -> Plan:
        outlook = outlook or Outlook()
        for _ in range(_RACES):
            plan = self.plan(self._engine.nb.read(self.id), outlook)
            # A call's empty difference is sent too: its guard proves that the replica was current.
            # The agent needs no proof, since it hears of every change.
            if not (plan.writes or outlook.may_rebuild) or self.commit(plan):
                self.first = self.first or plan
                return plan
        raise Outage("the rows keep changing")

    def commit(self, plan: Plan) -> bool:
        try:
            return self._engine.nb.write(
                self.id, plan.rows, plan.wanted, plan.centralise, self._deadline
            )
        except Outage:
            self.first = self.first or plan
            raise

    def plan(self, rows: Rows, outlook: Outlook) -> Plan:
        stored = decode(self.id, rows)
        self.stored = stored.balancer
        before = self._starting_point(stored, outlook)
        if before is None:
            return Plan(rows, stored, probe_ports=tuple(self._probe_ports.values()))
        after = self.change.apply(before)

        # Deleting asks Neutron nothing: the rows go even while it is down.
        fetched = next(iter(self._graphs), None)
        views = [view for view in (fetched, stored.balancer, before, after) if view]
        ask = outlook.ask_neutron and after is not None
        around = survey.surroundings(self._engine, rows, views, self._deadline, ask=ask)
        if around.topology:
            around = replace(around, topology=replace(around.topology, unplugged=outlook.unplugged))
        # The agent's looks leave options as they are: a change of ours waits for a call or a sync.
        if outlook.may_rebuild:
            around = replace(around, row_options=survey.row_options(self._engine))
        prospector = survey.Prospector(self._engine, self._deadline, dry_run=outlook.dry_run)
        if after:
            findings = health.Findings()
            if ask:
                findings = prospector.findings(after, set(outlook.recheck(after)))
            after = health.assess(after, replace(findings, verdicts=outlook.verdicts(after)))
        self._probe_ports |= {port.id: port for port in prospector.chosen.values()}
        return Plan(
            rows=rows,
            stored=stored,
            before=before,
            after=after,
            wanted=render(rows, stored.balancer, after, around),
            around=around,
            centralise=tuple(member_nats.to_centralise(stored.balancer, after, around)),
            probe_ports=tuple(self._probe_ports.values()),
            graph=fetched,
        )

    def _starting_point(self, stored: Decoded, outlook: Outlook) -> Balancer | None:
        """What the rows hold; or, if that is not enough to go on, what Octavia says they should."""
        before = stored.balancer
        if isinstance(self.change, Replace):
            return self.change.graph.succeeding(before)
        if not outlook.may_rebuild:
            if stored.damage:
                raise Damaged("; ".join(stored.damage))
        elif not before or stored.damage or not self.change.fits(before):
            if truth := self.graph():
                before = truth.succeeding(before)
            if self.change.action is not Action.DELETE and not (
                before and self.change.fits(before)
            ):
                raise ProviderError("neither OVN nor Octavia holds what the call refers to")
        if (
            before
            and (stored.doubts or self.change.needs_graph(before))
            and (truth := self.graph())
        ):
            before = before.corrected(stored.doubts, truth)
            self.change = self.change.knowing(truth)
        return before

    def graph(self) -> Balancer | None:
        if not self._graphs:
            self._graphs.append(fetch_graph(self._engine, self.id))
        return self._graphs[0]


def fetch_graph(engine: Engine, id: str) -> Balancer | None:
    fields = engine.sockets.balancer(id)
    return adopt(engine, fields) if fields else None


def adopt(engine: Engine, fields: graph.Fields) -> Balancer:
    """Octavia's graph also says where the VIP is, which saves asking Neutron."""
    balancer = graph.balancer(fields, engine.features)
    engine.neutron.remember(balancer.vips[0], fields["vip_subnet_id"], fields["vip_network_id"])
    return balancer
