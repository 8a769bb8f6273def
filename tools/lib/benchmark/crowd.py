"""A cloud full of other tenants' load balancers: what it consists of, and its rows in OVN.

Each network has a project, a router, 100 ports and ten load balancers. Each of those has a
listener, a pool, a monitor and five healthy members. The rows are in a second pair of databases, so
that Neutron and ovn-northd need not carry them. `crowd_records` tells Neutron and Octavia.
"""

import ipaddress
import json
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tools.lib import ovsdb
from tools.lib.client import Json
from tools.lib.sandbox import services
from tools.lib.sandbox.settings import INSTANCE, RUN
from tools.lib.sandbox.shell import remove, sh

PER_NETWORK = 10
MONITOR = {"interval": "5", "timeout": "3", "success_count": "2", "failure_count": "2"}
_SERVERS, _MEMBERS = 89, 5
_NAMES = uuid.UUID(int=0)
_FIRST = ipaddress.ip_address("10.64.0.0")
_PROBE_MAC = "fa:17:3e:ff:ff:ff"


class Database(ovsdb.Client):
    """A copy of one of the sandbox's OVN databases, with a server of its own."""

    def __init__(self, name: str, short: str) -> None:
        self.name, self.service = name, f"crowded-{short}"
        self.file, self._original = INSTANCE / f"{self.service}.db", INSTANCE / f"ovn-{short}.db"
        self._socket = f"{RUN}/{self.service}.sock"
        self.remote = f"unix:{self._socket}"

    def start(self) -> None:
        if self.service in services.defined():
            services.forget(self.service)
        remove(self.file)
        sh("cp", self._original, self.file)
        services.define(
            self.service,
            f"ovsdb-server {self.file} --remote=p{self.remote} --unixctl={RUN}/{self.service}.ctl",
            f"ovsdb-client list-dbs {self.remote}",
        )
        services.start(self.service)
        self._schema = ovsdb.rpc(self._socket, "get_schema", self.name)

    def compact(self) -> None:
        sh("ovs-appctl", "-t", RUN / f"{self.service}.ctl", "ovsdb-server/compact")


nb, sb = Database("OVN_Northbound", "nb"), Database("OVN_Southbound", "sb")


def start() -> None:
    """Start both databases, as yet without a crowd."""
    nb.start()
    sb.start()
    # As Neutron's maintenance would set it. VIP ports have a device owner only then.
    nb.transact(ovsdb.add("NB_Global", "options", {"ignore_lsp_down": "false"}))
    sb.transact(ovsdb.delete("Port_Binding"))  # or the stage's servers would have no host


def id_of(*name: object) -> str:
    return str(uuid.uuid5(_NAMES, repr(name)))


class Network(NamedTuple):
    number: int
    size: int = PER_NETWORK  # its load balancers; those past the tenth have projects of their own

    def id(self, *what: object) -> str:
        return id_of(self.number, *what)

    @property
    def project(self) -> str:
        return self.id("project").replace("-", "")

    @property
    def switch(self) -> str:
        return f"neutron-{self.id('network')}"

    @property
    def router(self) -> str:
        return f"neutron-{self.id('router')}"

    @property
    def cidr(self) -> str:
        return f"{self.address(0)}/22"

    def address(self, host: int) -> str:
        return str(_FIRST + self.number * 1024 + host)

    def mac(self, host: int) -> str:
        return "fa:17:" + (self.number << 16 | host).to_bytes(4, "big").hex(":")

    @property
    def probe_port(self) -> "Port":
        name = f"ovn-lb-hm-{self.id('subnet')}"
        return Port(self, 2, self.project, "ovn-lb-hm:distributed", name, name)

    @property
    def servers(self) -> list["Port"]:
        return [self.server(n) for n in range(_SERVERS)]

    def server(self, number: int) -> "Port":
        return Port(self, 10 + number, self.project, "compute:nova", "a-server", "")

    @property
    def balancers(self) -> list["Balancer"]:
        return [Balancer(self, number) for number in range(self.size)]


class Port(NamedTuple):
    network: Network
    host: int
    project: str
    owner: str
    device: str
    name: str

    @property
    def id(self) -> str:
        return self.network.id("port", self.host)

    @property
    def address(self) -> str:
        return self.network.address(self.host)


class Balancer(NamedTuple):
    network: Network
    number: int

    def id(self, *what: object) -> str:
        return self.network.id("balancer", self.number, *what)

    @property
    def project(self) -> str:
        own = self.number >= PER_NETWORK
        return self.id("project").replace("-", "") if own else self.network.project

    @property
    def vip(self) -> Port:
        names = f"lb-{self.id()}", f"ovn-lb-vip-{self.id()}"
        return Port(self.network, 200 + self.number, self.project, "ovn-lb:vip", *names)

    @property
    def member_port(self) -> int:
        return 8080 + self.number // PER_NETWORK

    @property
    def members(self) -> dict[str, Port]:
        first = self.number % PER_NETWORK * _MEMBERS
        return {self.id("member", n): self.network.server(first + n) for n in range(_MEMBERS)}


def add(networks: Sequence[Network]) -> None:
    for first in range(0, len(networks), 10):
        some = networks[first : first + 10]
        nb.transact(*(each for network in some for each in _network(network)))
        sb.transact(
            *(
                probe(port.id, port.address, lb.member_port, network.probe_port.address, _PROBE_MAC)
                for network in some
                for lb in network.balancers
                for port in lb.members.values()
            )
        )


def probe(port_id: str, address: str, port: int, source: str, mac: str = "") -> Json:
    """The row that ovn-northd would write for a member, with a good result."""
    row = {"logical_port": port_id, "ip": address, "port": port, "protocol": "tcp"}
    row |= {"src_ip": source, "src_mac": mac, "status": "online", "options": MONITOR}
    return _unnamed(ovsdb.insert("Service_Monitor", row))


def imitate_northd(lb_id: str) -> None:
    """Have the members of a load balancer that is not the crowd's probed."""
    sb.transact(
        *(
            probe(port_id, address, int(port), source)
            for row in nb.rows("Load_Balancer", name=lb_id)
            for backends in filter(None, row["vips"].values())
            for address, port in (each.split(":") for each in backends.split(","))
            for port_id, source in [row["ip_port_mappings"][address].split(":")]
        )
    )


def add_routers(network: Network, count: int) -> list[str]:
    """Put routers on the network's subnet, each with a static route. Returns their names."""
    names = [f"neutron-{network.id('router', n)}" for n in range(count)]
    for n, name in enumerate(names):
        route = {"ip_prefix": f"192.168.{n % 250}.0/24", "nexthop": network.address(1)}
        router = {"name": name, "ports": [ovsdb.new("port")], "static_routes": [ovsdb.new("route")]}
        nb.transact(
            ovsdb.insert("Logical_Router_Port", _interface(network, 400 + n), "port"),
            ovsdb.insert("Logical_Router_Static_Route", route, "route"),
            ovsdb.insert("Logical_Router", router),
        )
    return names


def _unnamed(insert: Json) -> Json:
    return {key: value for key, value in insert.items() if key != "uuid-name"}


def _network(network: Network) -> Iterator[Json]:
    n, balancers = network.number, network.balancers
    ports = [network.probe_port, *network.servers, *(lb.vip for lb in balancers)]
    for port in ports:
        yield ovsdb.insert("Logical_Switch_Port", _port(port), f"p{n}_{port.host}")
    for lb in balancers:
        yield ovsdb.insert("Load_Balancer_Health_Check", _check(lb), f"c{n}_{lb.number}")
        row = _balancer(lb) | {"health_check": [ovsdb.new(f"c{n}_{lb.number}")]}
        yield ovsdb.insert("Load_Balancer", row, f"b{n}_{lb.number}")
    rows = {"load_balancer": [ovsdb.new(f"b{n}_{lb.number}") for lb in balancers]}
    switch = {"name": network.switch, "ports": [ovsdb.new(f"p{n}_{x.host}") for x in ports]}
    yield ovsdb.insert("Logical_Switch", switch | rows, f"s{n}")
    yield ovsdb.insert("Logical_Router_Port", _interface(network, 1), f"i{n}")
    router = {"name": network.router, "ports": [ovsdb.new(f"i{n}")]}
    yield ovsdb.insert("Logical_Router", router | rows, f"r{n}")


def _port(port: Port) -> Json:
    addresses = f"{port.network.mac(port.host)} {port.address}"
    ids = {
        "neutron:cidrs": f"{port.address}/22",
        "neutron:device_id": port.device,
        "neutron:device_owner": port.owner,
        "neutron:network_name": port.network.switch,
        "neutron:port_name": port.name,
        "neutron:project_id": port.project,
        "neutron:revision_number": "4",
        "neutron:security_group_ids": port.network.id("group"),
    }
    return {
        "name": port.id,
        "addresses": addresses,
        "port_security": addresses,
        "external_ids": ids,
    }


def _interface(network: Network, host: int) -> Json:
    return {
        "name": f"lrp-{network.id('interface', host)}",
        "mac": network.mac(host),
        "networks": f"{network.address(host)}/22",
        "external_ids": {
            "neutron:is_ext_gw": "False",
            "neutron:network_name": network.switch,
            "neutron:subnet_ids": network.id("subnet"),
        },
    }


def _check(lb: Balancer) -> Json:
    ids = {"octavia:healthmonitor": lb.id("monitor"), "octavia:pool_id": lb.id("pool")}
    ids["octavia:vip"] = lb.vip.address
    return {"vip": f"{lb.vip.address}:80", "options": MONITOR, "external_ids": ids}


def _balancer(lb: Balancer) -> dict[str, Any]:
    network, members, pool = lb.network, lb.members, f"pool_{lb.id('pool')}"
    backends = {id: f"{port.address}:{lb.member_port}" for id, port in members.items()}
    source, subnet = network.probe_port.address, network.id("subnet")
    return {
        "name": lb.id(),
        "protocol": "tcp",
        "vips": {f"{lb.vip.address}:80": ",".join(backends.values())},
        "ip_port_mappings": {port.address: f"{port.id}:{source}" for port in members.values()},
        "external_ids": {
            "enabled": "True",
            "neutron:vip": lb.vip.address,
            "neutron:vip_port_id": lb.vip.id,
            "lr_ref": network.router,
            "ls_refs": json.dumps({network.switch: 1 + len(members)}),
            f"listener_{lb.id('listener')}": f"80:{pool}",
            pool: ",".join(f"member_{id}_{at}_{subnet}" for id, at in backends.items()),
            "neutron:member_status": json.dumps(dict.fromkeys(members, "ONLINE")),
            "octavia:healthmonitors": json.dumps([lb.id("monitor")]),
        },
    }
