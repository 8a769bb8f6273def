"""Log lines that name their load balancer and API request, whichever thread writes them."""

import logging
from collections.abc import MutableMapping
from typing import Any

from oslo_log import log

from ovn_lb_provider.errors import ProviderError


class Logger(logging.LoggerAdapter):  # type: ignore[type-arg]
    def __init__(self, balancer_id: str, request_id: str | None = None) -> None:
        super().__init__(log.getLogger("ovn_lb_provider.engine"), {})
        self._prefix = f"Load balancer {balancer_id}{f' [{request_id}]' if request_id else ''}: "

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, Any]:
        """Put the prefix before the message, without any ``%``, which logging would interpret."""
        return self._prefix.replace("%", "") + str(msg), kwargs

    def failure(self, what: str, error: Exception) -> None:
        """Log an error. It gets a traceback only if it is unexpected: not a ``ProviderError``."""
        unforeseen = None if isinstance(error, ProviderError) else error
        self.error("%s: %s", what, repr(error) if unforeseen else error, exc_info=unforeseen)
