"""Follows the manual's steps to swap providers and to go back, on Debian 13's own Octavia."""

import shutil
from pathlib import Path

from tools.lib.sandbox import debian, host
from tools.lib.sandbox.settings import HOME
from tools.lib.sandbox.shell import locked, remove, say, sh

ROOT = HOME / "trixie-octavia"
REFERENCE = "python3-ovn-octavia-provider"
# The manual lists these.
LIBRARIES = ("python3-neutron-lib", "python3-openvswitch", "python3-ovsdbapp", "python3-pip")
TEST_TOOLS = ("iproute2", "openssl", "ovn-central", "python3-pytest", "python3-pytest-timeout")
SWAP = """
pip install --no-deps --break-system-packages dist/*.whl
test "$(ls /usr/local/lib/python3*/dist-packages | grep -vc ^ovn_lb_provider)" = 0
dpkg-query --show python3 python3-octavia python3-octavia-lib python3-openvswitch python3-ovsdbapp
python3 -m pytest --quiet --disable-warnings --tb=short tests/releases
"""
ENVIRONMENT = ("PATH=/usr/local/bin:/usr/sbin:/usr/bin", "PIP_ROOT_USER_ACTION=ignore")
UNINSTALL = "pip uninstall --yes --break-system-packages ovn-lb-provider"
WENT_BACK = """
python3 -c 'from importlib.metadata import entry_points
(driver,) = entry_points(group="octavia.api.drivers", name="ovn")
print("back on", driver.dist.name, driver.dist.version)
assert driver.dist.name.replace("_", "-") == "ovn-octavia-provider"'
"""


def swaps(source: Path) -> bool:
    """``source`` is a copy of the checkout, with the wheel in dist/."""
    host.require_root()
    with locked(HOME / "trixie-octavia.lock"):
        _install()
        remove(ROOT / "source")
        shutil.copytree(source, ROOT / "source", ignore=_the_package)
        debian.apt(ROOT, "remove", REFERENCE)
        try:
            passed = _passes(SWAP)
        finally:
            uninstalled = _passes(UNINSTALL)
            debian.apt(ROOT, "install", "--no-install-recommends", REFERENCE)
        return passed and uninstalled and _passes(WENT_BACK)


def _install() -> None:
    packages = ("python3-octavia", REFERENCE, *LIBRARIES, *TEST_TOOLS)
    stamp = ROOT / "installed.txt"
    if not stamp.exists() or stamp.read_text().split() != list(packages):
        say("installing Debian 13 and its Octavia (first time only, a few minutes)")
        debian.create(ROOT, "trixie", *packages)
        stamp.write_text("\n".join(packages))


def _the_package(_directory: str, names: list[str]) -> list[str]:
    return [name for name in names if name.startswith("ovn_lb_provider") and ".whl" not in name]


def _passes(script: str) -> bool:
    apart = ("unshare", "--net", "--pid", "--fork", f"--root={ROOT}", "--mount-proc")
    clean = ("env", "--ignore-environment", "--chdir=/source", *ENVIRONMENT)
    done = sh(*apart, *clean, "sh", "-ec", f"ip link set lo up\n{script}", check=False)
    return done.returncode == 0
