"""Sending statuses to Octavia's driver agent. All statuses go through here.

* takeover: the agent finishes an operation that has been pending for too long.

Octavia locks a load balancer in a PENDING status during an operation. The *unlock* is its final
provisioning status. If an operation shows no progress, the provider agent takes it over.

* Children go first, in messages short enough to be answered in time. The unlock goes last, and at
  most once.
* Every earlier message ends with a *keepalive*: the load balancer's operating status. Writing it
  moves ``updated_at``, which tells the provider agent that the operation is making progress.
* Deletions cost Octavia seconds. Only a few are sent at once, so other messages always find room.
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
from ovn_lb_provider.model.refs import Kind, Operating, Ref
from ovn_lb_provider.model.status import Provisioning, Report, Status
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.retry import retry
from ovn_lb_provider.settings import Timing

# A message is full at this many statuses.
_RECORDS = 2000
# It is also full when its deletions, times the load balancer's objects, reach this number. Octavia
# loads the whole load balancer for each deletion, at 0.4 ms for each object.
_DELETIONS_TIMES_SIZE = 20_000
_COSTLY = 0.25  # the share of a full message from which a message counts as costly
# Limits on messages under way. The driver agent forks for each message, 50 times at most.
_AT_ONCE, _DELETING_AT_ONCE, _COSTLY_AT_ONCE = 12, 8, 2


class Abandoned(ProviderError):
    """The unlock is not sent, or not repeated: it could unlock a later call, or undo a deletion."""


@dataclass(frozen=True)
class Delivery:
    """All the statuses that end one operation on load balancer ``id``."""

    id: str
    report: Report
    size: int = 0  # how many objects the load balancer has
    operating: Operating | None = None  # the load balancer's status, for keepalives
    known: Collection[Ref] = ()  # the objects that Octavia surely has
    is_due: Callable[[], bool] = lambda: True  # asked before each try at the unlock; False abandons


class StatusSender:
    def __init__(self, sockets: Sockets, nb: Northbound, timing: Timing) -> None:
        self._sockets = sockets
        self._nb = nb
        self._timing = timing
        self._any = threading.Semaphore(_AT_ONCE)
        self._deleting = threading.Semaphore(_DELETING_AT_ONCE)
        self._costly = threading.Semaphore(_COSTLY_AT_ONCE)

    def deliver(self, delivery: Delivery, deadline: Deadline, logger: Logger) -> None:
        """Send the delivery's statuses in as many messages as they need, retrying during outages.

        Each accepted keepalive restarts our deadline, as it restarts the provider agent's takeover
        timer. So keepalives are also sent while a costly message waits for its turn.
        """
        balancer = Ref(Kind.BALANCER, delivery.id)
        keepalive = {balancer: Status(None, delivery.operating)} if delivery.operating else {}
        messages = list(_messages(delivery.report, delivery.size + len(delivery.report)))

        def attempt(message: Report, *, last: bool) -> None:
            if last and not delivery.is_due():
                raise Abandoned("somebody else has dealt with the load balancer meanwhile")
            self.send(message, logger.warning, delivery.known, deadline)

        def send(message: Report, *, last: bool = False) -> None:
            nonlocal deadline
            retry(partial(attempt, message, last=last), deadline, logger)
            if keepalive and deadline.left:
                deadline = deadline.renewed()

        for number, (message, load) in enumerate(messages, 1):
            last = number == len(messages)
            with contextlib.ExitStack() as turn:
                if load >= _COSTLY:
                    while not self._costly.acquire(timeout=deadline.left / 2):
                        send(dict(keepalive))
                    turn.callback(self._costly.release)
                send(message if last else message | keepalive, last=last)

    def wait_for_commit(self, id: str, operating: Operating) -> None:
        """Block until any open API call on the load balancer has committed or rolled back.

        It sends the operating status, which Octavia cannot write while a call holds the load
        balancer's database row. This works only if the database has a single writer.
        """
        self._sockets.send({Ref(Kind.BALANCER, id): Status(None, operating)})

    def send(
        self,
        message: Report,
        say: Callable[[str], None],
        known: Collection[Ref] = (),
        deadline: Deadline | None = None,
    ) -> None:
        """Send one message, without retrying an outage.

        If Octavia rejects a listener that is not in ``known``, the listener is removed from
        ``message``, ``say`` is told, and the rest is sent again. An unlock that gets no answer
        raises ``Abandoned``.
        """
        unlocks = any(r.kind is Kind.BALANCER and each.provisioning for r, each in message.items())
        while message:
            try:
                with self._slot(message, deadline or Deadline(self._timing.work)):
                    return self._sockets.send(message)
            except Rejected as rejection:
                # OVN's rows can name a listener that Octavia deleted long ago.
                ref = rejection.ref
                if ref.kind is not Kind.LISTENER or ref in known or ref not in message:
                    raise
                if message[ref].provisioning is Provisioning.DELETED:
                    raise  # a conflict, since Octavia ignores DELETED for an unknown listener
                say(f"{rejection}; going on without it")
                del message[ref]
            except Unanswered as error:
                if unlocks:
                    raise Abandoned(str(error)) from error
                raise
        return None

    def correct(self, id: str, sent: Report, logger: Logger) -> None:
        """Send again each operating status in ``sent`` that OVN's rows now contradict.

        The provider agent may have reported a newer health while ``sent`` was under way, and been
        overwritten. Every reporter rereads the rows afterwards, so the last status to arrive is
        right. A failure is only logged.
        """
        reported = {ref: each.operating for ref, each in sent.items() if each.operating}
        deadline = Deadline(self._timing.request)

        def attempt() -> bool:
            """Send the statuses that are out of date, and return whether there were any."""
            self._nb.catch_up(deadline)
            balancer = decode(id, self._nb.read(id, deadline)).balancer
            now = status.measured(balancer) if balancer else {}
            stale = {
                ref: now[ref] for ref in reported if now.get(ref, reported[ref]) != reported[ref]
            }
            self.send({ref: Status(None, each) for ref, each in stale.items()}, logger.warning)
            reported.update(stale)
            return bool(stale)

        try:
            for _ in range(5):
                if not retry(attempt, deadline, logger):
                    return
        except ProviderError as error:
            logger.warning("could not check that the health it reported still holds: %s", error)

    @contextlib.contextmanager
    def _slot(self, message: Report, deadline: Deadline) -> Iterator[None]:
        """Hold a slot for sending the message. Raises ``Outage`` if none is free in time.

        A message with deletions also needs one of the fewer slots for deletions.
        """
        deletes = any(each.provisioning is Provisioning.DELETED for each in message.values())
        with contextlib.ExitStack() as held:
            for limit in (self._deleting, self._any) if deletes else (self._any,):
                if not limit.acquire(timeout=deadline.allow(deadline.left)):
                    raise Outage("the driver agent is busy")
                held.callback(limit.release)
            yield


def _messages(report: Report, size: int) -> Iterator[tuple[Report, float]]:
    """Split the report into messages, children first, and yield each with its load.

    A load of 1 is as much as Octavia can answer in time. ``size`` is the number of the load
    balancer's objects, which sets the cost of a deletion. The load balancer's own status never
    starts a new message.
    """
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
