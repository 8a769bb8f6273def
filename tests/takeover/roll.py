"""Members that start and drain while the providers are swapped, and the reference's own roll."""

import time

from tests.e2e.rolls import Fleet
from tests.takeover.fleet import Site, Tenant
from tests.takeover.watch import Verdict
from tools.lib.client import Cloud, Flow, eventually, ovsdb, roll, specs
from tools.lib.sandbox import services
from tools.lib.sandbox.octavia_hosts import FIRST, OURS, REFERENCE, SECOND, venv
from tools.lib.sandbox.shell import run_main, say, sh

_DRAIN = 25  # seconds
_SLOW = {"delay": 5, "timeout": 5, "max_retries": 4}  # a member starts for 15 s


class Story:
    def __init__(self) -> None:
        self.verdict, self.site = Verdict(), Site()
        self.old = self.site.cloud.octavia
        self.new = SECOND.octavia(self.old.session)

    def _tenant(self, name: str) -> Tenant:
        """Only web1 serves, and its floating IP answers."""
        site = self.site
        web = specs.service("web", specs.member(site.web1), healthmonitor=specs.monitor(**_SLOW))
        tenant = Tenant(name, site.cloud.load_balancer(site.front.v4, web), serving={"web1"})
        tenant.floating_ip = site.cloud.floating_ip(tenant.lb.vip_port_id).address
        site.check(tenant)
        return tenant

    def _roll_on(self, tenant: Tenant) -> None:
        """Leave web1 draining, web2 serving and web3 starting."""
        lb = tenant.through(self.new)
        lb.add_member("web", specs.member(self.site.web2))
        eventually(lambda: lb.operating("web/web2"), {"web/web2": "ONLINE"})
        lb.remove("web/web1")
        lb.add_member("web", specs.member(self.site.web3))
        assert lb.operating("web/web3") == {"web/web3": "OFFLINE"}
        assert _auxiliary(tenant)

    def side_by_side(self) -> None:
        say("one host runs each provider")
        SECOND.run(OURS, drain_timeout=_DRAIN)
        tenant = self._tenant("shared")
        with Flow(str(tenant.floating_ip), 80) as flow:
            assert flow.ask() == "web1"
            self._roll_on(tenant)
            tenant.through(self.old).add_member("web", specs.member(self.site.web4))
            time.sleep(2)
            assert flow.ask() == "web1"
        self.verdict.note("a call through the reference cuts no draining connection", [])
        tenant.serving = {"web2", "web3", "web4"}
        self.site.check(tenant)
        eventually(lambda: _auxiliary(tenant), [])
        self.verdict.note("the starting member serves, and the drain has ended", [])

        tenant.through(self.new).remove("web/web2")
        self.site.delete(tenant, self.old)
        eventually(lambda: _auxiliary(tenant), [], _DRAIN / 2)
        self.verdict.note("a deletion through the reference leaves no drain behind", [])

    def go_back(self) -> None:
        tenant = self._tenant("returning")
        self._roll_on(tenant)
        sh(venv(OURS) / "bin/octavia-ovn-db-sync-util", "--for-reference")
        services.stop(SECOND.api, SECOND.agent)
        tenant.serving = {"web2", "web3"}
        self.site.check(tenant)
        eventually(lambda: tenant.lb.operating("web/web3"), {"web/web3": "ONLINE"})
        self.site.delete(tenant, self.old)
        eventually(lambda: ovsdb.nb.rows("Load_Balancer"), [])
        self.verdict.note("after --for-reference, nobody is lost or left behind", [])


def _auxiliary(tenant: Tenant) -> list[object]:
    return list(ovsdb.nb.rows("Load_Balancer", name=f"ovn-lb-parked-{tenant.lb.id}"))


def main() -> int:
    FIRST.run(REFERENCE)
    story = Story()
    story.side_by_side()
    story.go_back()
    say("the full roll through the reference, whose losses are only measured")
    fleet = Fleet(Cloud())

    def forget_neighbours() -> None:
        """A server that asked for the probes' source too early has the wrong MAC address."""
        time.sleep(3)
        for vm in *fleet.old, *fleet.new:
            sh("ip", "-n", vm.name, "neigh", "flush", "all")

    for way in roll.WAYS:
        fleet.roll(way, forget_neighbours)
    return int(story.verdict.failures > 0)


if __name__ == "__main__":
    run_main("takeover", main)
