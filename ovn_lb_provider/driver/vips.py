"""The VIP ports of a creation: made while Octavia waits, and taken back if it does not commit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import transaction
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.engine.release import delete_vip_ports, sweep_vip_ports
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model.balancer import Operating
from ovn_lb_provider.ports import vip
from ovn_lb_provider.retry import retry, until_known

_PATIENCE = 0.5  # seconds


def create(
    engine: Engine, id: str, project_id: str, requests: Sequence[vip.Request], logger: Logger
) -> list[vip.Grant]:
    """All the ports, the main VIP's first, or none."""
    count, owned = len(requests), _owner_is_harmless(engine, requests[0].network_id)
    requests = [replace(request, owned=owned) for request in requests]
    try:
        grants = [
            Deadline(engine.timing.request).enforce(
                "Neutron", partial(vip.obtain, engine.neutron, id, project_id, position, request)
            )
            for position, request in enumerate(requests)
        ]
    except Outage:
        _sweep(engine, id, count, logger)
        raise
    except ProviderError:
        discard(engine, id, count, logger)
        raise
    delete = partial(engine.queue.submit, id, partial(_delete, engine, id, count, logger))
    check = partial(engine.queue.submit, id, partial(_delete_if_unowned, engine, id, count, logger))
    if not transaction.when_over(lambda: None, delete, check):
        check()
    return grants


def _owner_is_harmless(engine: Engine, network_id: str) -> bool:
    """A port without an owner is never wrong, so a creation does not wait long for OVN."""
    try:
        engine.nb.wait(_PATIENCE, stale=True)
        ask = partial(engine.nb.owner_is_harmless, network_id, stale=True)
        return until_known(ask, Deadline(_PATIENCE))
    except Outage:
        return False


def discard(engine: Engine, id: str, count: int, logger: Logger) -> None:
    """Delete the ports of a load balancer that will not exist, before its caller hears so."""
    try:
        delete = partial(vip.delete_by_name, engine.ports, id, count)
        if not Deadline(engine.timing.request).enforce("Neutron", delete):
            sweep_vip_ports(engine, id, count, logger)
    except ProviderError:
        _sweep(engine, id, count, logger)


def _delete_if_unowned(engine: Engine, id: str, count: int, logger: Logger) -> None:
    def exists() -> bool:
        engine.statuses.barrier(id, Operating.OFFLINE)
        return engine.sockets.balancer(id) is not None

    try:
        if not retry(exists, engine.deadline(), logger):
            _delete(engine, id, count, logger)
    except ProviderError as error:
        logger.warning("could not find out whether its creation was rolled back: %s", error)


def _sweep(engine: Engine, id: str, count: int, logger: Logger) -> None:
    engine.queue.submit(id, partial(delete_vip_ports, engine, id, count, logger))
    sweep_vip_ports(engine, id, count, logger)


def _delete(engine: Engine, id: str, count: int, logger: Logger) -> None:
    if not delete_vip_ports(engine, id, count, logger):
        sweep_vip_ports(engine, id, count, logger)
