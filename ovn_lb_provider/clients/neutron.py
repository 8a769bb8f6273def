"""Neutron's ports, subnets and floating IPs. Look-ups are by list: many cost one request."""

import ipaddress
import threading
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import cachetools
from oslo_config import cfg
from oslo_log import log

from ovn_lb_provider.clients import auth, rest
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.layout import keys
from ovn_lb_provider.layout.ports import Group, Port, Rule
from ovn_lb_provider.layout.surroundings import Place, Route
from ovn_lb_provider.model.balancer import Balancer, Vip, canonical

LOG = log.getLogger(__name__)

_PER_URL = 80  # values of a filter; web servers limit a request line to about 8 kB
_REMEMBERED = 100_000
_MISS_REMEMBERED = 60  # seconds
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


K = TypeVar("K")
V = TypeVar("V")


class _Answers(Generic[K, V]):
    """What was found is kept. A miss (None) expires: a policy or a lagging server can cause one."""

    def __init__(self) -> None:
        self._found: cachetools.LRUCache[K, V] = cachetools.LRUCache(_REMEMBERED)
        self._missed: cachetools.TTLCache[K, None] = cachetools.TTLCache(
            _REMEMBERED, _MISS_REMEMBERED
        )
        self._lock = threading.Lock()

    def recall(self, keys: Collection[K], *, misses: bool = True) -> dict[K, V | None]:
        with self._lock:
            missed = dict.fromkeys(key for key in keys if misses and key in self._missed)
            return missed | {key: self._found[key] for key in keys if key in self._found}

    def keep(self, answers: Mapping[K, V | None]) -> None:
        with self._lock:
            for key, answer in answers.items():
                if answer is None:
                    self._missed[key] = None
                else:
                    self._found[key] = answer


class Neutron:
    def __init__(self, conf: cfg.ConfigOpts, timeout: float) -> None:
        self.service = rest.Service(
            "Neutron", "/v2.0", lambda: auth.neutron(conf, timeout), "Neutron service"
        )
        # A subnet never changes its network, range or project, nor a VIP its subnet, and ids are
        # never reused. A subnet's routes can change: see ``renew``.
        self._subnets: _Answers[str, Subnet] = _Answers()
        self._places: _Answers[Vip, Place] = _Answers()
        self._projects: _Answers[tuple[str, Vip], str] = _Answers()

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

    def knows(self, vips: Collection[Vip], subnet_ids: Collection[str]) -> bool:
        """Whether ``places`` and ``subnets`` would answer without asking Neutron."""
        known = {*self._places.recall(vips), *self._subnets.recall(subnet_ids)}
        return known >= {*vips, *subnet_ids}

    def remember(self, id: str, project_id: str, places: Mapping[Vip, Place]) -> None:
        self._places.keep(places)
        self._projects.keep({(id, vip): project_id for vip in places})

    def project(self, balancer: Balancer) -> str | None:
        """Known from ``remember``, or from ``places`` if we made the VIP's port."""
        key = balancer.id, balancer.vips[0]
        return self._projects.recall([key]).get(key)

    def places(
        self, vips: Collection[Vip], deadline: Deadline, *, afresh: bool = False
    ) -> dict[Vip, Place | None]:
        """``afresh`` asks again about what was recently not found."""
        found = self._places.recall(vips, misses=not afresh)
        missing = [vip for vip in vips if vip not in found]
        ports = {
            port.id: port for port in self.ports_by("id", {v.port_id for v in missing}, deadline)
        }
        for vip in missing:
            port = ports.get(vip.port_id)
            if port and port.vip_of:
                self._projects.keep({(port.vip_of, vip): port.project_id})
            subnet_id = port and port.addresses.get(canonical(vip.address))
            found[vip] = (
                Place(subnet_id, keys.NEUTRON_PREFIX + port.network_id)
                if port and subnet_id
                else None
            )
        self._places.keep({vip: found[vip] for vip in missing})
        return found

    def subnets(
        self, ids: Collection[str], deadline: Deadline, *, afresh: bool = False
    ) -> dict[str, Subnet]:
        """Those that exist. ``afresh`` asks again about what was recently not found."""
        found = self._subnets.recall(ids, misses=not afresh)
        found |= self.renew([id for id in ids if id not in found], deadline)
        return {id: subnet for id, subnet in found.items() if subnet}

    def renew(self, subnet_ids: Collection[str], deadline: Deadline) -> dict[str, Subnet]:
        found = {
            each["id"]: _subnet(each)
            for some in _batches(subnet_ids)
            for each in self.service.list("/subnets", deadline, id=some, fields=_SUBNET_FIELDS)
        }
        self._subnets.keep(dict.fromkeys(subnet_ids) | found)
        return found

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
        self._unless_gone("PUT", f"/ports/{id}", deadline, {"port": fields})

    def delete_port(self, id: str, deadline: Deadline) -> None:
        self._unless_gone("DELETE", f"/ports/{id}", deadline)

    def refresh_floating_ip(self, id: str, deadline: Deadline) -> None:
        """Any update makes Neutron write the NAT row afresh."""
        if found := self.service.get(f"/floatingips/{id}", deadline):
            body = {"floatingip": {"description": found["description"]}}
            self._unless_gone("PUT", f"/floatingips/{id}", deadline, body)
        else:
            LOG.warning(
                "Floating IP %s stays centralised: it is gone, or the [neutron] credentials lack "
                "the policy get_floatingip",
                id,
            )

    def _unless_gone(self, method: str, path: str, deadline: Deadline, body: Any = None) -> None:
        try:
            self.service.call(method, path, deadline, body)
        except rest.Refused as error:
            if error.status != 404:
                raise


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
    hops = [(each["destination"], each["nexthop"]) for each in subnet.get("host_routes") or ()]
    if gateway := subnet.get("gateway_ip"):
        hops.append(("::/0" if ":" in cidr else "0.0.0.0/0", gateway))
    routes = (Route(prefix, canonical(nexthop), switch) for prefix, nexthop in hops)
    project_id = subnet.get("project_id") or ""
    return Subnet(subnet["network_id"], cidr, project_id, (Route(cidr, None, switch), *routes))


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
