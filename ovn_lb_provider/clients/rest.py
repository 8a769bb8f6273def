"""Requests to an OpenStack service, each with a time limit and one line for a failure.

keystoneauth authenticates and picks the endpoint. The version's path is added here, because
discovery costs a request outside the deadline and settles on a wrong URL during an outage. Paging
is done here, because keystoneauth has none and Octavia's ``next`` links forget the filters.
"""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

from keystoneauth1 import adapter
from keystoneauth1 import exceptions as keystone

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import ConfigError, Outage, ProviderError, Unknown

LISTING = 3600  # seconds for all the pages of a whole cloud's list; each has its own limit
_LONGEST_REQUEST = 20
_LISTING_ATTEMPTS = 5


class Refused(ProviderError):
    """The service answered, and would answer the same again."""

    def __init__(self, message: str, status: int, details: str) -> None:
        super().__init__(message)
        self.status = status
        self.details = details


class NotFound(Refused):
    """A 404. A proxy or a policy can give one too, so it does not prove that anything is gone."""


class Failed(Outage):
    """The service answered with an error of its own."""

    def __init__(self, message: str, details: str) -> None:
        super().__init__(message)
        self.details = details


class Unconfigured(ConfigError):
    """The credentials are incomplete, which is no business of a tenant's."""


class Service:
    def __init__(
        self, title: str, prefix: str, build: Callable[[], adapter.Adapter], advice: str
    ) -> None:
        self._title = title
        self._prefix = prefix
        self._build = build
        self._advice = advice
        self._lock = threading.Lock()
        self._adapter: adapter.Adapter | None = None

    def client(self) -> adapter.Adapter:
        """Built on first use, without I/O."""
        with self._lock:
            try:
                self._adapter = self._adapter or self._build()
            except Exception as error:
                raise Unconfigured(
                    f"Cannot initialize OpenStackSDK. Exception: {error}. Please verify "
                    f"{self._advice} configuration in Octavia API configuration."
                ) from error
            return self._adapter

    def endpoint(self) -> str:
        """Call it after a request: finding it then costs none."""
        return str(self.client().get_endpoint())

    def close(self) -> None:
        if self._adapter:
            self._adapter.session.session.close()

    def call(
        self, method: str, path: str, deadline: Deadline, body: Any = None, **query: Any
    ) -> Any:
        client = self.client()
        try:
            if not (endpoint := client.endpoint_override or client.get_endpoint()):
                raise keystone.EndpointNotFound("the catalog has no such endpoint")
            response = client.request(
                re.sub(r"(/v2(\.0)?)?/*$", "", endpoint, count=1) + self._prefix + path,
                method,
                params=query,
                json=body,
                timeout=deadline.allow(_LONGEST_REQUEST),
                raise_exc=False,
            )
            if (status := response.status_code) < 400:
                return response.json() if response.content else None
        except (
            keystone.ConnectionError,
            keystone.HttpServerError,
            keystone.DiscoveryFailure,
        ) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise ConfigError(f"cannot trust {self._title}: {_cause(error)}") from error
            raise Outage(f"{self._title} is unreachable: {_cause(error)}") from error
        except ValueError as error:
            raise Outage(f"{self._title} did not answer in JSON") from error
        except (keystone.ClientException, OSError) as error:  # OSError: a missing CA file
            raise ConfigError(f"cannot use {self._title}: {error}") from error
        details = _details(response)
        message = f"{self._title} answered {status} to {method} {path}: {details}"
        if status >= 500 or status in (408, 429):
            raise Failed(message, details)
        raise (NotFound if status == 404 else Refused)(message, status, details)

    def get(self, path: str, deadline: Deadline) -> Any:
        """The resource, or None after a 404."""
        try:
            return next(iter(self.call("GET", path, deadline).values()))
        except NotFound:
            return None

    def list(self, path: str, deadline: Deadline, **query: Any) -> Iterator[dict[str, Any]]:
        """Every item once, however the service pages."""
        seen = set()
        for item in self._pages(path, deadline, query):
            if item["id"] not in seen:
                seen.add(item["id"])
                yield item

    def _pages(
        self, path: str, deadline: Deadline, query: dict[str, Any]
    ) -> Iterator[dict[str, Any]]:
        name = path.rpartition("/")[2].replace("-", "_")
        for _ in range(_LISTING_ATTEMPTS):
            marker = None
            earlier: set[str] = set()
            while True:
                try:
                    page = self.call("GET", path, deadline, **query, marker=marker)
                except Refused as error:
                    if marker and error.status in (400, 404):
                        break  # the last item of the page before has been deleted
                    if isinstance(error, NotFound):
                        raise Unknown(str(error)) from error
                    raise
                ids = {item["id"] for item in page[name]}
                if ids & earlier:
                    # Without [api_settings] allow_sorting, Octavia ignores the marker. A limit of
                    # 0 lifts its pagination_max_limit.
                    yield from self.call("GET", path, deadline, **query | {"limit": 0})[name]
                    return
                earlier |= ids
                yield from page[name]
                links = page.get(f"{name}_links") or ()
                if not ids or all(link["rel"] != "next" for link in links):
                    return
                marker = page[name][-1]["id"]
        raise Outage(f"{self._title} cannot list {path}: its items keep being deleted")


def _details(response: Any) -> str:
    """The sentence in an error document. keystoneauth knows neither Neutron's nor Octavia's."""
    with contextlib.suppress(ValueError, AttributeError):
        document = response.json()
        for part in (*document.values(), document):
            if isinstance(part, dict) and (text := part.get("message") or part.get("faultstring")):
                return str(text)
    return str(response.reason or response.status_code)


def _cause(error: BaseException) -> str:
    """The URL without its query, and the first cause without the layers of wrapping."""
    url = re.search(r"https?://[^\s?]+[^\s?:.]", str(error))
    # urllib3 1 reads every answer while it handles a TypeError of its own.
    while (cause := error.__cause__ or error.__context__) and not isinstance(cause, TypeError):
        error = cause
    return f"{url[0]}: {error}" if url and url[0] not in str(error) else str(error)
