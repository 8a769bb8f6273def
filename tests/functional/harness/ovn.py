"""The two OVN databases with ``ovn-northd`` between them, read in the provider's terms."""

import contextlib
import json

from . import ovsdb, wait

AGENT_LOCK = "ovn_lb_provider_agent_lock"
SHARED_LOCK = "neutron_ovn_octavia_event_lock"  # the only one that the reference provider knows
PARKING = ("0.0.0.1:", "[100::1]:")
_ROOT_TABLES = ("Logical_Switch", "Logical_Router", "Load_Balancer")
_ROOT_TABLES += ("Load_Balancer_Group", "Port_Group")


class Ovn:
    def __init__(self, directory, edit_nb_schema=None, databases=None):
        self._directory = directory
        self.nb, self.sb = databases or (
            ovsdb.Database(directory, "nb", edit_nb_schema),
            ovsdb.Database(directory, "sb"),
        )
        self._start_northd()
        wait.until(lambda: self.probe_mac)
        self.ignore_lsp_down(False)

    def restart_northd(self):
        self._northd.kill()
        self._northd.wait()
        self._start_northd()

    def _start_northd(self):
        self._northd = ovsdb.spawn(
            self._directory,
            "northd",
            "ovn-northd",
            f"--ovnnb-db={self.nb.remote}",
            f"--ovnsb-db={self.sb.remote}",
        )

    def close(self):
        self._northd.kill()
        self._northd.wait()
        self.nb.stop()
        self.sb.stop()

    def wipe(self):
        self.nb.transact(*(ovsdb.delete(table) for table in _ROOT_TABLES))
        roster = ovsdb.remove("NB_Global", "external_ids", ["ovn-lb-provider:probers"])
        self.nb.transact(ovsdb.delete("HA_Chassis_Group"), roster)
        self.sb.transact(ovsdb.delete("Chassis"), ovsdb.delete("Chassis_Private"))
        self.ignore_lsp_down(False)
        self.nb.compact()

    def ignore_lsp_down(self, value):
        """Neutron writes this option when it starts."""
        self.nb.transact(
            ovsdb.remove("NB_Global", "options", ["ignore_lsp_down"]),
            ovsdb.add("NB_Global", "options", {"ignore_lsp_down": str(value).lower()}),
        )

    @contextlib.contextmanager
    def northd_paused(self):
        control = self._directory / "northd.ctl"
        ovsdb.rpc(control, "pause")
        try:
            yield
        finally:
            ovsdb.rpc(control, "resume")

    @property
    def probe_mac(self):
        rows = self.nb.find("NB_Global")
        return rows[0].options.get("svc_monitor_mac") if rows else None

    def writes(self):
        """Count the provider's NB transactions."""
        return len(self.nb.provider_writes())

    def rows(self, lb=None):
        return self.nb.find("Load_Balancer", **({"name": lb.id} if lb else {}))

    def row(self, lb, protocol=None):
        return self.nb.one(
            "Load_Balancer", name=lb.id, **({"protocol": protocol} if protocol else {})
        )

    def vips(self, lb, protocol=None):
        """Return ``vips`` of one row, or of all the rows together, with the backends split."""
        rows = [row for row in self.rows(lb) if protocol in (None, row.protocol)]
        found = {key: value.split(",") for row in rows for key, value in row.vips.items()}
        return {key: value for key, value in found.items() if not key.startswith(PARKING)}

    def annexes(self, lb):
        return self.nb.find("Load_Balancer", name=f"ovn-lb-parked-{lb.id}")

    def parked(self, lb):
        """Return the backends that are listed under a key that no client uses."""
        return sorted(
            backend
            for row in self.rows(lb) + self.annexes(lb)
            for key, value in row.vips.items()
            if key.startswith(PARKING)
            for backend in value.split(",")
        )

    def draining(self, lb, router):
        """Return the backends that have left, but whose replies the router still translates."""
        attached = self.nb.one("Logical_Router", name=router.nb_name).load_balancer
        return sorted(
            backend
            for row in self.annexes(lb)
            for key, value in row.vips.items()
            if row.uuid in attached and key.startswith(("0.0.0.3:", "[100::3]:"))
            for backend in value.split(",")
        )

    def json_key(self, lb, key, protocol=None):
        return json.loads(self.row(lb, protocol).external_ids.get(key, "null"))

    def checks(self, lb, protocol=None):
        used = self.row(lb, protocol).health_check
        checks = [c for c in self.nb.find("Load_Balancer_Health_Check") if c.uuid in used]
        return sorted(checks, key=lambda check: check.vip)

    def checked(self, lb, protocol=None):
        return [check.vip for check in self.checks(lb, protocol)]

    def attachments(self, lb, protocol=None):
        """Return the names of the switches and routers that carry a row."""
        row = self.row(lb, protocol).uuid
        holders = self.nb.find("Logical_Switch") + self.nb.find("Logical_Router")
        return {holder.name for holder in holders if row in holder.load_balancer}

    def snapshot(self, lb):
        """Return all that NB holds about a load balancer, without row ids."""
        return {
            row.protocol: vars(row)
            | {
                "uuid": None,
                "health_check": [
                    (check.vip, check.options, check.external_ids)
                    for check in self.checks(lb, row.protocol)
                ],
                "attachments": self.attachments(lb, row.protocol),
            }
            for row in self.rows(lb)
        }

    def edit(self, lb, column="external_ids", protocol=None, *, put=None, drop=()):
        """Change keys of a map column behind the provider's back."""
        row, put = self.row(lb, protocol).uuid, put or {}
        self.nb.transact(
            ovsdb.remove("Load_Balancer", column, [*put, *drop], _uuid=row),
            ovsdb.add("Load_Balancer", column, put, _uuid=row),
        )

    def assign(self, lb, **columns):
        self.nb.transact(ovsdb.update("Load_Balancer", columns, name=lb.id))

    def add_check(self, lb, **columns):
        self.nb.transact(
            ovsdb.insert("Load_Balancer_Health_Check", columns),
            ovsdb.add("Load_Balancer", "health_check", [ovsdb.new("row")], name=lb.id),
        )

    def erase(self, lb):
        self.nb.transact(ovsdb.delete("Load_Balancer", name=lb.id))

    def nat(self, floating_ip):
        """Return the NAT row of a floating IP, or None while Neutron rebuilds it."""
        rows = self.nb.find("NAT", external_ids={"neutron:fip_id": floating_ip.id})
        return rows[0] if rows else None

    def probes(self, server):
        """Return the ``(protocol, port)`` pairs on which OVN probes a server."""
        rows = self.sb.find("Service_Monitor", logical_port=server.id)
        return {(row.protocol, row.port) for row in rows}

    def chassis(self, name):
        """Register a host as its ``ovn-controller`` would, unless it has done so."""
        if not self.sb.find("Chassis", name=name):
            encap = {"type": "geneve", "ip": name, "chassis_name": name}
            chassis = {"name": name, "hostname": name, "encaps": [ovsdb.new("encap")]}
            private = {"name": name, "nb_cfg": self.sb.one("SB_Global").nb_cfg}
            self.sb.transact(
                ovsdb.insert("Encap", encap, "encap"),
                ovsdb.insert("Chassis", chassis, "chassis"),
                ovsdb.insert("Chassis_Private", private | {"chassis": ovsdb.new("chassis")}),
            )
        return self.sb.one("Chassis", name=name).uuid

    def bind(self, *servers, host="host"):
        bound = {"chassis": self.chassis(host)}
        for server in servers:
            wait.until(lambda server=server: self.sb.find("Port_Binding", logical_port=server.id))
            self.sb.transact(ovsdb.update("Port_Binding", bound, logical_port=server.id))

    def set_health(self, status, *servers, port=8080, protocol="tcp"):
        """Give the verdict that ``ovn-controller`` would, in one transaction."""
        operations = []
        for server in servers:
            wait.until(lambda server=server: (protocol, port) in self.probes(server))
            if not any(x.chassis for x in self.sb.find("Port_Binding", logical_port=server.id)):
                self.bind(server)
            where = {"logical_port": server.id, "port": port, "protocol": protocol}
            # northd turns "online" into "offline" on a port that is not up.
            operations.append(ovsdb.update("Port_Binding", {"up": True}, logical_port=server.id))
            operations.append(ovsdb.update("Service_Monitor", {"status": status}, **where))
        self.sb.transact(*operations)
