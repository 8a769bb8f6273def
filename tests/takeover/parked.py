"""Swaps the providers while members are parked, and checks that none of them is lost.

This provider parks a member that must get no new connections: it lists the member under a key of
``vips`` that no client uses. ovn-octavia-provider knows nothing of that.
"""

import time

from tests.takeover.fleet import Site, Tenant
from tests.takeover.watch import Verdict
from tools.lib.client import Vm, eventually, ovsdb, specs
from tools.lib.sandbox import vms
from tools.lib.sandbox.octavia_hosts import FIRST, OURS, REFERENCE, SECOND
from tools.lib.sandbox.rest import Api
from tools.lib.sandbox.shell import run_main, say

_START_UP = 10  # seconds for the repairs that an agent makes when it starts


class Story:
    def __init__(self) -> None:
        self.verdict = Verdict()
        FIRST.run(REFERENCE)
        self.site = Site()
        self.mortal = self.site.web4
        self.tenants = [self._persistent("inherited")]

    def _persistent(self, name: str) -> Tenant:
        """Its persistence is a UDP pool's, the only kind that the reference puts into effect."""
        site = self.site
        tenant = site.plain(name)
        members = map(specs.member, (site.web1, self.mortal))
        persistence = {"type": "SOURCE_IP", "persistence_timeout": 300}
        tenant.lb.add_listener(specs.listener("dns-listener", 53, "UDP"))
        tenant.lb.add_pool(
            specs.pool("dns", "UDP", session_persistence=persistence), "dns-listener"
        )
        for member in members:
            tenant.lb.add_member("dns", member)
        tenant.lb.add_monitor("dns", specs.monitor("UDP"))
        tenant.others.append(("UDP", 53))
        return tenant

    def take_over(self) -> None:
        site = self.site
        self._check()
        with self.verdict.traffic(self.tenants), self.verdict.untouched(self.tenants):
            say("this provider takes over")
            FIRST.run(OURS)
            time.sleep(_START_UP)
        self.tenants.append(self._persistent("ours"))
        port = site.cloud.port("late", site.front, security_groups=[site.cloud.open_group])
        self.late = Vm(
            "late", port["id"], site.front, tuple(x["ip_address"] for x in port["fixed_ips"])
        )
        self.waiting = site.plain("waiting", monitored=True)
        self.waiting.lb.add_member("web", specs.member(self.late))
        self.mortal.stop()
        self._await("the dead member is parked", "ERROR", parked=True)

    def hand_back(self) -> None:
        self._check()
        with self.verdict.traffic(self.tenants):
            say("the reference takes back")
            FIRST.run(REFERENCE)
            time.sleep(_START_UP)
        self.mortal.start()
        vms.plug(self.late.port_id)
        for tenant in self.tenants:  # the reference writes the backends only in a call
            eventually(lambda x=tenant: x.lb.operating("dns/web4"), {"dns/web4": "ONLINE"})
            tenant.lb.add_member("dns", specs.member(self.site.web2))
        self.waiting.lb.update("web/late", admin_state_up=True)
        self._await("it serves again", "ONLINE", parked=False)
        self.waiting.serving.add("late")
        self.site.check(self.waiting)
        self.verdict.note("so does the member whose server came late", [])

    def side_by_side(self) -> None:
        old = self.site.cloud.octavia
        say("this provider starts beside it, and takes the lock")
        SECOND.run(OURS)
        self.mortal.stop()
        self._await("the dead member is parked", "ERROR", parked=True)
        self._check()
        with self.verdict.traffic(self.tenants):
            for tenant in self.tenants:
                tenant.through(old).add_member("dns", specs.member(self.site.web3))
            self._await("and still after the other's call", "ERROR", parked=True)
        self.mortal.start()
        self._await("it serves again", "ONLINE", parked=False)
        self.mortal.stop()
        self._await("it is parked again", "ERROR", parked=True)
        self._delete(old)

    def _delete(self, octavia: Api) -> None:
        for tenant in *self.tenants, self.waiting:
            self.site.delete(tenant, octavia)
        eventually(lambda: ovsdb.nb.rows("Load_Balancer"), [])
        self.verdict.note("the other deleted them, and no row is left", [])

    def _check(self) -> None:
        for tenant in self.tenants:
            self.site.check(tenant)

    def _await(self, text: str, status: str, *, parked: bool) -> None:
        backend = ovsdb.endpoint(self.mortal.address(), 8080)

        def seen(tenant: Tenant) -> tuple[str, bool]:
            serving = ovsdb.backends(tenant.lb.id, "udp")[ovsdb.endpoint(tenant.lb.vip, 53)]
            return tenant.lb.operating("dns/web4")["dns/web4"], backend not in serving

        eventually(lambda: list(map(seen, self.tenants)), [(status, parked)] * len(self.tenants))
        self.verdict.note(text, [])


def main() -> int:
    story = Story()
    story.take_over()
    story.hand_back()
    story.side_by_side()
    return int(story.verdict.failures > 0)


if __name__ == "__main__":
    run_main("takeover", main)
