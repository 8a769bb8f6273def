"""Refuses a call that asks of the probers what they cannot or must not do.

A *prober* is the service that probes in OVN's place for an HTTP, HTTPS, TLS-HELLO or PING monitor.
"""

import math

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import refusals, transaction
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.model import probers, requests
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.requests import RequestType
from ovn_lb_provider.ovsdb import roster
from ovn_lb_provider.ovsdb.northbound import LOCK, Northbound


def check(engine: Engine, before: Balancer | None, after: Balancer) -> None:
    """Check a call that takes the load balancer from ``before`` to ``after``. Raises ``Outage``.

    Only what the call adds is checked, so an existing monitor can be changed while no prober is
    alive. ``before`` is None in a creation.
    """
    if not any(pool.by_prober for pool in after.pools.values()):
        return
    if barred := sorted(
        x for x in _addresses(after) - _addresses(before) if not requests.may_probe(x)
    ):
        refusals.refuse(
            f"OVN provider does not send this monitor's probes to {barred[0]}, which is a "
            "link-local, loopback or multicast address."
        )
    old = before.pools.values() if before else ()
    if (rate := _rate(after)) > _rate(before):
        _check_budget(after.id, rate, engine.max_project_probe_rate)
    known = {pool.monitor.id for pool in old if pool.monitor}
    if any(x.monitor and x.by_prober and x.monitor.id not in known for x in after.pools.values()):
        _require_prober(engine.nb, Deadline(engine.timing.request))


def _addresses(balancer: Balancer | None) -> set[str]:
    """Return the addresses that the probers would probe if everything were enabled."""
    pools = (pool for pool in balancer.pools.values() if pool.by_prober) if balancer else ()
    return {member.target[0] for pool in pools for member in pool.members.values()}


def _rate(balancer: Balancer | None) -> float:
    """Return the probes a second that the load balancer asks of each prober."""
    return math.fsum(pool.probe_rate for pool in balancer.pools.values()) if balancer else 0


def _check_budget(balancer_id: str, own_rate: float, limit: int) -> None:
    """Refuse the call if this rate and the project's other load balancers' are too much."""
    others = transaction.project_monitors(balancer_id, [each.value for each in RequestType])
    rates = (RequestType(kind).rate(delay, members) for kind, delay, members in others)
    if (rate := round(own_rate + math.fsum(rates), 3)) > limit:
        refusals.refuse(
            f"OVN provider allows a project's HTTP, HTTPS, TLS-HELLO and PING monitors {limit} "
            f"probes a second (members / delay, where HTTPS counts {RequestType.HTTPS.cost} times "
            f"and a delay as at most {requests.LONGEST_COUNTED_DELAY} s), and this call would make "
            f"{rate:g}. The limit is the operator's [ovn] max_project_probe_rate."
        )


def _require_prober(nb: Northbound, deadline: Deadline) -> None:
    """Refuse the call unless a prober is alive. Only a running agent keeps that up to date."""
    nb.wait(deadline.left)
    if not probers.alive(roster.read(nb)):
        missing = "no octavia-ovn-prober is alive in this cloud"
    elif not nb.is_locked(LOCK, deadline):
        missing = "its agent is not running"
    else:
        return
    refusals.refuse(
        f"OVN provider cannot carry out an HTTP, HTTPS, TLS-HELLO or PING monitor, because "
        f"{missing}. Ask the cloud's operator, or use a TCP monitor."
    )
