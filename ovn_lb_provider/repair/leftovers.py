"""Finding members and monitors that a lost report left pending under an unlocked load balancer.

Octavia has no list of all members, so each load balancer is read once after it has changed.
"""

import itertools
from collections.abc import Callable
from datetime import datetime, timedelta, timezone

from ovn_lb_provider.clients.octavia import Octavia, Revision
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.model.balancer import Ref

_LOOK_BACK = timedelta(minutes=10)  # for an agent that has just taken the lock
_CLOCK_SKEW = timedelta(seconds=15)
_AT_A_TIME = 60  # a new lock holder's first reports change every monitored load balancer


class Leftovers:
    def __init__(self, octavia: Octavia, deadline: Callable[[], Deadline]) -> None:
        self._octavia = octavia
        self._deadline = deadline
        self._listed_at = datetime.now(timezone.utc) - _LOOK_BACK
        self._listed: dict[str, Revision] = {}
        self._unread: dict[str, None] = {}  # the latest change first
        self._found: dict[str, frozenset[Ref]] = {}

    def find(self) -> dict[str, frozenset[Ref]]:
        """By load balancer. A search that fails is carried on by the next."""
        now = datetime.now(timezone.utc)
        since = max(self._listed_at, now - _LOOK_BACK) - _CLOCK_SKEW
        revisions = self._octavia.changed_since(since, self._deadline())
        changed = [id for id, revision in revisions.items() if revision != self._listed.get(id)]
        self._unread = dict.fromkeys([*self._found, *changed, *self._unread])
        if revisions:  # an empty list may be a wrong one, so the next search covers its time too
            self._listed_at, self._listed = now, revisions
        for id in list(itertools.islice(self._unread, _AT_A_TIME)):
            del self._unread[id]
            self._unread[id] = None  # last, should it be the one that cannot be read
            tree = self._octavia.status_tree(id, self._deadline())
            del self._unread[id]
            self._found.pop(id, None)
            if tree and tree.pending and not tree.revision.provisioning.pending:
                self._found[id] = tree.pending
        return dict(self._found)
