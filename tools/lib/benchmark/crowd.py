"""A Northbound database full of other tenants' load balancers.

It is a second server, so that Neutron and ovn-northd need not carry it. Each network has a
router, 100 ports and ten load balancers, each with a listener and five unmonitored members.
The networks and the VIP ports are also put into Neutron's database, where the agent looks for them.
"""

import json
import socket
import uuid
from collections.abc import Iterator
from typing import Any

from tools.lib.benchmark.meters import NB_FILE
from tools.lib.benchmark.stage import Stage
from tools.lib.client import Json
from tools.lib.sandbox import services
from tools.lib.sandbox.settings import INSTANCE, RUN
from tools.lib.sandbox.shell import SandboxError, remove, sh

SERVICE = "crowded-nb"
FILE = INSTANCE / f"{SERVICE}.db"
REMOTE = f"unix:{RUN}/{SERVICE}.sock"

_BALANCERS, _PORTS, _MEMBERS = 10, 100, 5
_NAMES = uuid.UUID(int=0)


def start(stage: Stage, balancers: int) -> None:
    if SERVICE in services.defined():
        services.forget(SERVICE)
    remove(FILE)
    sh("cp", NB_FILE, FILE)
    services.define(
        SERVICE,
        f"ovsdb-server {FILE} --remote=p{REMOTE} --unixctl={RUN}/{SERVICE}.ctl",
        f"ovsdb-client list-dbs {REMOTE}",
    )
    services.start(SERVICE)
    networks = range(balancers // _BALANCERS)
    for first in networks[::50]:
        _transact([each for n in networks[first : first + 50] for each in _network(n)])
    sh("ovs-appctl", "-t", RUN / f"{SERVICE}.ctl", "ovsdb-server/compact")
    _tell_neutron(stage, networks)


def _id(*name: object) -> str:
    return str(uuid.uuid5(_NAMES, repr(name)))


def _address(network: int, host: int) -> str:
    return f"10.{100 + network // 250}.{network % 250}.{host + 1}"


def _mac(network: int, host: int) -> str:
    return f"fa:17:3e:{network.to_bytes(2, 'big').hex(':')}:{host:02x}"


def _network(n: int) -> Iterator[Json]:
    name = f"neutron-{_id('network', n)}"
    for host in range(1, _PORTS + 1):
        addresses = f"{_mac(n, host)} {_address(n, host)}"
        ids = {
            "neutron:cidrs": f"{_address(n, host)}/24",
            "neutron:device_id": _id("device", n, host),
            "neutron:device_owner": "compute:nova",
            "neutron:network_name": name,
            "neutron:port_name": "",
            "neutron:project_id": _id("project", n).replace("-", ""),
            "neutron:revision_number": "4",
            "neutron:security_group_ids": _id("group", n),
        }
        yield _insert(
            "Logical_Switch_Port",
            f"p{n}_{host}",
            name=_id("port", n, host),
            addresses=addresses,
            port_security=addresses,
            enabled=True,
            external_ids=ids,
        )
    yield from (_balancer(n, host) for host in range(1, _BALANCERS + 1))
    balancers = [f"b{n}_{host}" for host in range(1, _BALANCERS + 1)]
    yield _insert(
        "Logical_Switch",
        f"s{n}",
        name=name,
        ports=[f"p{n}_{host}" for host in range(1, _PORTS + 1)],
        load_balancer=balancers,
    )
    yield _insert(
        "Logical_Router_Port",
        f"i{n}",
        name=f"lrp-{_id('interface', n)}",
        mac=_mac(n, 0),
        networks=f"{_address(n, 0)}/24",
        external_ids={
            "neutron:is_ext_gw": "False",
            "neutron:network_name": name,
            "neutron:subnet_ids": _id("subnet", n),
        },
    )
    router = f"neutron-{_id('router', n)}"
    yield _insert("Logical_Router", f"r{n}", name=router, ports=[f"i{n}"], load_balancer=balancers)


def _balancer(n: int, host: int) -> Json:
    members = {_id("member", n, host, m): f"{_address(n, 20 + m)}:8080" for m in range(_MEMBERS)}
    pool, subnet = f"pool_{_id('pool', n, host)}", _id("subnet", n)
    return _insert(
        "Load_Balancer",
        f"b{n}_{host}",
        name=_id("balancer", n, host),
        protocol="tcp",
        vips={f"{_address(n, host)}:80": ",".join(members.values())},
        external_ids={
            "enabled": "True",
            "neutron:vip": _address(n, host),
            "neutron:vip_port_id": _id("port", n, host),
            "lr_ref": f"neutron-{_id('router', n)}",
            "ls_refs": json.dumps({f"neutron-{_id('network', n)}": 1 + _MEMBERS}),
            f"listener_{_id('listener', n, host)}": f"80:{pool}",
            pool: ",".join(f"member_{id}_{at}_{subnet}" for id, at in members.items()),
            "neutron:member_status": json.dumps(dict.fromkeys(members, "NO_MONITOR")),
        },
    )


def _insert(table: str, label: str, **columns: Any) -> Json:
    """A list holds the labels of other rows."""

    def encoded(value: Any) -> Any:
        if isinstance(value, list):
            return ["set", [["named-uuid", each] for each in value]]
        return ["map", list(value.items())] if isinstance(value, dict) else value

    row = {name: encoded(value) for name, value in columns.items()}
    return {"op": "insert", "table": table, "uuid-name": label, "row": row}


def _transact(operations: list[Json]) -> None:
    """Not with ovsdb-client, whose command line is too short for this."""
    request = {"id": 0, "method": "transact", "params": ["OVN_Northbound", *operations]}
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(REMOTE.removeprefix("unix:"))
        server.sendall(json.dumps(request).encode())
        answer = server.recv(1 << 20)
        while answer.count(b"{") > answer.count(b"}"):
            answer += server.recv(1 << 20)
    if failures := [each for each in json.loads(answer)["result"] if each and "error" in each]:
        raise SandboxError(f"the crowd was refused: {failures[0]}")


def _tell_neutron(stage: Stage, networks: range) -> None:
    """By copying real records: its API would take an hour."""
    known = {id for (id,) in stage.query("SELECT id FROM neutron.networks")}
    if not (new := [n for n in networks if _id("network", n) not in known]):
        return
    vips = [(n, host) for n in new for host in range(1, _BALANCERS + 1)]
    port = stage.record("neutron.ports", "network_id", stage.back.id)
    ((last,),) = stage.query("SELECT MAX(id) FROM neutron.standardattributes")

    def copy(table: str, model: Json, changes: list[Json]) -> None:
        nonlocal last
        shared = stage.record("neutron.standardattributes", "id", model["standard_attr_id"])
        numbers = range(last + 1, (last := last + len(changes)) + 1)
        stage.insert("neutron.standardattributes", [shared | {"id": id} for id in numbers])
        stage.insert(
            f"neutron.{table}",
            [model | x | {"standard_attr_id": id} for x, id in zip(changes, numbers, strict=True)],
        )

    def on(n: int) -> Json:
        return {"network_id": _id("network", n)}

    copy(
        "networks",
        stage.record("neutron.networks", "id", stage.back.id),
        [{"id": _id("network", n)} for n in new],
    )
    copy(
        "subnets",
        stage.record("neutron.subnets", "id", stage.back.v4.id),
        [on(n) | {"id": _id("subnet", n), "cidr": f"{_address(n, -1)}/24"} for n in new],
    )
    copy(
        "ports",
        port | {"device_owner": "ovn-lb:vip"},
        [
            on(n)
            | {"id": _id("port", n, host), "mac_address": _mac(n, host)}
            | {"name": f"ovn-lb-vip-{_id('balancer', n, host)}"}
            | {"device_id": f"lb-{_id('balancer', n, host)}"}
            for n, host in vips
        ],
    )
    stage.insert(
        "neutron.ipallocations",
        [
            on(n)
            | {"port_id": _id("port", n, host), "subnet_id": _id("subnet", n)}
            | {"ip_address": _address(n, host)}
            for n, host in vips
        ],
    )
