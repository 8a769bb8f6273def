"""The namespaces of a sandbox: making them, entering them and ending them."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path
from typing import NoReturn

from tools.lib.sandbox import settings
from tools.lib.sandbox.settings import CHECKOUT, ETC, INSIDE, INSTANCE, LOGS, NAME, PYTHON, RUN
from tools.lib.sandbox.shell import SandboxError, output, remove, sh, wait_for

KINDS = ("--net", "--mount", "--pid", "--uts")
CLI = (str(PYTHON), "-B", "-P", "-m", "tools.lib.sandbox.cli")
CONFIGURATION = {
    "keystone": "keystone.conf",
    "neutron": "neutron.conf",
    "octavia": "octavia.conf",
    "openstack": "clouds.yaml",
}


def create() -> None:
    with (LOGS / "init.log").open("w") as log:
        holder = subprocess.Popen(
            ["unshare", *KINDS, "--kill-child", "--mount-proc", *CLI, "_init"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            start_new_session=True,
            env={**os.environ, "SANDBOX_HOME": str(settings.HOME)},
        )
    try:
        ready = INSTANCE / "init.ready"
        wait_for("the namespaces", lambda: ready.exists() or holder.poll() is not None)
        if holder.returncode is not None:
            raise SandboxError(f"could not make the namespaces; see {LOGS}/init.log")
        pid = output("pgrep", "--parent", holder.pid)
        (INSTANCE / "init.pid").write_text(f"{pid} {_start_time(pid)}")
    except BaseException:
        holder.kill()  # nothing else would know where to find it
        raise


def init() -> NoReturn:
    """Be PID 1: make the private mounts, then reap orphans for ever."""
    if os.getpid() != 1:
        raise SandboxError("_init is only for a new PID namespace")
    sh("mount", "-t", "tmpfs", "sandbox", "/run")
    for name in "etc-upper", "etc-work", "tmp":
        (RUN / name).mkdir(parents=True)
    for name in "netns", "octavia", "openvswitch", "ovn":
        Path("/run", name).mkdir()
    (RUN / "instance").symlink_to(INSTANCE)
    layers = f"lowerdir=/etc,upperdir={RUN}/etc-upper,workdir={RUN}/etc-work"
    sh("mount", "-t", "overlay", "sandbox", "/etc", "-o", layers)
    for project, file in CONFIGURATION.items():
        remove(Path("/etc", project))  # in the overlay only
        Path("/etc", project).mkdir()
        Path("/etc", project, file).symlink_to(ETC / file)
    Path("/etc/hosts").unlink(missing_ok=True)
    Path("/etc/hosts").write_text(f"127.0.0.1 localhost {settings.CHASSIS}\n::1 localhost\n")
    Path("/proc/sys/kernel/hostname").write_text(settings.CHASSIS)
    sh("ip", "link", "set", "lo", "up")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    (INSTANCE / "init.ready").touch()
    while True:
        signal.pause()


def init_pid() -> int | None:
    """The host's pid for the sandbox's PID 1, or None if the sandbox is down."""
    with contextlib.suppress(FileNotFoundError):
        pid, started = (INSTANCE / "init.pid").read_text().split()
        if _start_time(pid) == started:
            return int(pid)
    return None


def command(*arguments: object) -> list[str]:
    """The command line that runs a verb of tools/sandbox inside the sandbox."""
    verb = [*CLI, *map(str, arguments)]
    if INSIDE:
        return verb
    if not (pid := init_pid()):
        raise SandboxError(f"the sandbox {NAME!r} is not up; start it with `tools/sandbox up`")
    return ["nsenter", f"--target={pid}", *KINDS, f"--wdns={Path.cwd()}", *verb]


def set_environment() -> None:
    """Point every client at the sandbox, and at nothing that the caller's shell named."""
    for name in list(os.environ):
        if name.startswith(("OS_", "OVS_", "OVN_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    # The tools come last, so that tools/test does not hide test(1).
    path = f"{settings.VENV}/bin:{settings.OVN_ROOT}/wrappers:{os.environ['PATH']}:{CHECKOUT}/tools"
    # Services must import the installed provider, never the checkout.
    os.environ.pop("PYTHONPATH", None)
    os.environ.update(
        PATH=path,
        TMPDIR=str(RUN / "tmp"),
        OVN_NB_DB=settings.NB_SERVERS,
        OVN_SB_DB=settings.SB_SERVERS,
        OS_NEUTRON_CONFIG_FILES="neutron.conf",
        OS_CLOUD="admin",  # credentials given here would override those of any other cloud
    )


def destroy() -> None:
    # When PID 1 dies the kernel ends every other process in its namespace, and the mounts and
    # network namespaces go with the last of them.
    if pid := init_pid():
        os.kill(pid, signal.SIGKILL)
        wait_for("the sandbox to end", lambda: not init_pid())


def _start_time(pid: str) -> str | None:
    """Tells a process from a later one with the same pid; None once it is dead."""
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return None if fields[0] == "Z" else fields[19]
    return None
