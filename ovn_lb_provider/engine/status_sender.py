"""The one sender of statuses.

* Children go first, in messages short enough to be answered in time. The load balancer's
  provisioning status unlocks it, so that goes last and at most once.
* Every earlier message ends with the load balancer's operating status. Writing it moves
  ``updated_at``, which tells the agent that the operation is alive.
* Deletions cost Octavia seconds. They take turns, and never stand in the way of other messages.
"""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

from ovn_lb_provider.clients.sockets import Rejected, Sockets, Unanswered
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Kind, Operating, Ref
from ovn_lb_provider.model.status import Provisioning, Report, Status
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.retry import retry
from ovn_lb_provider.settings import Timing

# What fills a message. Octavia loads the whole graph for each deletion: 0.4 ms for each object.
_RECORDS = 2000
_DELETIONS_TIMES_SIZE = 20_000
_COSTLY = 0.25  # of a full message
# The driver agent forks for each message, 50 times at most.
_AT_ONCE, _DELETING_AT_ONCE, _COSTLY_AT_ONCE = 12, 8, 2


class Abandoned(ProviderError):
    """Sending the unlock (again) could unlock the next caller's operation, or undo a deletion."""


@dataclass(frozen=True)
class Delivery:
    id: str
    report: Report
    size: int = 0  # how many objects the load balancer has
    operating: Operating | None = None  # its status, for showing that the operation is alive
    known: Collection[Ref] = ()  # the objects that Octavia surely has
    is_due: Callable[[], bool] = lambda: True  # asked before each try at the last message


class StatusSender:
    def __init__(self, sockets: Sockets, nb: Northbound, timing: Timing) -> None:
        self._sockets = sockets
        self._nb = nb
        self._timing = timing
        self._any = threading.Semaphore(_AT_ONCE)
        self._deleting = threading.Semaphore(_DELETING_AT_ONCE)
        self._costly = threading.Semaphore(_COSTLY_AT_ONCE)

    def deliver(self, delivery: Delivery, deadline: Deadline, logger: Logger) -> None:
        """Each acknowledged sign of life renews the deadline, as it does the agent's clock."""
        balancer = Ref(Kind.BALANCER, delivery.id)
        alive = {balancer: Status(None, delivery.operating)} if delivery.operating else {}
        messages = list(_messages(delivery.report, delivery.size + len(delivery.report)))

        def attempt(message: Report, *, last: bool) -> None:
            if last and not delivery.is_due():
                raise Abandoned("somebody else has dealt with the load balancer meanwhile")
            self.send(message, logger.warning, delivery.known, deadline)

        def send(message: Report, *, last: bool = False) -> None:
            nonlocal deadline
            retry(partial(attempt, message, last=last), deadline, logger)
            if alive and deadline.left:
                deadline = deadline.renewed()

        for number, (message, load) in enumerate(messages, 1):
            last = number == len(messages)
            with contextlib.ExitStack() as turn:
                if load >= _COSTLY:
                    while not self._costly.acquire(timeout=deadline.left / 2):
                        send(dict(alive))
                    turn.callback(self._costly.release)
                send(message if last else message | alive, last=last)

    def wait_for_commit(self, id: str, operating: Operating) -> None:
        """Return once no API call on the load balancer is uncommitted.

        Octavia cannot write this status while a call holds the row, on one database writer.
        """
        self._sockets.send({Ref(Kind.BALANCER, id): Status(None, operating)})

    def send(
        self,
        message: Report,
        say: Callable[[str], None],
        known: Collection[Ref] = (),
        deadline: Deadline | None = None,
    ) -> None:
        """One try at one message, less any listener that Octavia turns out not to have."""
        unlocks = any(r.kind is Kind.BALANCER and each.provisioning for r, each in message.items())
        while message:
            try:
                with self._turn(message, deadline or Deadline(self._timing.work)):
                    return self._sockets.send(message)
            except Rejected as rejection:
                # Rows can name a listener that Octavia deleted long ago.
                ref = rejection.ref
                if ref.kind is not Kind.LISTENER or ref in known or ref not in message:
                    raise
                if message[ref].provisioning is Provisioning.DELETED:
                    raise  # Octavia ignores that of an unknown one, so this was a conflict
                say(f"{rejection}; going on without it")
                del message[ref]
            except Unanswered as error:
                if unlocks:
                    raise Abandoned(str(error)) from error
                raise
        return None

    def correct(self, id: str, sent: Report, logger: Logger) -> None:
        """Mend operating statuses that the agent changed, and reported, while ours were under way.

        Whoever reports looks at the rows again afterwards, so the last word is the right one.
        """
        told = {ref: each.operating for ref, each in sent.items() if each.operating}
        deadline = Deadline(self._timing.request)

        def attempt() -> bool:
            self._nb.catch_up(deadline)
            balancer = decode(id, self._nb.read(id)).balancer
            now = status.measured(balancer) if balancer else {}
            stale = {ref: now[ref] for ref in told if now.get(ref, told[ref]) != told[ref]}
            self.send({ref: Status(None, each) for ref, each in stale.items()}, logger.warning)
            told.update(stale)
            return bool(stale)

        try:
            for _ in range(5):
                if not retry(attempt, deadline, logger):
                    return
        except ProviderError as error:
            logger.warning("could not check that the health it reported still holds: %s", error)

    @contextlib.contextmanager
    def _turn(self, message: Report, deadline: Deadline) -> Iterator[None]:
        deletes = any(each.provisioning is Provisioning.DELETED for each in message.values())
        with contextlib.ExitStack() as held:
            for limit in (self._deleting, self._any) if deletes else (self._any,):
                if not limit.acquire(timeout=deadline.allow(deadline.left)):
                    raise Outage("the driver agent is busy")
                held.callback(limit.release)
            yield


def _messages(report: Report, size: int) -> Iterator[tuple[Report, float]]:
    """Each with its share of what Octavia can do in one answer."""
    order = list(Kind)
    message: Report = {}
    load = 0.0
    for ref in sorted(report, key=lambda ref: order.index(ref.kind)):
        if load >= 1 and ref.kind is not Kind.BALANCER:
            yield message, load
            message, load = {}, 0
        message[ref] = report[ref]
        deleted = report[ref].provisioning is Provisioning.DELETED
        load += size / _DELETIONS_TIMES_SIZE if deleted else 1 / _RECORDS
    yield message, load
