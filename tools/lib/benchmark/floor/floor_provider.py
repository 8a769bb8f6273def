"""What Octavia costs by itself: a provider that makes the VIP port and reports success.

It knows only the benchmark's calls, and needs them all to reach one worker.
"""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from octavia.common import clients
from octavia_lib.api.drivers import driver_lib, exceptions, provider_base

_DELETIONS = 50  # to a message, lest the client's 30 s run out
_later = ThreadPoolExecutor(32)  # so that no call waits for another
_deleting: set[str] = set()
_parents: dict[str, dict[str, list[str]]] = {}  # by pool


def agent(exit_event: threading.Event) -> None:
    exit_event.wait()


def _send(status: str, **ids: list[str]) -> None:
    record = {"provisioning_status": status, "operating_status": "ONLINE"}
    message = {kind: [{"id": id, **record} for id in each] for kind, each in ids.items()}
    driver_lib.DriverLibrary().update_loadbalancer_status(message)


def _children(lb: Any) -> dict[str, list[str]]:
    pools = lb.pools or []
    return {
        "members": [member.member_id for pool in pools for member in pool.members or []],
        "healthmonitors": [p.healthmonitor.healthmonitor_id for p in pools if p.healthmonitor],
        "pools": [pool.pool_id for pool in pools],
        "listeners": [listener.listener_id for listener in lb.listeners or []],
    }


def _create(lb: Any) -> None:
    own = [lb.loadbalancer_id]
    if lb.listeners:  # Octavia finds them only after its commit, for which this record waits
        barrier = {"loadbalancers": [{"id": own[0], "operating_status": "ONLINE"}]}
        driver_lib.DriverLibrary().update_loadbalancer_status(barrier)
    _send("ACTIVE", **_children(lb), loadbalancers=own)


def _delete(lb: Any) -> None:
    others = _children(lb)
    members = others.pop("members")
    _deleting.add(lb.loadbalancer_id)
    while members:
        count = max(_DELETIONS // len(_deleting), 1)  # they share Octavia's cores
        with contextlib.suppress(exceptions.UpdateStatusError):  # Octavia goes on after a time-out
            _send("DELETED", members=members[:count])
        del members[:count]
    _deleting.remove(lb.loadbalancer_id)
    clients.NeutronAuth.get_neutron_client().delete_port(lb.vip_port_id)
    _send("DELETED", **others, loadbalancers=[lb.loadbalancer_id])


class Driver(provider_base.ProviderDriver):
    def create_vip_port(self, id: str, project_id: str, vip: Any, _additional: Any) -> Any:
        port = clients.NeutronAuth.get_neutron_client().create_port(
            name=f"ovn-lb-vip-{id}",
            project_id=project_id,
            network_id=vip["vip_network_id"],
            fixed_ips=[{"subnet_id": vip["vip_subnet_id"]}],
        )
        return vip | {"vip_port_id": port.id, "vip_address": port.fixed_ips[0]["ip_address"]}, []

    def loadbalancer_create(self, lb: Any) -> None:
        own = [lb.loadbalancer_id]
        for listener in lb.listeners or []:
            parents = {"listeners": [listener.listener_id], "loadbalancers": own}
            _parents[listener.default_pool_id] = {"pools": [listener.default_pool_id], **parents}
        _later.submit(_create, lb)

    def loadbalancer_update(self, old: Any, _new: Any) -> None:
        _later.submit(_send, "ACTIVE", loadbalancers=[old.loadbalancer_id])

    def loadbalancer_delete(self, lb: Any, cascade: bool = False) -> None:
        _later.submit(_delete, lb)

    def member_create(self, member: Any) -> None:
        self.member_batch_update(member.pool_id, [member])

    def member_batch_update(self, pool_id: str, members: list[Any]) -> None:
        _later.submit(_send, "ACTIVE", members=[m.member_id for m in members], **_parents[pool_id])
