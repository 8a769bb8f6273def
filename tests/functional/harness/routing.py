"""Neutron's routers, floating IPs and port forwardings, and their rows in NB."""

import itertools
from types import SimpleNamespace

from . import ovsdb
from .neutron import PROJECT, new_id

_FIP_MAC = "fa:16:3e:ff:ff:01"


class Routing:
    def __init__(self, nb, neutron):
        self._nb, self._neutron = nb, neutron
        self.floating_ips = {}
        self.distributed = False
        self._hosts = itertools.count(10)

    def router(self, *subnets):
        router_id = new_id()
        router = SimpleNamespace(id=router_id, nb_name=f"neutron-{router_id}", ports={})
        row = {"name": router.nb_name, "external_ids": {"neutron:router_name": "router"}}
        self._nb.transact(ovsdb.insert("Logical_Router", row))
        for subnet in subnets:
            self.plug(router, subnet)
        return router

    def delete_router(self, router):
        for port_id in set(router.ports.values()):
            self._neutron.delete_port(port_id)
        self._nb.transact(ovsdb.delete("Logical_Router", name=router.nb_name))

    def plug(self, router, *subnets):
        """Add one interface with an address on each of the subnets of one network."""
        self._add_port(router, subnets, "network:router_interface", {})

    def set_gateway(self, router, subnet, scheduling="ha_chassis_group"):
        """``scheduling`` is the column that names the chassis, or None while there is none."""
        chassis = {"chassis_name": "gateway", "priority": 1}
        operations = {
            None: [],
            "gateway_chassis": [
                ovsdb.insert("Gateway_Chassis", chassis | {"name": new_id()}, "scheduled")
            ],
            "ha_chassis_group": [
                ovsdb.insert("HA_Chassis", chassis, "chassis"),
                ovsdb.insert(
                    "HA_Chassis_Group",
                    {"name": new_id(), "ha_chassis": [ovsdb.new("chassis")]},
                    "scheduled",
                ),
            ],
        }[scheduling]
        columns = {scheduling: [ovsdb.new("scheduled")]} if scheduling else {}
        self._add_port(router, [subnet], "network:router_gateway", columns, *operations)
        address = self._neutron.port(router.ports[subnet.id])["fixed_ips"][0]["ip_address"]
        snat = {"type": "snat", "external_ip": address, "logical_ip": "0.0.0.0/0"}
        self._nb.transact(
            ovsdb.insert("NAT", snat),
            ovsdb.add("Logical_Router", "nat", [ovsdb.new("row")], name=router.nb_name),
        )
        everything = "0.0.0.0/0" if subnet.block.version == 4 else "::/0"
        self.add_route(router, everything, subnet.gateway, {"neutron:is_ext_gw": "true"})

    def add_route(self, router, prefix, nexthop, marks=None):
        marks = marks or {"neutron:is_static_route": "true"}
        row = {"ip_prefix": prefix, "nexthop": nexthop, "external_ids": marks}
        self._nb.transact(
            ovsdb.insert("Logical_Router_Static_Route", row),
            ovsdb.add("Logical_Router", "static_routes", [ovsdb.new("row")], name=router.nb_name),
        )

    def address(self, router, subnet):
        fixed_ips = self._neutron.port(router.ports[subnet.id])["fixed_ips"]
        return next(each["ip_address"] for each in fixed_ips if each["subnet_id"] == subnet.id)

    def _add_port(self, router, subnets, owner, columns, *operations):
        port = self._neutron.create_port(
            {
                "network_id": subnets[0].network_id,
                "device_owner": owner,
                "device_id": router.id,
                "fixed_ips": [
                    {"subnet_id": subnet.id}
                    if owner == "network:router_gateway"
                    else self._interface_address(subnet)
                    for subnet in subnets
                ],
            }
        )
        self._nb.transact(
            *operations,
            ovsdb.insert("Logical_Router_Port", self._router_port(port) | columns),
            ovsdb.add("Logical_Router", "ports", [ovsdb.new("row")], name=router.nb_name),
        )
        router.ports |= {subnet.id: port["id"] for subnet in subnets}

    def _interface_address(self, subnet):
        gateway = {"subnet_id": subnet.id, "ip_address": subnet.gateway}
        taken = any(gateway in port["fixed_ips"] for port in self._neutron.named(""))
        return {"subnet_id": subnet.id} if taken else gateway

    def _router_port(self, port):
        return {
            "name": f"lrp-{port['id']}",
            "mac": port["mac_address"],
            "networks": self._neutron.cidrs(port),
            "external_ids": {
                "neutron:is_ext_gw": str(port["device_owner"] == "network:router_gateway"),
                "neutron:network_name": f"neutron-{port['network_id']}",
                "neutron:revision_number": "1",
                "neutron:router_name": f"neutron-{port['device_id']}",
                "neutron:subnet_ids": " ".join(ip["subnet_id"] for ip in port["fixed_ips"]),
            },
        }

    def _readdress(self, port_id, fixed_ips):
        port = self._neutron.update_port(port_id, fixed_ips=fixed_ips)
        row = self._router_port(port)
        self._nb.transact(ovsdb.update("Logical_Router_Port", row, name=row["name"]))

    def extend(self, router, plugged, subnet):
        """Add a subnet to the interface that ``plugged`` has, as for a second IPv6 subnet."""
        port_id = router.ports[subnet.id] = router.ports[plugged.id]
        fixed_ips = self._neutron.port(port_id)["fixed_ips"]
        self._readdress(port_id, [*fixed_ips, self._interface_address(subnet)])

    def unplug(self, router, subnet):
        """Take a subnet, or the gateway on it, off a router."""
        port_id = router.ports.pop(subnet.id)
        fixed_ips = self._neutron.port(port_id)["fixed_ips"]
        if others := [entry for entry in fixed_ips if entry["subnet_id"] != subnet.id]:
            self._readdress(port_id, others)
            return
        row = self._nb.one("Logical_Router_Port", name=f"lrp-{port_id}")
        self._nb.transact(ovsdb.remove("Logical_Router", "ports", [row.uuid], name=router.nb_name))
        self._neutron.delete_port(port_id)

    def associate(self, router, port_id):
        fixed_ip = self._neutron.port(port_id)["fixed_ips"][0]
        high, low = divmod(next(self._hosts), 200)
        fip = SimpleNamespace(
            id=new_id(),
            address=f"172.24.{high}.{low + 1}",
            description="kept",
            port_id=port_id,
            fixed_address=fixed_ip["ip_address"],
            subnet_id=fixed_ip["subnet_id"],
            router=router,
        )
        with self._neutron.lock:
            self.floating_ips[fip.id] = fip
            self._add_nat(fip)
        return fip

    def disassociate(self, fip):
        with self._neutron.lock:
            self._remove_nat(fip)
            del self.floating_ips[fip.id]

    def rebuild(self, fip):
        with self._neutron.lock:
            self._remove_nat(fip)
            self._add_nat(fip)

    def distribute(self, fip):
        """Undo the centralising of a floating IP."""
        row = {"logical_port": fip.port_id, "external_mac": _FIP_MAC}
        self._nb.transact(ovsdb.update("NAT", row, external_ids={"neutron:fip_id": fip.id}))

    def _add_nat(self, fip):
        row = {
            "type": "dnat_and_snat",
            "external_ip": fip.address,
            "logical_ip": fip.fixed_address,
            "logical_port": fip.port_id,
            "options": {"stateless": "false"},
            "external_ids": {
                "neutron:fip_external_mac": _FIP_MAC,
                "neutron:fip_id": fip.id,
                "neutron:fip_port_id": fip.port_id,
                "neutron:revision_number": "1",
                "neutron:router_name": fip.router.nb_name,
            },
        }
        if self.distributed and self._is_member(fip):
            del row["logical_port"]
        elif self.distributed:
            row["external_mac"] = _FIP_MAC
        key = {"neutron:port_fip": fip.address}
        self._nb.transact(
            ovsdb.insert("NAT", row),
            ovsdb.add("Logical_Router", "nat", [ovsdb.new("row")], name=fip.router.nb_name),
            ovsdb.remove("Logical_Switch_Port", "external_ids", list(key), name=fip.port_id),
            ovsdb.add("Logical_Switch_Port", "external_ids", key, name=fip.port_id),
        )

    def _remove_nat(self, fip):
        rows = [row.uuid for row in self._nb.find("NAT", external_ids={"neutron:fip_id": fip.id})]
        self._nb.transact(
            ovsdb.remove("Logical_Router", "nat", rows, name=fip.router.nb_name),
            ovsdb.remove(
                "Logical_Switch_Port", "external_ids", ["neutron:port_fip"], name=fip.port_id
            ),
        )

    def _is_member(self, fip):
        """Read the pools on the port's switch the way Neutron does."""
        switch = self._nb.one("Logical_Switch", name=self._neutron.subnets[fip.subnet_id].nb_name)
        entries = [
            entry.split("_")
            for row in self._nb.find("Load_Balancer")
            if row.uuid in switch.load_balancer
            for key, value in row.external_ids.items()
            if key.startswith("pool_")
            for entry in value.split(",")
        ]
        return any(
            (entry[2].rpartition(":")[0], entry[3]) == (fip.fixed_address, fip.subnet_id)
            for entry in entries
            if len(entry) == 4
        )

    def describe(self, fip):
        return {
            "id": fip.id,
            "floating_ip_address": fip.address,
            "fixed_ip_address": fip.fixed_address,
            "port_id": fip.port_id,
            "router_id": fip.router.id,
            "description": fip.description,
            "project_id": PROJECT,
        }

    def forward_port(self, router, subnet):
        """Make the ``Load_Balancer`` row of a port forwarding, which is Neutron's own."""
        fip_id = new_id()
        row = {
            "name": f"pf-floatingip-{fip_id}-tcp",
            "protocol": "tcp",
            "vips": {"172.24.9.9:2222": f"{subnet.block[99]}:22"},
            "external_ids": {
                "neutron:device_owner": "port_forwarding_plugin",
                "neutron:fip_id": fip_id,
                "neutron:revision_number": "1",
                "neutron:router_name": router.nb_name,
            },
        }
        self._nb.transact(
            ovsdb.insert("Load_Balancer", row),
            ovsdb.add("Logical_Router", "load_balancer", [ovsdb.new("row")], name=router.nb_name),
            ovsdb.add("Logical_Switch", "load_balancer", [ovsdb.new("row")], name=subnet.nb_name),
        )
        return SimpleNamespace(id=row["name"])
