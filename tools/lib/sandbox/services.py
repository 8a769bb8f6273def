"""A small service manager for the inside of a sandbox. It never restarts anything."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import time

from tools.lib.sandbox.settings import LOGS, RUN
from tools.lib.sandbox.shell import SandboxError, sh, succeeds, wait_for

GRACE = 20  # seconds between SIGTERM and SIGKILL


def define(name: str, command: str, ready: str = "true") -> None:
    """Record how to run a service, and a shell test that it is serving."""
    (RUN / f"{name}.service").write_text(json.dumps({"command": command, "ready": ready}))


def define_group(name: str, *names: str) -> None:
    """A name that stands for several services."""
    (RUN / f"{name}.service").unlink(missing_ok=True)
    (RUN / f"{name}.group").write_text(" ".join(names))


def members(*names: str) -> tuple[str, ...]:
    files = [RUN / f"{name}.group" for name in names]
    return tuple(x for f in files for x in (f.read_text().split() if f.exists() else [f.stem]))


def forget(name: str) -> None:
    kill(name)
    (RUN / f"{name}.service").unlink()


def defined() -> list[str]:
    return sorted(path.stem for path in RUN.glob("*.service"))


def process_group(name: str) -> int | None:
    """The service's process group, or None if nothing in it is alive."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, ValueError):
        group = int((RUN / f"{name}.pid").read_text())
        os.killpg(group, 0)
        return group
    return None


def launch(name: str) -> None:
    """Start a service without waiting until it serves."""
    command = _definition(name)["command"]
    if process_group(name):
        return
    pid_file = RUN / f"{name}.pid"
    pid_file.unlink(missing_ok=True)
    with (LOGS / f"{name}.log").open("a") as log:
        detached = ("setsid", "--fork", "sh", "-c", f"echo $$ > {pid_file}; exec {command}")
        sh(*detached, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/")
    wait_for(name, lambda: pid_file.exists() and pid_file.read_text())


def start(*names: str) -> None:
    names = members(*names)
    for name in names:
        launch(name)
    for name in names:
        wait_for(f"{name}; see {LOGS}/{name}.log", functools.partial(_serving, name))


def stop(*names: str) -> None:
    """Like systemd's KillMode=mixed: ask the main process, then kill what remains."""
    names = members(*names)
    _signal(names, signal.SIGTERM, whole_group=False)
    deadline = time.monotonic() + GRACE
    while any(map(process_group, names)) and time.monotonic() < deadline:
        time.sleep(0.1)
    kill(*names)


def kill(*names: str) -> None:
    names = members(*names)
    _signal(names, signal.SIGKILL, whole_group=True)
    wait_for(f"{' and '.join(names)} to end", lambda: not any(map(process_group, names)))
    for name in names:
        (RUN / f"{name}.pid").unlink(missing_ok=True)


def _signal(names: tuple[str, ...], number: int, *, whole_group: bool) -> None:
    for name in names:
        _definition(name)  # refuse a misspelt name before touching anything
    for group in filter(None, map(process_group, names)):
        with contextlib.suppress(ProcessLookupError):
            (os.killpg if whole_group else os.kill)(group, number)


def _definition(name: str) -> dict[str, str]:
    if name not in defined():
        raise SandboxError(f"no service {name!r}; there are: {' '.join(defined())}")
    return dict(json.loads((RUN / f"{name}.service").read_text()))


def _serving(name: str) -> bool:
    if not process_group(name):
        raise SandboxError(f"{name} exited; see {LOGS}/{name}.log")
    return succeeds(_definition(name)["ready"])
