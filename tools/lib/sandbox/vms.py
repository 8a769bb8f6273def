"""VMs without Nova: a network namespace plugged into a Neutron port, running guest.py."""

import itertools
import json
import shlex

from tools.lib.sandbox import chassis, services
from tools.lib.sandbox.rest import Api, Json, Session
from tools.lib.sandbox.settings import HERE, NEUTRON, PLAIN_WORD, PYTHON, RUN
from tools.lib.sandbox.shell import SandboxError, output, sh, wait_for

GUEST = (str(PYTHON), "-I", "-S", str(HERE / "guest.py"))
PORTS = "80,8080"

_TURNS = itertools.cycle(chassis.HOSTS)


def plug(
    port_id: str, name: str | None = None, ports: str = PORTS, host: str | None = None
) -> tuple[str, list[str]]:
    """Boot a VM on a port, and return its name and addresses once the port is ACTIVE.

    A bare-metal port must be on the public network. It is plugged in outside OVN.
    """
    neutron = Api(Session(), f"{NEUTRON}/v2.0")
    path = f"ports/{port_id}"
    port = neutron.get(path)
    name, host = name or port["name"] or port["id"][:8], host or next(_TURNS)
    if not PLAIN_WORD.fullmatch(name) or f"vm-{name}" in services.defined():
        raise SandboxError(f"{name!r} is taken or is not a plain word; choose another with --name")
    if not all(number.isdecimal() and 0 < int(number) < 65536 for number in ports.split(",")):
        raise SandboxError(f"{ports!r} is not a list of ports such as {PORTS}")
    if chassis.service(host, "ovn-controller") not in services.defined():
        raise SandboxError(f"no host {host!r}; there are: {' '.join(chassis.HOSTS)}")
    binding = {"binding:host_id": host, "device_owner": "compute:sandbox", "device_id": name}
    virtual = port["binding:vnic_type"] != "baremetal"
    if virtual:  # Neutron refuses a host until it has noticed its chassis
        wait_for("a binding", lambda: neutron.update(path, **binding)["binding:vif_type"] == "ovs")
    there, mtu = chassis.on(host), neutron.get(f"networks/{port['network_id']}")["mtu"]
    (RUN / f"vm-{name}.host").write_text(host)
    tap = _make_namespace(name, port, mtu)
    subnets = {
        id: neutron.get(f"subnets/{id}") for id in {x["subnet_id"] for x in port["fixed_ips"]}
    }
    for fixed in port["fixed_ips"]:
        subnet, ip = subnets[fixed["subnet_id"]], (*there, "ip", "-n", name)
        sh(*ip, *chassis.address_command("eth0", fixed["ip_address"], subnet["cidr"]))
        if subnet["gateway_ip"]:
            sh(*ip, "route", "replace", "default", "via", subnet["gateway_ip"])
    labels = (f"external_ids:iface-id={port['id']}", f"external_ids:vm-id={name}")
    bridge = "br-int" if virtual else "br-ex"
    sh(*there, "ovs-vsctl", "add-port", bridge, tap, "--", "set", "Interface", tap, *labels)
    addresses = [fixed["ip_address"] for fixed in port["fixed_ips"]]
    server = shlex.join([*inside(name), *GUEST, "serve", name, ports, *addresses])
    services.define(f"vm-{name}", server, f"{shlex.join(inside(name))} ss -Htl | grep -q .")
    services.start(f"vm-{name}")
    if virtual:
        wait_for(f"{name}'s port to go ACTIVE", lambda: neutron.get(path)["status"] == "ACTIVE", 60)
    return name, addresses


def host_of(name: str) -> str:
    return (RUN / f"vm-{name}.host").read_text()


def inside(name: str) -> list[str]:
    """What to put before a command so that it runs in a VM."""
    return [*chassis.on(host_of(name)), "ip", "netns", "exec", name]


def unplug(name: str) -> None:
    """Remove a VM, even from a host that has crashed. Its Neutron port stays."""
    services.forget(f"vm-{name}")
    there = chassis.on(host_of(name))
    find = ("--bare", "--columns=name", "find", "Interface", f"external_ids:vm-id={name}")
    tap = output(*there, "ovs-vsctl", *find)
    sh(*there, "ovs-vsctl", "--no-wait", "del-port", tap)
    sh(*there, "ip", "link", "delete", tap)
    sh(*there, "ip", "netns", "delete", name)


def ask(
    address: str, port: int, *, protocol: str = "tcp", count: int = 20, source: str | None = None
) -> dict[str, int]:
    """Count who answers new connections from a VM, or else from the public network.

    A try that got no answer is counted under "!" and the name of its error.
    """
    if source and f"vm-{source}" not in services.defined():
        raise SandboxError(f"no VM {source!r}")
    prefix = inside(source) if source else []
    return dict(json.loads(output(*prefix, *GUEST, "ask", protocol, address, port, count)))


def _make_namespace(name: str, port: Json, mtu: int) -> str:
    tap, host = f"tap{port['id'][:11]}", host_of(name)
    there = chassis.on(host)
    sh(*there, "ip", "netns", "add", name)
    peer = ("eth0", "netns", name, "mtu", mtu, "address", port["mac_address"])
    sh(*there, "ip", "link", "add", tap, "mtu", mtu, "type", "veth", "peer", *peer)
    # The userspace datapath neither fills in checksums nor splits large segments.
    sh(*inside(name), "ethtool", "-K", "eth0", "tx", "off", capture_output=True)
    sh(*inside(name), "sh", "-c", "echo 0 > /proc/sys/net/ipv6/conf/eth0/accept_ra")
    chassis.deafen(host, tap)
    for device in "lo", "eth0":
        sh(*there, "ip", "-n", name, "link", "set", device, "up")
    return tap
