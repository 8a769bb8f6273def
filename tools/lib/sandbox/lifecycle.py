"""Installing, starting and ending a sandbox, from outside it."""

import time

from tools.lib.sandbox import boot, configuration, host, namespaces, newer_ovn, settings, venvs
from tools.lib.sandbox.settings import CHECKOUT, ETC, INSTANCE, LOGS, NAME
from tools.lib.sandbox.shell import SandboxError, remove, say, sh


def install() -> None:
    host.require_root()
    host.check_namespaces()
    host.install_packages([*host.BUILD_PACKAGES, *host.python_packages(), *host.CLOUD_PACKAGES])
    if settings.PRODUCTION:
        host.install_packages(["haproxy"])
    host.check_veth()
    venvs.install_openstack()
    newer_ovn.install(settings.SWITCH_VERSION)


def require_down() -> None:
    if namespaces.init_pid():
        raise SandboxError(f"the sandbox {NAME!r} is already up; end it with `tools/sandbox down`")


def up(provider: str = str(CHECKOUT)) -> None:
    """Start an empty cloud, discarding what the last one of this name left on disk."""
    require_down()
    install()
    began = time.monotonic()
    remove(INSTANCE)
    for directory in ETC, LOGS:
        directory.mkdir(parents=True)
    (INSTANCE / "release").write_text(settings.RELEASE)
    if settings.PRODUCTION:
        (INSTANCE / "production").touch()
    configuration.render_all()
    settings.SWITCH_ROOT.symlink_to(newer_ovn.install(settings.SWITCH_VERSION))
    if settings.OVN_VERSION in settings.OVN_SUITES:
        settings.OVN_ROOT.symlink_to(newer_ovn.install(settings.OVN_VERSION))
    venvs.install_provider(settings.VENV, provider)
    namespaces.create()
    try:
        if sh(*namespaces.command("_boot"), check=False).returncode:
            raise SandboxError(f"the sandbox did not start; its logs are in {LOGS}")
    except BaseException:
        down()
        raise
    seconds = time.monotonic() - began
    say(f"{NAME!r} is up with {settings.RELEASE} after {seconds:.0f} s; its logs are in {LOGS}")


def replace_provider(requirement: str = str(CHECKOUT)) -> int:
    """Install a provider afresh and restart Octavia on it, keeping all data."""
    swap = namespaces.command("_swap")
    venvs.install_provider(boot.STAGED_VENV, requirement)
    return sh(*swap, check=False).returncode


def down() -> None:
    namespaces.destroy()
