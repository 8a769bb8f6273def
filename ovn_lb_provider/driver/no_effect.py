"""Refuses the settings that OVN cannot carry out, or logs them if ``refuse_ineffective`` is off."""

from collections.abc import Iterable
from functools import partial

from ovn_lb_provider.clients import ineffective
from ovn_lb_provider.clients.graph import Fields
from ovn_lb_provider.clients.ineffective import Setting
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import refusals
from ovn_lb_provider.driver.context import Context
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model.balancer import Ref


def balancer(engine: Engine, call: Context, lb: Fields) -> None:
    """For a load balancer's creation, with all its children."""
    if call.features.refuse_ineffective and _has_policy_of_its_port(engine, lb):
        lb = {**lb, "vip_qos_policy_id": None}
    found = ineffective.stored(lb, engine.listener_timeouts, engine.nb.lacks_ipv6_hash)
    _refuse(call, [each for _, each in found])


def creation(engine: Engine, call: Context, ref: Ref, given: Fields) -> None:
    _refuse(call, _settings(engine, call, ref, given))


def update(engine: Engine, call: Context, ref: Ref, old: Fields, asked: Fields) -> None:
    """A value that is stored already passes, since clients resend whole objects."""
    find = partial(_settings, engine, call, ref)
    if found := find(asked):
        _refuse(call, found - find(call.stored(ref, old, asked)))


def monitor(call: Context, given: Fields, pool_protocol: str) -> None:
    _refuse(call, ineffective.of_monitor(given, pool_protocol))


def _settings(engine: Engine, call: Context, ref: Ref, given: Fields) -> set[Setting]:
    found = ineffective.settings(ref.kind, given, engine.listener_timeouts)
    return found | ineffective.of_algorithm(given, lambda: call.vips, engine.nb.lacks_ipv6_hash)


def _has_policy_of_its_port(engine: Engine, lb: Fields) -> bool:
    """Octavia copies the QoS policy of a user's own VIP port into the request."""
    if not lb.get("vip_qos_policy_id"):
        return False
    read = partial(engine.neutron.port, lb["vip_port_id"])
    port = Deadline(engine.timing.request).enforce("Neutron", read)
    return bool(port.qos_policy_id == lb["vip_qos_policy_id"])


def _refuse(call: Context, found: Iterable[Setting]) -> None:
    if not (advice := dict(sorted((each.name, each.advice) for each in found))):
        return
    if call.features.refuse_ineffective:
        refusals.refuse(
            " ".join(
                f"OVN provider does not support {name}. {what}" for name, what in advice.items()
            )
        )
    Logger(call.balancer_id).warning("accepted without effect: %s", ", ".join(advice))
