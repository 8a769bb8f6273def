"""All the load balancers that need somebody's attention, from the same facts as ``show``."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass, field

from oslo_config import cfg

from ovn_lb_provider.diagnose import inspection
from ovn_lb_provider.diagnose.inspection import Inspection, Node
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.repair import sync

_AT_ONCE = 4


@dataclass
class Entry:
    id: str
    name: str | None = None
    no_traffic_because: list[str] = field(default_factory=list)
    without_effect: list[str] = field(default_factory=list)
    awaiting_sync: list[str] = field(default_factory=list)
    unavailable: list[str] = field(default_factory=list)  # what could not be asked about it

    @property
    def is_notable(self) -> bool:
        notes = self.no_traffic_because, self.without_effect, self.awaiting_sync, self.unavailable
        return any(notes)


def run(conf: cfg.ConfigOpts, on_progress: Callable[[int, int], None]) -> tuple[list[Entry], int]:
    """The entries, those without traffic first, and how many load balancers were looked at."""
    with contextlib.closing(Engine(conf).start()) as engine:
        sync.require_services(engine)
        if not engine.octavia.sees_all_projects(engine.request_deadline()):
            raise ProviderError(sync.NARROW_CREDENTIALS)
        ids, found = sync.every_id(engine), []
        with inspection.southbound(conf) as sb, futures.ThreadPoolExecutor(_AT_ONCE) as pool:

            def look(id: str) -> Entry:
                try:
                    picture = inspection.picture(engine, id, sb)
                except ProviderError as error:
                    sync.require_services(engine)  # or each of thousands would wait out the outage
                    return Entry(id, unavailable=[str(error)])
                return _entry(picture) if picture else Entry(id)

            for done, entry in enumerate(pool.map(look, ids), 1):
                found += [entry] if entry.is_notable else []
                on_progress(done, len(ids))
    return sorted(found, key=lambda each: (not each.no_traffic_because, each.id)), len(ids)


def _entry(picture: Inspection) -> Entry:
    root = picture.loadbalancer
    nodes = list(root.walk())
    without_effect = (f"{node.kind} {node.id}: {x}" for node in nodes for x in node.without_effect)
    busy = (root.octavia or "").startswith("PENDING_")  # its rows are about to change
    return Entry(
        root.id,
        root.name,
        no_traffic_because=[] if busy else list(dict.fromkeys(_no_traffic(root))),
        without_effect=list(dict.fromkeys(without_effect)),
        awaiting_sync=[] if busy else picture.differences,
        unavailable=picture.unavailable,
    )


def _no_traffic(root: Node) -> Iterator[str]:
    """Why each listener without a working member, and each floating IP or network, gets none."""
    if not (listeners := [node for node in root.children if node.kind == "listener"]):
        yield "it has no listener"
    for listener in listeners:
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
    for node in root.walk():
        if node.kind in ("floating_ip", "network"):
            noun = node.kind.replace("_ip", " IP")
            yield from (f"{noun} {node.id}: {reason}" for reason in node.no_traffic_because)
