"""Giving back ports and members' floating IPs. Every step is safe to repeat.

What Neutron refuses is tried again for a quarter of an hour, and what meets an outage until that
ends. The agent sees the same rows change and does likewise, so no worker needs to stay alive.
"""

from collections.abc import Callable, Collection, Hashable
from functools import partial

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.process import Engine
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.layout.plan import Loans
from ovn_lb_provider.layout.ports import Port
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.ports import probe, vip
from ovn_lb_provider.retry import retry

PAUSES = (1, 2, 4, 8, 15, 30, 60, 120, 240, 480)
# Seconds until further looks for a port. Neutron may finish a request long after we stopped
# waiting, and a worker of its that is starting may show no port at all.
SWEEPS = (2, 10, 30, 120, 300)


def sweep_vip_ports(engine: Engine, id: str, count: int, logger: Logger) -> None:
    """Of a load balancer that is gone, or will not exist."""
    for delay in SWEEPS:
        engine.queue.submit(id, partial(delete_vip_ports, engine, id, count, logger), delay=delay)


def delete_vip_ports(engine: Engine, id: str, count: int, logger: Logger) -> bool:
    """Returns whether it deleted any."""
    deadline = engine.deadline()
    try:
        delete = partial(vip.delete_by_name, engine.ports, id, count, deadline)
        return retry(delete, deadline, logger)
    except ProviderError as error:
        logger.warning("could not remove its VIP ports: %s", error)
        return False


class Releaser:
    def __init__(self, engine: Engine, remap: Callable[[str], None]) -> None:
        """``remap`` finds a load balancer another probe port, when its own has gone."""
        self._engine = engine
        self._remap = remap

    def now(
        self, id: str, loans: Loans, deadline: Deadline, relied_on: Collection[str] = ()
    ) -> None:
        """``relied_on`` are probe ports that the load balancer has just started to use."""
        engine = self._engine
        if not probe.all_exist(engine.ports, relied_on, deadline):
            self.remap_soon(id)
        for port in probe.unused(engine.ports, loans.probe_subnets, deadline):
            self.probe_port(port, deadline)
        # A refresh interrupts the address for a moment, so none is repeated.
        for nat in filter(engine.nb.is_centralised_in_vain, loans.nats):
            engine.neutron.refresh_floating_ip(nat.floating_ip_id, deadline)

    def soon(self, id: str, loans: Loans, relied_on: Collection[str]) -> None:
        """Now if Neutron allows. Further tries stand in no load balancer's line."""
        self._persist(id, object(), "release", partial(self._briefly, id, loans, relied_on))

    def later(self, id: str, loans: Loans, delay: float = PAUSES[0]) -> None:
        if loans:
            job = partial(self.soon, id, loans, ())
            self._engine.queue.submit(object(), job, delay=delay, tag="release")

    def probe_port(self, port: Port, deadline: Deadline) -> bool:
        return probe.release(self._engine.ports, port, deadline, self.remap_soon)

    def _briefly(self, id: str, loans: Loans, relied_on: Collection[str]) -> None:
        self.now(id, loans, self._engine.deadline(self._engine.timing.request), relied_on)

    def remap_soon(self, id: str) -> None:
        job = partial(self._persist, id, id, "remap", partial(self._remap, id))
        self._engine.queue.submit(id, job, tag="remap")

    def _persist(
        self, id: str, key: Hashable, tag: str, action: Callable[[], None], failures: int = 0
    ) -> None:
        try:
            action()
        except Exception as error:
            if failures >= len(PAUSES) and not isinstance(error, Outage):
                Logger(id).failure(f"gave up on the {tag} of its ports; run a sync", error)
                return
            if not failures:
                Logger(id).warning("the %s of its ports must wait: %s", tag, error)
            again = partial(self._persist, id, key, tag, action, failures + 1)
            self._engine.queue.submit(
                key, again, delay=PAUSES[min(failures, len(PAUSES) - 1)], tag=tag
            )
