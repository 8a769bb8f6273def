"""From an accepted call to a job in the queue. Only what Octavia commits takes effect.

Octavia calls the driver before it commits, and never tells it the outcome. Its transaction does.
"""

from dataclasses import replace
from functools import partial

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import transaction
from ovn_lb_provider.engine import Engine, modes
from ovn_lb_provider.engine.graphs import Graphs
from ovn_lb_provider.engine.reconcile import operate
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.calls import Action
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.repair import late


def submit(
    engine: Engine, id: str, change: Change, logger: Logger, mode: modes.Mode = modes.CALL
) -> None:
    if change.call.marks_pool and change.pool_id:
        change = replace(
            change,
            listener_ids=transaction.listener_ids(change.pool_id),
            weightings=change.weightings or transaction.weightings(change.pool_id),
        )

    if change.call.action is Action.UPDATE and engine.nb.interrupted:
        change = replace(change, previous=_committed(engine.graphs, id, engine.timing.request))
    # Started before the commit, so before the agent's clock, wherever this process is frozen.
    deadline = engine.deadline()

    def enqueue() -> None:
        engine.queue.submit(id, partial(_run, engine, id, change, mode, deadline, logger))

    rolled_back = partial(logger.info, "%s was rolled back", change)
    in_doubt = partial(logger.info, "%s failed to commit, and is dropped", change)
    transaction.when_over(enqueue, rolled_back, in_doubt)


def _committed(graphs: Graphs, id: str, timeout: float) -> Balancer | None:
    """The load balancer before the open call, or None if the driver agent does not say in time."""
    try:
        return Deadline(timeout).enforce(
            "the driver agent", lambda _: graphs.fetch(id, find_subnets=False)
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
