"""One topology with a random ``allowed_cidrs``, whose networks change while no agent runs.

The load balancer is made on the last topology. The member sees a client's address as the filter
does, so the packets that arrive there tell whether a client is on the list.
"""

import contextlib
import random
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address, ip_network

from tests.topologies.ground import TENANTS, Ground
from tests.topologies.wiring import Wiring
from tools.lib.client import ApiError, FloatingIp, faults, specs
from tools.lib.client.arrivals import Door, Tap, knock
from tools.lib.client.waiting import until
from tools.lib.sandbox.shell import sh

Cell = tuple[str, Door]  # with the client's network


class Lockstep:
    """Lets several lanes stop and start the agent together."""

    def __init__(self, lanes: int) -> None:
        self._stop = threading.Barrier(lanes, lambda: faults.stop(faults.AGENT), 600)
        self._start = threading.Barrier(lanes, lambda: faults.start(faults.AGENT), 600)

    @contextlib.contextmanager
    def without_agent(self) -> Iterator[None]:
        self._stop.wait()
        try:
            yield
        finally:
            self._start.wait()


class FilteredTrial:
    def __init__(self, ground: Ground, wiring: Wiring, seed: int, lockstep: Lockstep) -> None:
        self._plots, self._wiring, self._lockstep = ground.plots, wiring, lockstep
        self._random = chance = random.Random(f"filtered {seed}")
        self.story: list[str] = []
        self.figures: Counter[str] = Counter()
        user = chance.choice(TENANTS)
        self._cloud = ground.clouds[user]
        self._flavor = ground.clouds["admin"].flavor("filtering", accept_allowed_cidrs=True)
        usable = [p for p in self._plots.values() if p.owner in (user, "landlord")]
        self._front = chance.choice([*usable, self._plots["public"]])
        self._back = chance.choice(usable)
        versions = [{s.version for s in p.network.subnets} for p in (self._front, self._back)]
        self._versions = sorted(set.intersection(*versions))
        subnets = (s for plot in self._plots.values() for s in plot.network.subnets)
        cidrs = sorted({s.cidr for s in subnets if s.version in self._versions})
        self._cidrs = chance.sample(cidrs, chance.randint(1, len(cidrs) // 2 + 1))
        self._floating_ips: list[FloatingIp] = []
        self._leaks: list[str] = []

    def run(self) -> list[str]:
        """Returns what is wrong."""
        try:
            with Tap(self._back.vm) as self._tap:
                return self._run()
        finally:
            self._cloud.clean_up()

    def _run(self) -> list[str]:
        self._create()
        self._add_floating_ip()
        self._look(filtered=True)
        self.story = [f"from {self._wiring}"]
        with self._lockstep.without_agent():
            for each in self._floating_ips:  # or Neutron would keep its router as it is
                each.move_to(None)
            for _, step in self._wiring.rewire(self._random):
                step()
            self._add_floating_ip()
            self._look(filtered=True)
            self._look(filtered=True)
        self.story += [
            f"to {self._wiring}",
            f"VIPs {self._vips} on {self._front.name}, members on {self._back.name}: {self._cidrs}",
        ]
        until(lambda: sh(*_DRY_RUN, "--loadbalancer", self._lb.id, **_QUIETLY).returncode == 0)
        with_list = self._steady(filtered=True)
        self._lb.update("TCP-listener", allowed_cidrs=[])
        self._lb.update("UDP-listener", allowed_cidrs=[])
        problems = []
        for cell, source in self._steady(filtered=False).items():
            self.figures[
                "allowed and served" if self._admits(source) else "served, but denied"
            ] += 1
            if self._admits(source) and cell not in with_list:
                problems.append(f"{cell} from {source} is served only without the list")
        return self._leaks + problems

    def _create(self) -> None:
        main, *other = map(self._front.network.subnet, self._versions)
        members = [specs.member(self._back.vm, version) for version in self._versions]
        listeners = (
            specs.service(each, *members, protocol=each) | {"allowed_cidrs": self._cidrs}
            for each in ("TCP", "UDP")
        )
        self._lb = self._cloud.load_balancer(
            main, *listeners, also_on=next(iter(other), None), flavor_id=self._flavor
        )
        self._vips = [self._lb.vip, *self._lb.additional_vips]

    def _add_floating_ip(self) -> None:
        if self._front.name != "public" and self._random.random() < 0.7:
            with contextlib.suppress(ApiError):  # no router of the VIP's subnet has a gateway
                self._floating_ips.append(self._cloud.floating_ip(self._lb.vip_port_id))

    def _admits(self, source: str) -> bool:
        return any(ip_address(source) in ip_network(each) for each in self._cidrs)

    def _steady(self, *, filtered: bool) -> dict[Cell, str]:
        looks = [self._look(filtered=filtered)]
        while len(looks) < 2 or (looks[-1] != looks[-2] and len(looks) < 8):
            looks.append(self._look(filtered=filtered))
        return looks[-1]

    def _look(self, *, filtered: bool) -> dict[Cell, str]:
        """Knock from every network. Returns the client's address in each cell that is served."""
        sh("ovn-nbctl", "--wait=hv", "sync")
        plots, member = self._plots.values(), self._back.vm
        for plot in plots:  # routers' and VIPs' addresses are used again
            sh(*plot.vm.inside, "ip", "neigh", "flush", "all")
        addresses = [*self._vips, *(each.address for each in self._floating_ips)]
        doors = [Door(kind, each, 80) for kind in ("tcp", "udp", "fragments") for each in addresses]
        with ThreadPoolExecutor(len(plots)) as pool:
            tried = list(pool.map(lambda plot: knock(doors, plot.vm), plots))
        sources = {each.source_port: each.source for each in self._tap.packets()}
        served = {}
        for plot, knocks in zip(plots, tried, strict=True):
            for door, each in knocks.items():
                self.figures["knocks at a filtered listener"] += filtered
                if not (source := sources.get(each.source_port)):
                    continue
                # The member's own packets come back from the VIP, unless a router has masked them.
                if plot.vm == member and source in addresses:
                    source = member.address(ip_address(source).version)
                if filtered and not self._admits(source):
                    self._leaks.append(f"{plot.name}, {door}: a packet from {source} arrived")
                if each.answer == member.name and door.kind != "fragments":
                    served[plot.name, door] = source
        return served


_DRY_RUN = ("octavia-ovn-db-sync-util", "--dry-run")
_QUIETLY = {"check": False, "capture_output": True}
