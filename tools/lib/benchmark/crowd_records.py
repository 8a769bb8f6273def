"""The crowd in Neutron's and Octavia's databases.

Its records are copies of real ones, with other ids: the APIs would take hours to make them.
"""

import datetime
from collections.abc import Iterable, Sequence

from tools.lib.benchmark.crowd import Balancer, Network, Port
from tools.lib.benchmark.stage import CROWD, TABLES, Stage
from tools.lib.client import Json

_LONG_AGO = datetime.datetime(2020, 1, 1)
_HEALTHY = {"provisioning_status": "ACTIVE", "operating_status": "ONLINE", "name": CROWD}


class Records:
    def __init__(self, stage: Stage) -> None:
        """A provider must be running, to make the load balancer that serves as the model."""
        self._stage = stage
        lb = stage.create(1, monitored=True)
        pool_id = lb["pools"][0]["id"]
        self._models = {
            "load_balancer": stage.record("octavia.load_balancer", "id", lb["id"]),
            "vip": stage.record("octavia.vip", "load_balancer_id", lb["id"]),
            "pool": stage.record("octavia.pool", "id", pool_id),
            "listener": stage.record("octavia.listener", "default_pool_id", pool_id),
            "member": stage.record("octavia.member", "pool_id", pool_id),
            "health_monitor": stage.record("octavia.health_monitor", "pool_id", pool_id),
        }

    def add(self, networks: Sequence[Network]) -> None:
        """Give Neutron the networks and the ports of ours, and Octavia the load balancers."""
        known = {id for (id,) in self._stage.query("SELECT id FROM neutron.networks")}
        self._tell_neutron([each for each in networks if each.id("network") not in known])
        new = [lb for each in networks for lb in each.balancers]
        self.add_ports([lb.vip for lb in new])
        for table, model in self._models.items():
            rows = [model | each for lb in new for each in _in_octavia(table, lb)]
            self._stage.insert(f"octavia.{table}", rows)

    def _tell_neutron(self, networks: Sequence[Network]) -> None:
        stage = self._stage
        self._copy(
            "networks",
            stage.record("neutron.networks", "id", stage.back.id),
            ({"id": x.id("network"), "project_id": x.project} for x in networks),
        )
        self._copy(
            "subnets",
            stage.record("neutron.subnets", "id", stage.back.v4.id),
            (
                {"id": x.id("subnet"), "network_id": x.id("network"), "project_id": x.project}
                | {"cidr": x.cidr, "gateway_ip": x.address(1)}
                for x in networks
            ),
        )
        self.add_ports([each.probe_port for each in networks])

    def add_ports(self, ports: Sequence[Port]) -> None:
        self._copy(
            "ports",
            self._stage.record("neutron.ports", "network_id", self._stage.back.id),
            (
                {"id": x.id, "network_id": x.network.id("network"), "project_id": x.project}
                | {"name": x.name, "device_owner": x.owner, "device_id": x.device}
                | {"mac_address": x.network.mac(x.host)}
                for x in ports
            ),
        )
        self._stage.insert(
            "neutron.ipallocations",
            [
                {"port_id": x.id, "ip_address": x.address}
                | {"network_id": x.network.id("network"), "subnet_id": x.network.id("subnet")}
                for x in ports
            ],
        )

    def _copy(self, table: str, model: Json, changes: Iterable[Json]) -> None:
        """Insert changed copies of a record of Neutron's, each with its standard attributes."""
        stage = self._stage
        shared = stage.record("neutron.standardattributes", "id", model["standard_attr_id"])
        ((last,),) = stage.query("SELECT MAX(id) FROM neutron.standardattributes")
        rows = [model | x | {"standard_attr_id": id} for id, x in enumerate(changes, last + 1)]
        attributes = [shared | {"id": row["standard_attr_id"]} for row in rows]
        stage.insert("neutron.standardattributes", attributes)
        stage.insert(f"neutron.{table}", rows)


def forget_balancers(stage: Stage) -> None:
    """Delete all load balancers from Octavia, and their VIP ports from Neutron."""
    ids = ["", *(id for (id,) in stage.query("SELECT port_id FROM octavia.vip"))]
    stage.query("DELETE FROM neutron.ipallocations WHERE port_id IN %s", [ids])
    stage.query("DELETE FROM neutron.ports WHERE id IN %s", [ids])
    for table in *TABLES, "vip":
        stage.query(f"DELETE FROM octavia.{table}")


def _in_octavia(table: str, lb: Balancer) -> list[Json]:
    """What the load balancer's records in this table have of their own."""
    network = lb.network
    made = _LONG_AGO + datetime.timedelta(hours=network.number, minutes=lb.number)
    common = _HEALTHY | {"project_id": lb.project, "created_at": made, "updated_at": made}
    own, pool, subnet = {"load_balancer_id": lb.id()}, lb.id("pool"), network.id("subnet")
    if table == "vip":
        place = {"subnet_id": subnet, "network_id": network.id("network")}
        return [own | place | {"ip_address": lb.vip.address, "port_id": lb.vip.id}]
    if table == "member":
        common |= {"pool_id": pool, "subnet_id": subnet, "protocol_port": lb.member_port}
        return [common | {"id": id, "ip_address": x.address} for id, x in lb.members.items()]
    particular = {
        "load_balancer": {"id": lb.id()},
        "pool": own | {"id": pool},
        "listener": own | {"id": lb.id("listener"), "default_pool_id": pool},
        "health_monitor": {"id": lb.id("monitor"), "pool_id": pool, "delay": 5, "timeout": 3}
        | {"rise_threshold": 2, "fall_threshold": 2},
    }
    return [common | particular[table]]
