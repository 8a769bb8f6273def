"""Requests to Neutron. Look-ups use filtered lists, so that one request finds many objects.

An object that a list leaves out may still exist, since Neutron silently hides what its policy
forbids. ``ports.lookup`` and ``ports.subnets`` check such a miss against OVN.
"""

import ipaddress
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from oslo_config import cfg

from ovn_lb_provider.clients import auth, rest
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Unknown
from ovn_lb_provider.model.addresses import canonical
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.network.neutron_ports import Group, Port, Rule
from ovn_lb_provider.network.topology import Route

_PER_URL = 80  # filter values in one request; web servers limit a request line to about 8 kB
_PORT_FIELDS = [
    "binding:host_id",
    "binding:vnic_type",
    "id",
    "name",
    "network_id",
    "project_id",
    "device_owner",
    "device_id",
    "admin_state_up",
    "created_at",
    "fixed_ips",
    "status",
    "port_security_enabled",
    "security_groups",
    "qos_policy_id",
]
_SUBNET_FIELDS = ["id", "network_id", "project_id", "cidr", "gateway_ip", "host_routes"]


class Subnet(NamedTuple):
    network_id: str
    cidr: str
    project_id: str
    routes: tuple[Route, ...]  # the routes that a server on this subnet is given

    @property
    def switch(self) -> str:
        """The name of its network's logical switch."""
        return keys.NEUTRON_PREFIX + self.network_id

    def holds(self, address: str) -> bool:
        return ipaddress.ip_address(address) in ipaddress.ip_network(self.cidr, strict=False)


class Neutron:
    def __init__(self, conf: cfg.ConfigOpts, timeout: float) -> None:
        self.service = rest.Service(
            "Neutron", "network", "/v2.0", lambda: auth.neutron(conf, timeout), "Neutron service"
        )

    def ping(self, deadline: Deadline) -> None:
        """Send a cheap request, and raise if Neutron does not answer it."""
        self.ports(deadline, name="ovn-lb-")

    def sample_ports(self, deadline: Deadline, **filters: Any) -> list[Port]:
        """The first page of the ports that match, for one request."""
        query = {"fields": _PORT_FIELDS, "limit": _PER_URL, **filters}
        return list(map(_port, self.service.call("GET", "/ports", deadline, **query)["ports"]))

    def subnets(
        self, values: Collection[str], deadline: Deadline, *, by: str = "id"
    ) -> dict[str, Subnet]:
        """The subnets whose field ``by`` has one of the values, by subnet id."""
        return {
            each["id"]: _subnet(each)
            for some in batches(values)
            for each in self.service.list("/subnets", deadline, fields=_SUBNET_FIELDS, **{by: some})
        }

    def security_groups(self, ids: Collection[str], deadline: Deadline) -> dict[str, Group]:
        """The security groups by id, without those that the credentials may not see."""
        return {
            each["id"]: _group(each)
            for some in batches(ids)
            for each in self.service.list("/security-groups", deadline, id=some)
        }

    def own_security_group(self, name: str, description: str, deadline: Deadline) -> str:
        """The id of the group of this name in the credentials' own project. It is made if missing.

        It is for the probers' ports, and a new group admits nothing. If two processes each make
        one at the same time, all later calls choose the same of the two.
        """
        path = "/security-groups"
        if named := list(self.service.list(path, deadline, name=name)):
            project_id = self.service.client().get_project_id()  # known from that request's token
            if own := [each["id"] for each in named if each["project_id"] == project_id]:
                return str(min(own))
        body = {"security_group": {"name": name, "description": description}}
        return str(self.service.call("POST", path, deadline, body)["security_group"]["id"])

    def ports(self, deadline: Deadline, **filters: Any) -> list[Port]:
        return list(
            map(_port, self.service.list("/ports", deadline, fields=_PORT_FIELDS, **filters))
        )

    def ports_by(
        self, field: str, values: Collection[str], deadline: Deadline, **filters: Any
    ) -> list[Port]:
        """The ports whose ``field`` has one of the values, and that match the filters."""
        queries = ({field: some, **filters} for some in batches(values))
        return [port for query in queries for port in self.ports(deadline, **query)]

    def ports_at(
        self, network_id: str, ips: Collection[str], deadline: Deadline
    ) -> dict[str, Port]:
        """The network's ports that have these addresses, by address.

        If the addresses do not fit in one URL, listing the whole network is cheaper.
        """
        filters = [f"ip_address={ip}" for ip in sorted(ips)] if len(ips) <= _PER_URL else None
        ports = self.ports(deadline, network_id=network_id, fixed_ips=filters)
        return {ip: port for port in ports for ip in port.addresses if ip in ips}

    def port(self, id: str, deadline: Deadline) -> Port:
        return _port(self.service.call("GET", f"/ports/{id}", deadline)["port"])

    def create_port(self, deadline: Deadline, **fields: Any) -> Port:
        return _port(self.service.call("POST", "/ports", deadline, {"port": fields})["port"])

    def update_port(self, id: str, deadline: Deadline, **fields: Any) -> None:
        self.service.call("PUT", f"/ports/{id}", deadline, {"port": fields})

    def delete_port(self, id: str, deadline: Deadline) -> None:
        self.service.call("DELETE", f"/ports/{id}", deadline)

    def refresh_floating_ip(self, id: str, deadline: Deadline) -> None:
        """Make Neutron rewrite the floating IP's NAT row, with an update that changes nothing.

        Call this only while OVN has the row: a 404 is taken to mean that a policy hides the IP.
        """
        path = f"/floatingips/{id}"
        try:
            description = self.service.call("GET", path, deadline)["floatingip"]["description"]
            self.service.call("PUT", path, deadline, {"floatingip": {"description": description}})
        except rest.NotFound as error:
            raise Unknown(
                f"floating IP {id} stays centralised: OVN has it, but Neutron does not show it. "
                "The [neutron] credentials need the policy get_floatingip"
            ) from error


def batches(values: Collection[str]) -> Iterator[list[str]]:
    """The values, sorted, in lists that each fit in one URL."""
    ordered = sorted(values)
    return (ordered[start : start + _PER_URL] for start in range(0, len(ordered), _PER_URL))


def _port(port: dict[str, Any]) -> Port:
    """Convert Neutron's JSON to a ``Port``. Without port security, its groups are None."""
    return Port(
        id=port["id"],
        name=port.get("name") or "",
        network_id=port["network_id"],
        project_id=port.get("project_id") or "",
        device_owner=port.get("device_owner") or "",
        device_id=port.get("device_id") or "",
        enabled=port.get("admin_state_up", True),
        created_at=port.get("created_at") or "",
        addresses={canonical(ip["ip_address"]): ip["subnet_id"] for ip in port["fixed_ips"]},
        active=port.get("status") == "ACTIVE",
        security_groups=tuple(port.get("security_groups") or ())
        if port.get("port_security_enabled")
        else None,
        qos_policy_id=port.get("qos_policy_id"),
        host=port.get("binding:host_id") or None,
        bare_metal=port.get("binding:vnic_type") == "baremetal",
    )


def _subnet(subnet: dict[str, Any]) -> Subnet:
    """A subnet with its routes: to its own CIDR, its ``host_routes``, and through its gateway."""
    switch, cidr = keys.NEUTRON_PREFIX + subnet["network_id"], subnet["cidr"]
    hops = sorted((x["destination"], x["nexthop"]) for x in subnet.get("host_routes") or ())
    if gateway := subnet.get("gateway_ip"):
        hops.append(("::/0" if ":" in cidr else "0.0.0.0/0", gateway))
    routes = (Route(cidr, None, switch), *(Route(to, canonical(hop), switch) for to, hop in hops))
    project_id = subnet.get("project_id") or ""
    return Subnet(subnet["network_id"], cidr, project_id, routes)


def _group(group: dict[str, Any]) -> Group:
    """A security group with its ingress rules only."""
    rules = (
        Rule(
            version=6 if rule["ethertype"] == "IPv6" else 4,
            protocol=rule.get("protocol"),
            ports=range(rule.get("port_range_min") or 0, (rule.get("port_range_max") or 65535) + 1),
            from_group=rule.get("remote_group_id"),
            from_prefix=rule.get("remote_ip_prefix"),
        )
        for rule in group["security_group_rules"]
        if rule["direction"] == "ingress"
    )
    return Group(group.get("stateful", True), tuple(rules))
