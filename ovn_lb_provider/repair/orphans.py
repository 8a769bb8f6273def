"""Finding and deleting *orphans*: rows and ports that the provider made, and that nothing owns.

* probe port: the Neutron port whose address OVN's health probes come from. Load balancers share it.
* get socket: the socket of Octavia's driver agent that returns a load balancer by id, whatever its
  project. ``sockets.balancer`` asks it.
* takeover: the agent finishes an operation that has been pending for too long.

Absence from Octavia's list proves nothing, since Octavia silently shortens lists. So the get socket
must confirm that a candidate's load balancer is gone. That socket cannot see a creation that is not
yet committed. So before deleting, we also wait until the candidate is old enough, and until any
open creation has committed.
"""

import datetime
from collections.abc import Set
from dataclasses import dataclass, field
from functools import partial

from ovn_lb_provider.clients.rest import LISTING
from ovn_lb_provider.clients.sockets import Sockets
from ovn_lb_provider.engine import Engine, modes
from ovn_lb_provider.engine.reconcile import reconcile, releaser
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model.changes import Remove
from ovn_lb_provider.model.enums import StrEnum
from ovn_lb_provider.model.refs import Kind, Operating, Ref
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.network import neutron_ports
from ovn_lb_provider.network.neutron_ports import Port
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ports import probe_ports
from ovn_lb_provider.retry import retry, until_known
from ovn_lb_provider.settings import Timing


class OrphanKind(StrEnum):
    ROWS = "rows"
    VIP_PORT = "vip_port"
    PROBE_PORT = "probe_port"


@dataclass(frozen=True)
class Orphan:
    sort: OrphanKind
    id: str  # of the port, or for rows of their load balancer
    balancer_id: str | None = None  # None for a probe port
    port: Port | None = field(default=None, compare=False)  # for rows: a VIP port, if one is left

    def __str__(self) -> str:
        if self.sort is OrphanKind.ROWS:
            return f"the rows of load balancer {self.id}"
        if self.sort is OrphanKind.VIP_PORT:
            return f"VIP port {self.id} of load balancer {self.balancer_id}"
        return f"probe port {self.id}"


def find(
    engine: Engine,
    owned: Set[str],
    only: Set[str] | None,
    project_id: str | None,
    gone: Set[str] = frozenset(),
) -> list[Orphan]:
    """Return the orphans: first rows, then VIP ports, then probe ports.

    ``owned`` has the ids of load balancers that are known to exist. ``only``, unless None, limits
    the search to the rows and VIP ports of those load balancers. ``project_id`` limits it to one
    project. The get socket is not asked about the load balancers that are known to be ``gone``.
    """
    return until_known(partial(_find, engine, owned, only, project_id, gone), engine.deadline())


def _find(
    engine: Engine,
    owned: Set[str],
    only: Set[str] | None,
    project_id: str | None,
    known_gone: Set[str],
) -> list[Orphan]:
    """Search once, and return the orphans. The arguments are those of ``find``.

    Rows and VIP ports are orphans if the get socket does not know their load balancer, unless the
    port now serves another. A probe port is an orphan if no load balancer that exists uses it. Rows
    name no project, so with ``project_id`` they count only if their VIP port is in that project.
    """
    neutron, deadline = engine.neutron, engine.deadline(LISTING)
    row_ids = set(engine.nb.balancer_ids()) - owned
    if only is None:
        owners = [
            neutron_ports.VIP_OWNER,
            neutron_ports.PROBE_OWNER,
            neutron_ports.PROBER_OWNER,
            "",
        ]
        listed = (
            neutron.ports(deadline, device_owner=owners, project_id=project_id)
            if project_id
            else engine.ports.owned_by(owners, deadline)
        )
        found = [
            port
            for port in listed
            if port.device_owner
            or port.device_id == neutron_ports.vip_identity(port.vip_of or "")["device_id"]
        ]
    else:
        row_ids &= only
        found = neutron.ports_by(
            "device_id",
            [neutron_ports.vip_identity(id)["device_id"] for id in only - owned],
            deadline,
        )
    # Older releases set no device id, so their ports are found through the rows.
    row_ports = {id: _vip_port_ids(engine.nb, id) for id in row_ids}
    unlisted = {port_id for ids in row_ports.values() for port_id in ids} - {
        port.id for port in found
    }
    found += [
        p for p in engine.ports.by_id(unlisted, deadline) if project_id in (None, p.project_id)
    ]
    by_id = {port.id: port for port in found}

    candidates = [
        Orphan(OrphanKind.ROWS, id, id, port)
        for id, port_ids in sorted(row_ports.items())
        if (port := next((by_id[each] for each in port_ids if each in by_id), None))
        or not project_id
    ]
    candidates += [
        Orphan(OrphanKind.VIP_PORT, p.id, p.vip_of, p)
        for p in found
        if p.vip_of and p.vip_of not in owned
    ]
    gone = {
        id
        for id in {each.balancer_id for each in candidates}
        if id and (id in known_gone or not engine.sockets.balancer(id))
    }
    return [
        x
        for x in candidates
        if x.balancer_id in gone and not _is_reused(engine.nb, engine.sockets, x)
    ] + [
        Orphan(OrphanKind.PROBE_PORT, port.id, None, port)
        for port in found
        if port.probes and set(probe_ports.users(engine.ports, port, deadline)) <= gone
    ]


def _is_reused(nb: Northbound, sockets: Sockets, orphan: Orphan) -> bool:
    """Whether the orphan is a VIP port that another, existing load balancer now uses.

    A user can give a port that was left behind to a new load balancer.
    """
    users = nb.mentioning(orphan.id) if orphan.sort is OrphanKind.VIP_PORT else []
    return any(sockets.balancer(id) for id in users if id != orphan.balancer_id)


def _vip_port_ids(nb: Northbound, id: str) -> list[str]:
    return [each for row in nb.read(id) for each in keys.vip_port_ids(row.external_ids)]


def too_young_for(orphan: Orphan, timing: Timing) -> float:
    """Return the seconds to wait before deleting the orphan, in case its creation is still open.

    The wait lasts until its VIP port is ``timing.takeover`` seconds old. It is 0 for a probe port,
    and if no port tells the age.
    """
    if orphan.sort is OrphanKind.PROBE_PORT or not (orphan.port and orphan.port.created_at):
        return 0
    created = datetime.datetime.fromisoformat(orphan.port.created_at.removesuffix("Z") + "+00:00")
    age = (datetime.datetime.now(datetime.timezone.utc) - created).total_seconds()
    return max(0, timing.takeover - max(0, age))


def delete(engine: Engine, orphan: Orphan) -> bool:
    """Delete the orphan and return True, or return False if it has an owner after all.

    It first waits until the orphan is old enough, and checks again that nothing owns it.
    """
    engine.closed.wait(too_young_for(orphan, engine.timing))
    deadline, logger = engine.deadline(), Logger(orphan.balancer_id or "none")
    if not (id := orphan.balancer_id):
        release = releaser(engine).probe_port
        return bool(
            orphan.port and retry(partial(release, orphan.port, deadline), deadline, logger)
        )

    def is_owned() -> bool:
        """Whether Octavia has the load balancer once open calls commit, or the port is reused."""
        if not engine.sockets.balancer(id):
            engine.sender.wait_for_commit(id, Operating.ONLINE)
        return bool(engine.sockets.balancer(id)) or _is_reused(engine.nb, engine.sockets, orphan)

    if retry(is_owned, deadline, logger):
        return False
    if orphan.sort is OrphanKind.VIP_PORT:
        retry(partial(engine.ports.delete, orphan.id, deadline), deadline, logger)
    else:
        reconcile(engine, id, Remove(ref=Ref(Kind.BALANCER, id)), modes.SYNC, deadline)
    return True
