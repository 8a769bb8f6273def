"""Finding what a finished call has left behind.

* A lost status report can leave members and monitors pending, although their load balancer is not.
* ovn-octavia-provider expects one row for each protocol. If a protocol's pools are *split* over
  several rows, it may look for a listener or a pool on the wrong one, and then fails to delete it.
  Nor does it find a listener with ``allowed_cidrs``.

Octavia has no list of all members, so each load balancer's statuses are read once after its
*revision*, its provisioning status and ``updated_at``, has changed.
"""

import itertools
from collections.abc import Callable
from datetime import datetime, timedelta, timezone

from ovn_lb_provider.clients.octavia import Octavia, Revision, StatusTree
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.model.refs import Ref
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.ovsdb.northbound import Northbound

_LOOK_BACK = timedelta(minutes=10)  # how far back the first search of a new agent goes
_CLOCK_SKEW = timedelta(seconds=15)
# The most load balancers read in one search. When an agent takes over, its first health reports
# can change the revision of every monitored load balancer.
_AT_A_TIME = 60


class Leftovers:
    def __init__(self, octavia: Octavia, nb: Northbound, deadline: Callable[[], Deadline]) -> None:
        self._octavia = octavia
        self._nb = nb
        self._deadline = deadline
        self._listed_at = datetime.now(timezone.utc) - _LOOK_BACK
        self._listed: dict[str, Revision] = {}
        self._unread: dict[str, None] = {}  # an ordered set of ids, the latest change first
        self._found: dict[str, frozenset[Ref]] = {}

    def find(self) -> dict[str, frozenset[Ref]]:
        """Return the objects that are left behind, by the id of their load balancer.

        It reads the load balancers found last time, and then those that have changed. The next
        search reads whatever this one leaves unread, because of an error or of ``_AT_A_TIME``.
        """
        now = datetime.now(timezone.utc)
        since = max(self._listed_at, now - _LOOK_BACK) - _CLOCK_SKEW
        revisions = self._octavia.changed_since(since, self._deadline())
        changed = [id for id, revision in revisions.items() if revision != self._listed.get(id)]
        self._unread = dict.fromkeys([*self._found, *changed, *self._unread])
        if revisions:  # an empty list may be a wrong one, so the next search covers its time too
            self._listed_at, self._listed = now, revisions
        for id in list(itertools.islice(self._unread, _AT_A_TIME)):
            del self._unread[id]
            self._unread[id] = None  # moved to the end, so that a failing read blocks no other
            tree = self._octavia.status_tree(id, self._deadline())
            left = self._left_in(id, tree) if tree else None
            del self._unread[id]
            self._found.pop(id, None)
            if left:
                self._found[id] = left
        return dict(self._found)

    def _left_in(self, id: str, tree: StatusTree) -> frozenset[Ref]:
        """Return the pending children, and the objects on such rows that Octavia has deleted.

        Empty while the load balancer itself is pending.
        """
        if tree.revision.provisioning.pending:
            return frozenset()
        rows = self._nb.read(id)
        unusual = any(key in row.external_ids for row in rows for key in (keys.SPLIT, keys.ON_TWIN))
        stored = decode(id, rows).balancer if unusual else None
        return tree.pending | (set(stored.refs() if stored else ()) - tree.statuses.keys())
