"""Neutron's ports, subnets and floating IPs. Look-ups are by list: many cost one request."""

import ipaddress
import threading
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import cachetools
from oslo_config import cfg

from ovn_lb_provider.clients import auth, rest
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.layout import keys
from ovn_lb_provider.layout.ports import Port
from ovn_lb_provider.layout.surroundings import Place
from ovn_lb_provider.model.balancer import Vip, canonical

_PER_URL = 80  # values of a filter; web servers limit a request line to about 8 kB
_REMEMBERED = 100_000
_PORT_FIELDS = [
    "id",
    "name",
    "network_id",
    "project_id",
    "device_owner",
    "device_id",
    "admin_state_up",
    "created_at",
    "fixed_ips",
]


class Subnet(NamedTuple):
    network_id: str
    cidr: str

    def holds(self, address: str) -> bool:
        return ipaddress.ip_address(address) in ipaddress.ip_network(self.cidr, strict=False)


class Neutron:
    def __init__(self, conf: cfg.ConfigOpts, timeout: float) -> None:
        self.service = rest.Service(
            "Neutron", "/v2.0", lambda: auth.neutron(conf, timeout), "Neutron service"
        )
        # A subnet never changes its network or its range, nor a VIP its subnet, and ids are never
        # reused. So answers are kept, "it is gone" (None) included.
        self._subnets: cachetools.LRUCache[str, Subnet | None] = cachetools.LRUCache(_REMEMBERED)
        self._places: cachetools.LRUCache[Vip, Place | None] = cachetools.LRUCache(_REMEMBERED)
        self._lock = threading.Lock()

    def ping(self, deadline: Deadline) -> None:
        self.ports(deadline, name="ovn-lb-")

    def knows(self, vip: Vip, subnet_ids: Iterable[str]) -> bool:
        with self._lock:
            if vip not in self._places:
                return False
            own = (self._places[vip] or [None])[0]
            return all(id == own or id in self._subnets for id in subnet_ids)

    def remember(self, vip: Vip, subnet_id: str, network_id: str) -> None:
        with self._lock:
            self._places[vip] = Place(subnet_id, keys.NEUTRON_PREFIX + network_id)

    def places(self, vips: Collection[Vip], deadline: Deadline) -> dict[Vip, Place | None]:
        with self._lock:
            found = {vip: self._places[vip] for vip in vips if vip in self._places}
        missing = [vip for vip in vips if vip not in found]
        ports = {
            port.id: port for port in self.ports_by("id", {v.port_id for v in missing}, deadline)
        }
        for vip in missing:
            port = ports.get(vip.port_id)
            subnet_id = port and port.addresses.get(canonical(vip.address))
            found[vip] = (
                Place(subnet_id, keys.NEUTRON_PREFIX + port.network_id)
                if port and subnet_id
                else None
            )
            with self._lock:
                self._places.setdefault(vip, found[vip])
        return found

    def subnets(self, ids: Collection[str], deadline: Deadline) -> dict[str, Subnet]:
        """Those that exist."""
        with self._lock:
            found = {id: self._subnets[id] for id in ids if id in self._subnets}
        for some in _batches([id for id in ids if id not in found]):
            listed = self.service.list(
                "/subnets", deadline, id=some, fields=["id", "network_id", "cidr"]
            )
            answer = dict.fromkeys(some) | {
                s["id"]: Subnet(s["network_id"], s["cidr"]) for s in listed
            }
            found |= answer
            with self._lock:
                self._subnets.update(answer)
        return {id: subnet for id, subnet in found.items() if subnet}

    def ports(self, deadline: Deadline, **filters: Any) -> list[Port]:
        return list(
            map(_port, self.service.list("/ports", deadline, fields=_PORT_FIELDS, **filters))
        )

    def ports_by(self, field: str, values: Collection[str], deadline: Deadline) -> list[Port]:
        return [port for some in _batches(values) for port in self.ports(deadline, **{field: some})]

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
    )
