"""Compute hosts: Open vSwitch and ovn-controller, on the userspace datapath unless said otherwise.

The usual sandbox is its own one chassis. In the production one, each chassis is a network
namespace, and the sandbox's own namespace holds the switches between them and the outside client.
"""

import shlex
from pathlib import Path

from tools.lib.sandbox import services
from tools.lib.sandbox.settings import (
    CHASSIS,
    HERE,
    LOGS,
    PRODUCTION,
    PUBLIC_GATEWAYS,
    PYTHON,
    RUN,
    SB_PORTS,
    SWITCH_ROOT,
)
from tools.lib.sandbox.shell import sh

HOSTS = ("hv1", "hv2", "hv3") if PRODUCTION else (CHASSIS,)
KERNEL = "kernel"  # see kernel.py
LINKS = ("mgmt", "underlay", "provider")
MANAGEMENT, _UNDERLAY = "192.168.101", "192.168.100"

_FOLDERS = ("OVS_RUNDIR", "OVN_RUNDIR", "OVS_SYSCONFDIR", "OVN_SYSCONFDIR")


def number(host: str) -> int:
    return 11 + (*HOSTS, KERNEL).index(host)


def on(host: str) -> list[str]:
    """What to put before a command so that it runs on a host."""
    if host == CHASSIS:
        return []
    env = ["env", *(f"{name}=/run/chassis-{host}" for name in _FOLDERS)]
    if host == KERNEL:
        address = f"{MANAGEMENT}.{number(host)}"
        return [str(PYTHON), "-I", "-S", str(HERE / "kernel_guest.py"), "run", address, *env]
    # Namespaces that are made under `ip netns exec` may be invisible outside it.
    return ["nsenter", f"--net=/run/netns/chassis-{host}", *env]


def service(host: str, program: str) -> str:
    return program if host == CHASSIS else f"{host}-{program}"


def crashes() -> list[str]:
    """Return a log line for each crash of ovs-vswitchd. A crash loses the open connections."""
    logs = (log.read_text().splitlines() for log in sorted(LOGS.glob("*ovs-vswitchd.log")))
    return [f"ovs-vswitchd: {line}" for log in logs for line in log if " crashes: " in line]


def start() -> None:
    if PRODUCTION:
        for link in LINKS:
            sh("ip", "link", "add", link, "up", "type", "bridge", "mcast_snooping", 0)
            sh("ethtool", "-K", link, "tx", "off", capture_output=True)
        sh("ip", "address", "add", f"{MANAGEMENT}.1/24", "dev", "mgmt")
        deafen(CHASSIS, "underlay")
    for host in HOSTS:
        if PRODUCTION:
            _make_namespace(host)
        join(host)
    outside = "provider" if PRODUCTION else "br-ex"
    for cidr, gateway in PUBLIC_GATEWAYS.items():
        sh("ip", *address_command(outside, gateway, cidr))
    sh("ip", "link", "set", outside, "up")


def address_command(device: str, address: str, cidr: str) -> list[str]:
    """The arguments of ip(8) that give a device an address, usable at once."""
    words = ["address", "add", f"{address}/{cidr.split('/')[1]}", "dev", device]
    return [*words, "nodad"] if ":" in address else words


def deafen(host: str, device: str) -> None:
    """Bring up a device that only passes packets on: the host's own stack must not answer."""
    ipv4, ipv6 = (f"/proc/sys/net/ipv{version}/conf/{device}" for version in (4, 6))
    script = f"echo 1 > {ipv6}/disable_ipv6; echo 8 > {ipv4}/arp_ignore; ip link set {device} up"
    sh(*on(host), "sh", "-ec", script)


def cable(host: str, link: str) -> str:
    """The sandbox's end of one of a host's links."""
    return f"{host}-{link[0]}"


def _make_namespace(host: str) -> None:
    sh("ip", "netns", "add", f"chassis-{host}")
    for link in LINKS:
        outer, peer = cable(host, link), (link, "netns", f"chassis-{host}")
        sh("ip", "link", "add", outer, "master", link, "type", "veth", "peer", *peer)
        # The userspace datapath fills in no checksums.
        sh("ethtool", "-K", outer, "tx", "off", capture_output=True)
        sh(*on(host), "ethtool", "-K", link, "tx", "off", capture_output=True)
        deafen(CHASSIS, outer)
    sh(*on(host), "ip", "address", "add", f"{MANAGEMENT}.{number(host)}/24", "dev", "mgmt")
    for device in "lo", "mgmt":
        sh(*on(host), "ip", "link", "set", device, "up")


def join(host: str) -> None:
    """Start the three daemons. The two that a crash ends are a service named as the host."""
    folder = Path("/run/openvswitch" if host == CHASSIS else f"/run/chassis-{host}")
    there, tunnel = shlex.join(on(host)), f"{_UNDERLAY}.{number(host)}"
    ovsdb, switch, controller = (
        service(host, program) for program in ("ovsdb", "ovs-vswitchd", "ovn-controller")
    )
    file = RUN / f"{ovsdb}.db"
    sh(*on(host), "mkdir", "-p", folder, RUN)
    schema = SWITCH_ROOT / "usr/share/openvswitch/vswitch.ovsschema"
    sh(*on(host), "ovsdb-tool", "create", file, schema)
    server = f"ovsdb-server {file} --remote=punix:{folder}/db.sock --unixctl={folder}/db.ctl"
    services.define(ovsdb, f"{there} {server}", f"{there} ovs-vsctl --no-wait init")
    services.start(ovsdb)
    _configure(host, tunnel)

    flags, ready = "" if host == KERNEL else "--disable-system", "ovs-appctl version"
    if PRODUCTION:  # a userspace tunnel leaves through a bridge, which a restart makes anew
        device = "underlay" if host == KERNEL else "br-phy"
        ready += f" && ip address replace {tunnel}/24 dev {device} && ip link set {device} up"
        ready += " && ovs-appctl tnl/neigh/aging 3600"
    else:
        ready += " && ip link show br-ex"
    vswitchd = f"{SWITCH_ROOT}/wrappers/ovs-vswitchd --pidfile --monitor {flags}"
    services.define(switch, f"{there} {vswitchd}", f"{there} sh -c '{ready}'")
    registered = f"ovn-sbctl list Chassis_Private {host}"
    services.define(controller, f"{there} ovn-controller --pidfile", registered)
    services.define_group(host, switch, controller)
    services.start(host)


def _configure(host: str, tunnel: str) -> None:
    datapath = "system" if host == KERNEL else "netdev"
    central = f"{MANAGEMENT}.1" if PRODUCTION else "127.0.0.1"
    settings = {
        "system-id": host,
        "hostname": host,
        "ovn-remote": ",".join(f"tcp:{central}:{port}" for port in SB_PORTS),
        "ovn-encap-type": "geneve",
        "ovn-encap-ip": tunnel if PRODUCTION else central,
        "ovn-bridge-datapath-type": datapath,
        "ovn-bridge-mappings": "public:br-ex",
    } | ({} if host == KERNEL else {"ovn-cms-options": "enable-chassis-as-gw"})
    words = ["set", "Open_vSwitch", ".", *(f'external_ids:{k}="{v}"' for k, v in settings.items())]
    bridges = {"br-ex": "provider" if PRODUCTION else None}
    if PRODUCTION and host != KERNEL:
        bridges["br-phy"] = "underlay"
    for bridge, uplink in bridges.items():
        words += [
            "--",
            "add-br",
            bridge,
            "--",
            "set",
            "Bridge",
            bridge,
            f"datapath_type={datapath}",
        ]
        if uplink:
            deafen(host, uplink)
            words += ["--", "add-port", bridge, uplink]
    sh(*on(host), "ovs-vsctl", "--no-wait", *words)
