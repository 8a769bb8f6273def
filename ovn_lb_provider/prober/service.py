"""Starting a prober, and its three loops: for its targets, its ports and its verdicts.

A prober shows the agent that it is alive only while all of this works: it has both databases, its
verdicts are written, and its *worker*, the process that talks to members, answers. Otherwise it is
soon taken for dead, and its verdicts no longer count.
"""

import asyncio
import contextlib
import dataclasses
import errno
import math
import os
import resource
import signal
import socket
import time
from collections.abc import Iterator

from oslo_config import cfg
from oslo_log import log

from ovn_lb_provider import settings
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import ConfigError, ProviderError
from ovn_lb_provider.nbformat import probers
from ovn_lb_provider.prober import ports, targets
from ovn_lb_provider.prober.channel import Channel
from ovn_lb_provider.prober.databases import MemberPorts, Monitors, OwnChassis
from ovn_lb_provider.prober.schedule import Schedule
from ovn_lb_provider.prober.targets import PORT_IS_DOWN, Source

LOG = log.getLogger(__name__)

# Seconds.
_TICK = 0.1
_BETWEEN_WRITES = 0.25
_BETWEEN_REPAIRS = 2  # of the ports
_TRUSTED_FOR = 3  # after the worker's last answer
_WRITE = 5
_STALE = 7  # verdicts from before such a stall of either process must not count again
_BLIND = 60  # for which probing goes on without the Northbound database

_PROBE_INTERVAL = 5000  # milliseconds; the prober must find a new leader before the agent misses it


def run(conf: cfg.ConfigOpts) -> None:
    """Run the prober until SIGTERM or SIGINT. Raises ``ProviderError`` if it cannot go on."""
    nb, rate = _database(conf, "nb"), settings.value(conf, "max_project_probe_rate")
    with _own_chassis(conf) as sb, contextlib.ExitStack() as stack:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # each probe needs a socket
        plugs = stack.enter_context(contextlib.closing(ports.Ports()))
        monitors, members = Monitors(nb, probers.prober_id(sb.chassis)), MemberPorts(nb)
        for replica in monitors, members:
            stack.enter_context(contextlib.closing(replica)).start()
        LOG.info("Starting prober %s on chassis %s", probers.prober_id(sb.chassis), sb.chassis)
        asyncio.run(_Prober(monitors, members, sb, plugs).run(rate))


def retire(conf: cfg.ConfigOpts) -> None:
    """Withdraw this host's stopped prober, so that the agent forgets it and deletes its ports."""
    with _own_chassis(conf) as sb:
        request = settings.timing(conf).request
        sb.wait_for_dump(request)
        sb.publish({}, Deadline(request))


def _database(conf: cfg.ConfigOpts, short: str) -> settings.Database:
    return dataclasses.replace(settings.database(conf, short), probe_interval=_PROBE_INTERVAL)


@contextlib.contextmanager
def _own_chassis(conf: cfg.ConfigOpts) -> Iterator[OwnChassis]:
    """Yield this host's Southbound rows, and keep any other prober from running here meanwhile."""
    database = _database(conf, "sb")
    if os.geteuid():
        raise ConfigError("must run as root, to plug ports into Open vSwitch")
    with socket.socket(socket.AF_UNIX) as only_one:
        try:
            only_one.bind("\0octavia-ovn-prober")
        except OSError as error:
            is_running = error.errno == errno.EADDRINUSE
            raise ProviderError(
                "a prober is running on this host" if is_running else str(error)
            ) from error
        if not (chassis := ports.own_chassis()):
            raise ConfigError("Open vSwitch has no external_ids:system-id: is this an OVN chassis?")
        with contextlib.closing(OwnChassis(database, chassis)) as sb:
            sb.start()
            yield sb


class _Prober:
    def __init__(
        self, monitors: Monitors, members: MemberPorts, sb: OwnChassis, plugs: ports.Ports
    ) -> None:
        self._monitors = monitors
        self._members = members
        self._sb = sb
        self._ports = plugs
        self._host = ""
        self._is_current = False  # the schedule has the targets of a connected replica
        self._wanted: dict[Source, dict[str, str]] = {}  # the members' MAC addresses, by IP
        self._up: set[str] = set()  # the ids of the prober's ports that OVN has up
        self._troubles: dict[str, str] = {}

    async def run(self, project_rate: int) -> None:
        """Run the loops until a signal comes, or one of them raises."""
        stop = asyncio.Event()
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        with contextlib.closing(Channel()) as channel:
            schedule = Schedule(self._ports, channel, project_rate)
            loops = self._follow(schedule), self._plug(), self._publish(schedule, channel)
            tasks = [asyncio.ensure_future(each) for each in (*loops, stop.wait())]
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            schedule.set_targets(())
            for task in done:
                task.result()

    async def _follow(self, schedule: Schedule) -> None:
        """Keep the schedule's targets as the rows have them, in at most a fifth of the time."""
        monitors, members, connected_at = self._monitors, self._members, -math.inf
        while True:
            began = time.monotonic()
            if monitors.connected and members.connected and self._host:
                connected_at = began
                if monitors.changed or members.changed or not self._is_current:
                    self._is_current = False
                    with self._logging("read the monitors"):
                        self._read_targets(schedule)
                        self._is_current = True
            else:
                self._is_current = False
                if began - connected_at > _BLIND:
                    schedule.set_targets(())
            await asyncio.sleep(max(_TICK, (time.monotonic() - began) * 4))

    def _read_targets(self, schedule: Schedule) -> None:
        self._monitors.changed = self._members.changed = False
        pools, own = self._monitors.pools(), self._monitors.own_ports()
        self._members.follow(
            {m.probe.port_id for x in pools for m in x.members.values() if m.probe}
        )
        found = list(targets.find(pools, own, self._members.ports({self._host, self._sb.chassis})))
        wanted: dict[Source, dict[str, str]] = {}
        for target in found:
            if target.source:
                neighbours = wanted.setdefault(target.source, {})
                if target.obstacle in ("", PORT_IS_DOWN):
                    neighbours[target.ip] = target.mac
        self._wanted, self._up = wanted, {port.id for port in own.values() if port.is_up}
        schedule.set_targets(found)

    async def _plug(self) -> None:
        """Keep the ports plugged as the targets need them."""
        done, repair_at = None, 0.0
        while True:
            if self._wanted is not done or time.monotonic() >= repair_at:
                done = self._wanted
                with self._logging("plug the ports"):
                    await asyncio.to_thread(self._ports.converge, done, self._up)
                repair_at = time.monotonic() + _BETWEEN_REPAIRS
            await asyncio.sleep(_TICK)

    async def _publish(self, schedule: Schedule, channel: Channel) -> None:
        """Keep the announcement and the verdicts written, and show that this prober is alive."""
        while True:
            channel.ping()
            if time.monotonic() - channel.answered_at > _STALE:
                schedule.forget_results()
            with self._logging("write the verdicts"):
                self._host = self._sb.host()
                entries = schedule.entries() | {probers.HOST: self._host}
                await asyncio.to_thread(self._sb.publish, entries, Deadline(_WRITE))
                if self._is_current:
                    self._monitors.show_alive(channel.answered_at + _TRUSTED_FOR)
            await asyncio.sleep(_BETWEEN_WRITES)

    @contextlib.contextmanager
    def _logging(self, work: str) -> Iterator[None]:
        """Log an expected error of the block instead of raising it, and only once if it lasts."""
        try:
            yield
        except (OSError, ProviderError) as error:
            if self._troubles.get(work) != str(error):
                LOG.warning("Cannot %s for now: %s", work, error)
            self._troubles[work] = str(error)
        else:
            if self._troubles.pop(work, None):
                LOG.info("Can %s now", work)
