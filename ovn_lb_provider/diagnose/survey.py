"""Finding all the load balancers that need attention, for ``octavia-ovn-status list``.

Each load balancer gets the same *inspection* as in ``show``: a tree with a node for each object.
That tree is then summed up in an entry.
"""

import contextlib
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass, field

from oslo_config import cfg

from ovn_lb_provider.diagnose import inspection, security_groups
from ovn_lb_provider.diagnose.inspection import Inspection
from ovn_lb_provider.diagnose.nodes import Node
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.repair import sync

_AT_ONCE = 4  # load balancers that are inspected in parallel


@dataclass
class Entry:
    id: str
    name: str | None = None
    no_traffic_because: list[str] = field(default_factory=list)
    without_effect: list[str] = field(default_factory=list)  # settings that do nothing
    awaiting_sync: list[str] = field(default_factory=list)  # what a sync would change
    unavailable: list[str] = field(default_factory=list)  # errors of sources that did not answer

    @property
    def is_notable(self) -> bool:
        """Whether the entry has any note, so that the load balancer is listed."""
        notes = self.no_traffic_because, self.without_effect, self.awaiting_sync, self.unavailable
        return any(notes)


def run(conf: cfg.ConfigOpts, on_progress: Callable[[int, int], None]) -> tuple[list[Entry], int]:
    """Return the entries that need attention, and the number of load balancers inspected.

    Load balancers that get no traffic come first. ``on_progress`` is called with the number done
    and the total. Raises if a needed service is down, or if the credentials see only one project.
    """
    with contextlib.closing(Engine(conf).start()) as engine:
        sync.require_services(engine)
        if not engine.octavia.sees_all_projects(engine.request_deadline()):
            raise ProviderError(sync.NARROW_CREDENTIALS)
        ids, found = sync.with_unlisted(engine, sync.listed_ids(engine, {})), []
        with inspection.southbound(conf) as sb, futures.ThreadPoolExecutor(_AT_ONCE) as pool:

            def examine(id: str) -> Entry:
                """Return the load balancer's entry, which is empty if it has just been deleted.

                An error becomes a note in the entry, unless a whole service is down.
                """
                try:
                    picture = inspection.picture(engine, id, sb)
                except ProviderError as error:
                    sync.require_services(engine)  # or thousands would each wait out the outage
                    return Entry(id, unavailable=[str(error)])
                return _entry(picture) if picture else Entry(id)

            for done, entry in enumerate(pool.map(examine, ids), 1):
                found += [entry] if entry.is_notable else []
                on_progress(done, len(ids))
    return sorted(found, key=lambda each: (not each.no_traffic_because, each.id)), len(ids)


def _entry(picture: Inspection) -> Entry:
    """Return the entry that sums up an inspection.

    A pending load balancer gets no notes on traffic or on a sync, since its rows are about to
    change.
    """
    root = picture.loadbalancer
    nodes = list(root.walk())
    without_effect = (f"{node.kind} {node.id}: {x}" for node in nodes for x in node.without_effect)
    pending = (root.octavia or "").startswith("PENDING_")
    return Entry(
        root.id,
        root.name,
        no_traffic_because=[] if pending else list(dict.fromkeys(_no_traffic(root))),
        without_effect=list(dict.fromkeys(without_effect)),
        awaiting_sync=[] if pending else picture.differences,
        unavailable=picture.unavailable,
    )


def _no_traffic(root: Node) -> Iterator[str]:
    """Yield a phrase for each reason why a listener, a floating IP or a network gets no traffic.

    A listener counts if none of its members gets traffic, and gives at most three reasons. It also
    counts if its only member cannot reach itself, since all of that member's own calls then fail.
    """
    if not (listeners := [node for node in root.children if node.kind == "listener"]):
        yield "it has no listener"
    for listener in listeners:
        yield from (f"listener {listener.detail}: {x}" for x in listener.no_traffic_because)
        members = [node for node in listener.walk() if node.kind == "member"]
        if not members:
            lacking = "its pool has no member" if listener.children else "it has no pool"
            yield f"listener {listener.detail}: {lacking}"
        elif all(member.no_traffic_because for member in members):
            reasons = (x for member in members for x in member.no_traffic_because)
            for reason in list(dict.fromkeys(reasons))[:3]:
                first, *others = (x for x in members if reason in x.no_traffic_because)
                more = f" and {len(others)} more" if others else ""
                yield f"listener {listener.detail}, member {first.detail}{more}: {reason}"
        elif len(members) == 1:
            (only,) = members
            yield from (
                f"listener {listener.detail}, member {only.detail}: {x}"
                for x in only.notes
                if x.startswith(security_groups.OWN_CALL)
            )
    for node in root.walk():
        if node.kind in ("floating_ip", "port_forwarding", "network"):
            noun = node.kind.replace("_ip", " IP").replace("_", " ")
            yield from (f"{noun} {node.id}: {reason}" for reason in node.no_traffic_because)
