"""Undoing an API worker's write that may have reached OVN after the agent took its operation over.

No write starts after an operation's deadline, and a write fails if the rows have changed since they
were read. But a worker can be frozen with a write under way, and meanwhile the rows can return to
what it read, as after a creation and a deletion.
"""

from functools import partial

from ovn_lb_provider.engine import Engine, modes
from ovn_lb_provider.engine.reconcile import reconcile
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model.changes import Change, Remove
from ovn_lb_provider.model.refs import Kind, Ref
from ovn_lb_provider.repair.balancer import REPAIR, Repair
from ovn_lb_provider.retry import retry


def undo(engine: Engine, id: str, change: Change, logger: Logger) -> None:
    """Make the load balancer's rows match Octavia again, or remove them if Octavia has deleted it.

    ``change`` is what may have been written late. A failure is only logged.
    """
    deadline = engine.deadline()
    try:
        retry(partial(engine.nb.catch_up, deadline), deadline, logger)
        if retry(partial(engine.sockets.balancer, id), deadline, logger):
            Repair(engine, id, REPAIR.after(change)).run().log()
        elif retry(partial(engine.nb.read, id, deadline), deadline, logger):
            reconcile(engine, id, Remove(ref=Ref(Kind.BALANCER, id)), modes.REPAIR, deadline)
    except ProviderError as error:
        logger.warning("could not check the effect of a late operation; run a sync: %s", error)
