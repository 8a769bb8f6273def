"""What Octavia is told, as a function of a load balancer before and after a change.

* graph: the load balancer and all its children, as Octavia holds them.

Octavia propagates nothing between parent and child, and times nothing out. So a report holds a
final provisioning status for every object that the call marked pending, and the operating status
of those objects and of any other whose operating status has moved.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.calls import Action
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.model.enums import StrEnum
from ovn_lb_provider.model.pool import Pool
from ovn_lb_provider.model.refs import Kind, Operating, Ref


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
    """Return the operating status of the load balancer and of each child.

    Failures of members are passed up. A *lost* VIP, whose Neutron port is gone, is an ERROR. So is
    a listener that is *closed* to all, because its ``allowed_cidrs`` cannot be enforced.
    """
    statuses: dict[Ref, Operating] = {}
    for pool in balancer.pools.values():
        statuses |= {Ref(Kind.MEMBER, id): member.status for id, member in pool.members.items()}
        if pool.monitor:
            statuses[Ref(Kind.MONITOR, pool.monitor.id)] = _worst(pool.monitor.enabled, [])
        statuses[Ref(Kind.POOL, pool.id)] = _of_pool(pool)
    listeners = {
        Ref(Kind.LISTENER, id): _worst(
            listener.enabled,
            [
                Operating.ERROR if balancer.closed and listener.allowed_cidrs else None,
                statuses.get(Ref(Kind.POOL, listener.pool_id or "")),
            ],
        )
        for id, listener in balancer.listeners.items()
    }
    lost = Operating.ERROR if balancer.lost_vips else None
    own = _worst(balancer.enabled, [lost, *listeners.values()])
    return statuses | listeners | {balancer.ref: own}


def measured(balancer: Balancer) -> dict[Ref, Operating]:
    """Return the operating statuses that follow from the rows alone.

    Enabled pools without members are left out: their status depends on which call came last.
    """
    statuses = operating(balancer)
    for pool in balancer.pools.values():
        if _is_idle(pool):
            del statuses[Ref(Kind.POOL, pool.id)]
    return statuses


def _of_pool(pool: Pool) -> Operating:
    """Return the pool's operating status."""
    if not pool.enabled or not pool.members:
        return Operating.OFFLINE
    failing = [m.health is Operating.ERROR for m in pool.members.values() if m.eligible]
    if all(failing):  # also if every member is disabled or draining, as with an amphora
        return Operating.ERROR
    return Operating.DEGRADED if any(failing) else Operating.ONLINE


def _worst(enabled: bool, children: Iterable[Operating | None]) -> Operating:
    """Return OFFLINE if not ``enabled``, else ERROR or DEGRADED if a child is, else ONLINE."""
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
    """Return the report for a change that has taken effect on the load balancer ``id``.

    ``before`` and ``after`` are the load balancer around the change. ``graph`` is Octavia's view of
    it, if that was fetched.
    """
    was = operating(before) if before else {}
    now = operating(after) if after else {}
    report = {ref: Status(None, status) for ref, status in now.items() if was.get(ref) != status}
    removed = change.removes()
    revived = set(now) if change.call.revives else set()
    for ref in _pending(id, change, before, after, graph) | removed | revived | change.abandoned:
        if ref in removed:
            report[ref] = Status(Provisioning.DELETED, _WHEN_DELETED.get(ref.kind))
        elif ref in change.abandoned:
            report[ref] = Status(Provisioning.ERROR, now.get(ref))
        elif ref not in now:  # its creation failed, in this call or an earlier one
            report[ref] = Status(Provisioning.ERROR, Operating.ERROR)
        elif after and ref.kind is Kind.POOL and _is_idle(after.pools[ref.id]):
            report[ref] = Status(Provisioning.ACTIVE, change.call.empty_pool)
        else:
            report[ref] = Status(Provisioning.ACTIVE, now[ref])
    return report


def failure(
    id: str,
    change: Change,
    stored: Balancer | None,
    graph: Balancer | None,
    *,
    rows_gone: bool = False,
) -> Report:
    """Return the report for a change that has failed on the load balancer ``id``.

    Only what the call would have changed is in ERROR. The other pending objects are ACTIVE, so that
    they accept the next call. ``stored`` is what OVN's rows hold, and ``graph`` Octavia's view.
    ``rows_gone`` says that a deletion removed the load balancer's rows before it failed.
    """
    report = dict.fromkeys(_pending(id, change, stored, graph), Status(Provisioning.ACTIVE))
    failed = (set(change.subjects()) - change.untouched(stored)) | change.abandoned
    if stored:
        failed |= {r for r in report if r.kind is Kind.LISTENER and r.id not in stored.listeners}
    for ref in failed:
        # A listener that could not be updated goes on working as it did.
        working = ref.kind is Kind.LISTENER and change.call.action is Action.UPDATE
        broken = ref.kind in _WHEN_DELETED and not working
        report[ref] = Status(Provisioning.ERROR, Operating.ERROR if broken else None)
    if rows_gone:
        report[Ref(Kind.BALANCER, id)] = Status(Provisioning.ERROR, Operating.OFFLINE)
    return report


def left_out(
    graph: Balancer,
    stored: Balancer | None,
    told: Report,
    subjects: Collection[Ref],
    *,
    whole: bool,
) -> set[Ref]:
    """Return the objects that a rebuild from Octavia's ``graph`` must not put into OVN.

    Those are the objects that are in ERROR and not in the ``stored`` rows, since their creation
    failed or their deletion half succeeded. Their missing children are left out too. The load
    balancer itself and the call's ``subjects`` never are.

    ``told`` has the statuses that Octavia shows, and ``whole`` says that the rows are undamaged. A
    call on a pool hides its listeners' ERROR under PENDING_UPDATE, so such a listener counts as
    failed if undamaged rows lack it.
    """
    held = set(stored.refs()) if stored else set()

    def has_failed(ref: Ref) -> bool:
        provisioning, health = told.get(ref, Status())
        if ref.kind is Kind.LISTENER and provisioning is Provisioning.PENDING_UPDATE:
            pool = Ref(Kind.POOL, graph.listeners[ref.id].pool_id or "")
            return bool(held) and whole and (pool in held or health is Operating.ERROR)
        return provisioning is Provisioning.ERROR

    failed = set(filter(has_failed, graph.refs()))
    failed.update(*map(graph.refs_below, failed))
    return failed - held - {graph.ref, *subjects}


def _pending(id: str, change: Change, *views: Balancer | None) -> set[Ref]:
    """Return the objects that Octavia has marked pending for the change."""
    return {Ref(Kind.BALANCER, id), *change.subjects(), *change.parents(*views)}


def _is_idle(pool: Pool) -> bool:
    """Whether the pool is enabled but has no members."""
    return pool.enabled and not pool.members
