"""The three kinds of venv: OpenStack, OpenStack plus a provider, and development."""

import os
import shutil
import tempfile
from pathlib import Path

from tools.lib.sandbox import host, pythons
from tools.lib.sandbox.releases import NEWEST, RELEASES, Release
from tools.lib.sandbox.settings import (
    BASE_VENV,
    CHECKOUT,
    DEV_VENV,
    HOME,
    INSIDE,
    INSTALL_LOG,
    INSTANCE,
    PYTHON,
    RELEASE,
    SEED,
    TOOLS,
)
from tools.lib.sandbox.shell import SandboxError, locked, logged, remove, say, sh

UV = HOME / "uv/bin/uv"
UV_REQUIREMENT = "uv==0.13.15"
DEV_LOCK = TOOLS / "requirements/dev.txt"
STAMP = "installed.txt"  # in a venv: what it was made from
NOT_SOURCE = shutil.ignore_patterns(".*", "build", "dist", "venv", "*.egg-info", "__pycache__")


def uv(*arguments: object) -> None:
    # There is no way out of a sandbox's network, so inside one only the cache serves.
    offline = ["--offline"] if INSIDE else []
    env = {**os.environ, "UV_CACHE_DIR": str(HOME / "cache"), "UV_NATIVE_TLS": "true"}
    env.pop("PYTHONPATH", None)
    logged(INSTALL_LOG, UV, *offline, *arguments, env=env, cwd="/")


def install_uv() -> None:
    host.install_packages([*host.BUILD_PACKAGES, *host.python_packages()])
    with locked(HOME / "uv.lock"):
        if not UV.exists():
            say("installing uv")
            logged(INSTALL_LOG, PYTHON, "-m", "venv", "--clear", UV.parents[1])
            logged(INSTALL_LOG, UV.with_name("pip"), "install", UV_REQUIREMENT)


def install_openstack() -> None:
    install_uv()
    release = RELEASES[RELEASE]
    with locked(HOME / f"venv-{RELEASE}.lock"):
        recipe = release.lock.read_text()
        if _made_from(BASE_VENV, recipe):
            return
        say(f"installing Keystone, Neutron and Octavia {RELEASE} (first time only, about 90 s)")
        remove(SEED, BASE_VENV)
        uv("venv", "--relocatable", "--python", pythons.find(release.python), BASE_VENV)
        uv("pip", "sync", "--python", BASE_VENV, "--compile-bytecode", release.lock)
        (BASE_VENV / STAMP).write_text(recipe)


def running_release() -> Release:
    """What the sandbox was started with, whatever SANDBOX_RELEASE says by now."""
    return RELEASES[(INSTANCE / "release").read_text()]


def install_provider(target: Path, requirement: str) -> None:
    """Make a hard-linked copy of the sandbox's base venv with only this provider added."""
    source = Path(requirement).resolve()
    if source.exists():
        requirement = str(source)
    say(f"installing the provider from {requirement}")
    remove(target)
    release = running_release()
    sh("cp", "--archive", "--link", BASE_VENV.with_name(f"venv-{release.name}"), target)
    install = ("pip", "install", "--python", target, "--link-mode=copy", "-c", release.lock)
    if source.is_dir():
        # A clean copy at a new path: uv's cache cannot match it, setuptools finds no stale
        # build directory in it, and the checkout gets no litter.
        with tempfile.TemporaryDirectory() as scratch:
            uv(*install, shutil.copytree(source, Path(scratch, "source"), ignore=NOT_SOURCE))
    else:
        uv(*install, requirement)
    (target / "provider").write_text(requirement)


def install_dev() -> None:
    """Bring the development venv up to date, with the checkout installed as editable."""
    install_uv()
    inputs = (DEV_LOCK, CHECKOUT / "setup.cfg", CHECKOUT / "pyproject.toml")
    recipe = "\n".join([str(CHECKOUT), *(file.read_text() for file in inputs)])
    with locked(HOME / "dev.lock"):
        if not _made_from(DEV_VENV, recipe):
            say(f"installing the checkout and the test tools into {DEV_VENV}")
            if not (DEV_VENV / "bin/python").exists():
                remove(DEV_VENV)
                uv("venv", "--python", PYTHON, DEV_VENV)
            litter = set(CHECKOUT.glob("*.egg-info"))
            wanted = ("-r", DEV_LOCK, "-c", NEWEST.lock, "--editable", CHECKOUT)
            uv("pip", "install", "--python", DEV_VENV, "--exact", "--compile-bytecode", *wanted)
            remove(*set(CHECKOUT.glob("*.egg-info")) - litter)
            (DEV_VENV / STAMP).write_text(recipe)
    for project in "octavia", "neutron":
        if any(DEV_VENV.glob(f"lib/*/site-packages/{project}")):
            raise SandboxError(f"{DEV_VENV} holds {project}, which the provider must not need")


def _made_from(venv: Path, recipe: str) -> bool:
    stamp = venv / STAMP
    return (venv / "bin/python").exists() and stamp.exists() and stamp.read_text() == recipe
