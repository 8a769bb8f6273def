"""The checks that go through all the load balancers.

* orphan: a row or a port of a load balancer that Octavia no longer has.
* takeover: the agent finishes an operation that has been pending for too long.

Each check returns an ``Outcome``. If it raises instead, the runner shows the error as a failure.
"""

import contextlib

from oslo_config import cfg

from ovn_lb_provider import settings
from ovn_lb_provider.clients.octavia import Octavia, Revision
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.diagnose.checks.databases import loaded
from ovn_lb_provider.diagnose.checks.outcome import TOTAL, Level, Outcome
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.engine.graphs import Graphs
from ovn_lb_provider.errors import some
from ovn_lb_provider.model import cost
from ovn_lb_provider.model.refs import Kind
from ovn_lb_provider.nbformat import spread
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ports.places import VipPlaces
from ovn_lb_provider.repair import sync
from ovn_lb_provider.repair.findings import Result

SYNC = "octavia-ovn-db-sync-util"


def pending(conf: cfg.ConfigOpts) -> Outcome:
    """Return a failure if a load balancer has been pending for longer than its recovery takes."""
    timing = settings.timing(conf)
    octavia, deadline = Octavia(conf, timing.request), Deadline(TOTAL)
    # By now the agent should have taken over, and finished. It waits longer for each member.
    limit = timing.takeover + timing.report

    def is_stuck(id: str, revision: Revision) -> bool:
        if revision.age <= limit:
            return False
        if revision.age > limit + settings.limits(conf).max_backends * timing.per_member:
            return True  # whatever its size, so that a long list needs no further requests
        tree = octavia.status_tree(id, deadline)
        members = sum(ref.kind is Kind.MEMBER for ref in tree.statuses) if tree else 0
        return tree is not None and revision.age > limit + members * timing.per_member

    if stuck := sorted(id for id, each in octavia.pending(deadline).items() if is_stuck(id, each)):
        remedy = "Start an agent with [ovn] recovery on, and read its log if they stay pending."
        return Outcome(Level.FAILURE, f"pending for over {limit:g} s: {some(stuck)}", remedy)
    return Outcome(Level.OK, "no load balancer is stuck")


def differences(conf: cfg.ConfigOpts) -> Outcome:
    """Run a sync as a dry run, and return a warning if any load balancer differs or fails.

    Load balancers whose repair would move traffic are named first. Orphans are only counted.
    """
    with contextlib.closing(Engine(conf).start()) as engine:
        summary = sync.Sync(engine, sync.Scope(dry_run=True)).run()
    differing = [
        each for each in summary.findings if each.result in (Result.DIFFERENT, Result.FAILED)
    ]
    differing.sort(key=lambda each: not each.moves_traffic)
    orphans = f"; {len(summary.orphans)} orphans" if summary.orphans else ""
    if not differing:
        return Outcome(
            Level.OK, f"a sync would change none of {len(summary.findings)} load balancers{orphans}"
        )
    changes = [f"{each.id} ({each.reason or each.differences[0]})" for each in differing]
    detail = f"a sync would change {len(differing)} of {len(summary.findings)} load balancers"
    return Outcome(Level.WARNING, f"{detail}{orphans}: {some(changes)}")


def limits(conf: cfg.ConfigOpts) -> Outcome:
    """Return a warning if any load balancer is larger than the ``[ovn]`` limits allow."""
    with loaded(conf, "nb") as nb:
        assert isinstance(nb, Northbound)
        found = _past_a_limit(nb, conf)
    if not found:
        return Outcome(Level.OK, "no load balancer is past a limit")
    return Outcome(
        Level.WARNING,
        f"past a limit, so they can replace members but not grow: {', '.join(found)}",
        "Have their owners split or shrink them, or raise the [ovn] option on every API host.",
    )


def _past_a_limit(nb: Northbound, conf: cfg.ConfigOpts) -> list[str]:
    """Return a phrase for each load balancer that is past a limit, with its figures and limits."""
    found = []
    for id in nb.balancer_ids():
        rows = nb.read(id)
        if decoded := decode(id, rows).balancer:
            stored = spread.in_effect(decoded, rows)
            if excesses := list(cost.excesses(stored, settings.limits(conf))):
                found.append(f"{id} ({'; '.join(map(_described, excesses))})")
    return found


def _described(excess: cost.Excess) -> str:
    where = f" in pool {excess.pool_id}" if excess.pool_id else ""
    return f"{excess.figure}{where}, above {excess.option} = {excess.limit}"


def foreign_probes(conf: cfg.ConfigOpts) -> Outcome:
    """Return a warning if a health monitor probes another project's port, unless that is allowed.

    No security group stops a probe, so probes tell one project which ports of another are open.
    """
    if settings.value(conf, "probe_other_projects"):
        return Outcome(Level.OK, "[ovn] probe_other_projects lets any project's port be probed")
    with contextlib.closing(Engine(conf).start()) as engine:
        engine.nb.wait_for_dump(engine.timing.request)
        found = _probed_by_others(engine.nb, engine.places, engine.graphs, Deadline(TOTAL))
    if not found:
        return Outcome(Level.OK, "no project probes another project's port")
    return Outcome(
        Level.WARNING,
        f"probed although their port is another project's: {', '.join(found)}",
        f"Run `{SYNC} --stop-foreign-probes`, which takes them out of their pools, or set "
        "[ovn] probe_other_projects.",
    )


def _probed_by_others(
    nb: Northbound, places: VipPlaces, graphs: Graphs, deadline: Deadline
) -> list[str]:
    """Return a phrase for each probed member whose port is not in its load balancer's project."""
    decoded = (decode(id, nb.read(id)).balancer for id in nb.balancer_ids())
    monitored = [each for each in decoded if each and each.monitored]
    probed = [
        (x, m.id, m.probe.port_id) for x in monitored for _, m in x.monitored_members() if m.probe
    ]
    # One request caches all the VIP ports, from which most projects are then known.
    places.of([vip for each in monitored for vip in each.vips], deadline)
    projects = {each.id: graphs.project(each, deadline) for each in monitored}
    owners = places.port_projects({port_id for _, _, port_id in probed}, deadline)
    return [
        f"member {id} of load balancer {balancer.id} (port {port_id} of project {owner})"
        for balancer, id, port_id in probed
        if (owner := owners[port_id]) and owner != projects[balancer.id]
    ]
