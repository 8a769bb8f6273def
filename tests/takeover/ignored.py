"""Settings that the reference ignores: taken over, applied, shared with it, and handed back."""

import json
import time
from collections.abc import Callable
from functools import partial

from tests.takeover.fleet import Site, Tenant
from tests.takeover.watch import Verdict
from tools.lib.client import ApiError, LoadBalancer, ask, eventually, ovsdb, specs
from tools.lib.sandbox import services
from tools.lib.sandbox.octavia_hosts import FIRST, OURS, REFERENCE, SECOND, venv
from tools.lib.sandbox.rest import Api, Json
from tools.lib.sandbox.shell import run_main, say, sh

_START_UP = 10  # seconds for the repairs that an agent makes when it starts, and for an audit
_RECOVERY = 120  # seconds for our agent to finish a call that looked on the wrong row
_PATIENT = {"delay": 5, "timeout": 5}  # a busy machine must not be taken for a dead member
_EXTRA_PORT = 8443
_SYNC, _STATUS = "octavia-ovn-db-sync-util", "octavia-ovn-status"


def _run(program: str, *words: str) -> Json:
    command = venv(OURS) / "bin" / program
    done = sh(command, *words, "--format=json", check=False, capture_output=True, text=True)
    return dict(json.loads(done.stdout))


class Story:
    def __init__(self) -> None:
        say("the reference builds its load balancers")
        self.verdict = Verdict()
        FIRST.run(REFERENCE)
        site = self.site = Site()
        names = "weighted", "backup", "zero", "split", "dns", "plain"
        self.tenants = [site.plain(name) for name in names]
        self.weighted, self.backup, self.zero, self.split, self.dns, self.plain = self.tenants
        self.weighted.lb.update("web/web1", weight=9)
        self.backup.lb.update("web/web2", backup=True)
        for label in "web/web1", "web/web2":
            self.zero.lb.update(label, weight=0)
        self._add_pool(self.split, "TCP", lb_algorithm="SOURCE_IP")
        self._add_pool(self.dns, "UDP")
        self.dns.lb.add_monitor("second", specs.monitor("TCP", **_PATIENT))
        for tenant in self.weighted, self.split:
            tenant.floating_ip = site.cloud.floating_ip(tenant.lb.vip_port_id).address
        eventually(self._probes, {("udp", "online")})

    def _add_pool(self, tenant: Tenant, protocol: str, **fields: object) -> None:
        tenant.lb.add_listener(specs.listener("second-listener", 53, protocol))
        tenant.lb.add_pool(specs.pool("second", protocol, **fields), "second-listener")
        tenant.lb.add_member("second", specs.member(self.site.web2))
        tenant.others.append((protocol, 53))

    def _probes(self) -> set[tuple[str, str]]:
        rows = ovsdb.probes(self.site.web2.port_id)
        return {("".join(row["protocol"]), "".join(row["status"])) for row in rows}

    def _share(self, tenant: Tenant) -> float:
        """Of the connections to port 80, the part that web1 gets."""
        return ask(tenant.lb.vip, 80, source=self.site.client, count=300).get("web1", 0) / 300

    def _expect(self, text: str, found: object, wanted: object) -> None:
        self.verdict.note(text, [] if found == wanted else [f"{found}, not {wanted}"])

    def _listed(self) -> dict[str, list[str]]:
        names = {tenant.lb.id: tenant.name for tenant in self.tenants}
        kinds = "no_traffic_because", "without_effect", "awaiting_sync"
        found = _run(_STATUS, "list")["loadbalancers"]
        return {names[each["id"]]: [kind for kind in kinds if each[kind]] for each in found}

    def take_over(self) -> None:
        with self.verdict.untouched(self.tenants):
            say("this provider takes over, with an audit that repairs")
            FIRST.run(OURS, audit="repair", audit_interval=3)
            time.sleep(_START_UP)
        waiting = {name: ["awaiting_sync"] for name in ("weighted", "backup", "split", "dns")}
        self._expect("list names them", self._listed(), waiting | {"zero": ["without_effect"]})

        self._expect("a sync repairs four", _run(_SYNC)["counts"]["repaired"], 4)
        eventually(self._probes, {("tcp", "online")})
        shares = [self._share(each) for each in (self.weighted, self.backup, self.zero)]
        self._expect(
            "9:1, a backup, and no weight at all",
            [round(x * 3) for x in shares[:2]] + [0 < shares[2] < 1],
            [3, 3, True],
        )
        self._expect("the first pool has its own hash again", 0 < self._share(self.split) < 1, True)
        self._expect("list names what is held back", self._listed(), {"zero": ["without_effect"]})
        self.backup.serving = {"web1"}

    def side_by_side(self) -> None:
        say("one host runs each provider")
        old, new = self.site.cloud.octavia, SECOND.octavia(self.site.cloud.octavia.session)
        SECOND.run(OURS)
        FIRST.run(REFERENCE)
        services.stop(SECOND.agent)  # so that the reference's agent has the lock first
        time.sleep(_START_UP)
        services.start(SECOND.agent)
        self._calls_through_either(old, new)
        services.stop(SECOND.api, SECOND.agent)

    def _calls_through_either(self, old: Api, new: Api) -> None:
        third, fourth = (specs.member(vm, weight=2) for vm in (self.site.web3, self.site.web4))
        extra = specs.listener("x", _EXTRA_PORT)
        problems = []
        for tenant, pool in (self.weighted, "web"), (self.split, "web"), (self.split, "second"):
            calls: dict[str, Callable[[LoadBalancer], None]] = {
                "add a member": lambda lb, p=pool: lb.add_member(p, third),
                "add another": lambda lb, p=pool: lb.add_member(p, fourth),
                "disable it": lambda lb, p=pool: lb.update(f"{p}/web4", admin_state_up=False),
                "delete it": lambda lb, p=pool: lb.remove(f"{p}/web4"),
                "delete the first": lambda lb, p=pool: lb.remove(f"{p}/web3"),
                "add a listener": lambda lb, p=pool: lb.add_listener(extra, p),
                "delete the listener": lambda lb: lb.remove("x"),
                "update the pool": partial(_update_pool, pool),
            }
            for first in 0, 1:
                for number, (name, call) in enumerate(calls.items(), first):
                    api, where = ((old, "the reference"), (new, "ours"))[number % 2]
                    try:
                        call(tenant.through(api))
                        eventually(lambda x=tenant: _backends(x), _wanted(tenant), _RECOVERY)
                    except (AssertionError, ApiError) as error:
                        problems.append(f"{tenant.name}/{pool}: {name} by {where}: {error}")
                        break  # the later calls build on this one
        self.verdict.note("48 calls through either provider", problems)

    def go_back(self) -> None:
        site = self.site
        FIRST.run(OURS, features="full")
        beyond = site.plain("beyond")
        beyond.lb.update("web", lb_algorithm="ROUND_ROBIN")
        beyond.lb.update("web/web1", monitor_port=80)
        beyond.lb.add_monitor("web", specs.monitor(**_PATIENT))
        self._expect("a sync fails on none", _run(_SYNC)["counts"]["failed"], 0)
        for tenant in self.dns, beyond:
            site.check(tenant)
        probing = (f"ovn-lb-parked-{tenant.lb.id}" for tenant in (self.dns, beyond))
        assert all(ovsdb.nb.rows("Load_Balancer", name=name) for name in probing)
        assert len(ovsdb.rows(self.split.lb.id)) == 2

        with self.verdict.traffic([*self.tenants, beyond]):
            named = _run(_SYNC, "--for-reference", "--dry-run")["cannot_go_back"]
            others = {each.lb.id for each in (*self.tenants, beyond) if each is not self.plain}
            self._expect("a dry run names what cannot go back", set(named), others)
            self._expect(
                "--for-reference fails on none", _run(_SYNC, "--for-reference")["errors"], []
            )
            with self.verdict.untouched([*self.tenants, beyond]):
                time.sleep(_START_UP)
            rows = ovsdb.nb.rows("Load_Balancer")
            ours = {
                x for row in rows for x in [row["name"], *row["external_ids"]] if "ovn-lb-" in x
            }
            self._expect(
                "only the mark is left", (len(rows), ours), (8, {"ovn-lb-provider:for_reference"})
            )
            say("the reference takes over")
            FIRST.run(REFERENCE)
            time.sleep(_START_UP)
            self.backup.serving.add("web2")
            for tenant in self.tenants:
                if tenant is not self.split:  # whose client now stays with one member
                    site.grow(tenant, site.web3, site.cloud.octavia)
        for tenant in self.tenants:
            site.delete(tenant, site.cloud.octavia)
        self.verdict.note("it changed and deleted them", [])


def _update_pool(pool: str, lb: LoadBalancer) -> None:
    """On a split load balancer the reference leaves a listener pending, for our agent to finish."""
    lb.octavia.update(lb.path(pool), admin_state_up=True)
    lb.wait_active(_RECOVERY)


def _backends(tenant: Tenant) -> dict[str, set[str]]:
    """What each port of the VIP leads to. A port that is on two rows appears twice."""
    found: dict[str, set[str]] = {}
    for row in ovsdb.rows(tenant.lb.id):
        for key, text in row["vips"].items():
            if key.startswith(f"{tenant.lb.vip}:"):
                found[key + " again" * (key in found)] = set(text.split(","))
    return found


def _wanted(tenant: Tenant) -> dict[str, set[str]]:
    """The same, by Octavia's records."""
    octavia, lb = tenant.lb.octavia, tenant.lb
    return {
        f"{lb.vip}:{listener['protocol_port']}": {
            f"{member['address']}:{member['protocol_port']}"
            for member in octavia.find(f"pools/{listener['default_pool_id']}/members")
            if member["admin_state_up"]
        }
        for listener in octavia.find("listeners", load_balancer_id=lb.id)
    }


def main() -> int:
    story = Story()
    with story.verdict.traffic(story.tenants):
        story.take_over()
        story.side_by_side()
    story.go_back()
    return int(story.verdict.failures > 0)


if __name__ == "__main__":
    run_main("takeover", main)
