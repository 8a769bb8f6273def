"""Members that are *starting*: new to a monitored pool, and waiting for their first probe result.

OVN treats "no result" as healthy, and a server may need a while before it accepts clients. So a
member that joins a monitored pool, or is enabled again, gets no clients until it has passed.

That must never make things worse:

* Only the provider agent reads probe results, so nobody waits while no agent runs.
* A new monitor takes nobody out: a member waits only in a pool that was already probed.
* A pool with no other member up uses its starting members at once: see ``nbformat.parking``.
* A member whose result is long overdue stops waiting.

An HTTP or similar monitor may exist to keep clients from a server that accepts them, such as a
database's replica. So under such a monitor a member waits for as long as it takes, agent or not. It
is used at once only if no other member is up, and none is failing either.

``model.health`` ends the wait when the result arrives.
"""

from collections.abc import Iterator
from dataclasses import replace

from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Monitor, Pool

_GRACE = 30  # seconds for a busy OVN to begin probing, and to pass the result on


def joining(stored: Balancer | None, after: Balancer) -> set[str]:
    """Return the ids of the members that ``after`` adds to the probed pools of ``stored``."""
    versions, found = set(map(family, after.addresses)), set[str]()
    for pool in after.pools.values():
        if stored and (old := stored.pools.get(pool.id)) and old.monitored and pool.monitored:
            there = {id for id, member in old.members.items() if member.eligible}
            new = [m for id, m in pool.members.items() if m.eligible and id not in there]
            if new and (old.by_prober or stored.serves(old)):
                found.update(member.id for member in new if family(member.ip) in versions)
    return found


def updated(
    stored: Balancer | None, after: Balancer, now: float, *, agent_runs: bool | None
) -> Balancer:
    """Return ``after`` with the joining members starting, and the overdue ones no longer.

    If ``agent_runs`` is None, for "not known", nobody begins to wait.
    """
    new = joining(stored, after) if agent_runs is not None and not after.for_reference else set()
    if not (new or any(member.starting for member in after.members())):
        return after

    def marked(pool: Pool, member: Member) -> Member:
        if member.id in new and (agent_runs or pool.by_prober):
            return replace(member, starting_since=int(now))
        may_end = member.starting and not pool.by_prober
        if may_end and (agent_runs is False or _overdue_at(pool, member) <= now):
            return replace(member, starting_since=None)
        return member

    return after.with_each_member(marked)


def overdue_at(balancer: Balancer) -> Iterator[float]:
    """Yield, for each starting member, the time at which it stops waiting for its result."""
    for pool, member in balancer.monitored_members():
        if member.starting and not pool.by_prober:
            yield _overdue_at(pool, member)


def _overdue_at(pool: Pool, member: Member) -> float:
    return (member.starting_since or 0) + (_longest_wait(pool.monitor) if pool.monitor else 0)


def _longest_wait(monitor: Monitor) -> int:
    """Return the seconds within which the monitor must find a member either up or down."""
    return (monitor.interval + monitor.timeout) * (monitor.successes + monitor.failures) + _GRACE
