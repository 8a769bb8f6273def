"""Debian 13's OVN, installed apart, with wrappers that run it on its own libraries."""

import os
import shutil
from pathlib import Path

from tools.cloud import host
from tools.cloud.settings import HOME, INSTALL_LOG, NEWER_OVN
from tools.cloud.shell import SandboxError, locked, logged, output, remove, say

PACKAGES = ("ovn-central", "ovn-host", "openvswitch-switch")


def install() -> None:
    with locked(HOME / "trixie.lock"):
        if (NEWER_OVN / "wrappers").exists():
            return
        host.install_packages(["debootstrap"])
        say("installing OVN 25.03 (first time only, about two minutes)")
        remove(NEWER_OVN)
        logged(INSTALL_LOG, "debootstrap", "--variant=minbase", "trixie", NEWER_OVN, _mirror())
        _write_script(NEWER_OVN / "usr/sbin/policy-rc.d", host.REFUSE_TO_START)
        for file in "hosts", "resolv.conf":
            shutil.copy(Path("/etc", file), NEWER_OVN / "etc" / file)
        apt = ("chroot", NEWER_OVN, "apt-get", "install", "--yes", "--no-install-recommends")
        env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        logged(INSTALL_LOG, *apt, *PACKAGES, env=env)
        _write_wrappers()


def _mirror() -> str:
    mirrors = output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not mirrors:
        raise SandboxError("apt knows no Debian mirror; run `apt-get update`")
    return mirrors[0]


def _write_wrappers() -> None:
    loader = next(NEWER_OVN.glob("usr/lib/*-linux-gnu/ld-linux*"))
    staged = NEWER_OVN / "wrappers.new"
    staged.mkdir()
    for folder in "bin", "sbin", "lib/openvswitch-switch":
        for program in (NEWER_OVN / "usr" / folder).glob("ov[ns]*"):
            if not program.is_symlink() and program.read_bytes().startswith(b"\x7fELF"):
                command = f"{loader} --library-path {loader.parent} {program}"
                _write_script(staged / program.name, f'#!/bin/sh\nexec {command} "$@"\n')
    staged.rename(NEWER_OVN / "wrappers")


def _write_script(path: Path, text: str) -> None:
    path.write_text(text)
    path.chmod(0o755)
