"""octavia-driver-agent, made cheap and repeatable for the differential test.

Octavia forks for each socket call, and the child compiles its queries afresh; threads do not. And
each call first waits for the API's commit, so that no result depends on who wins that race.
"""

import contextlib
import socketserver
import sys
from typing import Any

import pymysql
from octavia.api.drivers.driver_agent import driver_get, driver_listener, driver_updater
from octavia.cmd import driver_agent

_VIA_POOL = "SELECT load_balancer_id FROM pool JOIN {0} ON pool.id = pool_id WHERE {0}.id = %s"
_OWNER = {
    "loadbalancers": "SELECT %s",
    "listeners": "SELECT load_balancer_id FROM listener WHERE id = %s",
    "pools": "SELECT load_balancer_id FROM pool WHERE id = %s",
    "members": _VIA_POOL.format("member"),
    "healthmonitors": _VIA_POOL.format("health_monitor"),
}
_get = driver_get.process_get
_update = driver_updater.DriverUpdater.update_loadbalancer_status


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 64


def await_commit(kind: str, id: str, seconds: int) -> None:
    """The API holds the load balancer's record locked until it commits."""
    connection = pymysql.connect(
        unix_socket="/run/ovn-lb-sandbox/mariadb.sock",
        user="root",
        database="octavia",
        autocommit=True,
        ssl_disabled=True,
        init_command="SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED",
    )
    with connection, connection.cursor() as cursor, contextlib.suppress(pymysql.OperationalError):
        if cursor.execute(_OWNER[kind], [id]):
            wait = f"SELECT id FROM load_balancer WHERE id = %s LOCK IN SHARE MODE WAIT {seconds}"
            cursor.execute(wait, cursor.fetchone())


def get(request: dict[str, str]) -> Any:
    # Briefly, since the caller may be the very request that holds the lock.
    await_commit(request["object"], request["id"], 1)
    return _get(request)


def update(updater: Any, status: dict[str, list[dict[str, str]]]) -> Any:
    if kind := next((kind for kind in _OWNER if status.get(kind)), None):
        await_commit(kind, status[kind][0]["id"], 10)
    return _update(updater, status)


if __name__ == "__main__":
    driver_listener.ForkingUDSServer = Server
    driver_get.process_get = get
    driver_updater.DriverUpdater.update_loadbalancer_status = update
    sys.exit(driver_agent.main())
