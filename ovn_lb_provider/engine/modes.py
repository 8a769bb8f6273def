"""The table of modes: all that differs between the callers of ``reconcile``."""

import enum
from dataclasses import dataclass, replace


class Recheck(enum.Enum):
    """Which monitored members Neutron is asked about."""

    NOBODY = enum.auto()  # and it is asked nothing else, so the replicas must do
    NEW = enum.auto()  # those that the change leaves without a mapping
    SUSPECTS = enum.auto()  # those without a port, or whose probes fail
    ALL = enum.auto()  # and it is asked about the VIPs' ports


@dataclass(frozen=True)
class Mode:
    # Start from Octavia's graph if the rows are damaged. Safe only while no other call can begin.
    rebuild: bool
    ask_neutron: Recheck
    # Take members' health from the Southbound database, instead of keeping what is stored.
    read_probes: bool
    # Bring rows in line with ``reject_without_backends``, instead of leaving them as they are.
    apply_options: bool
    # Send the guard even if there is nothing to write, as proof that the replica was current.
    confirm: bool
    # Wait out an outage until the deadline.
    wait: bool
    # Fail if loans cannot be given back, instead of trying later: the process is about to exit.
    wait_for_release: bool
    # An outage that outlasts the deadline ends in ERROR, instead of in another try later.
    blame_outage: bool
    # Report the plan's statuses, which unlocks the load balancer.
    unlock: bool
    write: bool = True
    # A person has asked for this repair, so it may also change what was inherited and works.
    requested: bool = False
    # End the probing of other projects' ports, instead of keeping what is probed already.
    stop_foreign_probes: bool = False

    @property
    def dry(self) -> "Mode":
        """Stops after the plan."""
        return replace(self, write=False, unlock=False)


Y, N = True, False

# fmt: off
#               rebuild            read    apply          wait for release
#               |  ask_neutron     probes  options  wait  |  blame outage
#               |  |                 |     |  confirm  |  |  |  unlock
CALL     = Mode(Y, Recheck.NEW,      N,    Y, Y,       Y, N, Y, Y)  # a driver call
FAILOVER = Mode(Y, Recheck.ALL,      N,    Y, Y,       Y, N, Y, Y, requested=True)
RECOVERY = Mode(Y, Recheck.NEW,      N,    Y, Y,       Y, N, N, Y)  # a call whose worker has died
SYNC     = Mode(Y, Recheck.ALL,      N,    Y, Y,       Y, Y, N, N, requested=True)
AUDIT    = Mode(Y, Recheck.ALL,      N,    Y, Y,       Y, Y, N, N)
MEND     = Mode(Y, Recheck.ALL,      N,    N, Y,       Y, N, N, N)  # the agent's own repairs
GLANCE   = Mode(N, Recheck.NOBODY,   Y,    N, N,       N, N, N, N)  # an event
INQUIRY  = Mode(N, Recheck.SUSPECTS, Y,    N, N,       N, N, N, N)  # what a glance left open
REMAP    = Mode(N, Recheck.ALL,      N,    N, N,       N, N, N, N)  # its probe port has gone
# fmt: on
