"""Timing one prober's probes, and keeping its verdicts.

A member's next probe begins one ``delay`` after the last began, and never before that has ended.
Each project has a *budget* of probes per second. One that is over it has its own probes slowed.
"""

import asyncio
import math
import random
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import cachetools

from ovn_lb_provider.model.probers import Verdict, Vote
from ovn_lb_provider.model.requests import RequestType
from ovn_lb_provider.nbformat import keys, probers
from ovn_lb_provider.prober.channel import Channel
from ovn_lb_provider.prober.messages import Job, Outcome, Result
from ovn_lb_provider.prober.ports import Ports
from ovn_lb_provider.prober.tally import Tally, Witnesses
from ovn_lb_provider.prober.targets import PORT_IS_DOWN, Target

_SLACK = 2  # times the rate that the API allows, so that a project within its limit never waits
_STARTS_PER_SECOND = 1000
# Seconds.
_ONE_PROBE = 0.0005  # of the worker's CPU time. A probe that takes longer counts as several
_BURST = 0.5  # the part of a budget that may be spent at once
_RETRY = 1  # after a probe that was not sent
_ANSWERS = 30  # between writes that change only an answer; each makes ovn-northd compute


class Budgets:
    """How long each project's next probe must wait."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        # By project: until when its budget is spent.
        self._spent: cachetools.LRUCache[str, float] = cachetools.LRUCache(100_000)
        # By project: until when even the probes that have their turn must wait.
        self._paused: cachetools.LRUCache[str, float] = cachetools.LRUCache(100_000)

    def spend(self, project_id: str, probes: float, now: float) -> float:
        """Take so many probes from the project's budget, and return the seconds to wait first."""
        start = max(self._spent.get(project_id, -math.inf), now - _BURST)
        self._spent[project_id] = start + probes / self._rate
        return max(0, start - now)

    def overrun(self, project_id: str, probes: float, now: float) -> None:
        """Note that a probe has cost so many more than was taken for it."""
        self.spend(project_id, probes, now)
        self._paused[project_id] = max(self._paused.get(project_id, now), now) + probes / self._rate

    def is_paused(self, project_id: str, now: float) -> bool:
        return self._paused.get(project_id, now) > now


@dataclass(slots=True, eq=False)
class _Member:
    target: Target
    job: bytes = b""
    tally: Tally = field(default_factory=Tally)
    answer: str = ""
    timer: asyncio.TimerHandle | None = None  # None while a probe is under way


@dataclass(slots=True)
class _Pool:
    monitor_id: str
    members: dict[str, _Member] = field(default_factory=dict)
    witnesses: Witnesses = field(default_factory=Witnesses)


class Schedule:
    """Runs on the event loop."""

    def __init__(self, ports: Ports, channel: Channel, project_rate: int) -> None:
        self._ports = ports
        self._channel = channel
        self._budgets = Budgets(project_rate * _SLACK)
        self._loop = asyncio.get_running_loop()
        self._pools: dict[str, _Pool] = {}
        self._entries: dict[str, str] = {}
        # The ids of the pools whose entry is out of date: in a vote, or only in an answer.
        self._voted: set[str] = set()
        self._answered: set[str] = set()
        self._answers_due = 0.0

    def set_targets(self, targets: Iterable[Target]) -> None:
        """Probe exactly these targets from now on. A new or changed one is probed soon."""
        old, self._pools, due = self._pools, {}, []
        for target in targets:
            was = old.get(target.pool_id)
            was = was if was and was.monitor_id == target.monitor.id else None
            if not (pool := self._pools.get(target.pool_id)):
                witnesses = was.witnesses if was else Witnesses()
                pool = self._pools[target.pool_id] = _Pool(target.monitor.id, {}, witnesses)
            member = (was and was.members.pop(target.member_id, None)) or _Member(target)
            pool.members[target.member_id] = member
            if not member.job or member.target != target:
                due += [member] if member.timer or not member.job else []
                member.target, member.job = target, _job(target)
        for id, pool in old.items():
            for member in pool.members.values():  # those that are left over
                self._voted.add(id)
                if member.timer:
                    member.timer.cancel()
        for member in due:
            spread = min(member.target.monitor.interval, len(due) / _STARTS_PER_SECOND)
            self._call(member, random.uniform(0, spread), self._ask_budget)

    def forget_results(self) -> None:
        """Withdraw every verdict, and judge each member by its coming probes alone."""
        for id, pool in self._pools.items():
            self._voted.add(id)
            for member in pool.members.values():
                member.tally = Tally()

    def entries(self) -> dict[str, str]:
        """Return the verdicts as keys and values for the Southbound database."""
        if (now := time.monotonic()) >= self._answers_due and self._answered:
            self._voted |= self._answered
            self._answered, self._answers_due = set(), now + _ANSWERS
        while self._voted:
            pool = self._pools.get(id := self._voted.pop())
            members = pool.members.items() if pool else ()
            verdicts = {x: Verdict(m.tally.vote, m.answer) for x, m in members if m.tally.vote}
            if pool and verdicts:
                self._entries[probers.VERDICTS + id] = probers.verdicts_text(
                    pool.monitor_id, verdicts
                )
            else:
                self._entries.pop(probers.VERDICTS + id, None)
        return dict(self._entries)

    def _call(self, member: _Member, delay: float, step: Callable[[_Member], None]) -> None:
        if member.timer:
            member.timer.cancel()
        member.timer = self._loop.call_later(delay, step, member)

    def _ask_budget(self, member: _Member) -> None:
        target = member.target
        if wait := self._budgets.spend(target.project_id, _type(target).cost, time.monotonic()):
            self._call(member, wait, self._after_waiting)
        else:
            self._send(member)

    def _after_waiting(self, member: _Member) -> None:
        """Send the probe, or wait again if the project's earlier ones have overrun."""
        is_paused = self._budgets.is_paused(member.target.project_id, time.monotonic())
        (self._ask_budget if is_paused else self._send)(member)

    def _send(self, member: _Member) -> None:
        target, member.timer = member.target, None
        done = partial(self._count, member, time.monotonic())
        if target.obstacle == PORT_IS_DOWN:
            done(Result(Outcome.SILENT, target.obstacle))
        elif target.obstacle or not self._ports.reaches(target):
            done(Result(Outcome.UNKNOWN, target.obstacle or "the prober's port is not plugged"))
        else:
            try:
                with self._ports.connect(target, ping=_type(target) is RequestType.PING) as sock:
                    self._channel.send(member.job, sock, done)
            except OSError:
                done(Result(Outcome.UNKNOWN, "the prober could not send the probe"))

    def _count(self, member: _Member, began: float, result: Result) -> None:
        """Take in a probe's result, and time the member's next probe."""
        target, tally, now = member.target, member.tally, time.monotonic()
        if (
            not (pool := self._pools.get(target.pool_id))
            or pool.members.get(target.member_id) is not member
        ):
            return
        if (extra := result.seconds / _ONE_PROBE - _type(target).cost) > 0:
            self._budgets.overrun(target.project_id, extra, now)
        vote = tally.vote
        tally.count(
            result.outcome, target.monitor, pool.witnesses, began, now, is_local=target.is_local
        )
        if tally.vote is not vote:
            self._voted.add(target.pool_id)
        elif result.answer != member.answer:
            self._answered.add(target.pool_id)
        member.answer = result.answer
        # Once the prober abstains, only a change of the target can remove an obstacle.
        is_settled = target.obstacle and tally.vote is Vote.ABSTAIN
        is_retry = result.outcome is Outcome.UNKNOWN and not is_settled
        delay = _RETRY if is_retry else target.monitor.interval
        self._call(member, max(0, began + delay - now), self._ask_budget)


def _type(target: Target) -> RequestType:
    assert target.monitor.request
    return target.monitor.request.type


def _job(target: Target) -> bytes:
    assert target.monitor.request
    endpoint = keys.endpoint(target.ip, target.port)
    return Job(target.monitor.request, endpoint, target.monitor.timeout).encode()
