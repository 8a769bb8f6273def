"""Saying once that a member's weight or backup flag has no effect, since the API cannot."""

import threading
from collections.abc import Iterable

import cachetools

from ovn_lb_provider.clients.graph import Fields
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.options import Features

_said: cachetools.LRUCache[tuple[str, str], bool] = cachetools.LRUCache(10_000)
_lock = threading.Lock()


def mention(id: str, members: Iterable[Fields], features: Features, logger: Logger) -> None:
    for member in members:
        if not features.member_weights and member.get("weight") not in (None, 1):
            _once(id, "weight", "member_weights", logger)
        if not features.backup_members and member.get("backup"):
            _once(id, "backup flag", "backup_members", logger)


def _once(id: str, what: str, option: str, logger: Logger) -> None:
    with _lock:
        said, _said[id, option] = (id, option) in _said, True
    if not said:
        logger.warning("a member's %s has no effect while [ovn] %s is off", what, option)
