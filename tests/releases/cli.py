"""Test the provider on each release, with other libraries, and as each kind of package."""

import argparse
import configparser
import functools
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tests.releases import packaged
from tools.lib.sandbox import host, pythons, settings, venvs
from tools.lib.sandbox.releases import NEWEST, OLDEST, RELEASES, Release
from tools.lib.sandbox.settings import CHECKOUT, DEV_VENV, INSTALL_LOG, PYTHON
from tools.lib.sandbox.shell import logged, output, sh

EPILOG = """\
trials:
  2024.1, 2024.2, 2025.1, 2025.2, 2026.1, 2026.2
          that release's Octavia under its constraints, on one of its Pythons: installing
          the provider changes no library, and it makes a load balancer among 1,000
  2024.1-py3.11, 2026.2-py3.11
          the same on Debian's Python, so that no other is needed (the default)
  debian  the same beside Debian 13's packages, with no library from pip (needs root)
  lowest  the lower bounds of setup.cfg, on the oldest Python
  newest  the newest release of every library, ovsdbapp and ovs among them
  wheel   pip install of the wheel, with the pinned libraries
  sdist   pip install of the sdist, likewise
  git     pip install git+file://..., likewise; this one takes the last commit

`openstack` stands for the first six, and `all` for all but the default two.  Each trial
installs afresh, and tests from outside the checkout.  All need a package index.  A Python
other than Debian's must be on PATH, or else micromamba, which installs it from conda-forge.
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


def _tool(*arguments: object) -> None:
    logged(INSTALL_LOG, DEV_VENV / "bin/python", "-m", *arguments, env=ENVIRONMENT, cwd="/")


class Installation:
    """A venv with the provider's declared libraries, beside a copy of the source."""

    def __init__(self, scratch: Path, *resolution: object, python: Path = PYTHON) -> None:
        self.source = shutil.copytree(CHECKOUT, scratch / "source", ignore=venvs.NOT_SOURCE)
        self._python = scratch / "venv/bin/python"
        venvs.uv("venv", "--python", python, scratch / "venv")
        self._add(*resolution, *requirements())
        names = {line.partition(">=")[0].replace(".", "-").lower() for line in requirements()}
        shown = [pin for pin in self.pins() if pin.partition("==")[0] in {"octavia", *names}]
        print(f"{output(self._python, '--version')}:", *shown, flush=True)

    def pins(self) -> list[str]:
        listing = ("pip", "list", "--quiet", "--format=freeze", "--python", self._python)
        return output(venvs.UV, *listing).split()

    def _add(self, *arguments: object) -> None:
        venvs.uv("pip", "install", "--python", self._python, "--compile-bytecode", *arguments)

    def build(self, kind: str) -> Path:
        _tool("build", f"--{kind}", self.source)
        return next(self.source.glob("dist/*"))

    def install(self, package: object) -> None:
        _tool("pip", "--python", self._python, "install", package)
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
        # The pinned hypothesis has left the oldest Python behind.
        self._add("hypothesis", *(pin for pin in pins if pin.startswith("pytest")))
        brief = ("--quiet", "--disable-warnings", "--tb=short", "--maxfail=5")
        return self._passes("-m", "pytest", *brief, *arguments)


def beside_octavia(release: Release, scratch: Path, python: str | None = None) -> bool:
    interpreter = pythons.find(python or release.python)
    installation = Installation(scratch, "-c", release.lock, "octavia", python=interpreter)
    before = set(installation.pins())
    installation.install(installation.source)  # without the constraints: pip may do as it likes
    changed = before ^ set(installation.pins())
    libraries = sorted(pin for pin in changed if not pin.startswith("ovn-lb-provider=="))
    print(f"Of {len(before)} packages, installing the provider changed:", *libraries or ["none"])
    return installation.tests(["tests/releases"]) and not libraries


def debian(scratch: Path) -> bool:
    source = shutil.copytree(CHECKOUT, scratch / "source", ignore=venvs.NOT_SOURCE)
    _tool("build", "--wheel", source)
    return packaged.swaps(source)


def lowest(scratch: Path) -> bool:
    # Libraries that old import pkg_resources, and do not say so.
    resolution = ("--resolution=lowest-direct", "setuptools>=80,<81")
    installation = Installation(scratch, *resolution, python=pythons.find(OLDEST.python))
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
    **{name: functools.partial(beside_octavia, release) for name, release in RELEASES.items()},
    **{trial.__name__: trial for trial in (debian, lowest, newest, wheel, sdist, git)},
}
ON_DEBIANS_PYTHON = {
    f"{release.name}-py{pythons.DISTRIBUTION}": functools.partial(
        beside_octavia, release, python=pythons.DISTRIBUTION
    )
    for release in (OLDEST, NEWEST)
}
GROUPS = {"openstack": list(RELEASES), "all": list(TRIALS)}
TRIALS |= ON_DEBIANS_PYTHON


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tools/test releases --",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help="see below")
    chosen = parser.parse_args(words).trials or list(ON_DEBIANS_PYTHON)
    names = [name for word in chosen for name in GROUPS.get(word, [word])]
    for name in set(names) - set(TRIALS):
        parser.error(f"no trial {name!r}; there are: {' '.join(TRIALS)}")
    host.extend_path()
    settings.validate()
    host.install_packages([*host.OVN_PACKAGES, *(["git"] if "git" in names else [])])
    venvs.install_dev()
    results = []
    for name in names:
        print(f"\n--- {name}", flush=True)
        began = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="ovn-lb-releases-") as scratch:
            results.append((name, TRIALS[name](Path(scratch)), time.monotonic() - began))
    print()
    for name, passed, seconds in results:
        print(f"{name:16}{'passed' if passed else 'FAILED'}{seconds:6.0f} s")
    return 0 if all(passed for _, passed, _ in results) else 1
