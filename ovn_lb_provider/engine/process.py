"""``Engine``: the job queue, OVSDB sessions, clients and caches that one process holds.

* replica: a live copy of an OVN database.
* graph: the load balancer and all its children, as Octavia holds them.

A *worker* is an ``octavia-api`` process, which carries out driver calls. The *agent* is our process
in ``octavia-driver-agent``, which follows OVN's events and reports members' health.
"""

import threading

from oslo_config import cfg

from ovn_lb_provider import options, settings
from ovn_lb_provider.clients.ineffective import Ineffective
from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.clients.octavia import Octavia
from ovn_lb_provider.clients.sockets import Sockets
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.graphs import Graphs
from ovn_lb_provider.engine.queue import Queue
from ovn_lb_provider.engine.release import VipSweeper
from ovn_lb_provider.engine.status_sender import StatusSender
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.southbound import Southbound
from ovn_lb_provider.ports.lookup import PortLookup
from ovn_lb_provider.ports.places import VipPlaces
from ovn_lb_provider.ports.subnets import SubnetCache

# By tag, how many of the queue's jobs may run at once. Each tag has a limit of its own, so a change
# of "health" waits neither for Neutron nor for the "cached" reconciles that follow other events.
# Their limit is low, since they compete with it for the interpreter. Driver calls have no limit:
# Octavia paces them, and each has a deadline.
_AT_ONCE = {"health": 6, "report": 8, "cached": 3, "routine": 2, "recovery": 12} | dict.fromkeys(
    ["full", "repair", "settle", "release", "remap", "statuses", "network"], 4
)


class Engine:
    def __init__(
        self, conf: cfg.ConfigOpts, *, watching: bool = False, on_demand: bool = False
    ) -> None:
        """Check the options and build the parts, without connecting to anything.

        ``watching`` is true in the agent, which also copies the Southbound database. ``on_demand``
        is true in a worker, which asks the Northbound server for rows instead of copying them.
        """
        options.register(conf)
        self.conf = conf
        self.timing = settings.timing(conf)
        self.features = settings.features(conf)
        self.limits = settings.limits(conf)
        self.drain_timeout: int = settings.value(conf, "drain_timeout")
        self.max_project_probe_rate: int = settings.value(conf, "max_project_probe_rate")
        self.probes_other_projects = bool(settings.value(conf, "probe_other_projects"))
        self.nb = Northbound(settings.database(conf, "nb"), watching=watching, on_demand=on_demand)
        self.ineffective = Ineffective(settings.listener_timeouts(conf), self.nb.lacks_ipv6_hash)
        self.sb = _southbound(conf) if watching else None
        self.neutron = Neutron(conf, self.timing.request)
        self.subnets = SubnetCache(self.neutron, self.nb)
        self.ports = PortLookup(self.neutron, self.nb, self.subnets)
        self.places = VipPlaces(self.ports)
        self.octavia = Octavia(conf, self.timing.request)
        self.sockets = Sockets(conf)
        self.sender = StatusSender(self.sockets, self.nb, self.timing)
        self.queue = Queue(_AT_ONCE)
        self.closed = threading.Event()
        self.graphs = Graphs(
            self.sockets, self.nb, self.places, self.subnets, self.request_deadline
        )
        self.vip_sweeper = VipSweeper(self.ports, self.queue, self.deadline)

    def start(self) -> "Engine":
        """Start the queue and the database sessions in the background, and return the engine."""
        self.queue.start()
        self.nb.start()
        if self.sb:
            self.sb.start()
        return self

    def close(self, drain: float = 0) -> None:
        """Give queued jobs ``drain`` seconds to finish, then end all deadlines and connections."""
        self.queue.close(drain)
        self.closed.set()
        if self.sb:
            self.sb.close()
        self.nb.close()
        self.queue.drain(3)  # jobs that still run have lost deadline and database, and end soon
        self.neutron.service.close()
        self.octavia.service.close()

    def deadline(self, seconds: float | None = None) -> Deadline:
        """Return a deadline ``seconds`` from now, or by default ``operation_timeout`` from now.

        The deadline also ends when the engine closes.
        """
        return Deadline(seconds or self.timing.work, self.closed)

    def request_deadline(self) -> Deadline:
        """The deadline for one request to another service."""
        return self.deadline(self.timing.request)


def _southbound(conf: cfg.ConfigOpts) -> Southbound:
    """Return a Southbound replica, which follows chassis only if ``detect_dead_hosts`` is on."""
    detecting = settings.is_on(conf, "detect_dead_hosts")
    timeout = settings.value(conf, "dead_host_timeout") if detecting else None
    return Southbound(settings.database(conf, "sb"), host_timeout=timeout)
