"""Making and deleting VIP ports. A user's own port is only ever read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ovn_lb_provider.clients import rest
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.core import Engine
from ovn_lb_provider.engine.patience import Journal, patiently
from ovn_lb_provider.engine.queue import Steps
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.layout import ports
from ovn_lb_provider.layout.ports import Port
from ovn_lb_provider.model.balancer import Balancer, canonical

# Seconds after a failed creation. Neutron may finish a request long after we stopped waiting.
_SWEEPS = (0, 2, 10, 30, 120)


@dataclass(frozen=True)
class Request:
    network_id: str
    subnet_id: str
    address: str | None = None
    port_id: str | None = None  # the user's own


@dataclass(frozen=True)
class Grant:
    port_id: str
    address: str
    subnet_id: str
    network_id: str


def create(
    engine: Engine, id: str, project_id: str, requests: Sequence[Request], journal: Journal
) -> list[Grant]:
    """All the ports, the main VIP's first, or none."""
    try:
        return [
            engine.promptly("Neutron", partial(_obtain, engine, id, project_id, position, request))
            for position, request in enumerate(requests)
        ]
    except Outage:
        sweep(engine, id, len(requests), journal)
        raise
    except rest.Refused:
        discard(engine, id, len(requests), journal)
        raise


def _obtain(
    engine: Engine, id: str, project_id: str, position: int, request: Request, deadline: Deadline
) -> Grant:
    if request.port_id:
        return _grant(engine.neutron.port(request.port_id, deadline), request)
    name = ports.vip_name(id, position)
    fixed_ip = {"subnet_id": request.subnet_id} | (
        {"ip_address": request.address} if request.address else {}
    )
    try:
        port = engine.neutron.create_port(
            deadline,
            name=name,
            network_id=request.network_id,
            fixed_ips=[fixed_ip],
            admin_state_up=True,
            project_id=project_id,
            **ports.vip_identity(id),
        )
    except rest.Refused as error:
        # A proxy may have repeated the request, whose first copy made the port.
        named = (
            engine.neutron.ports(deadline, name=name, network_id=request.network_id)
            if error.status == 409
            else []
        )
        if not (ours := [each for each in named if each.vip_of == id]):
            raise
        port = ours[0]
    return _grant(port, request)


def _grant(port: Port, request: Request) -> Grant:
    asked = request.address and canonical(request.address)
    address = asked if asked in port.addresses else port.address_on(request.subnet_id)
    if not (address := address or next(iter(port.addresses), None)):
        raise ProviderError(f"port {port.id} has no IP address")
    return Grant(port.id, address, port.addresses[address], port.network_id)


def require(engine: Engine, balancer: Balancer, deadline: Deadline) -> None:
    """A load balancer that has lost a VIP's port must not be brought back from ERROR."""
    ids = {vip.port_id for vip in balancer.vips}
    if missing := ids - {port.id for port in engine.neutron.ports_by("id", ids, deadline)}:
        raise ProviderError(f"its VIP port {min(missing)} is gone: delete it")


def delete(engine: Engine, balancer: Balancer, deadline: Deadline) -> None:
    found = engine.neutron.ports_by("id", [vip.port_id for vip in balancer.vips], deadline)
    _delete_ours(engine, balancer.id, found, deadline)


def discard(engine: Engine, id: str, count: int, journal: Journal) -> None:
    """Delete the ports of a load balancer that will not exist, before its caller hears so."""
    try:
        engine.promptly("Neutron", partial(_delete_by_name, engine, id, count))
    except ProviderError:
        sweep(engine, id, count, journal)


def sweep(engine: Engine, id: str, count: int, journal: Journal) -> None:
    def once() -> Steps[None]:
        deadline = Deadline(engine.timing.work)
        try:
            yield from patiently(
                partial(_delete_by_name, engine, id, count, deadline), deadline, journal
            )
        except ProviderError as error:
            journal.warning("could not remove the VIP ports of a failed creation: %s", error)

    for delay in _SWEEPS:
        engine.queue.submit(id, once(), delay=delay)


def _delete_by_name(engine: Engine, id: str, count: int, deadline: Deadline) -> None:
    names = [ports.vip_name(id, position) for position in range(count)]
    _delete_ours(engine, id, engine.neutron.ports_by("name", names, deadline), deadline)


def _delete_ours(engine: Engine, id: str, found: list[Port], deadline: Deadline) -> None:
    for port in found:
        if port.vip_of == id:
            engine.neutron.delete_port(port.id, deadline)
