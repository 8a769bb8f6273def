"""The modes of ``reconcile``: what each kind of caller lets it do.

* graph: the load balancer as Octavia has it.
* replica: the agent's live copy of an OVN database.
* guard: the start of a transaction, which fails it if the rows have changed since they were read.
* unlock: the load balancer's final provisioning status, after which Octavia admits the next call.
* mapping: the ``ip_port_mappings`` entry that tells OVN how to probe a member.
* probe port: the Neutron port whose address OVN's probes come from.
* centralise: move a member's own floating IP from its host to the gateway chassis.
* plan: the rows, ports and statuses that a change should lead to.
"""

import enum
from dataclasses import dataclass, replace


class Recheck(enum.Enum):
    """The monitored members whose ports a reconcile looks up in Neutron."""

    NOBODY = enum.auto()  # Neutron is asked nothing at all: replicas and caches must do
    NEW = enum.auto()  # members that have no mapping after the change
    SUSPECTS = enum.auto()  # members that have no port, or whose probes fail
    ALL = enum.auto()  # all monitored members. The VIPs' ports are looked up too


@dataclass(frozen=True, kw_only=True)
class Mode:
    # Start from Octavia's graph if the rows are damaged. Safe only while no other call can begin.
    rebuild: bool = False
    ask_neutron: Recheck
    # Take members' health from the Southbound database, instead of keeping what is stored.
    read_probes: bool = False
    # Bring rows in line with ``reject_without_backends``, instead of leaving them as they are.
    apply_options: bool = False
    # Send the guard even if there is nothing to write, as proof that the rows read still hold.
    confirm: bool = False
    # Wait out an outage until the deadline.
    wait: bool = False
    # Fail if probe ports and members' floating IPs cannot be released now, instead of queueing
    # another try: the process may be about to exit.
    wait_for_release: bool = False
    # An outage that outlasts the deadline ends in ERROR, instead of in another try later.
    blame_outage: bool = False
    # Report the plan's statuses, which unlocks the load balancer.
    unlock: bool = False
    write: bool = True
    # A person has asked for this repair, so it may also disturb what works: finish a pending
    # deletion, or centralise a member's floating IP that was distributed before we took over.
    requested: bool = False
    # End the probing of other projects' ports, instead of keeping what is probed already.
    stop_foreign_probes: bool = False

    @property
    def dry(self) -> "Mode":
        """This mode as a dry run, which stops after the plan: no write and no report."""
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
# An API worker ends a member's start or drain, in case no agent has done so.
FOLLOW_UP = Mode(ask_neutron=Recheck.NEW)
# Gives the rows Octavia's ``allowed_cidrs``, even while Neutron is down.
CIDRS = Mode(ask_neutron=Recheck.NOBODY)
# Finds another probe port for a load balancer whose probe port has gone.
REMAP = Mode(ask_neutron=Recheck.ALL)
