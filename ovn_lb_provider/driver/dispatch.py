"""From an accepted call to a job in the queue. Only what Octavia commits takes effect.

Octavia calls the driver before it commits, and never tells it the outcome. Its transaction does.
Where that cannot be watched, the job waits at a barrier and asks Octavia, and a repair follows.
"""

import contextlib
from dataclasses import replace
from functools import partial

from ovn_lb_provider.clients import rest
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import transaction
from ovn_lb_provider.engine import Engine, graphs, modes
from ovn_lb_provider.engine.reconcile import operate
from ovn_lb_provider.errors import ConfigError, Outage, ProviderError
from ovn_lb_provider.layout.decode import decode
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Balancer, Operating
from ovn_lb_provider.model.calls import Action
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.repair import late
from ovn_lb_provider.repair.balancer import MEND, Repair
from ovn_lb_provider.retry import retry


def submit(
    engine: Engine, id: str, change: Change, logger: Logger, mode: modes.Mode = modes.CALL
) -> None:
    if change.call.marks_pool and change.pool_id:
        change = replace(
            change,
            listener_ids=transaction.listener_ids(change.pool_id),
            ranks=change.ranks or transaction.ranks(change.pool_id),
        )

    if change.call.action is Action.UPDATE and engine.nb.interrupted:
        change = replace(change, previous=_committed(engine, id))
    # Started before the commit, so before the agent's clock, wherever this process is frozen.
    deadline = engine.deadline()

    def enqueue() -> None:
        engine.queue.submit(id, partial(_run, engine, id, change, mode, deadline, logger))

    rolled_back = partial(logger.info, "%s was rolled back", change)
    in_doubt = partial(logger.info, "%s failed to commit, and is dropped", change)
    if not transaction.when_over(enqueue, rolled_back, in_doubt):
        engine.queue.submit(id, partial(_unwatched, engine, id, change, mode, deadline, logger))


def _committed(engine: Engine, id: str) -> Balancer | None:
    """The load balancer before the open call, or None if the driver agent does not say in time."""
    try:
        return Deadline(engine.timing.request).enforce(
            "the driver agent", lambda _: graphs.fetch(engine, id, find_subnets=False)
        )
    except Outage:
        return None


def _run(
    engine: Engine, id: str, change: Change, mode: modes.Mode, deadline: Deadline, logger: Logger
) -> None:
    in_time = bool(deadline.left)
    operate(engine, id, change, mode, deadline, logger)
    if in_time and deadline.elapsed > engine.timing.takeover:
        late.undo(engine, id, change, logger)


def _unwatched(
    engine: Engine, id: str, change: Change, mode: modes.Mode, deadline: Deadline, logger: Logger
) -> None:
    try:
        retry(partial(engine.statuses.barrier, id, _shown(engine, id)), deadline, logger)
        if retry(partial(_is_committed, engine, id, change, deadline), deadline, logger):
            _run(engine, id, change, mode, deadline, logger)
        else:
            logger.info("%s was rolled back", change)
    except ProviderError as error:
        logger.failure(f"{change} is left to the agent's recovery", error)
        return
    # The next call can pass for a rolled-back one, and the barrier's status may have been stale.
    with contextlib.suppress(ProviderError):
        Repair(engine, id, MEND.after(change), engine.timing.request).run()


def _shown(engine: Engine, id: str) -> Operating:
    with contextlib.suppress(Outage):
        if stored := decode(id, engine.nb.read(id, stale=True)).balancer:
            return status.operating(stored)[stored.ref]
    return Operating.OFFLINE


def _is_committed(engine: Engine, id: str, change: Change, deadline: Deadline) -> bool:
    try:
        tree = engine.octavia.status_tree(id, deadline)
    except (ConfigError, rest.Refused):  # the credentials allow only the get socket
        return engine.sockets.balancer(id) is not None
    return bool(tree and change.evidence(id) <= tree.pending)
