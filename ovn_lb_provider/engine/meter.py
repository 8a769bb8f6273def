"""The figures behind the agent's Prometheus metrics. They are kept even if nobody scrapes them.

Several agents may run, but only the one that holds the Northbound lock works.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.probers import Roster
from ovn_lb_provider.model.refs import Kind, Operating, Ref


@dataclass
class Work:
    outcome: str = "failed"  # until the code that does the work sets another


@dataclass
class Meter:
    oldest_pending: float = 0  # the age, in seconds, of the oldest pending operation
    audit_differences: int = 0  # between OVN and Octavia, in the last audit
    recoveries: Counter[str] = field(default_factory=Counter)  # by outcome
    members: dict[str, Counter[Operating]] = field(default_factory=dict)  # by load balancer
    dead_pools: dict[str, int] = field(default_factory=dict)  # by load balancer
    closed_listeners: dict[str, int] = field(default_factory=dict)  # by load balancer
    prober_pools: dict[str, int] = field(default_factory=dict)  # that need one, by load balancer
    probers: Roster = field(default_factory=dict)
    filter_repairs: int = 0  # times that the agent rewrote the rules for ``allowed_cidrs``
    on_work: Callable[[str, str, float], None] = lambda kind, outcome, seconds: None

    @contextlib.contextmanager
    def work(self, kind: str) -> Iterator[Work]:
        """Time the ``with`` block, and pass its kind, outcome and duration to ``on_work``."""
        work, began = Work(), time.monotonic()
        try:
            yield work
        finally:
            self.on_work(kind, work.outcome, time.monotonic() - began)

    def count_members(self, id: str, balancer: Balancer | None) -> None:
        """Record a load balancer's members by status, and its dead pools and closed listeners.

        A dead pool is one that traffic can reach and that is in ERROR. A closed listener admits
        nobody, since its ``allowed_cidrs`` cannot be enforced. None forgets the load balancer.
        """
        if balancer and balancer.closed:
            self.closed_listeners[id] = len(balancer.filtered)
        else:
            self.closed_listeners.pop(id, None)
        if balancer and (pools := balancer.prober_pools):
            self.prober_pools[id] = len(pools)
        else:
            self.prober_pools.pop(id, None)
        if balancer:
            self.members[id] = Counter(member.status for member in balancer.members())
            statuses = status.operating(balancer)
            self.dead_pools[id] = sum(
                statuses[Ref(Kind.POOL, pool.id)] is Operating.ERROR and balancer.serves(pool)
                for pool in balancer.pools.values()
            )
        else:
            self.members.pop(id, None)
            self.dead_pools.pop(id, None)

    def forget_gauges(self) -> None:
        """Reset the figures that describe the cloud, when the lock or the session comes or goes.

        Only the lock holder may show them, so that they can be summed over all agents.
        """
        self.oldest_pending = self.audit_differences = 0
        self.members.clear()
        self.dead_pools.clear()
        self.closed_listeners.clear()
        self.prober_pools.clear()
        self.probers = {}
