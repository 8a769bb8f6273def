"""Refuses the settings that would have no effect in OVN, such as ``connection_limit``.

If the feature ``refuse_ineffective`` is off, they are logged and accepted instead.
"""

from collections.abc import Iterable
from functools import partial

from ovn_lb_provider.clients import ineffective
from ovn_lb_provider.clients.convert import Fields
from ovn_lb_provider.clients.ineffective import Setting
from ovn_lb_provider.driver import refusals
from ovn_lb_provider.driver.context import Context, NewContext
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model.refs import Ref


def balancer(call: NewContext, lb: Fields) -> None:
    """Check the creation of a load balancer with all its children.

    A QoS policy that Octavia has only copied from the user's VIP port passes.
    """
    if call.features.refuse_ineffective and call.has_policy_of_its_port():
        lb = {**lb, "vip_qos_policy_id": None}
    found = call.ineffective.of_graph(lb)
    _refuse(call, [each for _, each in found])


def creation(call: Context, ref: Ref, given: Fields) -> None:
    """Check the fields of a new listener, pool, member or monitor."""
    _refuse(call, call.ineffective.of_object(ref.kind, lambda: call.vips, given))


def update(call: Context, ref: Ref, old: Fields, asked: Fields) -> None:
    """Check the fields that an update sends.

    A value that Octavia already stores passes, since clients resend whole objects.
    """
    find = partial(call.ineffective.of_object, ref.kind, lambda: call.vips)
    if found := find(asked):
        _refuse(call, found - find(call.stored(ref, old, asked)))


def monitor(call: Context, given: Fields, pool_protocol: str) -> None:
    """Check that the monitor's type can probe a pool of this protocol."""
    _refuse(call, ineffective.of_monitor(given, pool_protocol))


def _refuse(call: Context, found: Iterable[Setting]) -> None:
    """Refuse the call, with advice for each setting found, or only log them if refusing is off."""
    if not (advice := dict(sorted((each.name, each.advice) for each in found))):
        return
    if call.features.refuse_ineffective:
        refusals.refuse(
            " ".join(
                f"OVN provider does not support {name}. {what}" for name, what in advice.items()
            )
        )
    Logger(call.balancer_id).warning("accepted without effect: %s", ", ".join(advice))
