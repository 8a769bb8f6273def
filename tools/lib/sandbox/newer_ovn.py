"""A newer Debian's OVN, installed apart, with wrappers that run it on its own libraries."""

from pathlib import Path

from tools.lib.sandbox import debian
from tools.lib.sandbox.settings import HOME, OVN_SUITES
from tools.lib.sandbox.shell import SandboxError, locked, output, say

PACKAGES = ("ovn-central", "ovn-host", "openvswitch-switch")


def install(version: str) -> Path:
    """Returns its root."""
    suite = OVN_SUITES[version]
    root = HOME / suite
    with locked(HOME / f"{suite}.lock"):
        if not (root / "wrappers").exists():
            say(f"installing Debian {suite}'s OVN and Open vSwitch (first time only, two minutes)")
            debian.create(root, suite, *PACKAGES)
            _write_wrappers(root)
    found = output(root / "wrappers/ovn-northd", "--version").split()[1]
    if not found.startswith(version):
        raise SandboxError(f"Debian {suite} has moved on to OVN {found}")
    return root


def _write_wrappers(root: Path) -> None:
    loader = next(root.glob("usr/lib/*-linux-gnu/ld-linux*"))
    staged = root / "wrappers.new"
    staged.mkdir()
    for folder in "bin", "sbin", "lib/openvswitch-switch":
        for program in (root / "usr" / folder).glob("ov[ns]*"):
            if not program.is_symlink() and program.read_bytes().startswith(b"\x7fELF"):
                command = f"{loader} --library-path {loader.parent} {program}"
                debian.write_script(staged / program.name, f'#!/bin/sh\nexec {command} "$@"\n')
    staged.rename(root / "wrappers")
