"""Plugging the prober's Neutron ports into Open vSwitch, and opening sockets behind them.

Each port is an internal port, alone in a network namespace. That namespace has no route to the
port's subnet, only one to each member, whose MAC address is fixed. So a socket in it reaches
nothing else, whatever the tenant's machines claim in ARP, redirects or router advertisements.

A *source* is one such port with its address. Its *neighbours* are the members' MAC addresses, by
IP.
"""

import os
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path

from oslo_log import log

from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.prober import namespaces
from ovn_lb_provider.prober.targets import Source, Target

LOG = log.getLogger(__name__)

Neighbours = Mapping[str, str]

_MARK = "external_ids:ovn-lb-prober=true"
_AT_A_TIME = 50  # ports in one call of ovs-vsctl
_PATIENCE = 60  # seconds for which a port may be down before it is plugged again
_MTU = 1280  # fits every network
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # so that no socket outlives its probe
_SYSCTLS = {
    "ipv4": {"accept_redirects": 0, "forwarding": 0},
    "ipv6": {"accept_ra": 0, "accept_redirects": 0, "forwarding": 0},
}


@dataclass
class _Plugged:
    namespace: int
    neighbours: Neighbours = field(default_factory=dict)
    up_at: float = field(default_factory=time.monotonic)  # when it was last up, or plugged
    is_broken: bool = False


def own_chassis() -> str:
    """Return the name of this host's chassis."""
    return _setting("system-id")


class Ports:
    """``converge`` and ``close`` run on one thread, and the other methods on another."""

    def __init__(self) -> None:
        """Remove the ports that an earlier prober has left."""
        self._bridge = _setting("ovn-bridge") or "br-int"
        self._plugged: dict[Source, _Plugged] = {}
        self._spare: list[int] = []  # empty namespaces
        self._lock = threading.Lock()  # held while a namespace is entered or closed
        _delete(_vsctl("--bare", "--columns=name", "find", "Interface", _MARK).split())

    def reaches(self, target: Target) -> bool:
        """Whether the target's source is plugged, and has a route to the target."""
        plugged = target.source and self._plugged.get(target.source)
        return bool(plugged and plugged.neighbours.get(target.ip) == target.mac)

    def connect(self, target: Target, *, ping: bool) -> socket.socket:
        """Return a socket that has begun to connect to the target, or raise ``OSError``."""
        ipv4 = family(target.ip) == 4
        icmp = socket.IPPROTO_ICMP if ipv4 else socket.IPPROTO_ICMPV6
        kind, protocol = (socket.SOCK_DGRAM, icmp) if ping else (socket.SOCK_STREAM, 0)
        with self._lock:
            if not (plugged := target.source and self._plugged.get(target.source)):
                raise OSError("the port has been unplugged")
            with namespaces.inside(plugged.namespace):
                af = socket.AF_INET if ipv4 else socket.AF_INET6
                sock = socket.socket(af, kind | socket.SOCK_NONBLOCK, protocol)
        try:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
            sock.connect((target.ip, target.port))
        except BlockingIOError:
            pass
        except OSError:
            sock.close()
            raise
        return sock

    def converge(self, wanted: Mapping[Source, Neighbours], up: Set[str]) -> None:
        """Have exactly these ports plugged, with these neighbours. ``up`` has OVN's live ports.

        A port is plugged anew if it stays down, or if a restarted Open vSwitch has made its device
        again on the host. Raises ``ProviderError`` if Open vSwitch does not answer.
        """
        now, on_host = time.monotonic(), {name for _, name in socket.if_nameindex()}
        for source, plugged in self._plugged.items():
            if source.id in up and not plugged.is_broken:
                plugged.up_at = now
        self._unplug(
            [
                source
                for source, plugged in self._plugged.items()
                if source not in wanted
                or _device(source) in on_host
                or now - plugged.up_at > _PATIENCE
            ]
        )
        for source in list(self._plugged):
            self._route(source, wanted[source])
        new = [source for source in wanted if source not in self._plugged]
        for start in range(0, len(new), _AT_A_TIME):
            self._plug({source: wanted[source] for source in new[start : start + _AT_A_TIME]})

    def close(self) -> None:
        self._unplug(list(self._plugged))

    def _plug(self, wanted: Mapping[Source, Neighbours]) -> None:
        """Plug these ports. OVN learns of each only when its device has left the host."""
        while len(self._spare) < len(wanted):  # first, so that a failure leaves no device behind
            self._spare.append(namespaces.create())
        adding, naming = list[str](), list[str]()
        for source in wanted:
            device = _device(source)
            adding += ["--", "--may-exist", "add-port", self._bridge, device]
            adding += ["--", "set", "Interface", device, "type=internal", _MARK]
        try:
            _vsctl(*adding)
        except ProviderError:
            _delete(map(_device, wanted))
            raise
        for source, neighbours in wanted.items():
            plugged = self._plugged[source] = _Plugged(self._spare.pop())
            try:
                _move_in(source, plugged.namespace)
            except (OSError, ProviderError) as error:
                LOG.warning("Cannot plug port %s: %s", source.id, error)
                plugged.is_broken = True
                _delete([_device(source)])
                continue
            self._route(source, neighbours)
            naming += [
                "--",
                "set",
                "Interface",
                _device(source),
                f"external_ids:iface-id={source.id}",
            ]
            LOG.info("Plugged port %s", source.id)
        if naming:
            _vsctl("--no-wait", *naming)

    def _route(self, source: Source, wanted: Neighbours) -> None:
        """Give the source's namespace routes to exactly these neighbours."""
        plugged, device = self._plugged[source], _device(source)
        if plugged.is_broken or plugged.neighbours == wanted:
            return
        lines = []
        for ip in plugged.neighbours.keys() - wanted.keys():
            lines += [f"route del {ip} dev {device}", f"neigh del {ip} dev {device}"]
        for ip, mac in wanted.items() - plugged.neighbours.items():
            lines += [f"neigh replace {ip} lladdr {mac} dev {device} nud permanent"]
            lines += [f"route replace {ip} dev {device} mtu {_MTU}"]
        try:
            with namespaces.inside(plugged.namespace):
                _run("ip", "-batch", "-", given="\n".join(lines))
            plugged.neighbours = wanted
        except ProviderError as error:
            LOG.warning("Cannot set the routes of port %s: %s", source.id, error)
            plugged.neighbours, plugged.is_broken = {}, True

    def _unplug(self, sources: Collection[Source]) -> None:
        _delete(map(_device, sources))
        for source in sources:
            with self._lock:
                os.close(self._plugged.pop(source).namespace)
            LOG.info("Unplugged port %s", source.id)


def _device(source: Source) -> str:
    return f"lbp{source.id.replace('-', '')[:12]}"


def _move_in(source: Source, namespace: int) -> None:
    """Move the source's device into its new namespace, and give it its addresses."""
    device = _device(source)
    with namespaces.inside(namespace):
        Path("/proc/sys/net/ipv4/ping_group_range").write_text(f"{os.getegid()} {os.getegid()}")
        for version, values in _SYSCTLS.items():
            for folder in Path("/proc/sys/net", version, "conf").glob("*"):
                for name, value in values.items():
                    (folder / name).write_text(str(value))
    _run("ip", "link", "set", device, "netns", f"/proc/{os.getpid()}/fd/{namespace}")
    lines = [f"link set {device} address {source.mac} up", f"address add {source.ip} dev {device}"]
    lines[-1] += " nodad" if family(source.ip) == 6 else ""
    with namespaces.inside(namespace):
        _run("ip", "-batch", "-", given="\n".join(lines))


def _delete(devices: Iterable[str]) -> None:
    if words := [x for device in devices for x in ("--", "--if-exists", "del-port", device)]:
        _vsctl("--no-wait", *words)


def _setting(name: str) -> str:
    """Return one of the ``external_ids`` that configure ovn-controller, or "" if it is not set."""
    return _vsctl("--if-exists", "get", "Open_vSwitch", ".", f"external_ids:{name}").strip('"\n')


def _vsctl(*words: str) -> str:
    return _run("ovs-vsctl", "--timeout=20", *words)


def _run(*command: str, given: str = "") -> str:
    """Return the output of a program that reads ``given``, or raise ``ProviderError``."""
    try:
        done = subprocess.run(command, input=f"{given}\n", capture_output=True, text=True)
    except OSError as error:
        raise ProviderError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        raise ProviderError(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout
