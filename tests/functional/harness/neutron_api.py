"""The part of Neutron's HTTP API that the provider uses."""

import datetime

from . import keystone, web
from .neutron import PROJECT

_PORT_FILTERS = (
    "id",
    "name",
    "network_id",
    "device_owner",
    "device_id",
    "mac_address",
    "project_id",
)


def _matching(items, request, filters, also=()):
    if unknown := set(request.query) - {*filters, *also, "fields", "limit"}:
        raise web.HttpError(400, f"{sorted(unknown)} is invalid attribute for filtering")
    wanted = {key: values for key, values in request.query.items() if key in filters}
    return [item for item in items if all(item[key] in values for key, values in wanted.items())]


class NeutronApi(keystone.CatalogService):
    service_type, version_path = "network", "/v2.0/"
    routes = (
        ("GET", "", "_versions"),
        ("GET", "/v2.0/ports", "_list_ports"),
        ("POST", "/v2.0/ports", "_create_port"),
        ("GET", "/v2.0/ports/([^/]+)", "_get_port"),
        ("PUT", "/v2.0/ports/([^/]+)", "_update_port"),
        ("DELETE", "/v2.0/ports/([^/]+)", "_delete_port"),
        ("GET", "/v2.0/subnets", "_list_subnets"),
        ("GET", "/v2.0/subnets/([^/]+)", "_get_subnet"),
        ("GET", "/v2.0/floatingips/([^/]+)", "_get_floating_ip"),
        ("PUT", "/v2.0/floatingips/([^/]+)", "_update_floating_ip"),
    )

    def __init__(self, identity, neutron, routing, tls=None):
        self._neutron, self._routing = neutron, routing
        super().__init__(identity, tls)

    def error_document(self, error):
        return {"NeutronError": {"type": error.kind, "message": error.message, "detail": ""}}

    def _list_ports(self, request):
        ports = _matching(self._neutron.named(""), request, _PORT_FILTERS, also=["fixed_ips"])
        wanted = {}
        for condition in request.query.get("fixed_ips", []):
            key, _, value = condition.partition("=")
            wanted.setdefault(key, set()).add(value)
        # As in Neutron, each key may be satisfied by a different address of the port.
        for key, values in wanted.items():
            ports = [p for p in ports if any(entry[key] in values for entry in p["fixed_ips"])]
        return 200, {"ports": [web.only_fields(port, request) for port in ports]}

    def _create_port(self, request):
        now = datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
        defaults = {"project_id": keystone.SERVICE_PROJECT, "created_at": now}
        return 201, {"port": self._neutron.create_port(defaults | request.body["port"])}

    def _get_port(self, request, port_id):
        return 200, {"port": web.only_fields(self._neutron.port(port_id), request)}

    def _update_port(self, request, port_id):
        return 200, {"port": self._neutron.update_port(port_id, **request.body["port"])}

    def _delete_port(self, _request, port_id):
        self._neutron.delete_port(port_id)
        return 204, None

    def _subnets(self):
        return {
            subnet.id: {
                "id": subnet.id,
                "network_id": subnet.network_id,
                "project_id": PROJECT,
                "cidr": str(subnet.block),
                "ip_version": subnet.block.version,
                "gateway_ip": subnet.gateway,
            }
            for subnet in list(self._neutron.subnets.values())
        }

    def _list_subnets(self, request):
        subnets = _matching(self._subnets().values(), request, ("id", "network_id"))
        return 200, {"subnets": [web.only_fields(subnet, request) for subnet in subnets]}

    def _get_subnet(self, request, subnet_id):
        if not (subnet := self._subnets().get(subnet_id)):
            raise web.HttpError(404, f"Subnet {subnet_id} could not be found.", "SubnetNotFound")
        return 200, {"subnet": web.only_fields(subnet, request)}

    def _floating_ip(self, fip_id):
        if not (fip := self._routing.floating_ips.get(fip_id)):
            message = f"Floating IP {fip_id} could not be found"
            raise web.HttpError(404, message, "FloatingIPNotFound")
        return fip

    def _get_floating_ip(self, _request, fip_id):
        return 200, {"floatingip": self._routing.describe(self._floating_ip(fip_id))}

    def _update_floating_ip(self, request, fip_id):
        fip, changes = self._floating_ip(fip_id), request.body["floatingip"]
        fip.description = changes.get("description", fip.description)
        # An empty body means "disassociate" to Neutron.
        if changes:
            self._routing.rebuild(fip)
        else:
            self._routing.disassociate(fip)
        return 200, {"floatingip": self._routing.describe(fip)}
