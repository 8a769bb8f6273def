"""Requests to an OpenStack service, each with a time limit and one line for a failure.

This stays below openstacksdk's proxies, whose version discovery has no time limit and can settle
on a wrong URL during an outage. Its errors are used, since users see their text.
"""

import re
import threading
from collections.abc import Callable, Iterator
from typing import Any
from urllib import parse

from keystoneauth1 import adapter
from keystoneauth1 import exceptions as keystone
from openstack import exceptions as sdk

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import ConfigError, Outage, ProviderError

_LONGEST_REQUEST = 20


class Refused(ProviderError):
    """The service answered, and would answer the same again."""

    def __init__(self, message: str, status: int, details: str) -> None:
        super().__init__(message)
        self.status = status
        self.details = details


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
            sdk.raise_from_response(response)
            return response.json() if response.content else None
        except sdk.HttpException as error:
            details, status = str(error.details or error.message), error.status_code or 500
            message = f"{self._title} answered {status} to {method} {path}: {details}"
            if status >= 500 or status in (408, 429):
                raise Failed(message, details) from error
            raise Refused(message, status, details) from error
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

    def get(self, path: str, deadline: Deadline) -> Any:
        """The resource, or None if there is none."""
        try:
            return next(iter(self.call("GET", path, deadline).values()))
        except Refused as error:
            if error.status != 404:
                raise
            return None

    def list(self, path: str, deadline: Deadline, **query: Any) -> Iterator[dict[str, Any]]:
        """All pages. Octavia's own ``next`` link forgets the filters; only its marker is used."""
        name = path.rpartition("/")[2]
        while True:
            page = self.call("GET", path, deadline, **query)
            yield from page[name]
            links = [
                link["href"] for link in page.get(f"{name}_links") or () if link["rel"] == "next"
            ]
            if not links or not page[name]:
                return
            query["marker"] = parse.parse_qs(parse.urlsplit(links[0]).query)["marker"][0]


def _cause(error: BaseException) -> str:
    """The URL without its query, and the first cause without the layers of wrapping."""
    url = re.search(r"https?://[^\s?]+[^\s?:.]", str(error))
    while cause := error.__cause__ or error.__context__:
        error = cause
    return f"{url[0]}: {error}" if url and url[0] not in str(error) else str(error)
