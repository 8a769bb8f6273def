"""octavia-driver-agent, noting each socket call as a line: its records and its seconds."""

import gc
import sys
import time
from typing import Any

from octavia.api.drivers.driver_agent import driver_get, driver_listener, driver_updater
from octavia.cmd import driver_agent

_get = driver_get.process_get
_update = driver_updater.DriverUpdater.update_loadbalancer_status


class Server(driver_listener.ForkingUDSServer):
    def server_activate(self) -> None:
        # Or a collection that happens to be due would be repeated in the child of every call.
        gc.collect()
        super().server_activate()


def note(records: int, seconds: float) -> None:
    with open("/run/ovn-lb-sandbox/socket-calls", "a") as file:
        print(records, seconds, file=file)


def get(request: dict[str, str]) -> Any:
    note(0, 0)
    return _get(request)


def update(updater: Any, status: dict[str, list[dict[str, str]]]) -> Any:
    records, began = sum(map(len, status.values())), time.monotonic()
    try:
        return _update(updater, status)
    finally:
        note(records, time.monotonic() - began)


if __name__ == "__main__":
    driver_listener.ForkingUDSServer = Server
    driver_get.process_get = get
    driver_updater.DriverUpdater.update_loadbalancer_status = update
    sys.exit(driver_agent.main())
