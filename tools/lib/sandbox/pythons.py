"""Finding an interpreter of the version that a release is tried with."""

import shutil
from pathlib import Path

from tools.lib.sandbox.settings import HOME, INSTALL_LOG, PYTHON
from tools.lib.sandbox.shell import SandboxError, locked, logged, say, sh

PYTHONS = HOME / "pythons"
DISTRIBUTION = "3.11"


def find(version: str) -> Path:
    """The distribution's own, or else one on PATH, or else conda-forge's."""
    if version == DISTRIBUTION:
        return PYTHON
    name = f"python{version}"
    if found := shutil.which(name):
        # A version manager leaves shims on PATH for versions that are switched off.
        ask = (found, "-c", "import sys; print(sys.executable)")
        if executable := sh(*ask, check=False, capture_output=True, text=True).stdout.strip():
            return Path(executable).resolve()
    prefix = PYTHONS / version
    with locked(HOME / "pythons.lock"):
        if not (prefix / "bin" / name).exists():
            if not shutil.which("micromamba"):
                raise SandboxError(
                    f"needs Python {version}: put {name} on PATH, "
                    "or micromamba, which installs it from conda-forge"
                )
            say(f"installing Python {version} from conda-forge")
            where = ("--root-prefix", PYTHONS / "cache", "--prefix", prefix)
            what = ("--channel=conda-forge", f"python={version}")
            logged(
                INSTALL_LOG, "micromamba", "create", "--yes", "--override-channels", *where, *what
            )
    return prefix / "bin" / name
