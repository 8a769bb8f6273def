"""Neutron's networks, subnets and ports, and the rows that its OVN driver writes for them."""

import ipaddress
import itertools
import threading
import uuid
from types import SimpleNamespace

from . import ovsdb
from .web import HttpError

PROJECT = "7e4a4700000000000000000000000000"
OPERATOR = "ad310000000000000000000000000000"
NEIGHBOUR = "0e160000000000000000000000000000"
_PORT_DEFAULTS = {
    "name": "",
    "description": "",
    "device_owner": "",
    "device_id": "",
    "project_id": PROJECT,
    "admin_state_up": True,
    "port_security_enabled": True,
    "security_groups": ["open"],
    "qos_policy_id": None,
    "status": "DOWN",
    "created_at": "2020-01-01T00:00:00Z",
}


def new_id():
    return str(uuid.uuid4())


def names(*things):
    """Return the NB names of some routers, and of the switches of some subnets."""
    return {thing.nb_name for thing in things}


class Neutron:
    def __init__(self, nb):
        self._nb = nb
        self.lock = threading.RLock()
        self.subnets = {}
        self.ports = {}
        self.security_groups = {}
        self.security_group({}, {"ethertype": "IPv6"}, id="open")
        self.knows_probe_port_owner = True
        # By project. Negative or absent is unlimited; administrators are not exempt.
        self.port_quota = {}
        self._macs = itertools.count(1)

    def network(self, cidr, physical=None, project_id=None):
        """Make a network and return its first subnet."""
        network_id = new_id()
        external_ids = {
            "neutron:mtu": "1442",
            "neutron:network_name": cidr,
            "neutron:provnet-network-type": "flat" if physical else "geneve",
            "neutron:revision_number": "1",
        }
        if physical:
            external_ids["neutron:provnet-physical-network"] = physical
        row = {"name": f"neutron-{network_id}", "external_ids": external_ids}
        self._nb.transact(ovsdb.insert("Logical_Switch", row))
        project_id = project_id or (OPERATOR if physical else PROJECT)
        return self.subnet(SimpleNamespace(network_id=network_id, project_id=project_id), cidr)

    def subnet(self, sibling, cidr):
        """Make a further subnet on the network of ``sibling``."""
        block = ipaddress.ip_network(cidr)
        subnet = SimpleNamespace(
            id=new_id(),
            network_id=sibling.network_id,
            nb_name=f"neutron-{sibling.network_id}",
            project_id=sibling.project_id,
            block=block,
            host_routes=[],
            gateway=str(block[1 if block.version == 4 else 0]),
        )
        self.subnets[subnet.id] = subnet
        return subnet

    def delete_network(self, subnet):
        with self.lock:
            for table in (self.subnets, self.ports):
                for key, item in list(table.items()):
                    network = item["network_id"] if table is self.ports else item.network_id
                    if network == subnet.network_id:
                        del table[key]
            self._nb.transact(ovsdb.delete("Logical_Switch", name=subnet.nb_name))

    def server(self, subnet, address=None, **fields):
        """Make a port as Nova or a user would."""
        fixed_ip = {"subnet_id": subnet.id} | ({"ip_address": address} if address else {})
        wanted = {"device_owner": "compute:nova", "device_id": new_id(), "fixed_ips": [fixed_ip]}
        wanted |= {"network_id": subnet.network_id, "status": "ACTIVE"}
        port = self.create_port(wanted | fields)
        address = port["fixed_ips"][0]["ip_address"]
        return SimpleNamespace(id=port["id"], address=address, subnet_id=subnet.id)

    def security_group(self, *rules, **fields):
        """Each rule has what differs from one that admits all of IPv4."""
        usual = {"direction": "ingress", "ethertype": "IPv4", "protocol": None}
        group = {"id": new_id(), "name": "", "project_id": PROJECT, "stateful": True} | fields
        group["security_group_rules"] = [usual | rule for rule in rules]
        self.security_groups[group["id"]] = group
        return group["id"]

    def servers(self, subnet, count):
        return [self.server(subnet) for _ in range(count)]

    def named(self, prefix):
        with self.lock:
            return [dict(port) for port in self.ports.values() if port["name"].startswith(prefix)]

    def port(self, port_id):
        if port_id not in self.ports:
            raise HttpError(404, f"Port {port_id} could not be found.", "PortNotFound")
        return self.ports[port_id]

    def create_port(self, wanted):
        with self.lock:
            self._check_quota(wanted.get("project_id", PROJECT))
            network = wanted["network_id"]
            if not any(subnet.network_id == network for subnet in self.subnets.values()):
                raise HttpError(404, f"Network {network} could not be found.", "NetworkNotFound")
            serial = next(self._macs).to_bytes(3, "big").hex(":")
            port = _PORT_DEFAULTS | {"id": new_id(), "mac_address": f"fa:16:3e:{serial}"} | wanted
            self._check_mac(port)
            port["fixed_ips"] = [self._allocate(**entry) for entry in wanted["fixed_ips"]]
            self._nb.transact(
                ovsdb.insert("Logical_Switch_Port", self._switch_port(port)),
                ovsdb.add("Logical_Switch", "ports", [ovsdb.new("row")], name=f"neutron-{network}"),
            )
            self.ports[port["id"]] = port
            return port

    def update_port(self, port_id, **changes):
        with self.lock:
            port = self.port(port_id) | changes
            self._check_mac(port)
            row = self._switch_port(port)
            self._nb.transact(ovsdb.update("Logical_Switch_Port", row, name=port_id))
            self.ports[port_id] = port
            return port

    def delete_port(self, port_id):
        with self.lock:
            switch = f"neutron-{self.port(port_id)['network_id']}"
            row = self._nb.one("Logical_Switch_Port", name=port_id)
            operations = [ovsdb.remove("Logical_Switch", "ports", [row.uuid], name=switch)]
            for nat in self._nb.find("NAT", external_ids={"neutron:fip_port_id": port_id}):
                operations.append(ovsdb.remove("Logical_Router", "nat", [nat.uuid]))
            self._nb.transact(*operations)
            del self.ports[port_id]

    def drop_stale_switch_ports(self):
        """As Neutron's own sync does after a restore."""
        rows = [x.uuid for x in self._nb.find("Logical_Switch_Port") if x.name not in self.ports]
        self._nb.transact(ovsdb.remove("Logical_Switch", "ports", rows))

    def _check_quota(self, project_id):
        used = sum(port["project_id"] == project_id for port in self.ports.values())
        if 0 <= self.port_quota.get(project_id, -1) <= used:
            raise HttpError(409, "Quota exceeded for resources: ['port'].", "OverQuota")

    def _check_mac(self, port):
        key = port["network_id"], port["mac_address"]
        for other in self.ports.values():
            if other["id"] != port["id"] and (other["network_id"], other["mac_address"]) == key:
                message = (
                    f"Unable to complete operation for network {key[0]}. "
                    f"The mac address {key[1]} is in use."
                )
                raise HttpError(409, message, "MacAddressInUse")

    def _allocate(self, subnet_id, ip_address=None):
        if subnet_id not in self.subnets:
            raise HttpError(404, f"Subnet {subnet_id} could not be found.", "SubnetNotFound")
        subnet = self.subnets[subnet_id]
        used = {
            entry["ip_address"]
            for port in self.ports.values()
            for entry in port["fixed_ips"]
            if entry["subnet_id"] == subnet_id
        }
        if ip_address is None:
            pool = (str(host) for host in itertools.islice(subnet.block.hosts(), 1, None))
            ip_address = next((host for host in pool if host not in used), None)
        if ip_address is None:
            message = f"No more IP addresses available on network {subnet.network_id}."
            raise HttpError(409, message, "IpAddressGenerationFailure")
        ip_address = str(ipaddress.ip_address(ip_address))
        if ip_address in used:
            message = f"IP address {ip_address} already allocated in subnet {subnet_id}"
            raise HttpError(409, message, "IpAddressAlreadyAllocated")
        return {"subnet_id": subnet_id, "ip_address": ip_address}

    def cidrs(self, port):
        return [
            f"{entry['ip_address']}/{self.subnets[entry['subnet_id']].block.prefixlen}"
            for entry in port["fixed_ips"]
        ]

    def _switch_port(self, port):
        owner = port["device_owner"]
        addresses = [port["mac_address"], *(entry["ip_address"] for entry in port["fixed_ips"])]
        row = {
            "name": port["id"],
            "type": "",
            "enabled": port["admin_state_up"],
            "addresses": [" ".join(addresses)],
            "external_ids": {
                "neutron:cidrs": " ".join(self.cidrs(port)),
                "neutron:device_id": port["device_id"],
                "neutron:device_owner": owner,
                "neutron:network_name": f"neutron-{port['network_id']}",
                "neutron:port_name": port["name"],
                "neutron:project_id": port["project_id"],
                "neutron:revision_number": "1",
            },
        }
        is_probe = owner == "ovn-lb-hm:distributed" and port["device_id"].startswith("ovn-lb-hm")
        if owner.startswith("network:router_"):
            options = {"router-port": f"lrp-{port['id']}"}
            row |= {"type": "router", "addresses": ["router"], "options": options}
        elif owner == "network:distributed" or (is_probe and self.knows_probe_port_owner):
            row["type"] = "localport"
        elif not owner and port["name"].startswith("ovn-lb-vip-"):
            row["addresses"] = []
        return row
