"""One seeded run: calls from several clients, faults in between, and then the verdict."""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tools.chaos import verdict
from tools.chaos.tenant import Tenant
from tools.client import Cloud, LoadBalancer, Network, faults

VICTIMS = [faults.API, faults.AGENT, faults.NB, faults.SB, "neutron-api"]

_CLIENTS = 4
_STALL = 300  # seconds without an accepted call


@dataclass
class Outcome:
    figures: dict[str, float] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


class Storm:
    def __init__(self, seed: int, say: Callable[[str], None] = print) -> None:
        self._say = say
        self._random = random.Random(seed)
        self._cloud = cloud = Cloud()
        self._networks: list[Network] = [
            cloud.network(f"storm{n}", f"10.7.{n}.0/24") for n in (0, 1)
        ]
        cloud.router("storm", *(network.v4 for network in self._networks))
        hosts = [
            {"address": f"10.7.{n}.{host}", "subnet_id": network.v4.id}
            for n, network in enumerate(self._networks)
            for host in (11, 12, 13)
        ]
        for host, network in zip(
            hosts, [self._networks[0]] * 3 + [self._networks[1]] * 2, strict=False
        ):
            cloud.port("host", network, host["address"])  # the last host has no port
        subnet_id = self._networks[0].v4.id
        self._tenants = [Tenant(cloud, subnet_id, hosts, f"{seed}-{n}") for n in range(_CLIENTS)]
        self._calm = threading.Event()
        self._last_restart = time.monotonic()

    def run(self, calls: int, count: int, patience: float) -> Outcome:
        with ThreadPoolExecutor(_CLIENTS) as pool:
            clients = [pool.submit(self._keep_calling, tenant) for tenant in self._tenants]
            try:
                self._cause_faults(calls, count)
            finally:
                self._calm.set()
        last_restart = self._last_restart
        for client in clients:
            client.result()

        outcome = Outcome()
        for name in ("accepted", "refused", "unanswered"):
            outcome.figures[f"calls {name}"] = sum(getattr(each, name) for each in self._tenants)
        outcome.figures["faults"] = count
        balancers = self._balancers()
        while (
            waiting := verdict.pending(balancers)
        ) and time.monotonic() < last_restart + patience:
            time.sleep(2)
        outcome.figures["seconds from the last restart until nothing was pending"] = round(
            time.monotonic() - last_restart
        )
        outcome.problems += waiting
        if not waiting:
            self._judge(balancers, outcome)
        return outcome

    def _keep_calling(self, tenant: Tenant) -> None:
        while not self._calm.is_set():
            self._calm.wait(0.05 if tenant.step() else 0.5)

    def _cause_faults(self, calls: int, count: int) -> None:
        """Each comes when its share of the calls has been accepted: the last, at the end."""
        victims: list[str] = []
        for n in range(1, count + 1):
            victims = victims or self._random.sample(VICTIMS, len(VICTIMS))
            give_up = time.monotonic() + _STALL
            while (accepted := sum(each.accepted for each in self._tenants)) < calls * n / count:
                if time.monotonic() > give_up:
                    raise AssertionError(f"the clients are stuck after {accepted} calls")
                time.sleep(0.02)
            time.sleep(self._random.uniform(0, 0.2))
            victim, pause = victims.pop(), self._random.uniform(0, 5)
            self._say(
                f"fault {n} of {count}, after {accepted} calls: {victim} is down for {pause:.1f} s"
            )
            faults.kill(victim)
            time.sleep(pause)
            if n == count:
                self._calm.set()
            faults.start(victim)
            self._last_restart = time.monotonic()

    def _balancers(self) -> list[LoadBalancer]:
        """Those whose creation was never answered are included."""
        listed = self._cloud.octavia.find("loadbalancers", vip_network_id=self._networks[0].id)
        return [LoadBalancer(self._cloud.octavia, body) for body in listed]

    def _judge(self, balancers: list[LoadBalancer], outcome: Outcome) -> None:
        for tenant in self._tenants:
            for lb, promises in tenant.promises.items():
                outcome.problems += verdict.broken_promises(lb, promises)

        findings = {each["id"]: each for each in verdict.dry_run()["loadbalancers"]}
        ports = [
            p for x in self._networks for p in self._cloud.neutron.find("ports", network_id=x.id)
        ]
        serverless = {port["fixed_ips"][0]["ip_address"] for port in ports}
        failed = compared = 0
        for lb in balancers:
            if not (statuses := lb.statuses()):
                continue
            if any(each.provisioning == "ERROR" for each in statuses.values()):
                failed += 1
            elif findings[lb.id]["result"] == "right":
                compared += 1
                outcome.problems += verdict.wrong_backends(lb, serverless)
            else:
                outcome.problems.append(f"the dry run found {findings[lb.id]}")
        outcome.figures["load balancers found right"] = compared
        outcome.figures["load balancers with something in ERROR"] = failed

        for lb in balancers:
            if lb.statuses():
                lb.delete(wait=False)
        for lb in balancers:
            lb.wait_deleted()
        orphans = verdict.dry_run()["orphans"]
        outcome.figures["orphans listed"] = len(orphans)
        outcome.problems += verdict.remains(self._cloud, self._networks, orphans)
