"""Giving back ports and members' floating IPs. Every step is safe to repeat.

What Neutron refuses is tried again for a quarter of an hour, and what meets an outage until that
ends. The agent sees the same rows change and does likewise, so no worker needs to stay alive.
"""

from collections.abc import Callable, Collection, Hashable
from functools import partial

from ovn_lb_provider.backoff import Backoff
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.queue import Queue
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.network.neutron_ports import Port
from ovn_lb_provider.plan.planner import Resources
from ovn_lb_provider.ports import probe_ports, vip_ports
from ovn_lb_provider.ports.lookup import PortLookup
from ovn_lb_provider.retry import retry

RETRIES = Backoff(1, 480)
# Seconds until further searches for a port. Neutron may finish a request long after we stopped
# waiting, and a worker of its that is starting may show no port at all.
SWEEPS = Backoff(2, 300, factor=4).pauses()


class VipSweeper:
    """Deletes the VIP ports of a load balancer that is gone, or will not exist."""

    def __init__(self, lookup: PortLookup, queue: Queue, deadline: Callable[[], Deadline]) -> None:
        self._lookup = lookup
        self._queue = queue
        self._deadline = deadline

    def later(self, id: str, count: int, logger: Logger) -> None:
        """Search for the ports again after each of ``SWEEPS``. ``count`` is the number of VIPs."""
        for delay in SWEEPS:
            self._queue.submit(id, partial(self.now, id, count, logger), delay=delay)

    def now(self, id: str, count: int, logger: Logger) -> bool:
        """Returns whether any port was deleted."""
        deadline = self._deadline()
        try:
            delete = partial(vip_ports.delete_by_name, self._lookup, id, count, deadline)
            return retry(delete, deadline, logger)
        except ProviderError as error:
            logger.warning("could not remove its VIP ports: %s", error)
            return False


class Releaser:
    """Gives back probe ports and members' floating IPs."""

    def __init__(
        self,
        lookup: PortLookup,
        queue: Queue,
        deadline: Callable[[], Deadline],
        remap: Callable[[str], None],
    ) -> None:
        """``remap`` finds a load balancer another probe port, when its own has gone."""
        self._lookup = lookup
        self._queue = queue
        self._deadline = deadline
        self._remap = remap

    def now(
        self, id: str, resources: Resources, deadline: Deadline, relied_on: Collection[str] = ()
    ) -> None:
        """``relied_on`` are probe ports that the load balancer has just started to use."""
        lookup = self._lookup
        if not probe_ports.all_exist(lookup, relied_on, deadline):
            self.remap_soon(id)
        for port in probe_ports.unused(lookup, resources.probe_subnets, deadline):
            self.probe_port(port, deadline)
        # A refresh interrupts the address for a moment, so none is repeated.
        for nat in filter(lookup.nb.is_needlessly_centralised, resources.nats):
            lookup.neutron.refresh_floating_ip(nat.floating_ip_id, deadline)

    def soon(self, id: str, resources: Resources, relied_on: Collection[str]) -> None:
        """Now if Neutron allows. Further tries stand in no load balancer's line."""
        self._persist(
            id, object(), "release", lambda: self.now(id, resources, self._deadline(), relied_on)
        )

    def later(self, id: str, resources: Resources, delay: float) -> None:
        if resources:
            job = partial(self.soon, id, resources, ())
            self._queue.submit(object(), job, delay=delay, tag="release")

    def probe_port(self, port: Port, deadline: Deadline) -> bool:
        return probe_ports.release(self._lookup, port, deadline, self.remap_soon)

    def remap_soon(self, id: str) -> None:
        job = partial(self._persist, id, id, "remap", partial(self._remap, id))
        self._queue.submit(id, job, tag="remap")

    def _persist(
        self, id: str, key: Hashable, tag: str, action: Callable[[], None], waited: float = 0
    ) -> None:
        try:
            action()
        except Exception as error:
            if waited >= RETRIES.longest and not isinstance(error, Outage):
                Logger(id).failure(f"gave up on the {tag} of its ports; run a sync", error)
                return
            if not waited:
                Logger(id).warning("the %s of its ports must wait: %s", tag, error)
            pause = RETRIES.after(waited)
            again = partial(self._persist, id, key, tag, action, pause)
            self._queue.submit(key, again, delay=pause, tag=tag)
