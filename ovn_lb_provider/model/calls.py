"""The table of calls: what Octavia marks pending for each, and what is reported after it.

* inherited setting: one that Octavia holds, but that the provider which wrote the rows ignored.

A *call* is one method of the driver, or work of our own such as a sync. Octavia marks the load
balancer ``PENDING_*`` for each call to the driver, and the objects that the call is about.
"""

# ruff: noqa: PIE796
import enum
from dataclasses import dataclass

from ovn_lb_provider.model.enums import StrEnum
from ovn_lb_provider.model.refs import Operating


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    RECOVER = "recover"


@dataclass(frozen=True, eq=False)  # or calls with equal traits would be one member of ``Call``
class _Traits:
    action: Action
    # Octavia also marks the pool and its listeners pending.
    marks_pool: bool = False
    # The status that clients expect of a pending pool without members. None: as it is.
    empty_pool: Operating | None = Operating.OFFLINE
    # Every setting of ``model.inherited`` takes effect, which can move clients.
    adopts: bool = False
    # All objects are put into OVN and reported ACTIVE, those in ERROR too.
    revives: bool = False


class Call(enum.Enum):
    BALANCER_CREATE = _Traits(Action.CREATE, adopts=True)
    BALANCER_UPDATE = _Traits(Action.UPDATE)
    BALANCER_DELETE = _Traits(Action.DELETE)
    FAILOVER = _Traits(Action.UPDATE, empty_pool=None, adopts=True, revives=True)
    LISTENER_CREATE = _Traits(Action.CREATE)
    LISTENER_UPDATE = _Traits(Action.UPDATE)
    LISTENER_DELETE = _Traits(Action.DELETE)
    POOL_CREATE = _Traits(Action.CREATE, marks_pool=True)
    POOL_CREATE_ON_LISTENER = _Traits(Action.CREATE, marks_pool=True, empty_pool=Operating.ONLINE)
    POOL_UPDATE = _Traits(Action.UPDATE, marks_pool=True, empty_pool=None)
    POOL_UPDATE_OF_STATE = _Traits(Action.UPDATE, marks_pool=True, empty_pool=Operating.ONLINE)
    POOL_DELETE = _Traits(Action.DELETE, marks_pool=True)
    MEMBER_CREATE = _Traits(Action.CREATE, marks_pool=True)
    MEMBER_UPDATE = _Traits(Action.UPDATE, marks_pool=True)
    MEMBER_DELETE = _Traits(Action.DELETE, marks_pool=True)
    MEMBER_BATCH = _Traits(Action.UPDATE, marks_pool=True)
    MONITOR_CREATE = _Traits(Action.CREATE, marks_pool=True)
    MONITOR_UPDATE = _Traits(Action.UPDATE, marks_pool=True, empty_pool=None)
    MONITOR_DELETE = _Traits(Action.DELETE, marks_pool=True)
    # Not made by Octavia.
    REFRESH = _Traits(Action.UPDATE)
    RECOVERY = _Traits(Action.RECOVER)  # of an unfinished call
    REPAIR = _Traits(Action.RECOVER)  # that nobody asked for
    SYNC = _Traits(Action.RECOVER, adopts=True)
    HANDOVER = _Traits(Action.RECOVER)  # --for-reference

    def __init__(self, traits: _Traits) -> None:
        self.action = traits.action
        self.marks_pool = traits.marks_pool
        self.empty_pool = traits.empty_pool
        self.adopts = traits.adopts
        self.revives = traits.revives
