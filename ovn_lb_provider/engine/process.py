"""What one process holds: a queue, its OVSDB sessions and the clients."""

import threading

from oslo_config import cfg

from ovn_lb_provider import options
from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.clients.octavia import Octavia
from ovn_lb_provider.clients.sockets import Sockets
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.queue import Queue
from ovn_lb_provider.engine.statuses import StatusSender
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.southbound import Southbound
from ovn_lb_provider.ports.lookup import Ports
from ovn_lb_provider.ports.places import Places
from ovn_lb_provider.ports.subnets import Subnets

# The agent may have every load balancer to look at, and a slow Neutron must not hold up health.
# Driver calls have no limit: Octavia paces them, and each has a deadline.
_AT_ONCE = {"glance": 8, "recovery": 12} | dict.fromkeys(
    ["inquiry", "repair", "settle", "release", "remap", "statuses", "network"], 4
)


class Engine:
    def __init__(self, conf: cfg.ConfigOpts, *, watching: bool = False) -> None:
        """Checks the options, and connects to nothing. Only an agent is ``watching``."""
        options.register(conf)
        self.conf = conf
        self.timing = options.timing(conf)
        self.features = options.features(conf)
        self.listener_timeouts = options.listener_timeouts(conf)
        self.probes_other_projects = bool(options.value(conf, "probe_other_projects"))
        self.nb = Northbound(options.database(conf, "nb"), watching=watching)
        self.sb = _southbound(conf) if watching else None
        self.neutron = Neutron(conf, self.timing.request)
        self.subnets = Subnets(self.neutron, self.nb)
        self.ports = Ports(self.neutron, self.nb, self.subnets)
        self.places = Places(self.ports)
        self.octavia = Octavia(conf, self.timing.request)
        self.sockets = Sockets(conf)
        self.statuses = StatusSender(self.sockets, self.nb, self.timing)
        self.queue = Queue(_AT_ONCE)
        self.closed = threading.Event()

    def start(self) -> "Engine":
        self.queue.start()
        self.nb.start()
        if self.sb:
            self.sb.start()
        return self

    def close(self, drain: float = 0) -> None:
        self.queue.close(drain)
        self.closed.set()
        if self.sb:
            self.sb.close()
        self.nb.close()
        self.queue.drain(3)  # what still runs has now lost its deadline and its database
        self.neutron.service.close()
        self.octavia.service.close()

    def deadline(self, seconds: float | None = None) -> Deadline:
        """By default, an operation's. It also ends when the engine closes."""
        return Deadline(seconds or self.timing.work, self.closed)


def _southbound(conf: cfg.ConfigOpts) -> Southbound:
    detecting = options.is_on(conf, "detect_dead_hosts")
    timeout = options.value(conf, "dead_host_timeout") if detecting else None
    return Southbound(options.database(conf, "sb"), host_timeout=timeout)
