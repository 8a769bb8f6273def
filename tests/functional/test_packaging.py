"""The sdist, the wheel that is built from it, and the sample configuration.

Nothing here uses the network. ``tools/test releases`` installs packages with their dependencies.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
_NOT_SOURCE = shutil.ignore_patterns(".*", "build", "_build", "dist", "venv", "*.egg-info")
_GENERATE = "oslo-config-generator --config-file etc/oslo-config-generator.conf"


def _run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def _files(root, *folders):
    paths = [path for folder in folders for path in (root / folder).rglob("*")]
    return {str(p.relative_to(root)) for p in paths if p.is_file() and p.suffix != ".pyc"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the checkout, since setuptools litters where it builds."""
    copy = shutil.copytree(CHECKOUT, tmp_path_factory.mktemp("source") / "s", ignore=_NOT_SOURCE)
    _run(sys.executable, "-m", "build", "--no-isolation", cwd=copy)
    return copy


@pytest.fixture
def wheel(source):
    (path,) = source.glob("dist/*.whl")
    return path


@pytest.fixture
def unpacked_sdist(source, tmp_path):
    (path,) = source.glob("dist/*.tar.gz")
    shutil.unpack_archive(path, tmp_path / "sdist")
    (root,) = (tmp_path / "sdist").iterdir()
    return root


def test_sdist_holds_the_source_with_its_tests_tools_and_manual(source, unpacked_sdist):
    wanted = _files(source, "ovn_lb_provider", "doc", "etc", "tests", "tools")
    wanted |= {"LICENSE", "README.rst", "pyproject.toml", "setup.cfg", "tox.ini"}

    assert wanted - _files(unpacked_sdist, ".") == set()


def test_wheel_holds_the_package_and_its_licence_only(source, wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()

    assert {n for n in names if ".dist-info/" not in n} == _files(source, "ovn_lb_provider")
    assert any(name.endswith("/LICENSE") for name in names)


def test_installed_wheel_works_away_from_the_source(wheel, unpacked_sdist, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python, (site,) = home / "bin/python", home.glob("lib/*/site-packages")
    for library in Path(sysconfig.get_path("purelib")).iterdir():
        if "ovn_lb_provider" not in library.name and library.name != "__pycache__":
            (site / library.name).symlink_to(library)
    _run(python, "-m", "pip", "install", "--no-index", "--no-compile", wheel, cwd=tmp_path)
    for in_the_way in unpacked_sdist.glob("ovn_lb_provider*"):
        shutil.rmtree(in_the_way)

    _run(python, "-m", "pytest", "tests/functional/test_entry_points.py", cwd=unpacked_sdist)


def test_sample_configuration_is_current(tmp_path):
    program, *arguments = _GENERATE.split()
    fresh = tmp_path / "sample"

    _run(Path(sys.executable).with_name(program), *arguments, "--output-file", fresh, cwd=CHECKOUT)

    sample = (CHECKOUT / "etc/octavia.conf.sample").read_text()
    assert sample == fresh.read_text(), f"regenerate it in the development venv: {_GENERATE}"
    for group in ("neutron", "service_auth"):
        section = sample.split(f"\n[{group}]\n")[1].split("\n[")[0]
        assert all(f"#{name} =" in section for name in ("auth_type", "password", "cafile"))
