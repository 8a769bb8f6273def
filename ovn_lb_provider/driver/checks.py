"""The checks that several of the driver's calls share. Each refuses the call, or lets it go on.

* ``given``: an object's fields, as a dict. In an update, ``asked`` has only the fields that were
  sent.
* ``call_context``: looks up the call's load balancer, if a check needs it.
"""

from collections.abc import Callable
from functools import partial

from ovn_lb_provider import engine
from ovn_lb_provider.clients.convert import Fields, children, fields
from ovn_lb_provider.driver import filters, no_effect, probed_ports, probers, refusals
from ovn_lb_provider.driver.context import Context
from ovn_lb_provider.model import changes
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.refs import Ref


def update(
    call_context: Context,
    check: Callable[[Fields, Context], None],
    ref: Ref,
    old: Fields,
    asked: Fields,
) -> None:
    """Refuse an update that newly asks for something that fails ``check`` or has no effect in OVN.

    A value that Octavia already stores passes, since clients resend whole objects.
    """
    refusals.unless_stored(
        lambda new: check(new, call_context), asked, partial(call_context.stored, ref, old)
    )
    no_effect.update(call_context, ref, old, asked)


def new_pool(pool: Fields, call_context: Context) -> None:
    """Refuse a new pool if it, its monitor or a member asks for what OVN cannot do."""
    refusals.pool(pool, call_context)
    if pool.get("healthmonitor"):
        new_monitor(fields(pool["healthmonitor"]), call_context)
    for member in children(pool, "members"):
        refusals.monitor_options(member, call_context)


def allowed_cidrs(call_context: Context, change: changes.PutListener) -> None:
    """Refuse the listener's ``allowed_cidrs`` if they cannot be enforced, or cost too much."""
    if change.listener.allowed_cidrs:
        before = call_context.balancer
        filters.check(engine.current(), before, change.apply(before), call_context.rows or ())


def new_monitor(given: Fields, call_context: Context) -> None:
    """Refuse a new monitor if its type is not accepted, or its request cannot be sent."""
    refusals.monitor_type(given, call_context)
    refusals.monitor_request(given)


def probes(before: Balancer | None, after: Balancer, *, has_read_ovn: bool = True) -> None:
    """Refuse a call that would start probes which must not be sent, or which nobody would send."""
    probers.check(engine.current(), before, after)
    probed_ports.check(engine.current(), before, after, has_read_ovn=has_read_ovn)
