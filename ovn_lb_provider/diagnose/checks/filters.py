"""The check of the *filters*: the rules that enforce listeners' ``allowed_cidrs``."""

from dataclasses import replace

from oslo_config import cfg

from ovn_lb_provider import settings
from ovn_lb_provider.diagnose.checks.databases import loaded
from ovn_lb_provider.diagnose.checks.outcome import Level, Outcome
from ovn_lb_provider.errors import some
from ovn_lb_provider.model.balancer import Closure
from ovn_lb_provider.model.cost import Limits
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.ovsdb import filter_rows
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.plan import filtering


def check(conf: cfg.ConfigOpts) -> Outcome:
    """Return a failure if a filter is not as it must be, or its listeners are closed."""
    with loaded(conf, "nb") as nb:
        assert isinstance(nb, Northbound)
        ids, translates = sorted(nb.filtered_ids()), nb.translates_for_acls
        faults = [f"{id} {x}" for id in ids if (x := _fault(nb, id, settings.limits(conf)))]
    if faults:
        return Outcome(Level.FAILURE, some(faults))
    if translates and settings.is_on(conf, "accept_allowed_cidrs"):
        why = filtering.WHY_CLOSED[Closure.TRANSLATION]
        return Outcome(Level.WARNING, f"allowed_cidrs are refused: {why}")
    return Outcome(Level.OK, f"the allowed_cidrs of {len(ids)} load balancers are enforced")


def _fault(nb: Northbound, id: str, limits: Limits) -> str | None:
    """Return what is wrong with the load balancer's filter, or None."""
    with nb.reading():  # so that no call is seen half done
        rows = nb.read(id)
        facts = filter_rows.read(nb, nb, id, {x for row in rows for x in row.routers}).facts
    stored = decode(id, rows)
    if stored.damage:
        return f"has damaged rows: {'; '.join(stored.damage)}"
    if not stored.balancer:
        return "is gone, but its rules stay until an agent runs"
    closed = filtering.closure(stored.balancer, rows, facts, limits)
    wanted = filtering.wanted(replace(stored.balancer, closed=closed), rows, facts)
    why = closed and filtering.WHY_CLOSED[closed]
    if wrong := next(filtering.differences(facts.stored, wanted), None):
        return f"may admit anybody until an agent runs: {why or wrong}"
    return why and f"admits nobody to its listeners with allowed_cidrs: {why}"
