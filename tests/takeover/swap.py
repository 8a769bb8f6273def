"""The reference builds, ours takes over, the reference takes back, and then both run at once."""

import time
from collections.abc import Callable

from tests.takeover import damage
from tests.takeover.fleet import Site, Tenant, each
from tests.takeover.watch import Verdict
from tools.lib.client import ApiError, eventually, ovsdb
from tools.lib.sandbox import services
from tools.lib.sandbox.octavia_hosts import FIRST, OURS, REFERENCE, SECOND
from tools.lib.sandbox.shell import run_main, say

_RECOVERY = 150  # seconds; with default options the agent waits 80 before it takes over
_START_UP = 10  # for the repairs that an agent makes when it starts


class Story:
    def __init__(self) -> None:
        say("the reference builds its load balancers")
        self.verdict = Verdict()
        FIRST.run(REFERENCE)
        self.site = Site()
        self.api = self.site.cloud.octavia
        self.theirs = self.site.healthy(REFERENCE)
        self.ours: list[Tenant] = []
        self.canary = self.site.plain("canary").lb
        self.canary_ip = self.site.cloud.floating_ip()

    def take_over(self) -> None:
        site, verdict = self.site, self.verdict
        damaged = damage.build(site)
        public = site.on_provider_network()
        with verdict.traffic([*self.theirs, *damaged, public]):
            with verdict.untouched([*self.theirs, public]):
                doomed, unborn = damage.interrupt(site)
                say("this provider takes over")
                FIRST.run(OURS)
                stuck = [x for x in (*damaged, doomed, unborn) if damage.pending(x)]
                names = [tenant.name for tenant in stuck]
                missing = [f"{name} is not" for name in damage.STUCK if name not in names]
                verdict.note(f"left pending: {', '.join(names)}", missing)
                self.await_agent()
                self.ours = site.healthy(OURS)
                self.all("recovered", stuck, lambda x: x.lb.settle(_RECOVERY))
                self.all("finished deleting", [doomed], lambda x: x.lb.wait_deleted())
                self.all("all ACTIVE", [*damaged, unborn], lambda x: x.lb.wait_active())
                self.all("serving", [*damaged, unborn], site.check)
                self.all("VIP ports have an owner after the maintenance", damaged, self.await_owner)
                self.all("the provider network's VIP serves another router", [public], site.check)
            self.all(
                "ours added a member",
                self.theirs + damaged,
                lambda x: site.grow(x, site.web3, self.api),
            )
        self.all(
            "ours deleted on the provider network", [public], lambda x: site.delete(x, x.lb.octavia)
        )
        self.all(
            "ours deleted",
            [*damaged, unborn, self.theirs.pop()],
            lambda x: site.delete(x, self.api),
        )

    def go_back(self) -> None:
        site, everything = self.site, self.theirs + self.ours
        with self.verdict.traffic(everything):
            with self.verdict.untouched(everything):
                say("the reference takes back")
                FIRST.run(REFERENCE)
                self.await_agent()
            self.all(
                "the reference added a member",
                everything,
                lambda x: site.grow(x, site.web4, self.api),
            )
        self.all("the reference deleted", [self.ours.pop()], lambda x: site.delete(x, self.api))

    def side_by_side(self) -> None:
        site, everything = self.site, self.theirs + self.ours
        old, new = self.api, SECOND.octavia(self.api.session)
        with self.verdict.traffic(everything):
            with self.verdict.untouched(everything):
                say("this provider starts beside the reference")
                SECOND.run(OURS)
                self.await_agent()
            # The reference moves a shared pool's checks to the newest listener, and leaves them.
            unmonitored = [x for x in everything if not ovsdb.health_checks(x.lb.id)]
            self.all("ours added a member", self.ours, lambda x: site.grow(x, site.web3, new))
            self.all("old added, new removed", unmonitored, lambda x: site.extend(x, old, new))
            self.all("new added, old removed", unmonitored, lambda x: site.extend(x, new, old))
            with self.verdict.untouched(everything):
                say("the reference's agent stops, and ours takes the lock")
                services.stop(FIRST.agent)
                self.await_agent()
                services.start(FIRST.agent)
        self.all("the reference deleted", self.ours, lambda x: site.delete(x, old))
        self.all("ours deleted", self.theirs, lambda x: site.delete(x, new))
        networks = (site.front, site.back)
        names = [name for network in networks for name in site.cloud.ports(network).values()]
        self.verdict.note("no probe port is left", [x for x in names if x.startswith("ovn-lb-hm")])

    def await_agent(self) -> None:
        """Rows that stay as they are prove nothing until some agent is at work."""
        time.sleep(_START_UP)
        for port in self.canary.vip_port_id, None:
            self.canary_ip.move_to(port)
            eventually(lambda: len(ovsdb.backends(self.canary.id)), 2 if port else 1)

    def await_owner(self, tenant: Tenant) -> None:
        port = f"ports/{tenant.lb.vip_port_id}"
        eventually(lambda: self.site.cloud.neutron.get(port)["device_owner"], "ovn-lb:vip")

    def all(self, text: str, tenants: list[Tenant], action: Callable[[Tenant], object]) -> None:
        def attempt(tenant: Tenant) -> str:
            try:
                action(tenant)
            except (AssertionError, ApiError) as error:
                return f"{tenant.name}: {error}"
            return ""

        problems = list(filter(None, each(attempt, tenants)))
        self.verdict.note(f"{text}: {len(tenants) - len(problems)} of {len(tenants)}", problems)


def main() -> int:
    story = Story()
    story.take_over()
    story.go_back()
    story.side_by_side()
    return int(story.verdict.failures > 0)


if __name__ == "__main__":
    run_main("takeover", main)
