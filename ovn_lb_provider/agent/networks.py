"""Keeping the cache of subnets fresh for routed networks.

A *routed network* is one whose gateways and host routes decide which switches and routers some load
balancer is attached to. OVN has no event for a new subnet, gateway or host route. So Neutron is
asked about such a network when it gains or loses a port, and about all of them at intervals.
"""

from collections.abc import Collection, Iterable
from functools import partial

from ovn_lb_provider.agent.memory import Memory
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.nbformat import keys

_BURST = 1  # seconds that a renewal waits, so that a burst of events causes only one


class Networks:
    def __init__(self, engine: Engine, memory: Memory) -> None:
        self._engine = engine
        self._memory = memory

    def poll(self) -> None:
        """Read the subnets of all routed networks from Neutron again."""
        self._renew(self._memory.routed_networks())

    def note(self, switches: Iterable[str]) -> None:
        """Queue a renewal of the routed networks among these switches, which have just changed."""
        for id in (name.removeprefix(keys.NEUTRON_PREFIX) for name in switches):
            if self._memory.routed_through([id]):
                self._queue_renewal(id, _BURST)

    def _queue_renewal(self, id: str, delay: float) -> None:
        job = partial(self._renew_one, id)
        self._engine.queue.submit(("network", id), job, delay=delay, tag="network")

    def _renew_one(self, id: str) -> None:
        """Read one network's subnets again. After an outage, queue another try."""
        try:
            self._renew([id])
        except Outage:
            self._queue_renewal(id, self._engine.timing.poll)

    def _renew(self, ids: Collection[str]) -> None:
        """Read these networks' subnets from Neutron into the cache, if this agent holds the lock.

        If a subnet has changed, the cache has the affected load balancers reconciled.
        """
        if self._engine.nb.has_lock:
            self._engine.subnets.renew(ids, self._engine.deadline())
