"""The cloud that every provider is measured in, and calls that return once they have settled."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pymysql

from ovn_lb_provider.model.cost import Limits
from tools.lib.benchmark import crowd, meters
from tools.lib.client import Cloud, Json, ovsdb, specs
from tools.lib.ovsdb import delete
from tools.lib.polling import Poller
from tools.lib.sandbox import services
from tools.lib.sandbox.octavia_hosts import FIRST
from tools.lib.sandbox.settings import ETC, RUN
from tools.lib.sandbox.shell import SandboxError

FLOOR = "floor"
OTHER = "other"  # another checkout or release of this provider
CROWD = "crowd"  # the name of all the crowd's objects in Octavia
COUNTING_AGENT = Path(__file__).with_name("counting_agent.py")

_SERVERS = 50
_POLLER = Poller(900, pause=0.02, error=SandboxError)
TABLES = ("load_balancer", "listener", "pool", "member", "health_monitor")
_UNSETTLED = " UNION ALL ".join(
    f"SELECT provisioning_status FROM octavia.{table} "
    "WHERE provisioning_status IN ('PENDING_CREATE', 'PENDING_UPDATE', 'PENDING_DELETE', 'ERROR')"
    for table in TABLES
)


class Stage:
    def __init__(self) -> None:
        # No packet is sent, and the benchmark gives the probes' verdicts itself.
        services.kill("ovn-controller", "ovs-vswitchd", "neutron-maintenance", "probers")
        _raise_limits()
        self.provider = ""
        self.crowded = False  # the providers use the crowd's OVN databases
        # By work and then provider: the figures of each run.
        self.results: dict[str, dict[str, list[meters.Figures]]] = defaultdict(dict)
        self.cloud = cloud = Cloud()
        self.front = cloud.network("front", "10.1.0.0/22")
        self.back = cloud.network("back", "10.2.0.0/16")
        cloud.router("router", self.front.v4, self.back.v4)
        ports = [
            {"network_id": self.back.id, "fixed_ips": [{"ip_address": _address(n)}]}
            for n in range(_SERVERS)
        ]
        cloud.neutron.session.call("POST", f"{cloud.neutron.root}/ports", {"ports": ports})
        self._sql = pymysql.connect(
            unix_socket=str(RUN / "mariadb.sock"), user="root", autocommit=True, ssl_disabled=True
        )

    def switch_to(self, provider: str) -> None:
        self.clear()
        self.define(provider)
        services.start(FIRST.agent, FIRST.api)

    def define(self, provider: str, **options: object) -> None:
        """Choose the provider that the services will start with. Keywords are its options."""
        self.provider = provider
        if self.crowded:
            options |= {"ovn_nb_connection": crowd.nb.remote, "ovn_sb_connection": crowd.sb.remote}
        FIRST.define(provider, launcher=COUNTING_AGENT, **options)

    def clear(self) -> None:
        """Stop the provider, and delete all load balancers but the crowd's."""
        services.kill(FIRST.api, FIRST.agent)
        self.forget_own()

    def forget_own(self) -> None:
        """Delete all load balancers but the crowd's, without the provider's help."""
        own = f"NOT name <=> '{CROWD}'"
        ids = [id for (id,) in self.query(f"SELECT id FROM octavia.load_balancer WHERE {own}")]
        self.query("SET FOREIGN_KEY_CHECKS = 0")
        for table in TABLES:
            self.query(f"DELETE FROM octavia.{table} WHERE {own}")
        self.query("DELETE FROM octavia.vip WHERE load_balancer_id IN %s", [["", *ids]])
        self.query("DELETE FROM octavia.quotas")
        ovsdb.nb.transact(delete("Load_Balancer"))
        if self.crowded:
            names = [prefix + id for id in ids for prefix in ("", "ovn-lb-parked-")]
            crowd.nb.transact(*(delete("Load_Balancer", name=name) for name in names))
            crowd.sb.transact(delete("Service_Monitor", src_mac=""))
        admin = Cloud("admin").neutron
        left = "SELECT id FROM neutron.ports WHERE name LIKE 'ovn-lb-%%' AND network_id IN %s"
        for (id,) in self.query(left, [[self.front.id, self.back.id]]):
            admin.delete(f"ports/{id}")
        # No chassis binds the servers' ports, but they stand for running servers.
        self.query(
            "UPDATE neutron.ports SET status = 'ACTIVE' WHERE network_id = %s", [self.back.id]
        )

    def runs(self, work: str) -> list[meters.Figures]:
        return self.results[work].setdefault(self.provider, [])

    def measuring(self, work: str) -> contextlib.AbstractContextManager[None]:
        nb = crowd.nb.file if self.crowded else meters.NB_FILE
        return meters.measuring(self.runs(work), nb, FIRST.api, FIRST.agent)

    def query(self, statement: str, values: Any = None) -> list[Any]:
        with self._sql.cursor() as cursor:
            cursor.execute(statement, values)
            return list(cursor.fetchall())

    def insert(self, table: str, rows: list[Json]) -> None:
        if not rows:
            return
        names, places = ", ".join(f"`{name}`" for name in rows[0]), ", ".join(["%s"] * len(rows[0]))
        with self._sql.cursor() as cursor:
            statement = f"INSERT INTO {table} ({names}) VALUES ({places})"
            cursor.executemany(statement, [list(row.values()) for row in rows])

    def record(self, table: str, column: str, value: object) -> Json:
        with self._sql.cursor(pymysql.cursors.DictCursor) as cursor:
            cursor.execute(f"SELECT * FROM {table} WHERE {column} = %s", [value])
            return dict(cursor.fetchone())

    def wait(self, done: Callable[[], object]) -> None:
        _POLLER.until(done, wanted=f"{self.provider} to finish")

    def settle(self) -> None:
        """Octavia's database is asked, since polling its API would slow the work down."""
        self.wait(lambda: not any(s.startswith("PENDING") for (s,) in self.query(_UNSETTLED)))
        if self.query(_UNSETTLED):
            raise SandboxError(f"{self.provider} left something in ERROR")

    def members(self, count: int, *, port: int = 8080, start: int = 0) -> list[Json]:
        """Only the first fifty have a Neutron port, which only a monitor needs."""
        return [
            {"address": _address(n), "protocol_port": port, "subnet_id": self.back.v4.id}
            for n in range(start, start + count)
        ]

    def create(self, *sizes: int, monitored: bool = False) -> Json:
        """A load balancer with a listener and a pool for each size."""
        listeners = [
            specs.service(
                f"p{n}", *self.members(size, port=8080 + n), port=80 + n, monitored=monitored
            )
            for n, size in enumerate(sizes)
        ]
        lb = self.cloud.octavia.create(
            "loadbalancers", provider="ovn", vip_subnet_id=self.front.v4.id, listeners=listeners
        )
        self.settle()
        return lb

    def add_member(self, lb: Json, number: int) -> None:
        (member,) = self.members(1, start=number)
        self.cloud.octavia.create(f"pools/{lb['pools'][0]['id']}/members", **member)
        self.settle()

    def set_members(self, lb: Json, count: int) -> None:
        path = f"pools/{lb['pools'][0]['id']}/members"
        self.cloud.octavia.put(path, {"members": self.members(count)})
        self.settle()

    def delete(self, lb: Json) -> None:
        self.cloud.octavia.delete(f"loadbalancers/{lb['id']}?cascade=true")
        self.settle()


def _raise_limits() -> None:
    """The largest pool has 2,000 members. The services read this when a provider is started."""
    raised = (f"{name} = {value * 10}\n" for name, value in dataclasses.asdict(Limits()).items())
    with (ETC / "octavia.conf").open("a") as file:
        file.writelines(["\n[ovn]\n", *raised])


def _address(number: int) -> str:
    return f"10.2.{1 + number // 200}.{1 + number % 200}"
