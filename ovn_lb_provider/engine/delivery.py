"""Getting a report to Octavia.

* Children go first, in messages short enough to be answered in time. The load balancer's
  provisioning status unlocks it, so that goes last and at most once.
* Every earlier message ends with the load balancer's operating status. Octavia cannot write it
  until the API call has committed, which makes such a message a barrier; and writing it moves
  ``updated_at``, which tells the agent that the operation is alive.
"""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

from ovn_lb_provider.clients.sockets import Rejected, Unanswered
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.core import Engine
from ovn_lb_provider.engine.patience import Journal, patiently
from ovn_lb_provider.engine.queue import Steps
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.layout.decode import decode
from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Kind, Operating, Ref
from ovn_lb_provider.model.status import Provisioning, Report, Status

_RECORDS = 2000
# Octavia loads the whole graph for each deletion: about 0.4 ms for each object in it.
_DELETIONS_TIMES_SIZE = 20_000


class Abandoned(ProviderError):
    """Sending the unlock (again) could unlock the next caller's operation."""


def deliver(
    engine: Engine,
    id: str,
    report: Report,
    deadline: Deadline,
    journal: Journal,
    *,
    size: int = 0,
    alive: Operating | None = None,
    barrier: bool = False,
    new: frozenset[Ref] = frozenset(),
) -> Steps[None]:
    """``new`` are the objects that the call created, and ``size`` how many there are in all."""
    balancer = Ref(Kind.BALANCER, id)
    heartbeat = {balancer: Status(None, alive)} if alive else {}
    *early, last = _messages(report, size + len(report))
    if barrier and not early:
        early = [{}]
    for message in early:
        yield from patiently(
            partial(send, engine, message | heartbeat, journal.warning, new), deadline, journal
        )
        if heartbeat and deadline.left:
            deadline = deadline.renewed()
    # A new listener is missing until the call commits, and for ever if it was rolled back.
    unseen: Deadline | None = None

    def send_last() -> None:
        nonlocal unseen
        try:
            send(engine, last, journal.warning, new)
        except Rejected as rejection:
            unseen = unseen or Deadline(engine.timing.request)
            if rejection.ref in new and not unseen.left:
                raise Abandoned(f"{rejection}; the call was probably rolled back") from rejection
            raise

    yield from patiently(send_last, deadline, journal)


def _messages(report: Report, size: int) -> Iterator[Report]:
    order = list(Kind)
    message: Report = {}
    load = 0.0
    for ref in sorted(report, key=lambda ref: order.index(ref.kind)):
        if load >= 1 and ref.kind is not Kind.BALANCER:
            yield message
            message, load = {}, 0
        message[ref] = report[ref]
        deleted = report[ref].provisioning is Provisioning.DELETED
        load += size / _DELETIONS_TIMES_SIZE if deleted else 1 / _RECORDS
    yield message


def send(
    engine: Engine, message: Report, say: Callable[[str], None], new: frozenset[Ref] = frozenset()
) -> None:
    """One message, less any listener that Octavia turns out not to have."""
    unlocks = any(ref.kind is Kind.BALANCER and each.provisioning for ref, each in message.items())
    while message:
        try:
            return engine.sockets.send(message)
        except Rejected as rejection:
            # Rows can name a listener that Octavia deleted long ago. A new one may yet appear.
            ref = rejection.ref
            if ref.kind is not Kind.LISTENER or ref in new or ref not in message:
                raise
            say(f"{rejection}; going on without it")
            del message[ref]
        except Unanswered as error:
            if unlocks:
                raise Abandoned(str(error)) from error
            raise
    return None


def keep_true(engine: Engine, id: str, sent: Report, journal: Journal) -> None:
    """Correct operating statuses that the agent changed, and reported, while ours were under way.

    Whoever reports looks at the rows again afterwards, so the last word is always the right one.
    """
    told = {ref: each.operating for ref, each in sent.items() if each.operating}
    with contextlib.suppress(ProviderError):
        for _ in range(5):
            engine.nb.catch_up(Deadline(engine.timing.request))
            balancer = decode(id, engine.nb.read(id)).balancer
            now = status.measured(balancer) if balancer else {}
            if not (
                stale := {ref: now[ref] for ref in told if now.get(ref, told[ref]) != told[ref]}
            ):
                return
            send(engine, {ref: Status(None, each) for ref, each in stale.items()}, journal.warning)
            told |= stale
