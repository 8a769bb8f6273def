"""Tokens for passwords and application credentials, and a catalog with two regions."""

import collections
import uuid

from . import web

SECRET = "secret"
SERVICE_PROJECT = "5e271ce0000000000000000000000000"
_ADMIN = ("admin", "member", "reader")
_ROLES = {
    "octavia": _ADMIN,
    "networker": _ADMIN,
    "application": _ADMIN,
    "ordinary": ("member", "reader"),
    "service": ("service",),
}


class User(collections.namedtuple("User", "name roles")):
    """All users are in the service project."""

    @property
    def admin(self):
        return "admin" in self.roles


class Keystone(web.Service):
    routes = (
        ("GET", "", "_versions"),
        ("GET", "/v3", "_version"),
        ("POST", "/v3/auth/tokens", "_issue"),
    )

    def __init__(self, tls=None):
        self.catalog = {}
        self.interfaces = ["public", "internal", "admin"]
        self.tokens = {}
        super().__init__(tls)

    def _described(self):
        links = [{"rel": "self", "href": f"{self.url}/v3/"}]
        return {"id": "v3.14", "status": "stable", "links": links}

    def _versions(self, _request):
        return 300, {"versions": {"values": [self._described()]}}

    def _version(self, _request):
        return 200, {"version": self._described()}

    def _issue(self, request):
        identity = request.body["auth"]["identity"]
        if "password" in identity:
            given = identity["password"]["user"]
            name, secret = given["name"], given["password"]
        else:
            given = identity["application_credential"]
            name, secret = given["id"], given["secret"]
        if name not in _ROLES or secret != SECRET:
            raise web.HttpError(401, "The request you have made requires authentication.")
        token = uuid.uuid4().hex
        user = self.tokens[token] = User(name, _ROLES[name])
        domain = {"id": "default", "name": "Default"}
        document = {
            "methods": identity["methods"],
            "issued_at": "2000-01-01T00:00:00.000000Z",
            "expires_at": "2999-01-01T00:00:00.000000Z",
            "user": {"id": name, "name": name, "domain": domain},
            "project": {"id": SERVICE_PROJECT, "name": "service", "domain": domain},
            "roles": [{"id": role, "name": role} for role in user.roles],
            "catalog": [self._entry(kind, url) for kind, url in self.catalog.items()],
        }
        return 201, {"token": document}, ("X-Subject-Token", token)

    def _entry(self, kind, url):
        endpoints = [
            {
                "id": f"{kind}-{region}-{interface}",
                "region": region,
                "region_id": region,
                "interface": interface,
                "url": f"{url}/{region}/{interface}",
            }
            for region in ("RegionOne", "RegionTwo")
            for interface in self.interfaces
        ]
        return {"id": kind, "type": kind, "name": kind, "endpoints": endpoints}


class CatalogService(web.Service):
    """A service that is listed in the catalog and wants a token for all but its versions."""

    service_type = version_path = None

    def __init__(self, keystone, tls=None):
        super().__init__(tls)
        self._keystone = keystone
        keystone.catalog[self.service_type] = self.url

    def authorize(self, request):
        request.user = self._keystone.tokens.get(request.token)
        if request.path and not request.user:
            raise web.HttpError(401, "Authentication required")

    def _versions(self, request):
        links = [{"rel": "self", "href": request.base + self.version_path}]
        return 200, {"versions": [{"id": "v2.0", "status": "CURRENT", "links": links}]}
