"""The full roll: five members are replaced under load, from inside and through a floating IP."""

from collections.abc import Callable
from functools import partial

from tools.lib.client import Cloud, Vm, eventually, ovsdb, roll, specs, who_answers

MEMBERS = 5
LATE = 15  # seconds
MONITOR = {"delay": 5, "timeout": 3, "max_retries": 1, "max_retries_down": 3}


class Fleet:
    """Two sets of servers, which take turns at being the old ones."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._front = cloud.network("roll-front", "10.0.31.0/24")
        back = cloud.network("roll-back", "10.0.32.0/24")
        self.router = cloud.router("roll", self._front.v4, back.v4, gateway=True)
        self._client = cloud.vm("roller", self._front)
        self.old, self.new = (
            cloud.vms(**{f"{colour}{n}": (self._front, back)[n % 2] for n in range(MEMBERS)})
            for colour in ("blue", "green")
        )

    def roll(self, way: str, prepare: Callable[[], object] = lambda: None) -> roll.Tally:
        """``prepare`` is called once the load balancer exists, before any client connects."""
        members, monitor = map(specs.member, self.old), specs.monitor(**MONITOR)
        web = specs.service("web", *members, healthmonitor=monitor)
        lb = self._cloud.load_balancer(self._front.v4, web)
        routes = (lb.vip, self._client), (self._cloud.floating_ip(lb.vip_port_id).address, None)
        prepare()
        eventually(self._results, [["online"]] * MEMBERS)
        for address, source in routes:
            eventually(partial(self._all_are_served, address, source), True)
        with roll.load(*routes) as tally:
            roll.replace(lb, "web", self.old, self.new, way=way, late=LATE)
        lb.delete()
        self.old, self.new = self.new, self.old
        print(f"{way}: {tally}", flush=True)
        return tally

    def _results(self) -> list[list[str]]:
        return [row["status"] for vm in self.old for row in ovsdb.probes(vm.port_id)]

    def _all_are_served(self, address: str, source: Vm | None) -> bool:
        return who_answers(address, 80, source=source) == {vm.name for vm in self.old}

    def close(self) -> None:
        for vm in *self.old, *self.new, self._client:
            vm.unplug()
