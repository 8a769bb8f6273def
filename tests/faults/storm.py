"""One seeded run: calls from several clients, faults in between, and then the verdict."""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tests.faults import verdict
from tests.faults.guarded import Guarded
from tests.faults.site import Site
from tests.faults.tenant import Tenant
from tools.lib.client import LoadBalancer, faults, ovsdb
from tools.lib.client.waiting import until
from tools.lib.sandbox import chassis, galera, ovn, services
from tools.lib.sandbox.settings import PRODUCTION

_PARTS = ["a Galera node", "a Raft leader", "an Octavia host", "a compute host", "the gateway"]
VICTIMS = [faults.API, faults.AGENT, faults.NB, faults.SB, "neutron-api", *_PARTS * PRODUCTION]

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
        self._site = Site()
        self._tenants = [Tenant(self._site, f"{seed}-{n}") for n in range(_CLIENTS)]
        self._guarded = Guarded(self._site, seed)
        self._calm = threading.Event()
        self._last_restart = time.monotonic()
        self._worker_deaths: list[float] = []
        self._earlier_orphans = verdict.dry_run()["orphans"]

    def run(self, calls: int, count: int, patience: float) -> Outcome:
        with ThreadPoolExecutor(_CLIENTS + 2) as pool:
            clients = [pool.submit(self._keep_calling, tenant) for tenant in self._tenants]
            for job in self._guarded.keep_knocking, self._guarded.keep_calling:
                clients.append(pool.submit(job, self._calm))
            try:
                self._cause_faults(calls, count)
            finally:
                self._calm.set()
        last_restart = self._last_restart
        for client in clients:
            client.result()

        outcome = Outcome()
        for name in ("accepted", "refused", "failed", "unanswered"):
            outcome.figures[f"calls {name}"] = sum(getattr(each, name) for each in self._tenants)
        outcome.figures["faults"] = count
        balancers = self._site.balancers()
        while (
            waiting := verdict.pending(balancers)
        ) and time.monotonic() < last_restart + patience:
            time.sleep(2)
        outcome.figures["seconds from the last restart until nothing was pending"] = round(
            time.monotonic() - last_restart
        )
        outcome.problems += waiting
        if not waiting:
            self._judge(balancers, outcome, last_restart + patience)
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
            self._restart_crashed_controllers()
            time.sleep(self._random.uniform(0, 0.2))
            victim, pause = victims.pop(), self._random.uniform(0, 5)
            service = self._service(victim)
            what = victim if victim == service else f"{victim}, {service},"
            when = f"at {time.strftime('%T', time.gmtime())}, after {accepted} calls"
            self._say(f"fault {n} {when}: {what} is down for {pause:.1f} s")
            with faults.crashed(service):
                self._worker_deaths += [time.time()] * (victim in (faults.API, "an Octavia host"))
                time.sleep(pause)
                if n == count:
                    self._calm.set()
            self._last_restart = time.monotonic()

    def _restart_crashed_controllers(self) -> None:
        """As systemd would. That of OVN 23.03 can die when it reconnects to the Southbound."""
        for name in (chassis.service(host, "ovn-controller") for host in chassis.HOSTS):
            if not services.process_group(name):
                self._say(f"{name} has died by itself, and is started again")
                services.start(name)

    def _service(self, victim: str) -> str:
        choose = self._random.choice
        find: dict[str, Callable[[], str | None]] = {
            "a Galera node": lambda: choose(galera.NODES),
            "a Raft leader": lambda: ovn.leader(choose(["nb", "sb"])),
            "an Octavia host": lambda: choose(["octavia-1", "octavia-2"]),
            "a compute host": lambda: choose(chassis.HOSTS),
            "the gateway": lambda: ovsdb.gateway(self._site.router.id),
        }
        return until(find[victim], bool, victim) if victim in find else victim

    def _judge(self, balancers: list[LoadBalancer], outcome: Outcome, by: float) -> None:
        site = self._site
        self._restart_crashed_controllers()
        while (silent := verdict.silent_listeners(site, balancers))[1] and time.monotonic() < by:
            time.sleep(1)
        outcome.figures["listeners that were sent packets"] = silent[0]
        outcome.problems += silent[1]
        outcome.problems += self._guarded.problems(max(by - time.monotonic(), 30))
        for how, count in self._guarded.calls.items():
            outcome.figures[f"calls on the filtered load balancer, {how}"] = count
        outcome.figures["connections that denied clients tried"] = self._guarded.knocks
        for tenant in self._tenants:
            for lb, promises in tenant.promises.items():
                outcome.problems += verdict.broken_promises(lb, promises)
        outcome.problems += verdict.differences(site, balancers)
        outcome.figures["load balancers compared"] = sum(bool(lb.statuses()) for lb in balancers)

        for lb in balancers:
            if lb.statuses():
                lb.delete(wait=False)
        for lb in balancers:
            lb.wait_deleted()
        site.close()
        orphans = verdict.dry_run()["orphans"]
        outcome.figures["orphans listed"] = len(orphans)
        created = {lb.id for tenant in self._tenants for lb in tenant.promises}
        for orphan in (each for each in orphans if each not in self._earlier_orphans):
            self._say("\n    ".join([f"orphan: {orphan}", *verdict.trace(orphan)]))
            outcome.problems += verdict.unexplained(orphan, created, self._worker_deaths)
        outcome.problems += verdict.remains(site.cloud, site.networks, orphans)
