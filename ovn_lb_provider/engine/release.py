"""Releasing what a load balancer no longer needs from Neutron. Every step is safe to repeat.

* probe port: the Neutron port whose address OVN's probes come from. Load balancers share it.
* centralised floating IP: a member's, which we moved to the gateway chassis. Refreshing it in
  Neutron undoes that.
* resources: a load balancer's probe ports and centralised floating IPs.
* remap: find another probe port for a load balancer whose probe port has gone.

A release that Neutron refuses is retried for a quarter of an hour, and one that meets an outage
until the outage ends. The provider agent sees the rows change and releases the same resources, so
nothing is lost if the API worker exits.
"""

from collections.abc import Callable, Collection, Hashable
from functools import partial

from ovn_lb_provider.backoff import Backoff
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.queue import Queue
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.network.neutron_ports import Port
from ovn_lb_provider.ovsdb import nats
from ovn_lb_provider.plan.planner import Resources
from ovn_lb_provider.ports import probe_ports, vip_ports
from ovn_lb_provider.ports.lookup import PortLookup
from ovn_lb_provider.retry import retry

RETRIES = Backoff(1, 480)
# The delays, in seconds, of further searches for a leftover port. Neutron may finish a request
# long after we stopped waiting, and a Neutron worker that is starting may show no port at all.
SWEEPS = Backoff(2, 300, factor=4).pauses()


class VipSweeper:
    """Deletes the VIP ports of a load balancer that is gone, or will not exist."""

    def __init__(self, lookup: PortLookup, queue: Queue, deadline: Callable[[], Deadline]) -> None:
        self._lookup = lookup
        self._queue = queue
        self._deadline = deadline

    def later(self, id: str, count: int, logger: Logger) -> None:
        """Queue ``now`` after each delay in ``SWEEPS``. ``count`` is the number of VIPs."""
        for delay in SWEEPS:
            self._queue.submit(id, partial(self.now, id, count, logger), delay=delay)

    def now(self, id: str, count: int, logger: Logger) -> bool:
        """Find the ports of the load balancer's ``count`` VIPs by name, and delete them.

        Returns whether Neutron showed any such port. A failure is logged, and returns False.
        """
        deadline = self._deadline()
        try:
            delete = partial(vip_ports.delete_by_name, self._lookup, id, count, deadline)
            return retry(delete, deadline, logger)
        except ProviderError as error:
            logger.warning("could not remove its VIP ports: %s", error)
            return False


class Releaser:
    """Deletes unused probe ports, and hands members' centralised floating IPs back to Neutron."""

    def __init__(
        self,
        lookup: PortLookup,
        queue: Queue,
        deadline: Callable[[], Deadline],
        remap: Callable[[str], None],
    ) -> None:
        """``remap`` is called with the id of a load balancer whose probe port has gone."""
        self._lookup = lookup
        self._queue = queue
        self._deadline = deadline
        self._remap = remap

    def now(
        self, id: str, resources: Resources, deadline: Deadline, relied_on: Collection[str] = ()
    ) -> None:
        """Release each of the resources that no load balancer uses any more. Raises on a failure.

        ``relied_on`` has the ids of probe ports that the load balancer has just started to use. If
        another process has deleted one meanwhile, a remap is queued.
        """
        lookup = self._lookup
        if not probe_ports.all_exist(lookup, relied_on, deadline):
            self.remap_soon(id)
        subnet_ids = resources.probe_subnets | resources.prober_subnets
        for port in probe_ports.unused(lookup, subnet_ids, deadline):
            self.probe_port(port, deadline)
        # A refresh interrupts the floating IP for a moment, so skip those that need none.
        for nat in resources.nats:
            if nats.is_needlessly_centralised(lookup.nb, nat, deadline):
                lookup.neutron.refresh_floating_ip(nat.floating_ip_id, deadline)

    def soon(self, id: str, resources: Resources, relied_on: Collection[str]) -> None:
        """Try the release at once, and queue retries if it fails.

        The retries have a queue key of their own, so they hold up none of the load balancer's jobs.
        """
        self._run_or_requeue(
            id, object(), "release", lambda: self.now(id, resources, self._deadline(), relied_on)
        )

    def later(self, id: str, resources: Resources, delay: float) -> None:
        """Queue a release of the resources, if there are any, in ``delay`` seconds."""
        if resources:
            job = partial(self.soon, id, resources, ())
            self._queue.submit(object(), job, delay=delay, tag="release")

    def probe_port(self, port: Port, deadline: Deadline) -> bool:
        """Delete the probe port unless it is in use, and return whether it was deleted."""
        return probe_ports.release(self._lookup, port, deadline, self.remap_soon)

    def remap_soon(self, id: str) -> None:
        """Queue a remap of the load balancer, which is retried if it fails."""
        job = partial(self._run_or_requeue, id, id, "remap", partial(self._remap, id))
        self._queue.submit(id, job, tag="remap")

    def _run_or_requeue(
        self, id: str, key: Hashable, tag: str, action: Callable[[], None], waited: float = 0
    ) -> None:
        """Run the action, and if it fails, queue it again under ``key`` with a longer pause.

        ``waited`` is the pause before this try. Once that is the longest, only an outage is
        retried.
        """
        try:
            action()
        except Exception as error:
            if waited >= RETRIES.longest and not isinstance(error, Outage):
                Logger(id).failure(f"gave up on the {tag} of its ports; run a sync", error)
                return
            if not waited:
                Logger(id).warning("the %s of its ports must wait: %s", tag, error)
            pause = RETRIES.after(waited)
            again = partial(self._run_or_requeue, id, key, tag, action, pause)
            self._queue.submit(key, again, delay=pause, tag=tag)
