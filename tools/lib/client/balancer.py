"""One load balancer, through Octavia's REST API.

Its objects go by label: "lb", a listener's or a pool's name, "POOL/MEMBER" and "POOL/monitor".
Each method that changes something returns once every object is ACTIVE again. To make a call
without waiting, use `cloud.octavia` with `path(label)`.
"""

from dataclasses import dataclass, field

from tools.lib.client.waiting import TIMEOUT, until
from tools.lib.sandbox.rest import Api, ApiError, Json


@dataclass(frozen=True)
class Status:
    path: str = field(repr=False)
    provisioning: str
    operating: str


class LoadBalancer:
    def __init__(self, octavia: Api, body: Json) -> None:
        self.octavia = octavia
        self.id: str = body["id"]
        self.vip: str = body["vip_address"]
        self.vip_port_id: str = body["vip_port_id"]
        self.additional_vips: list[str] = [vip["ip_address"] for vip in body["additional_vips"]]
        self._paths = {"lb": f"loadbalancers/{self.id}"}

    def path(self, label: str) -> str:
        if label not in self._paths:
            self.statuses()
        return self._paths[label]

    def id_of(self, label: str) -> str:
        return self.path(label).rpartition("/")[2]

    def statuses(self) -> dict[str, Status]:
        """Every object, pools without a listener included; nothing once it is deleted."""
        try:
            return self._read_statuses()
        except ApiError as error:
            if error.status != 404:
                raise
        # Either the load balancer has gone, or a child went between two reads.
        return self.statuses() if self._provisioning() else {}

    def operating(self, *labels: str) -> dict[str, str]:
        """The operating status of these objects, or of all."""
        statuses = self.statuses()
        return {label: statuses[label].operating for label in labels or statuses}

    def settle(self, timeout: float = TIMEOUT) -> dict[str, Status]:
        """Wait until no object at all is pending, and return the statuses."""
        __tracebackhide__ = True
        wanted = f"nothing pending in load balancer {self.id}"
        until(self._provisioning, lambda seen: not seen.startswith("PENDING"), wanted, timeout)
        return until(self.statuses, _nothing_pending, wanted, timeout)

    def wait_active(self, timeout: float = TIMEOUT) -> dict[str, Status]:
        __tracebackhide__ = True
        statuses = self.settle(timeout)
        if {status.provisioning for status in statuses.values()} != {"ACTIVE"}:
            raise AssertionError(f"load balancer {self.id} is not all ACTIVE: {statuses}")
        return statuses

    def wait_deleted(self, timeout: float = TIMEOUT) -> None:
        __tracebackhide__ = True
        if statuses := self.settle(timeout):
            raise AssertionError(f"load balancer {self.id} is not deleted: {statuses}")

    def add_listener(self, body: Json, pool: str | None = None) -> None:
        link = {"default_pool_id": self.id_of(pool)} if pool else {}
        self._create("listeners", {"loadbalancer_id": self.id, **link, **body})

    def add_pool(self, body: Json, listener: str | None = None) -> None:
        link = {"listener_id": self.id_of(listener)} if listener else {"loadbalancer_id": self.id}
        self._create("pools", {**link, **body})

    def add_member(self, pool: str, body: Json) -> None:
        self._create(f"{self.path(pool)}/members", body)

    def add_monitor(self, pool: str, body: Json) -> None:
        self._create("healthmonitors", {"pool_id": self.id_of(pool), **body})

    def set_members(self, pool: str, *members: Json) -> None:
        self.octavia.put(f"{self.path(pool)}/members", {"members": members})
        self.wait_active()

    def update(self, label: str, /, **fields: object) -> None:
        self.octavia.update(self.path(label), **fields)
        self.wait_active()

    def remove(self, label: str) -> None:
        self.octavia.delete(self.path(label))
        if label in self.wait_active():
            raise AssertionError(f"{label} of load balancer {self.id} is not deleted")

    def delete(self, *, cascade: bool = True, wait: bool = True) -> None:
        self.octavia.delete(f"{self.path('lb')}?cascade={cascade}")
        if wait:
            self.wait_deleted()

    def _create(self, collection: str, body: Json) -> None:
        self.octavia.create(collection, **body)
        self.wait_active()

    def _provisioning(self) -> str:
        """The load balancer's own provisioning status, or "" once it is deleted."""
        try:
            return str(self.octavia.get(self.path("lb"))["provisioning_status"])
        except ApiError as error:
            if error.status == 404:
                return ""
            raise

    def _read_statuses(self) -> dict[str, Status]:
        found: dict[str, Status] = {}

        def note(label: str, collection: str, body: Json) -> None:
            path = f"{collection}/{body['id']}"
            if label in found and found[label].path != path:  # a name used twice hides nothing
                label = f"{label}:{body['id']}"
            found[label] = Status(path, body["provisioning_status"], body["operating_status"])

        tree = self.octavia.get(f"{self.path('lb')}/status")["loadbalancer"]
        note("lb", "loadbalancers", tree)
        pools = {}
        for listener in tree["listeners"]:
            note(listener["name"] or listener["id"], "listeners", listener)
            pools.update({pool["id"]: pool for pool in listener["pools"]})
        for reference in self.octavia.get(self.path("lb"))["pools"]:
            pool = pools.get(reference["id"]) or self._read_unused_pool(reference["id"])
            label = pool["name"] or pool["id"]
            note(label, "pools", pool)
            for member in pool["members"]:
                members = f"pools/{pool['id']}/members"
                note(f"{label}/{member['name'] or member['id']}", members, member)
            if pool.get("health_monitor"):
                note(f"{label}/monitor", "healthmonitors", pool["health_monitor"])
        self._paths = {label: status.path for label, status in found.items()}
        return found

    def _read_unused_pool(self, pool_id: str) -> Json:
        """Octavia's status tree leaves out pools that no listener uses."""
        pool = self.octavia.get(f"pools/{pool_id}")
        pool["members"] = self.octavia.find(f"pools/{pool_id}/members") if pool["members"] else []
        if pool.get("healthmonitor_id"):
            pool["health_monitor"] = self.octavia.get(f"healthmonitors/{pool['healthmonitor_id']}")
        return pool


def _nothing_pending(statuses: dict[str, Status]) -> bool:
    return not any(status.provisioning.startswith("PENDING") for status in statuses.values())
