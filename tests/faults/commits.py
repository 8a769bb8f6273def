"""Calls through both hosts while Galera commits slowly: no report of ours may abort one."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from tests.faults import verdict
from tests.faults.site import Site
from tests.faults.storm import Outcome
from tests.faults.tenant import Tenant
from tools.lib.client import faults
from tools.lib.sandbox.boot import TENANTS

_COMMIT, _WAIT = 0.6, 2  # seconds


def run(seed: int, calls: int) -> Outcome:
    """One client in each project: two in one would abort each other's calls over its quota."""
    outcome, sites = Outcome(), [Site(user) for user in TENANTS]
    tenants = _call(sites, f"{seed}", calls)
    ours = outcome.figures["500s"] = sum(each.failed for each in tenants)
    outcome.figures["calls accepted"] = sum(each.accepted for each in tenants)
    for site, tenant in zip(sites, tenants, strict=True):
        outcome.problems += verdict.pending(site.balancers())
        outcome.problems += verdict.differences(site, site.balancers())
        for lb, promises in tenant.promises.items():
            outcome.problems += verdict.broken_promises(lb, promises)
    if ours:  # nobody can do better than none
        with contextlib.ExitStack() as stack:
            stack.enter_context(
                faults.configured(faults.AGENT, "driver_agent", enabled_provider_agents="")
            )
            stack.enter_context(faults.slow_reports(_WAIT))
            waiting = sum(each.failed for each in _call(sites, f"{seed}", calls))
        outcome.figures[f"500s without an agent, and with each report {_WAIT} s late"] = waiting
        outcome.problems += ["our reports abort calls"] * (ours > waiting)
    return outcome


def _call(sites: list[Site], seed: str, calls: int) -> list[Tenant]:
    def keep_calling(tenant: Tenant) -> None:
        while tenant.accepted + tenant.failed < calls / len(sites):
            tenant.step()
            tenant.settle()

    tenants = [Tenant(site, f"{seed}-{number}") for number, site in enumerate(sites)]
    with faults.slow_commits(_COMMIT), ThreadPoolExecutor(len(tenants)) as pool:
        list(pool.map(keep_calling, tenants))
    return tenants
