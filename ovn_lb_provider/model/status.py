"""What Octavia is told, as a function of a load balancer before and after a change.

Octavia propagates nothing between parent and child, and times nothing out. So a report holds a
final provisioning status for every object that the call marked pending, and the operating status
of those objects and of any other whose operating status has moved.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ovn_lb_provider.model.balancer import Balancer, Kind, Operating, Pool, Ref
from ovn_lb_provider.model.changes import Action, Change, PutPool, Replace, Resync, SetMembers
from ovn_lb_provider.model.enums import StrEnum


class Provisioning(StrEnum):
    ACTIVE = "ACTIVE"
    DELETED = "DELETED"
    ERROR = "ERROR"
    PENDING_CREATE = "PENDING_CREATE"
    PENDING_UPDATE = "PENDING_UPDATE"
    PENDING_DELETE = "PENDING_DELETE"

    @property
    def pending(self) -> bool:
        return self.startswith("PENDING_")


class Status(NamedTuple):
    provisioning: Provisioning | None = None
    operating: Operating | None = None


Report = dict[Ref, Status]

_WHEN_DELETED = {
    Kind.BALANCER: Operating.OFFLINE,
    Kind.LISTENER: Operating.OFFLINE,
    Kind.MONITOR: Operating.NO_MONITOR,
}


def operating(balancer: Balancer) -> dict[Ref, Operating]:
    statuses: dict[Ref, Operating] = {}
    for pool in balancer.pools.values():
        statuses |= {Ref(Kind.MEMBER, id): member.status for id, member in pool.members.items()}
        if pool.monitor:
            statuses[Ref(Kind.MONITOR, pool.monitor.id)] = _worst(pool.monitor.enabled, [])
        statuses[Ref(Kind.POOL, pool.id)] = _of_pool(pool)
    listeners = {
        Ref(Kind.LISTENER, id): _worst(
            listener.enabled, [statuses.get(Ref(Kind.POOL, listener.pool_id or ""))]
        )
        for id, listener in balancer.listeners.items()
    }
    return statuses | listeners | {balancer.ref: _worst(balancer.enabled, listeners.values())}


def measured(balancer: Balancer) -> dict[Ref, Operating]:
    """The operating statuses that follow from the rows alone, whichever call came last."""
    statuses = operating(balancer)
    for pool in balancer.pools.values():
        if _is_idle(pool):
            del statuses[Ref(Kind.POOL, pool.id)]
    return statuses


def _of_pool(pool: Pool) -> Operating:
    if not pool.enabled or not pool.members:
        return Operating.OFFLINE
    failing = [m.health is Operating.ERROR for m in pool.members.values() if m.eligible]
    if not any(failing):
        return Operating.ONLINE
    return Operating.ERROR if all(failing) else Operating.DEGRADED


def _worst(enabled: bool, children: Iterable[Operating | None]) -> Operating:
    if not enabled:
        return Operating.OFFLINE
    seen = set(children)
    return next((s for s in (Operating.ERROR, Operating.DEGRADED) if s in seen), Operating.ONLINE)


def success(
    id: str,
    change: Change,
    before: Balancer | None,
    after: Balancer | None,
    graph: Balancer | None = None,
) -> Report:
    was = operating(before) if before else {}
    now = operating(after) if after else {}
    report = {ref: Status(None, status) for ref, status in now.items() if was.get(ref) != status}
    removed = change.removes()
    revived = set(now) if isinstance(change, Resync) else set()
    for ref in _pending(id, change, before, after, graph) | removed | revived:
        if ref in removed:
            report[ref] = Status(Provisioning.DELETED, _WHEN_DELETED.get(ref.kind))
        elif ref not in now:  # such as a listener whose creation had failed
            report[ref] = Status(Provisioning.ERROR)
        elif after and ref.kind is Kind.POOL and _is_idle(after.pools[ref.id]):
            report[ref] = Status(Provisioning.ACTIVE, change.empty_pool_status)
        else:
            report[ref] = Status(Provisioning.ACTIVE, now[ref])
    return report


def failure(id: str, change: Change, stored: Balancer | None, graph: Balancer | None) -> Report:
    """Only what failed is in ERROR; its parents are free for the next call."""
    report = dict.fromkeys(_pending(id, change, stored, graph), Status(Provisioning.ACTIVE))
    for ref in set(change.subjects()) - _untouched(change, stored):
        # A listener that could not be updated goes on working as it did.
        working = ref.kind is Kind.LISTENER and change.action is Action.UPDATE
        broken = ref.kind in _WHEN_DELETED and not working
        report[ref] = Status(Provisioning.ERROR, Operating.ERROR if broken else None)
    return report


def can_outrun_commit(change: Change) -> bool:
    """Whether the report could be lost by arriving before Octavia has committed the call.

    A record waits for a row that the call has inserted or locked. But an updated child is only
    locked after the driver returns, and a listener is read without waiting.
    """
    kinds = {ref.kind for ref in change.subjects()}
    if change.action is Action.UPDATE:
        return kinds != {Kind.BALANCER} and not isinstance(change, SetMembers)
    return change.action is Action.CREATE and Kind.LISTENER in kinds


def _pending(id: str, change: Change, *views: Balancer | None) -> set[Ref]:
    refs = {Ref(Kind.BALANCER, id), *change.subjects()}
    if change.pool_id:
        refs.add(Ref(Kind.POOL, change.pool_id))
    if isinstance(change, PutPool) and change.listener_id:
        refs.add(Ref(Kind.LISTENER, change.listener_id))
    for view in filter(None, views):
        refs |= {Ref(Kind.LISTENER, each.id) for each in view.listeners_of(change.pool_id)}
    return refs


def _untouched(change: Change, stored: Balancer | None) -> set[Ref]:
    """The parents in a recovery, and the members that a batch merely repeats."""
    if isinstance(change, Replace):
        return set(change.bystanders)
    if not (isinstance(change, SetMembers) and stored and change.fits(stored)):
        return set()
    old, new = (
        each.pools[change.pool_id].reduced().members for each in (stored, change.apply(stored))
    )
    return {Ref(Kind.MEMBER, id) for id, member in new.items() if member == old.get(id)}


def _is_idle(pool: Pool) -> bool:
    return pool.enabled and not pool.members
