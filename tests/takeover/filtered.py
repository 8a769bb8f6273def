"""Makes calls through ovn-octavia-provider on a listener with allowed_cidrs, which must stay shut.

Denied clients send throughout, and the members' interfaces are watched. The calls are made first
beside this provider's agent, and then with only the other provider running.
"""

import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.takeover.watch import Verdict
from tools.lib.client import (
    Cloud,
    LoadBalancer,
    eventually,
    faults,
    ovsdb,
    specs,
    who_answers,
)
from tools.lib.client.arrivals import Door, Tap, knock
from tools.lib.sandbox import services
from tools.lib.sandbox.octavia_hosts import FIRST, OURS, REFERENCE, SECOND, venv
from tools.lib.sandbox.shell import run_main, say

_AFTER_EACH = 2  # seconds of knocking
# The other provider may leave a call pending, and Octavia would then refuse the next.
_UNLOCK = "".join(
    f"UPDATE octavia.{table} SET provisioning_status = 'ACTIVE';"
    for table in ("load_balancer", "listener", "pool", "member", "health_monitor")
)


class Story:
    def __init__(self, number: int, verdict: Verdict) -> None:
        """A load balancer that this provider makes, on the second host."""
        self.verdict = verdict
        self.cloud = cloud = Cloud()
        self.networks = [cloud.network(f"net{n}", f"10.{number}.{n}.0/24") for n in range(4)]
        front, back, self.late, self.apart = self.networks
        self.router = cloud.router("router", front.v4, back.v4, gateway=True)
        names = (f"{name}{number}" for name in ("friend", "web", "late", "apart"))
        self.vms = self.friend, self.web, _, self.other = cloud.vms(
            **dict(zip(names, self.networks, strict=True))
        )
        self.stranger = cloud.vm(f"stranger{number}", self.apart)
        web = specs.service("web", specs.member(self.web)) | {"allowed_cidrs": [front.v4.cidr]}
        old, cloud.octavia = cloud.octavia, SECOND.octavia(cloud.octavia.session)
        self.lb = cloud.load_balancer(front.v4, web)
        self.through_reference = LoadBalancer(old, old.get(self.lb.path("lb")))
        self.addresses = [self.lb.vip, cloud.floating_ip().address]
        self.floating_ip = cloud.neutron.find("floatingips", floating_ip_address=self.addresses[1])
        self.is_served()
        self.lb.statuses()  # so that its paths are known when this provider is down

    def is_served(self) -> None:
        eventually(lambda: self.web.name in who_answers(self.lb.vip, 80, source=self.friend), True)

    def steps(self) -> Iterator[tuple[str, Callable[[], object]]]:
        """Each step twice, so that it also follows all the others."""
        lb, api, neutron = self.lb, self.through_reference.octavia, self.cloud.neutron
        listener, pool, pool_id = lb.path("web-listener"), lb.path("web"), lb.id_of("web")
        floating_ip = f"floatingips/{self.floating_ip[0]['id']}"
        sync = [venv(REFERENCE) / "bin/octavia-ovn-db-sync-util"]
        once = {
            "a new router interface": partial(self.router.plug, self.late.v4),
            "a floating IP": partial(neutron.update, floating_ip, port_id=lb.vip_port_id),
            "a monitor": partial(api.create, "healthmonitors", pool_id=pool_id, **specs.monitor()),
        }
        for port in 8080, 80:
            member = specs.member(self.other, port=port)
            yield "enabling the listener", partial(api.update, listener, admin_state_up=True)
            yield "a default pool", partial(api.update, listener, default_pool_id=pool_id)
            yield "enabling its parent", partial(api.update, lb.path("lb"), admin_state_up=True)
            yield "enabling the pool", partial(api.update, pool, admin_state_up=True)
            yield "a member on a new network", partial(api.create, f"{pool}/members", **member)
            yield from once.items()
            once = {}
            yield "its sync", partial(subprocess.run, sync, capture_output=True, check=False)

    def run(self, title: str) -> None:
        done = threading.Event()
        with Tap(self.web) as one, Tap(self.other) as other, ThreadPoolExecutor(4) as pool:
            sent: set[int] = set()

            def keep_knocking(source: object) -> None:
                doors = [Door("tcp", address, 80) for address in self.addresses]
                while not done.wait(0.05):
                    sent.update(each.source_port for each in knock(doors, source).values())

            jobs = [pool.submit(keep_knocking, x) for x in (None, self.vms[2], self.stranger)]
            seen = set()
            try:
                for text, step in self.steps():
                    step()
                    time.sleep(_AFTER_EACH)
                    faults.sql(_UNLOCK)
                    probes = {x.partition(":")[2] for x in self._mappings()}
                    packets = one.packets() | other.packets()
                    leaks = {x for x in packets if x.source_port in sent and x.source not in probes}
                    self.verdict.note(
                        f"{title}: shut after {text}", list(map(str, leaks - seen))[:3]
                    )
                    seen |= leaks
            finally:
                done.set()
        for job in jobs:
            job.result()

    def _mappings(self) -> list[str]:
        return [x for row in ovsdb.rows(self.lb.id) for x in row["ip_port_mappings"].values()]


def main() -> int:
    verdict = Verdict()
    FIRST.run(REFERENCE)
    SECOND.run(OURS, accept_allowed_cidrs=True)
    mixed, alone = Story(61, verdict), Story(62, verdict)
    mixed.run("beside this provider")
    mixed.is_served()
    say("this provider stops")
    services.stop(SECOND.api, SECOND.agent)
    alone.run("without this provider")
    say("this provider is back")
    services.start(SECOND.agent, SECOND.api)
    alone.is_served()
    for story in mixed, alone:
        story.through_reference.delete()
    tables = "Load_Balancer", "Load_Balancer_Group", "Logical_Router_Policy"
    eventually(lambda: [row for table in tables for row in ovsdb.nb.rows(table)], [])
    verdict.note("the other deleted them, and nothing is left", [])
    return int(verdict.failures > 0)


if __name__ == "__main__":
    run_main("takeover", main)
