"""Settings that Octavia accepts and that have no effect here: refused, or else logged once."""

import threading
from collections.abc import Iterable
from functools import partial

import cachetools

from ovn_lb_provider.clients.graph import Fields
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import refusals
from ovn_lb_provider.driver.refusals import Subject
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.logger import Logger

_said: cachetools.LRUCache[tuple[str, str], bool] = cachetools.LRUCache(10_000)
_lock = threading.Lock()


def vip(id: str, asked: Fields, engine: Engine, subject: Subject, logger: Logger) -> None:
    if asked.get("vip_sg_ids"):
        logger.warning("vip_sg_ids filters nothing; only the members' security groups do")
        _refuse("vip_sg_ids option; use the members' security groups", subject)
    if asked.get("vip_qos_policy_id"):
        if subject.features.refuse_ineffective and not _is_inherited(asked, engine):
            _refuse("vip_qos_policy_id option; give the policy to the members' ports", subject)
        _once(id, "vip_qos_policy_id has no effect", logger)


def members(id: str, asked: Iterable[Fields], subject: Subject, logger: Logger) -> None:
    for member in asked:
        features = subject.features
        if not features.member_weights and member.get("weight") not in (None, 1):
            _refuse("member weights in this cloud", subject)
            _once(id, "a member's weight has no effect while [ovn] member_weights is off", logger)
        if not features.backup_members and member.get("backup"):
            _refuse("backup members in this cloud", subject)
            text = "a member's backup flag has no effect while [ovn] backup_members is off"
            _once(id, text, logger)


def _is_inherited(asked: Fields, engine: Engine) -> bool:
    """Octavia copies the policy of a user's own VIP port into the request."""
    if not (port_id := asked.get("vip_port_id")):
        return False
    read = partial(engine.neutron.port, port_id)
    port = Deadline(engine.timing.request).enforce("Neutron", read)
    return bool(port.qos_policy_id == asked["vip_qos_policy_id"])


def _refuse(what: str, subject: Subject) -> None:
    if subject.features.refuse_ineffective:
        refusals.refuse(f"OVN provider does not support {what}")


def _once(id: str, text: str, logger: Logger) -> None:
    with _lock:
        said, _said[id, text] = (id, text) in _said, True
    if not said:
        logger.warning("%s", text)
