"""From ``[ovn] features = full`` back to the reference provider, under traffic."""

import json
import time

from tools.client import eventually, ovsdb, specs
from tools.cloud.rest import Json
from tools.cloud.settings import ETC
from tools.cloud.shell import run_main, say, sh
from tools.dropin.hosts import FIRST, OURS, REFERENCE, venv
from tools.dropin.takeover.fleet import Site, Tenant
from tools.dropin.takeover.watch import Verdict

_START_UP = 10  # seconds for the repairs that an agent makes when it starts
_PATIENT = {"delay": 5, "timeout": 5}  # a busy machine must not be taken for a dead member


def _restart(features: str) -> None:
    file = ETC / "octavia.conf"
    lines = file.read_text().splitlines(keepends=True)
    file.write_text(
        "".join(f"features = {features}\n" if x.startswith("features =") else x for x in lines)
    )
    FIRST.run(OURS)


def _sync(*flags: str) -> Json:
    command = venv(OURS) / "bin/octavia-ovn-db-sync-util"
    done = sh(command, "--format=json", *flags, check=False, capture_output=True, text=True)
    return dict(json.loads(done.stdout))


def _expressible(site: Site) -> list[Tenant]:
    ranked, split, dns, bare = map(site.plain, ("ranked", "split", "dns", "bare"))
    ranked.lb.update("web/web1", weight=3)
    ranked.lb.update("web/web2", backup=True)
    for tenant, protocol, fields in (split, "TCP", {"lb_algorithm": "SOURCE_IP"}), (dns, "UDP", {}):
        tenant.lb.add_listener(specs.listener("second-listener", 53, protocol))
        tenant.lb.add_pool(specs.pool("second", protocol, **fields), "second-listener")
        tenant.lb.add_member("second", specs.member(site.web2))
        tenant.others.append((protocol, 53))
    dns.lb.add_monitor("second", specs.monitor("TCP", **_PATIENT))
    bare.lb.set_members("web", specs.member(site.web1))
    bare.lb.add_member("web", specs.member(site.web2, subnet_id=None))
    return [ranked, split, dns, bare]


def main() -> int:
    verdict = Verdict()
    _restart("full")
    site = Site()
    tenants, beyond = _expressible(site), site.plain("beyond")
    beyond.lb.update("web", lb_algorithm="ROUND_ROBIN")
    beyond.lb.update("web/web1", monitor_port=80)
    beyond.lb.add_monitor("web", specs.monitor(**_PATIENT))
    for tenant in *tenants[1:], beyond:
        site.check(tenant)
    eventually(lambda: len(ovsdb.nb.rows("Load_Balancer")), 9)  # one split off, and two annexes

    with verdict.traffic([*tenants, beyond]):
        say("the features are turned off")
        _restart("compatible")
        named = _sync("--dry-run")["beyond_reference"]
        right = named == {beyond.lb.id: ["accept_monitor_port", "accept_round_robin"]}
        verdict.note(
            "a dry run names what the reference cannot express", [] if right else [str(named)]
        )
        counts = _sync()["counts"]
        verdict.note("a sync fails on none", [str(counts)] * counts["failed"])
        rows = ovsdb.nb.rows("Load_Balancer")
        ours = [x for row in rows for x in [row["name"], *row["external_ids"]] if "ovn-lb-" in x]
        verdict.note("no key or row of ours is left", ours)
        say("the reference takes over")
        FIRST.run(REFERENCE)
        time.sleep(_START_UP)
        for tenant in tenants:
            site.grow(tenant, site.web3, site.cloud.octavia)
    for tenant in tenants:
        site.delete(tenant, site.cloud.octavia)
    verdict.note("it changed and deleted the others", [])
    return int(verdict.failures > 0)


if __name__ == "__main__":
    run_main("takeover", main)
