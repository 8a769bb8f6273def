"""Sending an operation's final statuses, so that a late unlock does no harm.

* graph: the load balancer and all its children, as Octavia holds them.
* takeover: the agent finishes an operation that has been pending for too long.

Octavia locks a load balancer in a PENDING status during an operation. The *unlock* is its final
provisioning status. If none comes in time, the provider agent *takes over* and finishes the
operation.

Octavia checks no state when it takes a status, so a late ACTIVE would revive a load balancer that
was deleted meanwhile. Three things guard against that:

* No unlock is sent after the deadline, which passes before the agent takes over.
* A slow operation first asks Octavia whether the load balancer still exists.
* If Octavia answers an unlock late or not at all, later checks delete a revived load balancer.
"""

from functools import partial

from ovn_lb_provider.backoff import Backoff
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.process import Engine
from ovn_lb_provider.engine.status_sender import Abandoned, Delivery
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.model.refs import Kind, Operating, Ref
from ovn_lb_provider.model.status import Provisioning, Report, Status
from ovn_lb_provider.retry import retry

# The delays of the checks for a revival, as multiples of the age at which the agent takes over.
_FOLLOW_UPS = (0, *Backoff(2, 8).pauses())


class Unfinished(ProviderError):
    """The load balancer may still be pending. The agent will take the operation over."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(f"{cause}; left to the agent's recovery")


def report(
    engine: Engine,
    id: str,
    change: Change,
    statuses: Report,
    view: Balancer | None,
    deadline: Deadline,
    logger: Logger,
) -> None:
    """Send the statuses, the unlock last. Raises ``Unfinished`` if they could not all be sent.

    ``view`` is the load balancer as its OVN rows hold it, or last held it. If the unlock got no
    answer or the deadline has passed, checks for a revival are queued.
    """
    own = statuses[Ref(Kind.BALANCER, id)]
    deletes = own.provisioning is Provisioning.DELETED

    def is_due() -> bool:
        """Whether the unlock is safe: it deletes, is prompt, or the load balancer still exists."""
        prompt = deadline.elapsed < engine.timing.request
        return deletes or prompt or engine.sockets.balancer(id) is not None

    delivery = Delivery(
        id,
        statuses,
        size=sum(1 for _ in view.refs()) if view else 0,
        operating=own.operating or (status.operating(view)[view.ref] if view else None),
        known={*change.subjects(), *change.parents()},
        is_due=is_due,
    )
    unanswered = False
    try:
        engine.sender.deliver(delivery, deadline, logger)
    except ProviderError as error:
        unanswered = isinstance(error, Abandoned) and error.__cause__ is not None
        raise Unfinished(error) from error
    finally:
        if view and not deletes and (unanswered or not deadline.left):
            for times in _FOLLOW_UPS if unanswered else _FOLLOW_UPS[:1]:
                job = partial(_undo_revival, engine, view, logger)
                engine.queue.submit(id, job, delay=times * engine.timing.takeover)


def _undo_revival(engine: Engine, balancer: Balancer, logger: Logger) -> None:
    """Report the load balancer DELETED again, if a late status has revived it in Octavia.

    A revived load balancer is recognised by having a record in Octavia, but no OVN row, no
    listener, no pool and no VIP port of ours: a deletion removes all those, and only the record can
    come back.
    """
    deadline, id = engine.request_deadline(), balancer.id

    def check() -> None:
        engine.nb.catch_up(deadline)
        if engine.nb.read(id, deadline) or not (graph := engine.sockets.balancer(id)):
            return
        ports = engine.ports.by_id([vip.port_id for vip in balancer.vips], deadline)
        if graph.get("listeners") or graph.get("pools") or any(port.vip_of for port in ports):
            return
        logger.warning("a late status has revived it after its deletion; deleting it again")
        gone = {balancer.ref: Status(Provisioning.DELETED, Operating.OFFLINE)}
        engine.sender.send(gone, logger.warning)

    try:
        retry(check, deadline, logger)
    except ProviderError as error:
        logger.warning("could not check the effect of a late status: %s", error)
