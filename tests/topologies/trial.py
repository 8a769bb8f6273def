"""One topology: routers, routes and a load balancer, made in a random order and then judged.

Whether plain routing leads somewhere is measured too, by asking the VM that is there.
"""

import contextlib
import json
import random
import subprocess
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from tests.topologies.ground import TENANTS, TWINS, Ground, Plot
from tests.topologies.wiring import Wiring
from tools.lib.client import ApiError, Json, ask, specs
from tools.lib.client.waiting import until
from tools.lib.sandbox.shell import sh

_PATIENCE = 20
_UNBALANCED = 8080  # every VM answers there, and no listener does


class Trial:
    def __init__(self, ground: Ground, wiring: Wiring, seed: int) -> None:
        self._ground, self._plots, self._random = ground, ground.plots, random.Random(seed)
        self.story: list[str] = []
        self.figures: Counter[str] = Counter()
        self._wiring = wiring
        self._floating_ip: str | None = None

        chance = self._random
        self._user = chance.choice(TENANTS)
        usable = [p for p in self._plots.values() if p.owner in (self._user, "landlord")]
        self._front = chance.choice([*usable, self._plots["public"]])
        self._back = chance.choice(usable)
        versions = [{s.version for s in p.network.subnets} for p in (self._front, self._back)]
        common = sorted(set.intersection(*versions))
        self._versions = chance.sample(common, chance.randint(1, len(common)))

    def run(self) -> list[str]:
        """Returns what is wrong."""
        try:
            self._build()
            with contextlib.suppress(AssertionError):
                return until(self._judge, lambda problems: not problems, "no problem", _PATIENCE)
            return self._judge()
        finally:
            self._ground.clouds[self._user].clean_up()

    def _build(self) -> None:
        steps = self._wiring.rewire(self._random)
        first = self._random.randint(0, len(steps))
        steps.insert(first, ("the load balancer", self._create_balancer))
        steps.insert(
            self._random.randint(first + 1, len(steps)), ("its members", self._add_members)
        )
        for _, step in steps:
            step()
        self.story = [
            ", ".join(text for text, _ in steps),
            str(self._wiring),
            f"{self._user}'s VIPs {self._vips} on {self._front.name}, members on {self._back.name}",
        ]
        if self._versions[0] == 4 and self._front.name != "public" and self._random.random() < 0.5:
            with contextlib.suppress(ApiError):  # no router of the VIP's subnet has a gateway
                cloud = self._ground.clouds[self._user]
                self._floating_ip = cloud.floating_ip(self._lb.vip_port_id).address

    def _create_balancer(self) -> None:
        main, *other = map(self._front.network.subnet, self._versions)
        twin = self._plots.get(TWINS.get(self._front.name, ""))
        self._lb = self._ground.clouds[self._user].load_balancer(
            main,
            specs.service("web"),
            also_on=next(iter(other), None),
            **({"vip_address": twin.vm.address()} if twin else {}),
        )
        self._vips = dict(
            zip(self._versions, [self._lb.vip, *self._lb.additional_vips], strict=True)
        )

    def _add_members(self) -> None:
        self._lb.set_members("web", *(specs.member(self._back.vm, v) for v in self._versions))

    def _judge(self) -> list[str]:
        sh("ovn-nbctl", "--wait=hv", "sync")
        for plot in self._plots.values():  # routers' and VIPs' addresses are used again
            sh("ip", "-n", plot.vm.name, "neigh", "flush", "all")
        self.figures.clear()
        cases = [
            (plot, version)
            for plot in self._plots.values()
            for version in self._versions
            if version in {subnet.version for subnet in plot.network.subnets}
        ]
        with ThreadPoolExecutor(len(cases) + 1) as pool:
            shown = pool.submit(self._reasons)
            seen = list(pool.map(lambda case: self._look(*case), cases))
        reasons = shown.result()
        self.figures["with a reason"] += any(reasons.values())
        return [
            f"{plot.name}, IPv{version}: {problem} ({answers}; {reasons[version]})"
            for (plot, version), answers in zip(cases, seen, strict=True)
            for problem in self._problems(plot, version, answers, reasons)
        ]

    def _look(self, plot: Plot, version: int) -> dict[str, str | None]:
        """Who answers this client at each address."""
        targets = {
            "vip": (self._vips[version], 80),
            "at the vip's address": (self._vips[version], _UNBALANCED),
            "front": (self._front.vm.address(version), _UNBALANCED),
            "back": (self._back.vm.address(version), _UNBALANCED),
        }
        if self._floating_ip and version == 4 and plot.name == "public":
            targets["floating"] = self._floating_ip, 80

        def answer(target: tuple[str, int]) -> str | None:
            (name,) = ask(*target, source=plot.vm, count=1)
            return None if name.startswith("!") else name

        with ThreadPoolExecutor(len(targets)) as pool:
            return dict(zip(targets, pool.map(answer, targets.values()), strict=True))

    def _problems(
        self,
        plot: Plot,
        version: int,
        seen: dict[str, str | None],
        reasons: dict[int | str, list[str]],
    ) -> Iterator[str]:
        member, excused = self._back.vm.name, bool(reasons[version])
        served = seen["vip"] == member
        to_vip, to_member = seen["front"] == self._front.vm.name, seen["back"] == member
        public = self._front.name == "public"
        subnet = self._front.network.subnet(version)
        # Only a router answers a client that asks for a VIP's MAC address.
        routed = public or any(subnet == each for _, each in self._wiring.plugs)
        self.figures["clients served" if served else "clients not served"] += 1
        if to_vip and not served:
            if self._is_half_routed(plot) and reasons.get(plot.network.id):
                self.figures["clients left out for their network's other subnet"] += 1
            elif to_member and routed and not public:
                yield "it reaches the VIP's subnet and the member, but is not served"
            elif not excused and (public or plot == self._front):
                yield "it reaches the VIP's subnet and is not served, but show gives no reason"
        if excused and served and plot == self._front and plot != self._back:
            yield "it is served, but show gives a reason"
        if "floating" in seen and not excused:
            self.figures["floating IPs"] += 1
            if (seen["floating"] == member) == bool(reasons["floating"]):
                yield f"show is wrong about the floating IP: {reasons['floating']}"
        if (rightful := seen["at the vip's address"]) and plot.owner != self._user:
            self.figures["clients of another server at the VIP's address"] += 1
            if seen["vip"] != rightful:
                yield f"its traffic to {rightful} is captured"

    def _is_half_routed(self, plot: Plot) -> bool:
        """Whether it is another project's, with a subnet of a VIP's IP version on no router.

        A server may be that subnet's gateway, and OVN would take its traffic for the VIP too.
        """
        plugged = {subnet for _, subnet in self._wiring.plugs}
        unrouted = {subnet.version for subnet in plot.network.subnets if subnet not in plugged}
        return plot.owner != self._user and not unrouted.isdisjoint(self._versions)

    def _reasons(self) -> dict[int | str, list[str]]:
        """Those of each IP version's member, of the floating IP, and of each network."""

        def walk(node: Json) -> Iterator[Json]:
            yield node
            yield from (each for child in node["children"] for each in walk(child))

        command = ["octavia-ovn-status", "show", self._lb.id, "--format", "json"]
        shown = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
        found: dict[int | str, list[str]] = {"floating": []}
        for node in walk(shown["loadbalancer"]):
            if node["kind"] == "member":
                found[6 if "[" in node["detail"] else 4] = node["no_traffic_because"]
            elif node["kind"] == "floating_ip":
                found["floating"] = node["no_traffic_because"]
            elif node["kind"] == "network":
                found[node["id"]] = node["no_traffic_because"]
        return found
