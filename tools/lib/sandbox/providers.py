"""Starts a sandbox in which several providers are installed, and runs a module inside it.

For the benchmark and for the differential and takeover tests. Call it from outside the sandbox.
"""

import contextlib
from collections.abc import Iterator, Mapping

from tools.lib.sandbox import host, lifecycle, namespaces, settings, venvs
from tools.lib.sandbox.octavia_hosts import OURS, REFERENCE, venv
from tools.lib.sandbox.shell import SandboxError, sh


@contextlib.contextmanager
def sandbox(requirements: Mapping[str, str], *, keep: bool = False) -> Iterator[None]:
    """A sandbox with a venv for each provider, so that a swap is only a restart."""
    host.require_root()
    host.extend_path()
    settings.validate()
    if settings.INSIDE:
        raise SandboxError("this starts a sandbox of its own; run it from outside")
    if not (keep and namespaces.init_pid() and venv(REFERENCE).exists()):
        lifecycle.up()
    elif (running := venvs.running_release().name) != settings.RELEASE:
        raise SandboxError(f"the sandbox that is up runs {running}; set SANDBOX_RELEASE to that")
    try:
        install(requirements)
        yield
    finally:
        if not keep:
            lifecycle.down()


def install(requirements: Mapping[str, str]) -> None:
    """Give each provider a venv in the sandbox that is up. This checkout's is always made anew."""
    for provider, requirement in requirements.items():
        if provider == OURS or not venv(provider).exists():
            venvs.install_provider(venv(provider), requirement)


def inside(module: str, *arguments: object) -> int:
    """Run a module in the sandbox, on OpenStack's interpreter, and return its exit code."""
    python = (settings.BASE_VENV / "bin/python", "-B", "-m", module)
    command = (settings.TOOLS / "sandbox", "run", *python, *arguments)
    return sh(*command, check=False, cwd=settings.CHECKOUT).returncode
