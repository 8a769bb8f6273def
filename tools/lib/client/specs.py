"""Request bodies for Octavia, alone or nested in a single-call create.

Everything gets a name, because LoadBalancer addresses its objects by name. Further keywords are
Octavia's own fields.
"""

from tools.lib.client.topology import Vm
from tools.lib.sandbox.rest import Json


def listener(name: str, port: int = 80, protocol: str = "TCP", **fields: object) -> Json:
    return {"name": name, "protocol": protocol, "protocol_port": port, **fields}


def pool(name: str, protocol: str = "TCP", **fields: object) -> Json:
    return {"name": name, "protocol": protocol, "lb_algorithm": "SOURCE_IP_PORT", **fields}


def member(vm: Vm, version: int = 4, port: int = 8080, **fields: object) -> Json:
    """Named as its VM, with "-v6" added for IPv6. Pass subnet_id=None to send no subnet."""
    body = {
        "name": vm.name if version == 4 else f"{vm.name}-v6",
        "address": vm.address(version),
        "protocol_port": port,
        "subnet_id": vm.network.subnet(version).id,
        **fields,
    }
    return {key: value for key, value in body.items() if value is not None}


def monitor(protocol: str = "TCP", **fields: object) -> Json:
    """A monitor that notices within a few seconds. Octavia has a minimum delay for UDP."""
    if protocol == "UDP":
        kind = {"type": "UDP-CONNECT", "delay": 3, "max_retries_down": 1}
    else:
        kind = {"type": "TCP", "delay": 1, "max_retries_down": 2}
    return {"name": "monitor", "timeout": 1, "max_retries": 1, **kind, **fields}


def service(
    name: str,
    *members: Json,
    port: int = 80,
    protocol: str = "TCP",
    monitored: bool = False,
    **fields: object,
) -> Json:
    """A listener called NAME-listener with a pool called NAME, for a single-call create."""
    body = pool(name, protocol, members=list(members), **fields)
    if monitored:
        body["healthmonitor"] = monitor(protocol)
    return listener(f"{name}-listener", port, protocol, default_pool=body)
