"""The driver agent's status and get sockets."""

import contextlib
import os
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from octavia_lib.api.drivers import driver_lib, exceptions
from oslo_config import cfg

from ovn_lb_provider import settings
from ovn_lb_provider.clients import convert
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.model.balancer import Kind, Operating, Ref
from ovn_lb_provider.model.status import Report, Status

_NOT_CONNECTED = (FileNotFoundError, ConnectionRefusedError, PermissionError, BlockingIOError)


class Rejected(Outage):
    """Octavia applied the records before this one, and none after it."""

    def __init__(self, ref: Ref, reason: str) -> None:
        super().__init__(f"Octavia rejected the status of {ref}: {reason}")
        self.ref = ref


class Unanswered(Outage):
    """Octavia may have applied the message, or may yet."""


class Sockets:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.paths = {
            f"{name}_socket": settings.value(conf, f"{name}_socket_path", "driver_agent")
            for name in ("status", "stats", "get")
        }
        self.failing_since: float | None = None  # until it next takes a status
        self._built: Any = None

    def send(self, report: Report) -> None:
        with self._noting_failure():
            self._send(report)
        self.failing_since = None

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except Outage:
            self.failing_since = self.failing_since or began
            raise

    def try_status(self) -> None:
        """An empty message would not reach Octavia's database. An unknown member is ignored."""
        self.send({Ref(Kind.MEMBER, str(uuid.UUID(int=0))): Status(None, Operating.OFFLINE)})

    def _send(self, report: Report) -> None:
        message: dict[str, list[dict[str, str]]] = {}
        for ref, status in report.items():
            record = {
                "id": ref.id,
                "provisioning_status": status.provisioning,
                "operating_status": status.operating,
            }
            message.setdefault(ref.kind.value, []).append(
                {k: str(v) for k, v in record.items() if v}
            )
        try:
            self._library().update_loadbalancer_status(message)
        except exceptions.UpdateStatusError as error:
            reason = str(error.fault_string)
            if error.status_object in list(Kind):
                raise Rejected(
                    Ref(Kind(error.status_object), error.status_object_id), reason
                ) from error
            # Without a cause, the error is Octavia's own answer.
            if error.__context__ is None or isinstance(error.__context__, _NOT_CONNECTED):
                raise Outage(f"the driver agent did not take a status: {reason}") from error
            raise Unanswered(f"the driver agent did not answer: {error.__context__!r}") from error

    def balancer(self, id: str) -> convert.Fields | None:
        """What Octavia has committed, objects that are being deleted included."""
        with self._noting_failure():
            return self._get(self._library().get_loadbalancer, id)

    def owner(self, pool_id: str) -> str:
        if pool := self._get(self._library().get_pool, pool_id):
            return str(pool["loadbalancer_id"])
        raise ProviderError(f"Octavia does not know pool {pool_id}")

    def _get(self, getter: Callable[[str], Any], id: str) -> convert.Fields | None:
        try:
            found = getter(id)
        except (exceptions.DriverError, exceptions.DriverAgentTimeout) as error:
            cause = error.__cause__ or "no answer"
            raise Outage(
                f"the driver agent is unreachable at {self.paths['get_socket']}: {cause}"
            ) from error
        return convert.fields(found) if found else None

    def _library(self) -> Any:
        if self._built is None:
            # The library would wait over two minutes for a missing socket.
            for path in self.paths.values():
                if not os.path.exists(path):
                    raise Outage(f"the driver agent is not running: there is no socket {path}")
            self._built = driver_lib.DriverLibrary(**self.paths)
        return self._built
