"""A load balancer with ``allowed_cidrs`` that keep changing, and two clients never on them."""

import contextlib
import random
import threading
from collections import Counter
from collections.abc import Iterator

from tests.faults.site import GUARDED_PORT, Site
from tests.faults.tenant import NO_ANSWER
from tools.lib.client import ApiError, Cloud, eventually, specs, who_answers
from tools.lib.client.arrivals import Door, Tap, knock
from tools.lib.sandbox.settings import PUBLIC_GATEWAYS

_PORTS = 80, 81  # of the listeners; the second comes and goes


class Guarded:
    """Its VIP is on the site's second network, which the other load balancers leave alone."""

    def __init__(self, site: Site, seed: int) -> None:
        self.knocks, self.calls = 0, Counter[str]()
        self._site, self._random = site, random.Random(seed)
        self._friend, *self._servers = site.servers
        self._members = [specs.member(each, port=GUARDED_PORT) for each in self._servers]
        web = specs.service("web", *self._members) | {"allowed_cidrs": self._list()}
        flavor = Cloud("admin").flavor("filtering", accept_allowed_cidrs=True)
        self._lb = site.cloud.load_balancer(site.networks[1].v4, web, flavor_id=flavor)
        self._floating_ip = site.cloud.floating_ip(self._lb.vip_port_id).address
        self._stack = contextlib.ExitStack()
        self._taps = [self._stack.enter_context(Tap(each)) for each in self._servers]

    def keep_knocking(self, calm: threading.Event) -> None:
        addresses = self._lb.vip, self._floating_ip
        doors = [Door("tcp", address, port) for address in addresses for port in _PORTS]
        while not calm.wait(0.1):
            for source in self._site.client, None:
                self.knocks += len(knock(doors, source))

    def keep_calling(self, calm: threading.Event) -> None:
        while not calm.wait(3):
            try:
                self._call()
                self.calls["accepted"] += 1
            except ApiError as error:
                self.calls[f"answered {error.status}"] += 1
            except NO_ANSWER:
                self.calls["unanswered"] += 1

    def _call(self) -> None:
        lb, api, chance = self._lb, self._lb.octavia, self._random
        match chance.randrange(3), lb.statuses().get("second"):
            case 0, _:
                api.update(lb.path("web-listener"), allowed_cidrs=self._list())
            case 1, _:
                members = chance.sample(self._members, chance.randint(1, len(self._members)))
                api.put(f"{lb.path('web')}/members", {"members": members})
            case _, None:
                links = {"loadbalancer_id": lb.id, "default_pool_id": lb.id_of("web")}
                listener = specs.listener("second", _PORTS[1], allowed_cidrs=self._list(), **links)
                api.create("listeners", **listener)
            case _, second:
                api.delete(second.path)

    def _list(self) -> list[str]:
        return [f"{self._friend.address()}/32", f"192.0.{self._random.randrange(256)}.0/24"]

    def problems(self, patience: float) -> Iterator[str]:
        """Also waits until the one listed client is served, so that the taps prove something."""
        self._lb.settle(patience)
        eventually(lambda: bool(who_answers(self._lb.vip, _PORTS[0], source=self._friend)), True)
        with self._stack:
            packets = {packet for tap in self._taps for packet in tap.packets()}
        sources = {each.source for each in packets if each.port == GUARDED_PORT}
        if self._friend.address() not in sources:
            yield "the taps did not see the listed client"
        for source in sources & {self._site.client.address(), *PUBLIC_GATEWAYS.values()}:
            yield f"a packet from {source} passed allowed_cidrs"
