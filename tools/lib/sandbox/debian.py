"""A newer, minimal Debian in a directory, for packages that Debian 12 lacks."""

import os
import shutil
from pathlib import Path

from tools.lib.sandbox import host
from tools.lib.sandbox.settings import INSTALL_LOG
from tools.lib.sandbox.shell import SandboxError, logged, output, remove


def create(root: Path, suite: str, *packages: str) -> None:
    host.install_packages(["debootstrap"])
    remove(root)
    logged(INSTALL_LOG, "debootstrap", "--variant=minbase", suite, root, _mirror())
    write_script(root / "usr/sbin/policy-rc.d", host.REFUSE_TO_START)
    for file in "hosts", "resolv.conf":
        shutil.copy(Path("/etc", file), root / "etc" / file)
    apt(root, "install", "--no-install-recommends", *packages)


def apt(root: Path, *arguments: str) -> None:
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    env.pop("PYTHONPATH", None)
    logged(INSTALL_LOG, "chroot", root, "apt-get", "--yes", *arguments, env=env)


def write_script(path: Path, text: str) -> None:
    path.write_text(text)
    path.chmod(0o755)


def _mirror() -> str:
    mirrors = output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not mirrors:
        raise SandboxError("apt knows no Debian mirror; run `apt-get update`")
    return mirrors[0]
