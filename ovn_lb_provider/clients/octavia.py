"""Octavia's REST API: the only source of provisioning statuses, and of a list of load balancers.

A proxy or a policy can cause a 404, so a load balancer counts as gone only if the driver agent's
get socket does not know it either.
"""

import itertools
import math
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, NamedTuple

from oslo_config import cfg

from ovn_lb_provider.clients import auth, rest
from ovn_lb_provider.clients.sockets import Sockets
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Unknown
from ovn_lb_provider.model.balancer import Vip
from ovn_lb_provider.model.refs import Kind, Operating, Ref
from ovn_lb_provider.model.status import Provisioning, Report, Status
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.network.topology import Place

PROVIDER = "ovn"

_PAGE = 100  # items; Octavia loads each with all its children, so large pages are slow
_SMALL_PAGE = 5


class Revision(NamedTuple):
    """An object's provisioning status and the time of Octavia's last write to its record."""

    provisioning: Provisioning
    updated_at: str | None

    @property
    def age(self) -> float:
        """The seconds since ``updated_at``, by this host's clock. Infinite if that is None."""
        if not self.updated_at:
            return math.inf
        written = datetime.fromisoformat(self.updated_at).replace(tzinfo=timezone.utc)
        return (datetime.now(timezone.utc) - written).total_seconds()


class Listed(NamedTuple):
    """What Octavia's list says of a load balancer."""

    revision: Revision
    operating: Operating | None
    project_id: str
    vip: Vip  # the main one
    place: Place


@dataclass(frozen=True)
class StatusTree:
    """The statuses of a load balancer and of all its children."""

    revision: Revision  # of the load balancer itself
    statuses: Report

    def having(self, *statuses: Provisioning) -> frozenset[Ref]:
        """The objects that have one of these provisioning statuses."""
        return frozenset(ref for ref, s in self.statuses.items() if s.provisioning in statuses)

    @property
    def pending(self) -> frozenset[Ref]:
        return self.having(*(status for status in Provisioning if status.pending))


class Octavia:
    def __init__(self, conf: cfg.ConfigOpts, timeout: float) -> None:
        self.service = rest.Service(
            "Octavia",
            "load-balancer",
            "/v2/lbaas",
            lambda: auth.octavia(conf, timeout),
            "service_auth",
        )
        self._sockets = Sockets(conf)

    def sees_all_projects(self, deadline: Deadline) -> bool:
        """Whether the credentials may list the load balancers of other projects.

        Octavia silently limits a plain list to the caller's project, but refuses a list that
        names another, so this names a random one.
        """
        return self.allows("/loadbalancers", deadline, project_id=uuid.uuid4().hex, limit=1)

    def allows(self, path: str, deadline: Deadline, **query: Any) -> bool:
        """Whether Octavia's policy lets the credentials GET the path: False after a 403."""
        try:
            self.service.call("GET", path, deadline, **query)
        except rest.NotFound as error:
            if path.count("/") == 1:  # a list always exists; one object may just have been deleted
                raise Unknown(str(error)) from error
        except rest.Refused as error:
            if error.status != 403:
                raise
            return False
        return True

    def balancers(self, deadline: Deadline, **filters: Any) -> dict[str, Revision]:
        """The revisions of this provider's load balancers that match the filters, by id."""
        filters |= {"provider": PROVIDER}
        return {lb["id"]: _revision(lb) for lb in self._list("/loadbalancers", deadline, filters)}

    def listed(self, deadline: Deadline) -> dict[str, Listed]:
        """All of this provider's load balancers, by id."""
        return {
            lb["id"]: Listed(
                _revision(lb),
                _status(lb).operating,
                lb["project_id"],
                Vip(lb["vip_address"], lb["vip_port_id"]),
                Place(lb["vip_subnet_id"], f"{keys.NEUTRON_PREFIX}{lb['vip_network_id']}"),
            )
            for lb in self._list("/loadbalancers", deadline, {"provider": PROVIDER})
        }

    def not_online(self, deadline: Deadline) -> dict[Ref, Operating]:
        """The operating status of each listener and pool that is not ONLINE, of any provider."""
        return {
            Ref(kind, item["id"]): status
            for kind, path in ((Kind.LISTENER, "/listeners"), (Kind.POOL, "/pools"))
            for status in Operating
            if status is not Operating.ONLINE
            for item in self._list(path, deadline, {"operating_status": status})
        }

    def listeners(self, deadline: Deadline) -> Iterator[dict[str, Any]]:
        """The listeners of all providers, each with its port and its ``allowed_cidrs``."""
        fields = ["id", "loadbalancers", "protocol", "protocol_port", "allowed_cidrs"]
        return self._list("/listeners", deadline, {"fields": fields})

    def pending(self, deadline: Deadline) -> dict[str, Revision]:
        """The revisions of this provider's load balancers in a ``PENDING_*`` status, by id."""
        return {
            id: revision
            for status in Provisioning
            if status.pending
            for id, revision in self.balancers(deadline, provisioning_status=status).items()
        }

    def changed_since(self, when: datetime, deadline: Deadline) -> dict[str, Revision]:
        """The revisions of this provider's load balancers updated at or after ``when``, by id.

        Octavia cannot filter by time, so its list is read from the latest change backwards.
        """

        def latest(limit: int) -> Iterator[dict[str, Any]]:
            query = {"provider": PROVIDER, "sort": "updated_at:desc", "limit": limit}
            listed, since = self._list("/loadbalancers", deadline, query), when.isoformat()
            return itertools.takewhile(lambda lb: (lb["updated_at"] or "") >= since, listed)

        # Usually little has changed, and one small page is enough.
        first = list(itertools.islice(latest(_SMALL_PAGE), _SMALL_PAGE))
        changed = first if len(first) < _SMALL_PAGE else latest(_PAGE)
        return {lb["id"]: _revision(lb) for lb in changed}

    def pending_children(self, deadline: Deadline) -> dict[str, frozenset[tuple[str, Revision]]]:
        """The id and revision of each listener and pool in PENDING_UPDATE, by load balancer id.

        Other providers' are included, since these lists do not name the provider.
        """
        found: dict[str, frozenset[tuple[str, Revision]]] = {}
        filters = {"provisioning_status": Provisioning.PENDING_UPDATE}
        for path in ("/listeners", "/pools"):
            for child in self._list(path, deadline, filters):
                for parent in child["loadbalancers"]:
                    found[parent["id"]] = found.get(parent["id"], frozenset()) | {
                        (child["id"], _revision(child))
                    }
        return found

    def _list(
        self, path: str, deadline: Deadline, filters: dict[str, Any]
    ) -> Iterator[dict[str, Any]]:
        """The items that match the filters.

        Octavia ignores filters if ``[api_settings] allow_filtering`` is off, so those on an
        item's text fields are applied here again.
        """
        checked = {k: v for k, v in filters.items() if isinstance(v, str)}
        for item in self.service.list(path, deadline, **{"limit": _PAGE, **filters}):
            if all(
                item[k] == v for k, v in checked.items() if isinstance(item.get(k, 0), str | None)
            ):
                yield item

    def revision(self, id: str, deadline: Deadline) -> Revision | None:
        """The load balancer's revision, or None if it is gone or is another provider's."""
        lb = self._balancer(id, deadline)
        return _revision(lb) if lb else None

    def status_tree(self, id: str, deadline: Deadline) -> StatusTree | None:
        """The load balancer's statuses, or None if it is gone or is another provider's."""
        lb = self._balancer(id, deadline)
        if not (lb and (tree := self._unless_gone(id, f"/loadbalancers/{id}/status", deadline))):
            return None
        top = tree["loadbalancer"]
        found = [(Kind.BALANCER, top), *((Kind.LISTENER, each) for each in top["listeners"])]
        pools = {pool["id"]: pool for listener in top["listeners"] for pool in listener["pools"]}
        for pool_id in {each["id"] for each in lb["pools"]} - pools.keys():
            pools[pool_id] = self._pool_without_listener(pool_id, deadline)
        for pool in pools.values():
            found += [(Kind.POOL, pool), (Kind.MONITOR, pool.get("health_monitor"))]
            found += [(Kind.MEMBER, member) for member in pool["members"]]
        statuses = {
            Ref(kind, each["id"]): _status(each) for kind, each in found if each and each.get("id")
        }
        # The tree was read last, so its status also shows an API call that has just begun.
        revision = _revision(lb)._replace(provisioning=Provisioning(top["provisioning_status"]))
        return StatusTree(revision, statuses)

    def _balancer(self, id: str, deadline: Deadline) -> dict[str, Any] | None:
        """The load balancer's record, or None if it is gone or is another provider's."""
        lb: dict[str, Any] | None = self._unless_gone(id, f"/loadbalancers/{id}", deadline)
        return lb if lb and lb["provider"] == PROVIDER else None

    def _unless_gone(self, id: str, path: str, deadline: Deadline) -> Any:
        """The resource at ``path``, or None if load balancer ``id`` is gone.

        Raises ``Unknown`` after a 404 if the driver agent still knows the load balancer.
        """
        found = self.service.get(path, deadline)
        if not found and self._sockets.balancer(id):
            raise Unknown(f"Octavia answered 404 to GET {path}, but the load balancer exists")
        return found

    def _pool_without_listener(self, id: str, deadline: Deadline) -> dict[str, Any]:
        """A pool with its members and monitor. Octavia's tree leaves out pools without a listener.

        This takes several requests, and raises ``Unknown`` if their answers disagree.
        """

        def child(path: str) -> Any:
            if not (found := self.service.get(path, deadline)):
                raise Unknown(f"Octavia answered 404 to GET {path}, which it had just named")
            return found

        pool = child(f"/pools/{id}")
        members = pool["members"] and list(self.service.list(f"/pools/{id}/members", deadline))
        if {each["id"] for each in members} != {each["id"] for each in pool["members"]}:
            raise Unknown(f"Octavia's list of the members of pool {id} is not whole")
        monitor_id = pool.get("healthmonitor_id")
        monitor = monitor_id and child(f"/healthmonitors/{monitor_id}")
        return {**pool, "members": members, "health_monitor": monitor}


def _revision(item: dict[str, Any]) -> Revision:
    return Revision(
        Provisioning(item["provisioning_status"]), item.get("updated_at") or item.get("created_at")
    )


def _status(item: dict[str, Any]) -> Status:
    """The item's statuses. The operating status is None if ``Operating`` has no such value."""
    operating = next((each for each in Operating if each == item.get("operating_status")), None)
    return Status(Provisioning(item["provisioning_status"]), operating)
