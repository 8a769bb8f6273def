"""Requests to an OpenStack service, each with a time limit and a one-line error.

openstacksdk authenticates, finds the endpoint, sends the request and reads error documents. Where
this module does a job that the SDK also offers, a docstring names the SDK's fault, and
``tests/functional/test_sdk.py`` shows it.
"""

import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

from keystoneauth1 import exceptions as keystone
from openstack import exceptions as sdk
from openstack.connection import Connection
from openstack.proxy import Proxy

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import ConfigError, Outage, ProviderError, Unknown

LISTING = 3600  # seconds for all the pages of a list that covers the whole cloud
_LONGEST_REQUEST = 20  # seconds for one request, however far away the deadline is
_LISTING_ATTEMPTS = 5


class Refused(ProviderError):
    """A 4xx answer that a retry would not change. ``details`` is the service's own message."""

    def __init__(self, message: str, status: int, details: str) -> None:
        super().__init__(message)
        self.status = status
        self.details = details


class NotFound(Refused):
    """A 404. A proxy or a policy can give one too, so it does not prove that anything is gone."""


class Failed(Outage):
    """A 5xx, 408 or 429 answer. ``details`` is the service's own message."""

    def __init__(self, message: str, details: str) -> None:
        super().__init__(message)
        self.details = details


class Unconfigured(ConfigError):
    """The options for reaching the service are missing or invalid."""


class Service:
    """One service's REST API. Several threads may use it at once."""

    def __init__(
        self,
        title: str,
        service_type: str,
        prefix: str,
        connect: Callable[[], Connection],
        advice: str,
    ) -> None:
        """``prefix`` is the API version's path, which goes before the path of every request.

        Error messages call the service ``title``, and its configuration ``advice``.
        """
        self._title = title
        self._service_type = service_type
        self._prefix = prefix
        self._connect = connect
        self._advice = advice
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._proxy: Proxy | None = None

    def client(self) -> Proxy:
        """The SDK's client for the service. The first call builds it, and sends no request."""
        with self._lock:
            try:
                self._connection = self._connection or self._connect()
                self._proxy = self._proxy or _plain_proxy(self._connection, self._service_type)
            except Exception as error:
                raise Unconfigured(
                    f"Cannot initialize OpenStackSDK. Exception: {error}. Please verify "
                    f"{self._advice} configuration in Octavia API configuration."
                ) from error
            return self._proxy

    def endpoint(self) -> str:
        """The service's URL, for messages. Before the first request it may have to ask Keystone."""
        return str(self.client().get_endpoint())

    def close(self) -> None:
        if self._connection:
            self._connection.session.session.close()  # the SDK leaves its sockets open
            self._connection.close()

    def call(
        self, method: str, path: str, deadline: Deadline, body: Any = None, **query: Any
    ) -> Any:
        """Send one request and return the answer's JSON, or None if the answer has no body.

        The SDK's own methods, such as ``get_port``, take no time limit.
        """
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
                connect_retries=0,  # SDK 3.0 would repeat a POST whose answer was lost
            )
            sdk.raise_from_response(response)
            return response.json() if response.content else None
        except sdk.HttpException as error:
            status, details = response.status_code, _details(error)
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
        """Every item of a collection once, from all its pages."""
        seen = set()
        for item in self._pages(path, deadline, query):
            if item["id"] not in seen:
                seen.add(item["id"])
                yield item

    def _pages(
        self, path: str, deadline: Deadline, query: dict[str, Any]
    ) -> Iterator[dict[str, Any]]:
        """The items of all pages. Some come twice if the listing has to start again.

        A page is asked for by its marker: the id of the last item of the page before. The SDK's
        paging fails if that item has been deleted, and if Octavia ignores the marker.
        """
        name = path.rpartition("/")[2].replace("-", "_")
        for _ in range(_LISTING_ATTEMPTS):
            marker = None
            earlier: set[str] = set()
            while True:
                try:
                    page = self.call("GET", path, deadline, **query, marker=marker)
                except Refused as error:
                    if marker and error.status in (400, 404):
                        break  # the marker's item has been deleted: start again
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


def _plain_proxy(connection: Connection, service_type: str) -> Proxy:
    """A client that knows no API version, in place of ``connection.network`` and its like.

    Those ask an ``endpoint_override`` for its versions outside any deadline, and keep a wrong URL
    for good if the service is down at that moment.
    """
    config = connection.config
    interfaces: Any = config.get_interface(service_type)  # Proxy takes a list, despite its hint
    return Proxy(
        connection.session,
        service_type=service_type,
        region_name=config.get_region_name(service_type),
        interface=interfaces,
        endpoint_override=config.get_endpoint(service_type),
    )


def _details(error: sdk.HttpException) -> str:
    """The message in a JSON error document, or else the HTTP reason, such as "Not Found".

    Tenants may be shown it, and the SDK would quote a proxy's error page, host names included.
    """
    response: Any = error.response
    is_json = "application/json" in response.headers.get("Content-Type", "")
    if is_json and error.details != response.text:
        return str(error.details)
    return str(response.reason or response.status_code)


def _cause(error: BaseException) -> str:
    """The URL without its query, and the innermost cause, such as "Connection refused".

    The SDK's message repeats the whole query, which can be thousands of characters long.
    """
    url = re.search(r"https?://[^\s?]+[^\s?:.]", str(error))
    # urllib3 1.x reads each answer inside an ``except TypeError``, which is not the cause.
    while (cause := error.__cause__ or error.__context__) and not isinstance(cause, TypeError):
        error = cause
    return f"{url[0]}: {error}" if url and url[0] not in str(error) else str(error)
