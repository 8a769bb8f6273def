"""What one process holds: a queue, a Northbound session and the clients."""

from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

import futurist
from oslo_config import cfg

from ovn_lb_provider import options
from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.clients.octavia import Octavia
from ovn_lb_provider.clients.sockets import Sockets
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.queue import Queue
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.ovsdb.northbound import Northbound

T = TypeVar("T")

_WORKERS = 12


class Engine:
    def __init__(self, conf: cfg.ConfigOpts, *, watching: bool = False) -> None:
        """Checks the options, and does no I/O."""
        options.register(conf)
        self.conf = conf
        self.timing = options.timing(conf)
        self.features = options.features(conf)
        self.nb = Northbound(options.database(conf, "nb"), watching=watching)
        self.neutron = Neutron(conf, self.timing.request)
        self.octavia = Octavia(conf, self.timing.request)
        self.sockets = Sockets(conf)
        self.queue = Queue(_WORKERS)
        self._errands = futurist.ThreadPoolExecutor(max_workers=_WORKERS)

    def start(self) -> "Engine":
        self.nb.start()
        self.queue.start()
        return self

    def close(self, drain: float = 0) -> None:
        self.queue.drain(drain)
        self.nb.close()
        self.queue.close()
        self._errands.shutdown(wait=False)
        self.neutron.service.close()
        self.octavia.service.close()

    def promptly(
        self, what: str, action: Callable[[Deadline], T], deadline: Deadline | None = None
    ) -> T:
        """Stop waiting in time even if a library would not: driver calls hold Octavia's locks."""
        deadline = deadline or Deadline(self.timing.request)
        errand: futures.Future[T] = self._errands.submit(action, deadline)
        # The action's own time-out has the better message, so it gets a moment to come first.
        if not futures.wait([errand], deadline.left + 0.2).done:
            errand.cancel()
            raise Outage(f"{what} did not answer within {self.timing.request:g} s")
        return errand.result()
