"""For commands that start a sandbox with several providers, and do their work inside it."""

import contextlib
from collections.abc import Iterator, Mapping

from tools.cloud import host, lifecycle, namespaces, settings, venvs
from tools.cloud.shell import SandboxError, sh
from tools.dropin import hosts


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


@contextlib.contextmanager
def sandbox(requirements: Mapping[str, str], *, keep: bool = False) -> Iterator[None]:
    """A sandbox with a venv for each provider, so that a swap is only a restart."""
    host.require_root()
    host.extend_path()
    settings.validate()
    if settings.INSIDE:
        raise SandboxError("this starts a sandbox of its own; run it from outside")
    if not (keep and namespaces.init_pid() and hosts.venv(hosts.REFERENCE).exists()):
        lifecycle.up()
    elif (running := venvs.running_release().name) != settings.RELEASE:
        raise SandboxError(f"the sandbox that is up runs {running}; set SANDBOX_RELEASE to that")
    try:
        for provider, requirement in requirements.items():
            if provider == hosts.OURS or not hosts.venv(provider).exists():
                venvs.install_provider(hosts.venv(provider), requirement)
        yield
    finally:
        if not keep:
            lifecycle.down()


def inside(module: str, *arguments: object) -> int:
    python = (settings.BASE_VENV / "bin/python", "-B", "-m", module)
    command = (settings.TOOLS / "sandbox", "run", *python, *arguments)
    return sh(*command, check=False, cwd=settings.CHECKOUT).returncode
