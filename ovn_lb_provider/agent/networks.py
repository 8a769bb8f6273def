"""Following the subnets of the networks whose routes decide where a load balancer belongs.

OVN does not announce a new subnet, gateway or host route. So Neutron is asked about a network when
it gains or loses a port, and about all of these networks at intervals.
"""

from collections.abc import Collection, Iterable
from functools import partial

from ovn_lb_provider.agent.memory import Memory
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.nbformat import keys

_BURST = 1  # seconds


class Networks:
    def __init__(self, engine: Engine, memory: Memory) -> None:
        self._engine = engine
        self._memory = memory

    def poll(self) -> None:
        self._renew(self._memory.routed_networks())

    def note(self, switches: Iterable[str]) -> None:
        """These switches have changed."""
        for id in (name.removeprefix(keys.NEUTRON_PREFIX) for name in switches):
            if self._memory.routed_through([id]):
                self._soon(id, _BURST)

    def _soon(self, id: str, delay: float) -> None:
        job = partial(self._renew_one, id)
        self._engine.queue.submit(("network", id), job, delay=delay, tag="network")

    def _renew_one(self, id: str) -> None:
        try:
            self._renew([id])
        except Outage:
            self._soon(id, self._engine.timing.poll)

    def _renew(self, ids: Collection[str]) -> None:
        if self._engine.nb.has_lock:
            self._engine.subnets.renew(ids, self._engine.deadline())
