"""Queueing an accepted call's change, if and when Octavia commits the call.

Octavia calls the driver before it commits, and never tells it the outcome. So we listen to its
database transaction.

If an operation stays pending for too long, the provider agent *takes over* and finishes it.
"""

from dataclasses import replace
from functools import partial

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import transaction
from ovn_lb_provider.engine import Engine, modes
from ovn_lb_provider.engine.graphs import Graphs
from ovn_lb_provider.engine.reconcile import operate
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.repair import cidrs, follow_up, late


def submit(
    engine: Engine,
    id: str,
    change: Change,
    logger: Logger,
    mode: modes.Mode = modes.CALL,
    *,
    seen: Rows | None = None,
) -> None:
    """Arrange for the change to be queued when Octavia commits. Otherwise it is logged and dropped.

    First the change is given what OVN's rows may not tell: its pool's listeners and members'
    weights. While OVN is unreachable, it also gets the load balancer as it was before the call,
    which tells the objects to report as ERROR if the outage lasts.

    ``seen`` are the rows, if the call has read them. The first plan starts from them, which saves
    the Northbound server two scans.
    """
    if change.call.marks_pool and change.pool_id:
        change = replace(
            change,
            listener_ids=transaction.listener_ids(change.pool_id),
            weightings=change.weightings or transaction.weightings(change.pool_id),
        )

    if engine.nb.interrupted and not change.origin:
        change = replace(change, previous=_committed(engine.graphs, id, engine.timing.request))
    # The deadline starts before the commit, and the agent's takeover timer after it. So the
    # deadline ends first, even if this process is frozen in between.
    deadline = engine.deadline()

    def enqueue() -> None:
        engine.queue.submit(id, partial(_run, engine, id, change, mode, deadline, logger, seen))

    rolled_back = partial(logger.info, "%s was rolled back", change)
    in_doubt = partial(logger.info, "%s failed to commit, and is dropped", change)
    transaction.when_over(enqueue, rolled_back, in_doubt)


def _committed(graphs: Graphs, id: str, timeout: float) -> Balancer | None:
    """Return what OVN should hold before the open call, or None if Octavia does not tell.

    That is the load balancer without its objects in ERROR, which may never have reached OVN.
    """
    try:
        graph = Deadline(timeout).enforce(
            "the driver agent", lambda _: graphs.fetch(id, find_subnets=False)
        )
        failed = transaction.in_error([ref.id for ref in graph.refs()] if graph else [])
    except Outage:
        return None
    return graph and graph.without({ref for ref in graph.refs() if ref.id in failed})


def _run(
    engine: Engine,
    id: str,
    change: Change,
    mode: modes.Mode,
    deadline: Deadline,
    logger: Logger,
    seen: Rows | None,
) -> None:
    """The queued job: carry the change out, and report its statuses.

    If the job began in time but ended after the agent's takeover, the process may have been frozen,
    and its write may have come after the agent's. The rows are then made to match Octavia again.
    A listener's new ``allowed_cidrs`` are put into effect even if the rest of its update fails.
    """
    in_time = bool(deadline.left)
    done = operate(engine, id, change, mode, deadline, logger, seen)
    if in_time and deadline.elapsed > engine.timing.takeover:
        late.undo(engine, id, change, logger)
    if not done and change.restricts_clients():
        try:
            cidrs.correct(engine, id)
        except ProviderError as error:  # the agent does this when it reconnects, or takes over
            logger.warning("its allowed_cidrs may not be in effect yet: %s", error)
    follow_up.schedule(engine, id, done.rows if done else None)
