"""The table of modes: all that differs between the callers of ``reconcile``."""

import enum
from dataclasses import dataclass, replace


class Recheck(enum.Enum):
    """Which monitored members Neutron is asked about."""

    NOBODY = enum.auto()  # and it is asked nothing else, so the replicas must do
    NEW = enum.auto()  # those that the change leaves without a mapping
    SUSPECTS = enum.auto()  # those without a port, or whose probes fail
    ALL = enum.auto()  # and it is asked about the VIPs' ports


@dataclass(frozen=True, kw_only=True)
class Mode:
    # Start from Octavia's graph if the rows are damaged. Safe only while no other call can begin.
    rebuild: bool = False
    ask_neutron: Recheck
    # Take members' health from the Southbound database, instead of keeping what is stored.
    read_probes: bool = False
    # Bring rows in line with ``reject_without_backends``, instead of leaving them as they are.
    apply_options: bool = False
    # Send the guard even if there is nothing to write, as proof that the replica was current.
    confirm: bool = False
    # Wait out an outage until the deadline.
    wait: bool = False
    # Fail if loans cannot be given back, instead of trying later: the process is about to exit.
    wait_for_release: bool = False
    # An outage that outlasts the deadline ends in ERROR, instead of in another try later.
    blame_outage: bool = False
    # Report the plan's statuses, which unlocks the load balancer.
    unlock: bool = False
    write: bool = True
    # A person has asked for this repair, so it may also change what was inherited and works.
    requested: bool = False
    # End the probing of other projects' ports, instead of keeping what is probed already.
    stop_foreign_probes: bool = False

    @property
    def dry(self) -> "Mode":
        """Stops after the plan."""
        return replace(self, write=False, unlock=False)


# A repair that the agent starts itself: of damaged rows, or of children that were left pending.
REPAIR = Mode(ask_neutron=Recheck.ALL, rebuild=True, confirm=True, wait=True)
# The periodic comparison with Octavia.
AUDIT = replace(REPAIR, apply_options=True, wait_for_release=True)
# ``octavia-ovn-db-sync-util`` and ``do_sync``.
SYNC = replace(AUDIT, requested=True)

# A driver call.
CALL = Mode(
    ask_neutron=Recheck.NEW,
    rebuild=True,
    apply_options=True,
    confirm=True,
    wait=True,
    blame_outage=True,
    unlock=True,
)
# The driver call ``loadbalancer_failover``.
FAILOVER = replace(CALL, ask_neutron=Recheck.ALL, requested=True)
# The agent finishes a call whose worker has died.
RECOVERY = replace(CALL, blame_outage=False)

# The agent's reaction to an OVN event. It uses the replicas and caches alone.
CACHED = Mode(ask_neutron=Recheck.NOBODY, read_probes=True)
# What the agent runs next, if the cached reconcile left something unknown or suspect.
FULL = Mode(ask_neutron=Recheck.SUSPECTS, read_probes=True)
# Finds another probe port for a load balancer whose own has gone.
REMAP = Mode(ask_neutron=Recheck.ALL)
