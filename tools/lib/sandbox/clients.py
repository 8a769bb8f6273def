"""Ansible and OpenTofu, each with its OpenStack plugin."""

import shutil

from tools.lib.sandbox import venvs
from tools.lib.sandbox.releases import RELEASES
from tools.lib.sandbox.settings import HOME, INSTALL_LOG, PYTHON
from tools.lib.sandbox.shell import SandboxError, locked, logged, say

ANSIBLE = HOME / "ansible"
TOFU = HOME / "tofu"


def install() -> None:
    with locked(HOME / "clients.lock"):
        if not (ANSIBLE / "bin/ansible-playbook").exists():
            say("installing Ansible")
            venvs.uv("venv", "--clear", "--python", PYTHON, ANSIBLE)
            # This Ansible's collection does not work with the newest SDK.
            wanted = ("ansible==11.*", "openstacksdk", "-c", RELEASES["2025.1"].lock)
            venvs.uv("pip", "install", "--python", ANSIBLE, *wanted)
        if not (TOFU / "bin/tofu").exists():
            if not shutil.which("micromamba"):
                raise SandboxError("needs micromamba on PATH, to install OpenTofu from conda-forge")
            say("installing OpenTofu from conda-forge")
            where = ("--root-prefix", HOME / "conda", "--prefix", TOFU)
            what = ("--channel=conda-forge", "opentofu", "terraform-provider-openstack")
            logged(
                INSTALL_LOG, "micromamba", "create", "--yes", "--override-channels", *where, *what
            )
