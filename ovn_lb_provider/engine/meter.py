"""The agent's figures, kept whether or not anybody scrapes them."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Balancer, Kind, Operating, Ref


@dataclass
class Work:
    outcome: str = "failed"  # unless whoever does it says otherwise


@dataclass
class Meter:
    oldest_pending: float = 0
    audit_differences: int = 0
    recoveries: Counter[str] = field(default_factory=Counter)
    members: dict[str, Counter[Operating]] = field(default_factory=dict)  # by load balancer
    dead_pools: dict[str, int] = field(default_factory=dict)  # likewise
    on_work: Callable[[str, str, float], None] = lambda kind, outcome, seconds: None

    @contextlib.contextmanager
    def work(self, kind: str) -> Iterator[Work]:
        work, began = Work(), time.monotonic()
        try:
            yield work
        finally:
            self.on_work(kind, work.outcome, time.monotonic() - began)

    def count_members(self, id: str, balancer: Balancer | None) -> None:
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

    def step_down(self) -> None:
        """Only the lock holder speaks for the cloud, so that figures can be summed over agents."""
        self.oldest_pending = self.audit_differences = 0
        self.members.clear()
        self.dead_pools.clear()
