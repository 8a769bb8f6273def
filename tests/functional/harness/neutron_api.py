"""The part of Neutron's HTTP API that the provider uses."""

import datetime
import urllib.parse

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
    if unknown := set(request.query) - {*filters, *also, "fields", "limit", "marker"}:
        raise web.HttpError(400, f"{sorted(unknown)} is invalid attribute for filtering")
    wanted = {key: values for key, values in request.query.items() if key in filters}
    return [item for item in items if all(item[key] in values for key, values in wanted.items())]


def _link(request, changes):
    query = urllib.parse.urlencode(request.query | changes, doseq=True)
    return f"{request.base}{request.path}?{query}"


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
        ("GET", "/v2.0/security-groups", "_list_security_groups"),
        ("POST", "/v2.0/security-groups", "_create_security_group"),
        ("GET", "/v2.0/floatingips", "_list_floating_ips"),
        ("GET", "/v2.0/floatingips/([^/]+)", "_get_floating_ip"),
        ("PUT", "/v2.0/floatingips/([^/]+)", "_update_floating_ip"),
    )

    def __init__(self, identity, neutron, routing, tls=None):
        self._neutron, self._routing = neutron, routing
        self.pagination_max_limit = -1
        # The default policy: for each rule, the roles that pass it in every project. In 2024.1
        # ``get_subnet`` lacks ``service``.
        self.policy = {
            **{
                rule: {"admin", "service"}
                for rule in ("get_port", "create_port", "update_port", "delete_port", "get_subnet")
            },
            "get_security_group": {"admin"},
            "get_floatingip": {"admin"},
            "update_floatingip": {"admin"},
        }
        super().__init__(identity, tls)

    def error_document(self, error):
        return {"NeutronError": {"type": error.kind, "message": error.message, "detail": ""}}

    def _may(self, request, rule, project_id):
        roles = set(request.user.roles)
        own = "reader" if rule.startswith("get_") else "member"
        return bool(roles & self.policy[rule]) or (
            own in roles and project_id == keystone.SERVICE_PROJECT
        )

    def _enforce(self, request, action, kind, project_id):
        """What a user may not see, Neutron says is not there."""
        if self._may(request, f"{action}_{kind}", project_id):
            return
        if action != "create" and not self._may(request, f"get_{kind}", project_id):
            raise web.HttpError(404, "The resource could not be found.", "HTTPNotFound")
        message = f"rule:{action}_{kind} is disallowed by policy"
        raise web.HttpError(403, message, "PolicyNotAuthorized")

    def _page(self, request, kind, found, known):
        """A list never refuses: it leaves out what the policy hides."""
        limit = int(request.query.get("limit", [0])[-1])
        if self.pagination_max_limit > 0:
            limit = min(limit, self.pagination_max_limit) or self.pagination_max_limit
        page = [item for item in found if self._may(request, f"get_{kind}", item["project_id"])]
        links = {}
        if limit:
            marker = request.query.get("marker", [""])[-1]
            if marker and marker not in known:
                title = kind.title()
                message = f"{title} {marker} could not be found."
                raise web.HttpError(404, message, f"{title}NotFound")
            later = (item for item in page if item["id"] > marker)
            page = sorted(later, key=lambda item: item["id"])[:limit]
            ends = {"next": {"marker": page[-1]["id"]}} if len(page) == limit else {}
            ends["previous"] = {"marker": page[0]["id"] if page else [], "page_reverse": True}
            links[f"{kind}s_links"] = [
                {"rel": rel, "href": _link(request, changes)} for rel, changes in ends.items()
            ]
        return 200, {f"{kind}s": [web.only_fields(item, request) for item in page], **links}

    def _list_ports(self, request):
        ports = _matching(self._neutron.named(""), request, _PORT_FILTERS, also=["fixed_ips"])
        wanted = {}
        for condition in request.query.get("fixed_ips", []):
            key, _, value = condition.partition("=")
            wanted.setdefault(key, set()).add(value)
        # As in Neutron, each key may be satisfied by a different address of the port.
        for key, values in wanted.items():
            ports = [p for p in ports if any(entry[key] in values for entry in p["fixed_ips"])]
        return self._page(request, "port", ports, self._neutron.ports)

    def _create_port(self, request):
        now = datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
        defaults = {"project_id": keystone.SERVICE_PROJECT, "created_at": now}
        wanted = defaults | request.body["port"]
        privileged = set(request.user.roles) & {"admin", "service"}
        if wanted["project_id"] != keystone.SERVICE_PROJECT and not privileged:
            message = "Specifying 'project_id' other than the authenticated project is not allowed"
            raise web.HttpError(400, message, "HTTPBadRequest")
        self._enforce(request, "create", "port", wanted["project_id"])
        return 201, {"port": self._neutron.create_port(wanted)}

    def _port(self, request, action, port_id):
        port = self._neutron.port(port_id)
        self._enforce(request, action, "port", port["project_id"])
        return port

    def _get_port(self, request, port_id):
        return 200, {"port": web.only_fields(self._port(request, "get", port_id), request)}

    def _update_port(self, request, port_id):
        self._port(request, "update", port_id)
        return 200, {"port": self._neutron.update_port(port_id, **request.body["port"])}

    def _delete_port(self, request, port_id):
        self._port(request, "delete", port_id)
        self._neutron.delete_port(port_id)
        return 204, None

    def _subnets(self):
        return {
            subnet.id: {
                "id": subnet.id,
                "network_id": subnet.network_id,
                "project_id": subnet.project_id,
                "host_routes": subnet.host_routes,
                "cidr": str(subnet.block),
                "ip_version": subnet.block.version,
                "gateway_ip": subnet.gateway,
            }
            for subnet in list(self._neutron.subnets.values())
        }

    def _list_subnets(self, request):
        subnets = _matching(self._subnets().values(), request, ("id", "network_id"))
        return self._page(request, "subnet", subnets, self._neutron.subnets)

    def _get_subnet(self, request, subnet_id):
        if not (subnet := self._subnets().get(subnet_id)):
            raise web.HttpError(404, f"Subnet {subnet_id} could not be found.", "SubnetNotFound")
        self._enforce(request, "get", "subnet", PROJECT)
        return 200, {"subnet": web.only_fields(subnet, request)}

    def _list_security_groups(self, request):
        known = self._neutron.security_groups
        return self._page(
            request, "security_group", _matching(known.values(), request, ["id", "name"]), known
        )

    def _create_security_group(self, request):
        fields = request.body["security_group"] | {"project_id": keystone.SERVICE_PROJECT}
        id = self._neutron.security_group(**fields)
        return 201, {"security_group": self._neutron.security_groups[id]}

    def _list_floating_ips(self, request):
        known = dict(self._routing.floating_ips)
        fips = [self._routing.describe(fip) | {"project_id": PROJECT} for fip in known.values()]
        return self._page(request, "floatingip", _matching(fips, request, ["id"]), known)

    def _floating_ip(self, request, action, fip_id):
        if not (fip := self._routing.floating_ips.get(fip_id)):
            message = f"Floating IP {fip_id} could not be found"
            raise web.HttpError(404, message, "FloatingIPNotFound")
        self._enforce(request, action, "floatingip", PROJECT)
        return fip

    def _get_floating_ip(self, request, fip_id):
        return 200, {
            "floatingip": self._routing.describe(self._floating_ip(request, "get", fip_id))
        }

    def _update_floating_ip(self, request, fip_id):
        fip, changes = self._floating_ip(request, "update", fip_id), request.body["floatingip"]
        fip.description = changes.get("description", fip.description)
        # An empty body means "disassociate" to Neutron.
        if changes:
            self._routing.rebuild(fip)
        else:
            self._routing.disassociate(fip)
        return 200, {"floatingip": self._routing.describe(fip)}
