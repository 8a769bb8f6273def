"""Undoing a write that may have reached OVN after the agent had taken the operation over.

No write starts after an operation's deadline. But a worker can be frozen with one under way, and
the rows may by then have come back to what its guard expects, as after a creation and a deletion.
"""

from functools import partial

from ovn_lb_provider.engine import Engine, modes
from ovn_lb_provider.engine.reconcile import reconcile
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model.balancer import Kind, Ref
from ovn_lb_provider.model.changes import Change, Remove
from ovn_lb_provider.repair.balancer import REPAIR, Repair
from ovn_lb_provider.retry import retry


def undo(engine: Engine, id: str, change: Change, logger: Logger) -> None:
    """Make the rows match Octavia's graph, or remove them if it has deleted the load balancer."""
    deadline = engine.deadline()
    try:
        retry(partial(engine.nb.catch_up, deadline), deadline, logger)
        if retry(partial(engine.sockets.balancer, id), deadline, logger):
            Repair(engine, id, REPAIR.after(change)).run().log()
        elif retry(partial(engine.nb.read, id), deadline, logger):
            reconcile(engine, id, Remove(ref=Ref(Kind.BALANCER, id)), modes.REPAIR, deadline)
    except ProviderError as error:
        logger.warning("could not check the effect of a late operation; run a sync: %s", error)
