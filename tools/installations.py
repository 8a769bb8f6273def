"""Test the provider with other versions of its libraries, and as each kind of package."""

import argparse
import configparser
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tools.cloud import host, settings, venvs
from tools.cloud.settings import CHECKOUT, DEV_VENV, INSTALL_LOG, PYTHON
from tools.cloud.shell import logged, output, run_main, sh

EPILOG = """\
trials (default: all, in this order):
  lowest  the lower bounds of setup.cfg
  newest  the newest release of every library, ovsdbapp and ovs among them
  wheel   pip install of the wheel, with the pinned libraries
  sdist   pip install of the sdist, likewise
  git     pip install git+file://..., likewise; this one takes the last commit

Each trial installs into a new venv that holds neither Octavia nor Neutron, and
tests from outside the checkout.  All need a package index.
"""
ENTRY_POINTS = "tests/functional/test_entry_points.py"
# Each use of a library: OVSDB sessions and TLS, credentials, Neutron's errors, options, tasks.
SUBSET = (
    "tests/unit",
    ENTRY_POINTS,
    *(
        f"tests/functional/test_{name}.py"
        for name in (
            *("clusters", "config_files", "configuration", "floating_ips", "health"),
            *("maintenance", "outages", "remotes", "rows", "vip_ports"),
        )
    ),
)
# The plugin needs neutron_lib.ovn.db_sync, which comes with every Neutron that loads plugins.
WITHOUT_THE_PLUGIN = (
    f"--deselect={ENTRY_POINTS}::test_every_module_imports_without_octavia_or_neutron",
    f"--deselect={ENTRY_POINTS}::test_neutron_would_accept_the_plugin",
)
IMPORT_EVERY_MODULE = """\
import importlib, pkgutil, ovn_lb_provider
for module in pkgutil.walk_packages(ovn_lb_provider.__path__, "ovn_lb_provider."):
    importlib.import_module(module.name)
"""
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def requirements() -> list[str]:
    setup = configparser.ConfigParser(interpolation=None)
    setup.read(CHECKOUT / "setup.cfg")
    return setup["options"]["install_requires"].split()


class Installation:
    """A venv with the provider's declared libraries, beside a copy of the source."""

    def __init__(self, scratch: Path, *resolution: object) -> None:
        self.source = shutil.copytree(CHECKOUT, scratch / "source", ignore=venvs.NOT_SOURCE)
        self._python = scratch / "venv/bin/python"
        venvs.uv("venv", "--python", PYTHON, scratch / "venv")
        self._add(*resolution, *requirements())
        names = {line.partition(">=")[0].replace(".", "-") for line in requirements()}
        frozen = output(venvs.UV, "pip", "freeze", "--quiet", "--python", self._python).split()
        print(*(pin for pin in frozen if pin.partition("==")[0] in names), flush=True)

    def _add(self, *arguments: object) -> None:
        venvs.uv("pip", "install", "--python", self._python, "--compile-bytecode", *arguments)

    def _tool(self, *arguments: object) -> None:
        logged(INSTALL_LOG, DEV_VENV / "bin/python", "-m", *arguments, env=ENVIRONMENT, cwd="/")

    def build(self, kind: str) -> Path:
        self._tool("build", f"--{kind}", self.source)
        return next(self.source.glob("dist/*"))

    def install(self, package: object) -> None:
        self._tool("pip", "--python", self._python, "install", package)
        for in_the_way in self.source.glob("ovn_lb_provider*"):
            shutil.rmtree(in_the_way)

    def _passes(self, *arguments: str) -> bool:
        done = sh(self._python, *arguments, check=False, cwd=self.source, env=ENVIRONMENT)
        return done.returncode == 0

    def imports(self) -> bool:
        """Ask before the test tools come, as they could bring a library that is not declared."""
        return self._passes("-c", IMPORT_EVERY_MODULE)

    def tests(self, arguments: Sequence[str]) -> bool:
        pins = venvs.DEV_LOCK.read_text().split()
        self._add(*(pin for pin in pins if pin.startswith(("pytest", "hypothesis=="))))
        brief = ("--quiet", "--disable-warnings", "--tb=short", "--maxfail=5")
        return self._passes("-m", "pytest", *brief, *arguments)


def lowest(scratch: Path) -> bool:
    installation = Installation(scratch, "--resolution=lowest-direct")
    installation.install(installation.source)
    return installation.tests([*SUBSET, *WITHOUT_THE_PLUGIN])


def newest(scratch: Path) -> bool:
    installation = Installation(scratch, "--upgrade")
    installation.install(installation.source)
    return installation.imports() and installation.tests(SUBSET)


def _package(scratch: Path, make: Callable[[Installation], object]) -> bool:
    installation = Installation(scratch, "--constraint", venvs.DEV_LOCK)
    installation.install(make(installation))
    return installation.imports() and installation.tests([ENTRY_POINTS])


def wheel(scratch: Path) -> bool:
    return _package(scratch, lambda installation: installation.build("wheel"))


def sdist(scratch: Path) -> bool:
    return _package(scratch, lambda installation: installation.build("sdist"))


def git(scratch: Path) -> bool:
    return _package(scratch, lambda _: f"git+{CHECKOUT.as_uri()}")


TRIALS: dict[str, Callable[[Path], bool]] = {
    trial.__name__: trial for trial in (lowest, newest, wheel, sdist, git)
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="tools/versions",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help="see below")
    names = parser.parse_args().trials or list(TRIALS)
    for name in set(names) - set(TRIALS):
        parser.error(f"no trial {name!r}; there are: {' '.join(TRIALS)}")
    host.extend_path()
    settings.validate()
    host.install_packages([*host.OVN_PACKAGES, "git"])
    venvs.install_dev()
    results = []
    for name in names:
        print(f"\n=== {name}", flush=True)
        began = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="ovn-lb-versions-") as scratch:
            results.append((name, TRIALS[name](Path(scratch)), time.monotonic() - began))
    print()
    for name, passed, seconds in results:
        print(f"{name:12}{'passed' if passed else 'FAILED'}{seconds:6.0f} s")
    return 0 if all(passed for _, passed, _ in results) else 1


if __name__ == "__main__":
    run_main("versions", main)
