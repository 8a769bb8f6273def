"""Requests to Neutron. Look-ups are by list, so that many cost one request.

What an answer leaves out may exist all the same: ``ports.lookup`` and ``ports.subnets`` find out.
"""

import ipaddress
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from oslo_config import cfg

from ovn_lb_provider.clients import auth, rest
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Unknown
from ovn_lb_provider.model.balancer import canonical
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.network.neutron_ports import Group, Port, Rule
from ovn_lb_provider.network.topology import Route

_PER_URL = 80  # values of a filter; web servers limit a request line to about 8 kB
# Under the default policy, these reach every project's ports.
_PORT_ROLES = {"admin", "service"}
_PORT_FIELDS = [
    "binding:host_id",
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
    routes: tuple[Route, ...]  # of its hosts

    def holds(self, address: str) -> bool:
        return ipaddress.ip_address(address) in ipaddress.ip_network(self.cidr, strict=False)


class Neutron:
    def __init__(self, conf: cfg.ConfigOpts, timeout: float) -> None:
        self.service = rest.Service(
            "Neutron", "/v2.0", lambda: auth.neutron(conf, timeout), "Neutron service"
        )

    def ping(self, deadline: Deadline) -> None:
        self.ports(deadline, name="ovn-lb-")

    def hidden(self, deadline: Deadline) -> list[str]:
        """Which of "port", "subnet" and "floatingip" the credentials cannot see in other projects.

        Neutron refuses no list, so it is asked for what a sample of ports refers to. Where the
        cloud has no example, the token's roles are held against the default policy. Each
        request has the whole of ``deadline``.
        """
        ports = self._sample(deadline)
        holders = self._sample(deadline, device_owner="network:floatingip")
        project, roles = auth.identity(self.service.client())

        def owners(path: str, ids: Collection[str]) -> dict[str, str]:
            return {
                each["id"]: each["project_id"]
                for some in _batches(ids)
                for each in self.service.list(
                    path, deadline.renewed(), id=some, fields=["id", "project_id"]
                )
            }

        subnet_ids = {id for port in ports for id in port.addresses.values()}
        subnets = owners("/subnets", subnet_ids)
        fip_ids = {port.device_id for port in holders} - {"PENDING"}
        fips = owners("/floatingips", fip_ids)
        # A network's owner sees all its ports, and everybody sees a shared subnet.
        foreign_port = any(
            project not in (port.project_id, *map(subnets.get, port.addresses.values()))
            for port in ports
        )
        sees = {
            "port": foreign_port or bool(roles & _PORT_ROLES),
            "subnet": subnets.keys() == subnet_ids and (foreign_port or bool(roles & _PORT_ROLES)),
            "floatingip": bool(set(fips.values()) - {project})
            or ("admin" in roles and fips.keys() == fip_ids),
        }
        return [kind for kind, seen in sees.items() if not seen]

    def _sample(self, deadline: Deadline, **filters: Any) -> list[Port]:
        query = {"fields": _PORT_FIELDS, "limit": _PER_URL, **filters}
        return list(
            map(_port, self.service.call("GET", "/ports", deadline.renewed(), **query)["ports"])
        )

    def subnets(
        self, values: Collection[str], deadline: Deadline, *, by: str = "id"
    ) -> dict[str, Subnet]:
        """The subnets that Neutron shows, by id. ``by`` names the field that has the values."""
        return {
            each["id"]: _subnet(each)
            for some in _batches(values)
            for each in self.service.list("/subnets", deadline, fields=_SUBNET_FIELDS, **{by: some})
        }

    def security_groups(self, ids: Collection[str], deadline: Deadline) -> dict[str, Group]:
        """Those that the credentials may see."""
        return {
            each["id"]: _group(each)
            for some in _batches(ids)
            for each in self.service.list("/security-groups", deadline, id=some)
        }

    def ports(self, deadline: Deadline, **filters: Any) -> list[Port]:
        return list(
            map(_port, self.service.list("/ports", deadline, fields=_PORT_FIELDS, **filters))
        )

    def ports_by(
        self, field: str, values: Collection[str], deadline: Deadline, **filters: Any
    ) -> list[Port]:
        batches = ({field: some, **filters} for some in _batches(values))
        return [port for batch in batches for port in self.ports(deadline, **batch)]

    def ports_at(
        self, network_id: str, ips: Collection[str], deadline: Deadline
    ) -> dict[str, Port]:
        """By address. For many addresses, one request for the whole network is cheaper."""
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
        """Have Neutron write a NAT row afresh, as any update does. OVN must still have the row."""
        path = f"/floatingips/{id}"
        try:
            description = self.service.call("GET", path, deadline)["floatingip"]["description"]
            self.service.call("PUT", path, deadline, {"floatingip": {"description": description}})
        except rest.NotFound as error:
            raise Unknown(
                f"floating IP {id} stays centralised: OVN has it, but Neutron does not show it. "
                "The [neutron] credentials need the policy get_floatingip"
            ) from error


def _batches(values: Collection[str]) -> Iterator[list[str]]:
    ordered = sorted(values)
    return (ordered[start : start + _PER_URL] for start in range(0, len(ordered), _PER_URL))


def _port(port: dict[str, Any]) -> Port:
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
    )


def _subnet(subnet: dict[str, Any]) -> Subnet:
    switch, cidr = keys.NEUTRON_PREFIX + subnet["network_id"], subnet["cidr"]
    hops = sorted((x["destination"], x["nexthop"]) for x in subnet.get("host_routes") or ())
    if gateway := subnet.get("gateway_ip"):
        hops.append(("::/0" if ":" in cidr else "0.0.0.0/0", gateway))
    routes = (Route(cidr, None, switch), *(Route(to, canonical(hop), switch) for to, hop in hops))
    project_id = subnet.get("project_id") or ""
    return Subnet(subnet["network_id"], cidr, project_id, routes)


def _group(group: dict[str, Any]) -> Group:
    rules = (
        Rule(
            version=6 if rule["ethertype"] == "IPv6" else 4,
            protocol=rule.get("protocol"),
            ports=range(rule.get("port_range_min") or 0, (rule.get("port_range_max") or 65535) + 1),
            from_group=bool(rule.get("remote_group_id")),
        )
        for rule in group["security_group_rules"]
        if rule["direction"] == "ingress"
    )
    return Group(group.get("stateful", True), tuple(rules))
