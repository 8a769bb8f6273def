"""Refuses a call that would take a pool or a load balancer past a limit of ``model.cost``.

Every function takes time in proportion to the size of the load balancer, and asks Neutron nothing.
Updates that cannot raise a figure, and all deletions, do not come here.
"""

from collections.abc import Iterable
from dataclasses import replace

from ovn_lb_provider import options
from ovn_lb_provider.clients import graph
from ovn_lb_provider.clients.graph import Fields
from ovn_lb_provider.driver import refusals
from ovn_lb_provider.driver.context import Context
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.layout import spread
from ovn_lb_provider.model import cost
from ovn_lb_provider.model.balancer import Balancer, Listener, Monitor, Pool


def balancer(engine: Engine, given: Fields) -> None:
    """For a load balancer's creation, with all its children."""
    _enforce(engine, None, graph.balancer(given))


def listener(engine: Engine, call: Context, new: Listener) -> None:
    before = _present(engine, call, new.pool_id)
    _enforce(engine, before, before.with_listener(new))


def new_pool(engine: Engine, call: Context, new: Pool, listener_id: str | None) -> None:
    before = _present(engine, call)
    after = before.with_pools(new)
    if attached := before.listeners.get(listener_id or ""):
        after = after.with_listener(replace(attached, pool_id=new.id))
    _enforce(engine, before, after)


def affinity(engine: Engine, call: Context, pool_id: str, seconds: int) -> None:
    before = _present(engine, call, pool_id)
    if pool := before.pools.get(pool_id):
        _enforce(engine, before, before.with_pools(replace(pool, affinity=seconds)))


def monitor(engine: Engine, call: Context, pool_id: str, new: Monitor) -> None:
    before = _present(engine, call, pool_id)
    if pool := before.pools.get(pool_id):
        _enforce(engine, before, before.with_pools(replace(pool, monitor=new)))


def members(
    engine: Engine, call: Context, pool_id: str, given: Iterable[Fields], *, batch: bool = False
) -> bool:
    """The members join the pool's, or in a ``batch`` replace them.

    Returns whether that is a surge: the pool grows although the load balancer is past a limit.
    """
    before = _present(engine, call, pool_id)
    if not (old := before.pools.get(pool_id)):
        return False
    new = {each["member_id"]: graph.member(each, "") for each in given}
    pool = replace(old, members=new if batch else {**old.members, **new})
    _enforce(engine, before, after := before.with_pools(pool))
    excesses = cost.excesses(after, options.limits(engine.conf))
    return bool(pool.sizes - old.sizes and any(excesses))


def _present(engine: Engine, call: Context, pool_id: str | None = None) -> Balancer:
    """The load balancer before the call, with its pools' persistence.

    Octavia is asked if the replica lacks the call's pool, as after another worker has just made it.
    """
    found = call.balancer
    if pool_id and pool_id not in found.pools:
        found = call.committed
    try:
        return spread.in_effect(found, engine.nb.read(found.id, stale=True))
    except Outage:  # then it is Octavia's graph, which states the persistence
        return found


def _enforce(engine: Engine, before: Balancer | None, after: Balancer) -> None:
    found = cost.refused(before, after, options.limits(engine.conf))
    # One sentence for each limit, however many pools exceed it.
    if sentences := {each.option: _sentence(each) for each in found}:
        refusals.refuse(" ".join(sentences.values()))


def _sentence(excess: cost.Excess) -> str:
    return (
        f"OVN provider allows at most {excess.limit} {cost.COUNTED[excess.option]}, and this call "
        f"would make {excess.figure}. The limit is the operator's [ovn] {excess.option}."
    )
