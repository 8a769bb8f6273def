"""Refuses a call that would take a pool or a load balancer past a size limit of ``model.cost``.

* surge: the few members by which a pool that is past a limit may grow, to replace others.

Each public function works out the load balancer as it would be after the call, and raises
``UnsupportedOptionError`` if the call would raise a figure above its limit. ``call.in_effect()`` is
the load balancer before the call.

Every function takes time in proportion to the size of the load balancer, and asks Neutron nothing.
Updates that cannot raise a figure, and all deletions, do not come here.
"""

from collections.abc import Iterable
from dataclasses import replace

from ovn_lb_provider.clients import convert
from ovn_lb_provider.clients.convert import Fields
from ovn_lb_provider.driver import refusals
from ovn_lb_provider.driver.context import Context
from ovn_lb_provider.model import cost
from ovn_lb_provider.model.balancer import Balancer, Listener
from ovn_lb_provider.model.pool import Monitor, Pool


def balancer(call: Context, given: Fields) -> None:
    """Check the creation of a load balancer with all its children."""
    _enforce(call.limits, None, convert.balancer(given))


def listener(call: Context, new: Listener) -> None:
    """Check a listener's creation, or its move to another pool."""
    before = call.in_effect(new.pool_id)
    _enforce(call.limits, before, before.with_listener(new))


def new_pool(call: Context, new: Pool, listener_id: str | None) -> None:
    """Check a pool's creation, as the default pool of ``listener_id`` if that is given."""
    before = call.in_effect()
    after = before.with_pools(new)
    if attached := before.listeners.get(listener_id or ""):
        after = after.with_listener(replace(attached, pool_id=new.id))
    _enforce(call.limits, before, after)


def affinity(call: Context, pool_id: str, seconds: int) -> None:
    """Check turning on session persistence, which has a lower limit. An unknown pool passes."""
    before = call.in_effect(pool_id)
    if pool := before.pools.get(pool_id):
        _enforce(call.limits, before, before.with_pools(replace(pool, affinity=seconds)))


def monitor(call: Context, pool_id: str, new: Monitor) -> None:
    """Check giving the pool this health monitor. An unknown pool passes."""
    before = call.in_effect(pool_id)
    if pool := before.pools.get(pool_id):
        _enforce(call.limits, before, before.with_pools(replace(pool, monitor=new)))


def members(call: Context, pool_id: str, given: Iterable[Fields], *, batch: bool = False) -> bool:
    """Check adding the members to the pool, or with ``batch``, replacing its members with them.

    Returns whether the call is a *surge*: the pool grows although the load balancer is already past
    a limit. A small surge is allowed, so that a user can add a replacement before deleting a
    member. An unknown pool returns False.
    """
    before = call.in_effect(pool_id)
    if not (old := before.pools.get(pool_id)):
        return False
    new = {each["member_id"]: convert.member(each, "") for each in given}
    pool = replace(old, members=new if batch else {**old.members, **new})
    _enforce(call.limits, before, after := before.with_pools(pool))
    excesses = cost.excesses(after, call.limits)
    return bool(pool.sizes - old.sizes and any(excesses))


def _enforce(limits: cost.Limits, before: Balancer | None, after: Balancer) -> None:
    """Refuse the call if it raises a figure above its limit. ``before`` is None in a creation."""
    found = cost.refused(before, after, limits)
    # One sentence for each limit, however many pools exceed it.
    if sentences := {each.option: sentence(each) for each in found}:
        refusals.refuse(" ".join(sentences.values()))


def sentence(excess: cost.Excess) -> str:
    return (
        f"OVN provider allows at most {excess.limit} {cost.COUNTED[excess.option]}, and this call "
        f"would make {excess.figure}. The limit is the operator's [ovn] {excess.option}."
    )
