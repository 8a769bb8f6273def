"""Finding members and monitors that a lost report left pending under an unlocked load balancer.

Octavia has no list of all members, so each load balancer is read once after it has changed.
"""

import itertools
from datetime import datetime, timedelta, timezone

from ovn_lb_provider.clients.octavia import Stamp
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.model.balancer import Ref

_LOOK_BACK = timedelta(minutes=10)  # for an agent that has just taken the lock
_CLOCK_SKEW = timedelta(seconds=15)
_AT_A_TIME = 60  # a new lock holder's first reports change every monitored load balancer


class Leftovers:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._listed_at = datetime.now(timezone.utc) - _LOOK_BACK
        self._listed: dict[str, Stamp] = {}
        self._unread: dict[str, None] = {}  # the latest change first
        self._found: dict[str, frozenset[Ref]] = {}

    def find(self) -> dict[str, frozenset[Ref]]:
        """By load balancer. A search that fails is carried on by the next."""
        engine, now = self._engine, datetime.now(timezone.utc)
        since = max(self._listed_at, now - _LOOK_BACK) - _CLOCK_SKEW
        stamps = engine.octavia.changed_since(since, engine.deadline())
        changed = [id for id, stamp in stamps.items() if stamp != self._listed.get(id)]
        self._unread = dict.fromkeys([*self._found, *changed, *self._unread])
        if stamps:  # an empty list may be a wrong one, so the next search covers its time too
            self._listed_at, self._listed = now, stamps
        for id in list(itertools.islice(self._unread, _AT_A_TIME)):
            del self._unread[id]
            self._unread[id] = None  # last, should it be the one that cannot be read
            tree = engine.octavia.status_tree(id, engine.deadline())
            del self._unread[id]
            self._found.pop(id, None)
            if tree and tree.pending and not tree.stamp.provisioning.pending:
                self._found[id] = tree.pending
        return dict(self._found)
