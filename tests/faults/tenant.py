"""A client that makes random calls on its own load balancers, and notes what each one promised."""

import http.client
import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tests.faults.site import MEMBER_PORTS, Site
from tools.lib.client import ApiError, Json, LoadBalancer, Status, specs

NO_ANSWER = (OSError, http.client.HTTPException, ValueError)

_USUAL, _MOST = 2, 8  # load balancers; more are made only while the others are pending

# By label: the admin state that the object must have, or None if it must be gone.
Promises = dict[str, bool | None]


@dataclass(frozen=True)
class Call:
    send: Callable[[], object]
    promises: Promises


class Tenant:
    def __init__(self, site: Site, seed: str) -> None:
        self.accepted = self.refused = self.failed = self.unanswered = 0
        self.promises: dict[LoadBalancer, Promises] = {}
        self._octavia = site.cloud.octavia
        self._subnet_id = site.networks[0].v4.id
        self._hosts = site.hosts
        self._random = random.Random(seed)
        self._numbers = itertools.count(1000)
        self._alive: list[LoadBalancer] = []

    def step(self) -> bool:
        """Returns whether a call was accepted."""
        try:
            lb, statuses = self._idle()
        except (ApiError, *NO_ANSWER):
            return False
        if lb is None and len(self._alive) >= _MOST:
            return False
        for label, status in statuses.items():
            # ERROR has answered the call, but a call on a listener's pool will overwrite it.
            if lb and status.provisioning == "ERROR":
                self.promises[lb].pop(label, None)
        call = self._random.choice(self._calls(lb, statuses)) if lb else Call(self._create, {})
        try:
            call.send()
        except (ApiError, *NO_ANSWER) as error:
            if not isinstance(error, ApiError):
                self.unanswered += 1
            elif error.status == 500:
                self.failed += 1
            else:
                self.refused += 1
                return False
            if lb:  # a commit that failed may have been carried out
                self.promises[lb] = _untouched(self.promises[lb], call.promises)
            return False
        self.accepted += 1
        if lb:
            self.promises[lb] = _untouched(self.promises[lb], call.promises) | call.promises
        return True

    def settle(self) -> None:
        """Wait as Terraform and Kubernetes do before their next call."""
        for lb in self._alive:
            lb.settle(120)

    def _idle(self) -> tuple[LoadBalancer | None, dict[str, Status]]:
        if len(self._alive) >= _USUAL:
            for lb in self._random.sample(self._alive, len(self._alive)):
                if not (statuses := lb.statuses()):
                    self._alive.remove(lb)
                elif not any(each.provisioning.startswith("PENDING") for each in statuses.values()):
                    return lb, statuses
        return None, {}

    def _create(self) -> None:
        services = [
            specs.service(
                self._name("pool"),
                *self._members(2),
                port=next(self._numbers),
                monitored=self._coin(),
            )
            for _ in range(self._random.randrange(3))
        ]
        body = self._octavia.create(
            "loadbalancers", provider="ovn", vip_subnet_id=self._subnet_id, listeners=services
        )
        lb = LoadBalancer(self._octavia, body)
        self._alive.append(lb)
        self.promises[lb] = {"lb": True} | {each["default_pool"]["name"]: True for each in services}

    def _calls(self, lb: LoadBalancer, statuses: dict[str, Status]) -> list[Call]:
        api, choose = self._octavia, self._random.choice
        cascade = Call(partial(lb.delete, wait=False), {"lb": None})
        if statuses["lb"].provisioning == "ERROR" or len(self._alive) > _USUAL + 1:
            return [cascade]
        children = [label for label in statuses if label != "lb"]
        pools = [
            label
            for label in children
            if label.startswith("pool") and label.removeprefix("pool").isdigit()
        ]
        protocol, name = choose(["TCP", "TCP", "UDP"]), self._name("pool")
        pool = specs.pool(name, protocol, loadbalancer_id=lb.id)
        calls = [Call(partial(api.create, "pools", **pool), {name: True})] * (1 if pools else 6)
        calls += [cascade] * (self._random.random() < 0.4)
        for label in self._random.sample(list(statuses), min(3, len(statuses))):
            enabled = self._random.random() < 0.6
            calls.append(
                Call(
                    partial(api.update, statuses[label].path, admin_state_up=enabled),
                    {label: enabled},
                )
            )
        for label in self._random.sample(children, min(2, len(children))):
            calls.append(Call(partial(api.delete, statuses[label].path), {label: None}))
        if pools:
            calls += self._pool_calls(lb, choose(pools), statuses)
        return calls

    def _pool_calls(self, lb: LoadBalancer, pool: str, statuses: dict[str, Status]) -> list[Call]:
        api, path = self._octavia, statuses[pool].path
        pool_id = path.rpartition("/")[2]
        one, *batch = self._members(self._random.randrange(1, 5))
        old = [label for label in statuses if label.startswith(f"{pool}/member")]
        listener = specs.listener(
            self._name("listener"), next(self._numbers), loadbalancer_id=lb.id
        )

        def protocol() -> str:
            return str(api.get(path)["protocol"])

        calls = [
            Call(partial(api.create, f"{path}/members", **one), {f"{pool}/{one['name']}": True})
        ] * 3
        calls += [
            Call(
                partial(api.put, f"{path}/members", {"members": batch}),
                dict.fromkeys(old) | {f"{pool}/{each['name']}": True for each in batch},
            ),
            Call(
                lambda: api.create(
                    "listeners", **listener | {"protocol": protocol()}, default_pool_id=pool_id
                ),
                {listener["name"]: True},
            ),
        ]
        if f"{pool}/monitor" not in statuses:
            calls.append(
                Call(
                    lambda: api.create(
                        "healthmonitors", pool_id=pool_id, **specs.monitor(protocol())
                    ),
                    {f"{pool}/monitor": True},
                )
            )
        return calls

    def _members(self, count: int) -> list[Json]:
        return [
            self._random.choice(self._hosts) | {"name": self._name("member"), "protocol_port": port}
            for port in self._random.sample(MEMBER_PORTS, count)
        ]

    def _name(self, kind: str) -> str:
        return f"{kind}{next(self._numbers)}"

    def _coin(self) -> bool:
        return self._random.random() < 0.5


def _untouched(earlier: Promises, by: Promises) -> Promises:
    """The promises that a call does not overrule. A deletion also overrules the children's."""
    parents = tuple("" if label == "lb" else f"{label}/" for label in by if by[label] is None)
    return {k: v for k, v in earlier.items() if k not in by and not k.startswith(parents)}
