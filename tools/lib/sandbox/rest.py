"""Just enough of a REST client for the sandbox's APIs; the openstack CLI takes seconds a call."""

import json
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from tools.lib.sandbox.settings import INSIDE, KEYSTONE, PASSWORD
from tools.lib.sandbox.shell import SandboxError

Json = dict[str, Any]


class ApiError(SandboxError):
    """An HTTP error, with the text that the service has for its user."""

    def __init__(self, request: str, status: int, body: str) -> None:
        self.status = status
        try:
            self.fault = str(json.loads(body)["faultstring"])
        except (ValueError, KeyError, TypeError):
            self.fault = body
        super().__init__(f"{request}: {status} {self.fault}")


class Session:
    """A user's token. Safe to share between threads: each call has its own connection."""

    def __init__(self, user: str = "admin") -> None:
        if not INSIDE:  # outside, these loopback ports are somebody else's
            raise SandboxError("this works only inside a sandbox; use `tools/sandbox run`")
        account = {"name": user, "domain": {"id": "default"}}
        password = {"user": {**account, "password": PASSWORD}}
        identity = {"methods": ["password"], "password": password}
        body = {"auth": {"identity": identity, "scope": {"project": account}}}
        self._token = ""
        with self._open("POST", f"{KEYSTONE}/auth/tokens", body) as response:
            self._token = response.headers["X-Subject-Token"]
            self.project_id: str = json.load(response)["token"]["project"]["id"]

    def call(self, method: str, url: str, body: Json | None = None) -> Json:
        with self._open(method, url, body) as response:
            return dict(json.loads(response.read().strip() or "{}") or {})

    def _open(self, method: str, url: str, body: Json | None) -> Any:
        headers = {"Content-Type": "application/json", "Accept": "application/json"}
        headers["X-Auth-Token"] = self._token
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url, data, headers, method=method)
        try:
            return urllib.request.urlopen(request, timeout=120)
        except urllib.error.HTTPError as error:
            with error:
                raise ApiError(f"{method} {url}", error.code, error.read().decode()) from None


class Api:
    """One service's collections, without the envelopes around their bodies."""

    def __init__(self, session: Session, root: str) -> None:
        self.session = session
        self.root = root

    def get(self, path: str) -> Json:
        return dict(self._unwrap(self.session.call("GET", f"{self.root}/{path}")))

    def find(self, collection: str, **filters: object) -> list[Json]:
        url = f"{self.root}/{collection}?{urllib.parse.urlencode(filters)}"
        return list(self._unwrap(self.session.call("GET", url)))

    def create(self, collection: str, /, **fields: object) -> Json:
        body = {self._envelope(collection): fields}
        return dict(self._unwrap(self.session.call("POST", f"{self.root}/{collection}", body)))

    def update(self, path: str, /, **fields: object) -> Json:
        body = {self._envelope(path.rpartition("/")[0]): fields}
        return dict(self._unwrap(self.put(path, body)))

    def put(self, path: str, body: Json | None = None) -> Json:
        """For actions and batches, whose bodies follow no rule."""
        return self.session.call("PUT", f"{self.root}/{path}", body)

    def delete(self, path: str) -> None:
        self.session.call("DELETE", f"{self.root}/{path}")

    @staticmethod
    def _envelope(collection: str) -> str:
        return collection.rpartition("/")[2].removesuffix("s").replace("-", "_")

    @staticmethod
    def _unwrap(body: Json) -> Any:
        return next(value for key, value in body.items() if not key.endswith("links"))
