"""What the machine must offer: root, kernel features and Debian packages."""

import contextlib
import importlib.util
import os
import shutil
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from tools.lib.sandbox.settings import HOME, INSTALL_LOG
from tools.lib.sandbox.shell import SandboxError, locked, logged, output, say, succeeds

# ovs and uWSGI are published as source only.
BUILD_PACKAGES = ("build-essential", "ca-certificates")
OVN_PACKAGES = ("ovn-central",)
CLOUD_PACKAGES = (
    *OVN_PACKAGES,
    *("curl", "ethtool", "iproute2", "mariadb-server", "openvswitch-switch", "ovn-host", "procps"),
    "openssl",
)
_DAEMONS = ("haproxy", "mariadb", "openvsw", "ovn")
POLICY = Path("/usr/sbin/policy-rc.d")
REFUSE_TO_START = "#!/bin/sh\nexit 101\n"


def extend_path() -> None:
    """After a plain `su`, PATH lacks the directories of ip, mariadbd and ovsdb-server."""
    path = os.environ.get("PATH", os.defpath).split(":")
    os.environ["PATH"] = ":".join(dict.fromkeys([*path, "/usr/sbin", "/sbin"]))


def require_root() -> None:
    if os.geteuid() != 0:
        raise SandboxError("needs root, to install packages and make namespaces; use sudo")


def check_namespaces() -> None:
    """Check all that can be checked before anything is installed."""
    if not succeeds("unshare --net --mount --pid --uts --fork --mount-proc true"):
        raise SandboxError(
            "cannot make network, mount, PID and UTS namespaces; a container must be privileged"
        )
    try:
        os.close(os.open("/dev/net/tun", os.O_RDWR))
    except OSError as error:
        raise SandboxError(
            f"cannot open /dev/net/tun ({error.strerror}), which Open vSwitch needs; "
            "run `modprobe tun`, or pass the device to the container"
        ) from error
    with tempfile.TemporaryDirectory() as top:
        script = (
            f"mount -t tmpfs probe {top} && cd {top} && mkdir upper work merged && "
            "mount -t overlay probe merged -o lowerdir=/etc,upperdir=upper,workdir=work"
        )
        if not succeeds(f"unshare --mount sh -c '{script}'"):
            raise SandboxError("cannot mount an overlay file system; run `modprobe overlay`")


def check_veth() -> None:
    if not succeeds("unshare --net ip link add probe0 type veth peer name probe1"):
        raise SandboxError("cannot make veth devices, which the VMs need; run `modprobe veth`")
    if not succeeds("unshare --net test -d /proc/sys/net/ipv6"):
        raise SandboxError("the kernel has IPv6 turned off; boot without ipv6.disable=1")


def python_packages() -> list[str]:
    """The parts of Python that Debian ships separately, if this interpreter lacks them."""
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return [
        *([] if importlib.util.find_spec("ensurepip") else ["python3-venv"]),
        *([] if headers.exists() else ["python3-dev"]),
    ]


def install_packages(names: Iterable[str]) -> None:
    """Install what is missing, without starting or enabling any system-wide service."""
    if not shutil.which("dpkg-query"):
        raise SandboxError("needs Debian 12: there is no dpkg on this machine")
    with locked(HOME / "apt.lock"):
        before = _installed()
        missing = sorted(set(names) - before)
        if not missing:
            return
        if os.geteuid() != 0:
            raise SandboxError(f"needs root to install {' '.join(missing)}; use sudo")
        say(f"installing {' '.join(missing)} (output in {INSTALL_LOG})")
        apt = ("apt-get", "--yes", "-o", "DPkg::Lock::Timeout=300")
        env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}
        logged(INSTALL_LOG, *apt, "update", env=env)
        try:
            with _services_held():
                logged(INSTALL_LOG, *apt, "install", "--no-install-recommends", *missing, env=env)
        finally:
            _disable_units(_installed() - before)


def _installed() -> set[str]:
    lines = output("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n")
    return {line.split()[1] for line in lines.splitlines() if line.startswith("installed ")}


@contextlib.contextmanager
def _services_held() -> Iterator[None]:
    """Debian starts a daemon on installation unless policy-rc.d forbids it."""
    saved = POLICY.with_name("policy-rc.d.before-sandbox")
    if os.path.lexists(POLICY) and not os.path.lexists(saved):
        POLICY.rename(saved)
    try:
        POLICY.write_text(REFUSE_TO_START)
        POLICY.chmod(0o755)
        yield
    finally:
        POLICY.unlink(missing_ok=True)
        if os.path.lexists(saved):
            saved.rename(POLICY)


def _disable_units(packages: set[str]) -> None:
    """Keep the new daemons from starting at the next boot, too."""
    daemons = sorted(name for name in packages if name.startswith(_DAEMONS))
    if not daemons or not shutil.which("systemctl"):
        return
    for file in map(Path, output("dpkg-query", "--listfiles", *daemons).splitlines()):
        is_unit = file.match("systemd/system/*.service") and "@" not in file.name
        if is_unit and not file.is_symlink() and not succeeds(f"systemctl disable {file.name}"):
            say(f"could not disable {file.name}; it may start at the next boot")
