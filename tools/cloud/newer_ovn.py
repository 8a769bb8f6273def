"""Debian 13's OVN, installed apart, with wrappers that run it on its own libraries."""

from tools.cloud import trixie
from tools.cloud.settings import HOME, NEWER_OVN
from tools.cloud.shell import locked, say

PACKAGES = ("ovn-central", "ovn-host", "openvswitch-switch")


def install() -> None:
    with locked(HOME / "trixie.lock"):
        if (NEWER_OVN / "wrappers").exists():
            return
        say("installing OVN 25.03 (first time only, about two minutes)")
        trixie.create(NEWER_OVN, *PACKAGES)
        _write_wrappers()


def _write_wrappers() -> None:
    loader = next(NEWER_OVN.glob("usr/lib/*-linux-gnu/ld-linux*"))
    staged = NEWER_OVN / "wrappers.new"
    staged.mkdir()
    for folder in "bin", "sbin", "lib/openvswitch-switch":
        for program in (NEWER_OVN / "usr" / folder).glob("ov[ns]*"):
            if not program.is_symlink() and program.read_bytes().startswith(b"\x7fELF"):
                command = f"{loader} --library-path {loader.parent} {program}"
                trixie.write_script(staged / program.name, f'#!/bin/sh\nexec {command} "$@"\n')
    staged.rename(NEWER_OVN / "wrappers")
