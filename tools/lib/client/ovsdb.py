"""The OVN databases as plain Python values: maps are dicts, sets are sorted lists."""

import functools

from tools.lib import ovsdb
from tools.lib.sandbox.rest import Json
from tools.lib.sandbox.settings import INSIDE, NB, SB
from tools.lib.sandbox.shell import SandboxError


class Database(ovsdb.Client):
    def __init__(self, name: str, remote: str) -> None:
        self.name = name
        self.remote = remote

    @property
    def _socket(self) -> ovsdb.Address:
        if not INSIDE:  # outside, these loopback ports are somebody else's
            raise SandboxError("this works only inside a sandbox; use `tools/sandbox run`")
        _, host, port = self.remote.split(":")
        return host, int(port)

    @functools.cached_property
    def _schema(self) -> Json:
        return dict(ovsdb.rpc(self._socket, "get_schema", self.name))


nb = Database("OVN_Northbound", NB)
sb = Database("OVN_Southbound", SB)


def rows(lb_id: str) -> list[Json]:
    """A load balancer's rows, in order of protocol."""
    return sorted(nb.rows("Load_Balancer", name=lb_id), key=lambda row: row["protocol"])


def backends(lb_id: str, protocol: str = "tcp") -> dict[str, set[str]]:
    """The `vips` of one protocol, as endpoints (see `endpoint`)."""
    return {
        vip: set(filter(None, members.split(",")))
        for row in rows(lb_id)
        if row["protocol"] == [protocol]
        for vip, members in row["vips"].items()
    }


def health_checks(lb_id: str, protocol: str = "tcp") -> list[Json]:
    used = [row["health_check"] for row in rows(lb_id) if row["protocol"] == [protocol]]
    checks = nb.rows("Load_Balancer_Health_Check")
    mine = (check for check in checks if any(check["_uuid"] in uuids for uuids in used))
    return sorted(mine, key=lambda check: check["vip"])


def attachments(lb_id: str) -> set[str]:
    """The Neutron ids of the networks and routers that carry any of a load balancer's rows."""
    uuids = {row["_uuid"] for row in rows(lb_id)}
    return {
        holder["name"].removeprefix("neutron-")
        for table in ("Logical_Switch", "Logical_Router")
        for holder in nb.rows(table)
        if uuids.intersection(holder["load_balancer"])
    }


def probes(port_id: str) -> list[Json]:
    """The Service_Monitor rows of a member's Neutron port."""
    return sb.rows("Service_Monitor", logical_port=port_id)


def gateway(router_id: str) -> str | None:
    """The host through which a router reaches the outside just now."""
    (router,) = nb.rows("Logical_Router", name=f"neutron-{router_id}")
    ports = {
        f"cr-{x['name']}" for x in nb.rows("Logical_Router_Port") if x["_uuid"] in router["ports"]
    }
    bindings = sb.rows("Port_Binding", type="chassisredirect")
    active = {
        uuid for each in bindings if each["logical_port"] in ports for uuid in each["chassis"]
    }
    return next((each["name"] for each in sb.rows("Chassis") if each["_uuid"] in active), None)


def versions() -> dict[str, str]:
    """Differs between two calls if a row that a provider may write was written between them."""
    versions = {
        f"{table} {row['_uuid']}": row["_version"]
        for table in ("Load_Balancer", "Load_Balancer_Health_Check", "NAT")
        for row in nb.rows(table)
    }
    # Neutron's maintenance rewrites switches and routers whenever it likes.
    return versions | {
        f"{table} {row['_uuid']}": str(sorted(row["load_balancer"]))
        for table in ("Logical_Switch", "Logical_Router")
        for row in nb.rows(table)
    }


def erase(*lb_ids: str) -> None:
    """Delete load balancers' rows behind the provider's back."""
    nb.transact(*(ovsdb.delete("Load_Balancer", name=lb_id) for lb_id in lb_ids))


def endpoint(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
