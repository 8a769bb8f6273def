"""The table of calls: what Octavia marks pending for each, and what is reported after it.

Every driver call locks its load balancer, and marks the objects that it is about.
"""

# ruff: noqa: PIE796
import enum

from ovn_lb_provider.model.balancer import Operating
from ovn_lb_provider.model.enums import StrEnum


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    RECOVER = "recover"


_ON, _OFF = Operating.ONLINE, Operating.OFFLINE


class Call(enum.Enum):
    # fmt: off
    #                          action         marks  empty  adopts   revives
    #                                         pool   pool
    BALANCER_CREATE         = (Action.CREATE, False, _OFF,  True,    False)
    BALANCER_UPDATE         = (Action.UPDATE, False, _OFF,  False,   False)
    BALANCER_DELETE         = (Action.DELETE, False, _OFF,  False,   False)
    FAILOVER                = (Action.UPDATE, False, None,  True,    True)
    LISTENER_CREATE         = (Action.CREATE, False, _OFF,  False,   False)
    LISTENER_UPDATE         = (Action.UPDATE, False, _OFF,  False,   False)
    LISTENER_DELETE         = (Action.DELETE, False, _OFF,  False,   False)
    POOL_CREATE             = (Action.CREATE, True,  _OFF,  False,   False)
    POOL_CREATE_ON_LISTENER = (Action.CREATE, True,  _ON,   False,   False)
    POOL_UPDATE             = (Action.UPDATE, True,  None,  False,   False)
    POOL_UPDATE_OF_STATE    = (Action.UPDATE, True,  _ON,   False,   False)
    POOL_DELETE             = (Action.DELETE, True,  _OFF,  False,   False)
    MEMBER_CREATE           = (Action.CREATE, True,  _OFF,  False,   False)
    MEMBER_UPDATE           = (Action.UPDATE, True,  _OFF,  False,   False)
    MEMBER_DELETE           = (Action.DELETE, True,  _OFF,  False,   False)
    MEMBER_BATCH            = (Action.UPDATE, True,  _OFF,  False,   False)
    MONITOR_CREATE          = (Action.CREATE, True,  _OFF,  False,   False)
    MONITOR_UPDATE          = (Action.UPDATE, True,  None,  False,   False)
    MONITOR_DELETE          = (Action.DELETE, True,  _OFF,  False,   False)
    # Not made by Octavia.
    REFRESH                 = (Action.UPDATE, False, _OFF,  False,   False)
    RECOVERY                = (Action.RECOVER, False, _OFF, False,   False)  # of an unfinished call
    REPAIR                  = (Action.RECOVER, False, _OFF, False,   False)  # that nobody asked for
    SYNC                    = (Action.RECOVER, False, _OFF, True,    False)
    HANDOVER                = (Action.RECOVER, False, _OFF, False,   False)  # --for-reference
    # fmt: on

    def __new__(cls, *_row: object) -> "Call":
        """Numbered, or calls with equal rows would be one member."""
        call = object.__new__(cls)
        call._value_ = len(cls.__members__)
        return call

    def __init__(
        self,
        action: Action,
        marks_pool: bool,
        empty_pool: Operating | None,
        adopts: bool,
        revives: bool,
    ) -> None:
        self.action = action
        # Octavia also marks the pool and its listeners pending.
        self.marks_pool = marks_pool
        # The status that clients expect of a pending pool without members. None: as it is.
        self.empty_pool = empty_pool
        # Every setting of ``model.inherited`` takes effect, which can move clients.
        self.adopts = adopts
        # All objects are put into OVN and reported ACTIVE, those in ERROR too.
        self.revives = revives
