"""The sockets of Octavia's driver agent.

The status socket writes statuses to Octavia's database, and the get socket reads objects from it.
"""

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
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.model.refs import Kind, Operating, Ref
from ovn_lb_provider.model.status import Report, Status

_NOT_CONNECTED = (FileNotFoundError, ConnectionRefusedError, PermissionError, BlockingIOError)


class Rejected(Outage):
    """Octavia refused the status of ``ref``. It applied the earlier ones, and no later one."""

    def __init__(self, ref: Ref, reason: str) -> None:
        super().__init__(f"Octavia rejected the status of {ref}: {reason}")
        self.ref = ref


class Unanswered(Outage):
    """Statuses were sent but not acknowledged. Octavia may have applied them, or may yet."""


class Sockets:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.paths = {
            f"{name}_socket": settings.value(conf, f"{name}_socket_path", "driver_agent")
            for name in ("status", "stats", "get")
        }
        # The monotonic time of the first failure since a status was last accepted, or None.
        self.failing_since: float | None = None
        self._client: Any = None

    def send(self, report: Report) -> None:
        """Send the statuses in one message. Raises ``Outage`` unless Octavia accepts them all."""
        with self._noting_failure():
            self._send(report)
        self.failing_since = None

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """Set ``failing_since`` if the block raises ``Outage``, unless it is set already."""
        began = time.monotonic()
        try:
            yield
        except Outage:
            self.failing_since = self.failing_since or began
            raise

    def try_status(self) -> None:
        """Test that Octavia accepts statuses, and raise ``Outage`` if not. Changes nothing.

        This reports on a member that does not exist, which Octavia looks up and ignores. An empty
        message would not test Octavia's database.
        """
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
            # Nothing was applied if Octavia itself refused (no context), or was never reached.
            if error.__context__ is None or isinstance(error.__context__, _NOT_CONNECTED):
                raise Outage(f"the driver agent did not take a status: {reason}") from error
            raise Unanswered(f"the driver agent did not answer: {error.__context__!r}") from error

    def balancer(self, id: str) -> convert.Fields | None:
        """The load balancer and its children as Octavia has committed them, or None if it is gone.

        Objects in PENDING_DELETE are included.
        """
        with self._noting_failure():
            return self._get(self._library().get_loadbalancer, id)

    def _get(self, getter: Callable[[str], Any], id: str) -> convert.Fields | None:
        """The fields of the object that ``getter`` finds, or None if Octavia does not know it."""
        try:
            found = getter(id)
        except (exceptions.DriverError, exceptions.DriverAgentTimeout) as error:
            cause = error.__cause__ or "no answer"
            raise Outage(
                f"the driver agent is unreachable at {self.paths['get_socket']}: {cause}"
            ) from error
        return convert.fields(found) if found else None

    def _library(self) -> Any:
        """octavia-lib's client for the sockets, built on first use."""
        if self._client is None:
            # The library would wait over two minutes for a missing socket.
            for path in self.paths.values():
                if not os.path.exists(path):
                    raise Outage(f"the driver agent is not running: there is no socket {path}")
            self._client = driver_lib.DriverLibrary(**self.paths)
        return self._client
