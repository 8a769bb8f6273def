"""VMs without Nova: a network namespace plugged into a Neutron port, running guest.py."""

import json
import shlex
from pathlib import Path

from tools.cloud import ovn, services
from tools.cloud.rest import Api, Json, Session
from tools.cloud.settings import CHASSIS, HERE, NEUTRON, PLAIN_WORD, PYTHON
from tools.cloud.shell import SandboxError, output, sh, wait_for

GUEST = (str(PYTHON), "-I", "-S", str(HERE / "guest.py"))
PORTS = "80,8080"


def plug(port_id: str, name: str | None = None, ports: str = PORTS) -> tuple[str, list[str]]:
    """Boot a VM on a port, and return its name and addresses once the port is ACTIVE."""
    neutron = Api(Session(), f"{NEUTRON}/v2.0")
    path = f"ports/{port_id}"
    port = neutron.get(path)
    name = name or port["name"] or port["id"][:8]
    if not PLAIN_WORD.fullmatch(name) or Path("/run/netns", name).exists():
        raise SandboxError(f"{name!r} is taken or is not a plain word; choose another with --name")
    if not all(number.isdecimal() and 0 < int(number) < 65536 for number in ports.split(",")):
        raise SandboxError(f"{ports!r} is not a list of ports such as {PORTS}")
    binding = {"binding:host_id": CHASSIS, "device_owner": "compute:sandbox", "device_id": name}
    neutron.update(path, **binding)
    tap = _make_namespace(name, port, neutron.get(f"networks/{port['network_id']}")["mtu"])
    for fixed in port["fixed_ips"]:
        subnet = neutron.get(f"subnets/{fixed['subnet_id']}")
        sh("ip", "-n", name, *ovn.address_command("eth0", fixed["ip_address"], subnet["cidr"]))
        if subnet["gateway_ip"]:
            sh("ip", "-n", name, "route", "replace", "default", "via", subnet["gateway_ip"])
    labels = (f"external_ids:iface-id={port['id']}", f"external_ids:vm-id={name}")
    sh("ovs-vsctl", "add-port", "br-int", tap, "--", "set", "Interface", tap, *labels)
    addresses = [fixed["ip_address"] for fixed in port["fixed_ips"]]
    server = shlex.join(["ip", "netns", "exec", name, *GUEST, "serve", name, ports, *addresses])
    services.define(f"vm-{name}", server, f"ss -N {name} -Htl | grep -q .")
    services.start(f"vm-{name}")
    wait_for(f"{name}'s port to go ACTIVE", lambda: neutron.get(path)["status"] == "ACTIVE", 60)
    return name, addresses


def unplug(name: str) -> None:
    """Remove a VM. Its Neutron port stays."""
    services.forget(f"vm-{name}")
    condition = f"external_ids:vm-id={name}"
    tap = output("ovs-vsctl", "--bare", "--columns=name", "find", "Interface", condition)
    sh("ovs-vsctl", "del-port", tap)
    sh("ip", "link", "delete", tap)
    sh("ip", "netns", "delete", name)


def ask(
    address: str, port: int, *, udp: bool = False, count: int = 20, source: str | None = None
) -> dict[str, int]:
    """Count who answers new connections from a VM, or else from the public network.

    A try that got no answer is counted under "!" and the name of its error.
    """
    if source and f"vm-{source}" not in services.defined():
        raise SandboxError(f"no VM {source!r}")
    prefix = ["ip", "netns", "exec", source] if source else []
    protocol = "udp" if udp else "tcp"
    return dict(json.loads(output(*prefix, *GUEST, "ask", protocol, address, port, count)))


def _make_namespace(name: str, port: Json, mtu: int) -> str:
    tap = f"tap{port['id'][:11]}"
    inside = ("ip", "netns", "exec", name)
    sh("ip", "netns", "add", name)
    peer = ("eth0", "netns", name, "mtu", mtu, "address", port["mac_address"])
    sh("ip", "link", "add", tap, "mtu", mtu, "type", "veth", "peer", *peer)
    # The userspace datapath neither fills in checksums nor splits large segments.
    sh(*inside, "ethtool", "-K", "eth0", "tx", "off", capture_output=True)
    sh(*inside, "sh", "-c", "echo 0 > /proc/sys/net/ipv6/conf/eth0/accept_ra")
    # The sandbox's own stack must not answer the VM.
    Path(f"/proc/sys/net/ipv6/conf/{tap}/disable_ipv6").write_text("1")
    Path(f"/proc/sys/net/ipv4/conf/{tap}/arp_ignore").write_text("8")
    sh("ip", "link", "set", tap, "up")
    for device in "lo", "eth0":
        sh("ip", "-n", name, "link", "set", device, "up")
    return tap
