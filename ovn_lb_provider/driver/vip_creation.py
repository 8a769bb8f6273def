"""The VIP ports of a new load balancer.

They are made while Octavia waits, and deleted again if Octavia does not commit the creation.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import transaction
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model.refs import Operating
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ports import vip_ports
from ovn_lb_provider.retry import retry

_PATIENCE = 0.5  # seconds


class VipCreation:
    def __init__(self, engine: Engine, id: str, count: int, logger: Logger) -> None:
        """``id`` is the new load balancer's, and ``count`` the number of its VIPs."""
        self._engine = engine
        self._id = id
        self._count = count
        self._logger = logger

    def create(
        self, project_id: str, requests: Sequence[vip_ports.Request]
    ) -> list[vip_ports.Grant]:
        """Make a port for each request. Returns the ports and their addresses, in the same order.

        The ports are deleted again if one of the requests fails, or if Octavia rolls the creation
        back.
        """
        engine, id = self._engine, self._id
        transaction.open_session()  # raises before any port is made
        owned = _owner_is_harmless(engine.nb, requests[0].network_id)
        obtain = partial(vip_ports.obtain, engine.neutron, id, project_id)
        try:
            grants = [
                Deadline(engine.timing.request).enforce(
                    "Neutron", partial(obtain, position, replace(request, owned=owned))
                )
                for position, request in enumerate(requests)
            ]
        except Outage:
            self._queue_deletion()
            raise
        except ProviderError:
            self.discard()
            raise
        transaction.when_over(
            committed=lambda: None,
            rolled_back=partial(engine.queue.submit, id, self._delete),
            in_doubt=partial(engine.queue.submit, id, self._delete_if_rolled_back),
        )
        return grants

    def discard(self) -> None:
        """Delete the ports of a load balancer that will not exist, before the user is told so.

        If Neutron fails or shows no port, further tries are queued.
        """
        engine = self._engine
        try:
            delete = partial(vip_ports.delete_by_name, engine.ports, self._id, self._count)
            if not Deadline(engine.timing.request).enforce("Neutron", delete):
                engine.vip_sweeper.later(self._id, self._count, self._logger)
        except ProviderError:
            self._queue_deletion()

    def _delete_if_rolled_back(self) -> None:
        """After a failed commit, delete the ports unless Octavia has the load balancer anyway."""
        engine = self._engine

        def exists() -> bool:
            engine.sender.wait_for_commit(self._id, Operating.OFFLINE)
            return engine.sockets.balancer(self._id) is not None

        try:
            if not retry(exists, engine.deadline(), self._logger):
                self._delete()
        except ProviderError as error:
            self._logger.warning(
                "could not find out whether its creation was rolled back: %s", error
            )

    def _queue_deletion(self) -> None:
        """Queue the deletion of the ports, and later repeats: Neutron may still be making one."""
        sweeper, ports = self._engine.vip_sweeper, (self._id, self._count, self._logger)
        self._engine.queue.submit(self._id, partial(sweeper.now, *ports))
        sweeper.later(*ports)

    def _delete(self) -> None:
        """Delete the ports now. If none is found, queue later searches."""
        sweeper, ports = self._engine.vip_sweeper, (self._id, self._count, self._logger)
        if not sweeper.now(*ports):
            sweeper.later(*ports)


def _owner_is_harmless(nb: Northbound, network_id: str) -> bool:
    """Whether VIP ports on this network may get a device owner, which can make a VIP unreachable.

    False also if OVN does not tell at once. A port without an owner always works, so a creation
    does not wait long.
    """
    try:
        nb.wait(_PATIENCE, stale=True)
        return nb.owner_is_harmless(network_id, Deadline(_PATIENCE))
    except Outage:
        return False
