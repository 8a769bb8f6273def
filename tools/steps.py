"""Set up what the checks and tests need, and run them."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools import installations
from tools.cloud import clients, host, kernel, lifecycle, namespaces, pythons, settings, venvs
from tools.cloud.releases import NEWEST, OLDEST
from tools.cloud.settings import CHECKOUT, DEV_VENV, HOME
from tools.cloud.shell import run_main, sh

EPILOG = """\
steps (default: all, in this order):
  lint        ruff, mypy and import-linter
  docs        build doc/ with warnings as errors
  unit        tests of the pure code
  functional  tests against real OVN databases
  releases    the provider beside the oldest and the newest Octavia
  e2e         tests in the sandbox, with real packets (needs root)
  production  a few more on several hosts, which fail; --slow adds the long outages

only when named:
  kernel      TCP, UDP and SCTP on the kernel datapath, in an emulated machine
  clients     Ansible and OpenTofu create, change and destroy a load balancer (needs micromamba)

examples:
  tools/test lint unit
  tools/test e2e --reuse -- -x -k floating
"""
BIN = DEV_VENV / "bin"
CACHES = HOME / "test-caches"  # so that a run as root leaves nothing of root's in the checkout
SANDBOX = CHECKOUT / "tools/sandbox"


@dataclass(frozen=True)
class Options:
    reuse: bool
    slow: bool
    pytest: Sequence[str]


def passes(*command: object, **variables: str) -> bool:
    print("$", *(str(word).removeprefix(f"{BIN}/") for word in command), flush=True)
    env = {
        **os.environ,
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "PYTHONDONTWRITEBYTECODE": "1",
        "HYPOTHESIS_STORAGE_DIRECTORY": str(CACHES / "hypothesis"),
        "MYPY_CACHE_DIR": str(CACHES / "mypy"),
        "RUFF_CACHE_DIR": str(CACHES / "ruff"),
        **variables,
    }
    return sh(*command, check=False, cwd=CHECKOUT, env=env).returncode == 0


def pytest(tier: str, options: Options) -> list[object]:
    # Paths among the extra arguments narrow the run instead of adding to it.
    narrowed = any(word.startswith(f"tests/{tier}/") for word in options.pytest)
    paths = [] if narrowed else [f"tests/{tier}"]
    cache = f"cache_dir={CACHES}/pytest"
    return [BIN / "python", "-m", "pytest", "-o", cache, *paths, *options.pytest]


def lint(_options: Options) -> bool:
    results = [
        passes(BIN / "ruff", "check", "."),
        passes(BIN / "ruff", "format", "--check", "."),
        passes(BIN / "mypy", "--strict", "ovn_lb_provider"),
        passes(BIN / "lint-imports", "--no-cache"),
    ]
    return all(results)


def docs(_options: Options) -> bool:
    if not (CHECKOUT / "doc/conf.py").exists():
        print("There is no doc/conf.py, so there is nothing to build.")
        return True
    return passes(BIN / "sphinx-build", "-W", "--keep-going", "-E", "-q", "doc", HOME / "html")


def unit(options: Options) -> bool:
    return passes(*pytest("unit", options))


def functional(options: Options) -> bool:
    host.install_packages(host.OVN_PACKAGES)
    return passes(*pytest("functional", options))


def releases(_options: Options) -> bool:
    """On the distribution's Python, so that no other is needed; tools/versions uses others."""
    host.install_packages(host.OVN_PACKAGES)
    results = []
    for release in OLDEST, NEWEST:
        with tempfile.TemporaryDirectory(prefix="ovn-lb-versions-") as scratch:
            trial = (release, Path(scratch), pythons.DISTRIBUTION)
            results.append(installations.beside_octavia(*trial))
    return all(results)


def e2e(options: Options) -> bool:
    return _in_sandbox("e2e", options)


def production(options: Options) -> bool:
    return _in_sandbox("production", options, "--production")


def on_kernel(options: Options) -> bool:
    kernel.install()
    return _in_sandbox("kernel", options, "--production")


def with_clients(options: Options) -> bool:
    clients.install()
    return _in_sandbox("clients", options)


def _in_sandbox(tier: str, options: Options, *flags: str) -> bool:
    tests = [*pytest(tier, options), *([] if options.slow else ["-m", "not slow"])]
    if options.reuse:
        return passes(SANDBOX, "run", *tests)
    try:
        started = passes(SANDBOX, "up", *flags, SANDBOX_API_WORKERS="2")
        return started and passes(SANDBOX, "run", *tests)
    finally:
        lifecycle.down()


USUAL = (lint, docs, unit, functional, releases, e2e, production)
STEPS: dict[str, Callable[[Options], bool]] = {step.__name__: step for step in USUAL}
STEPS |= {"kernel": on_kernel, "clients": with_clients}


def parse(words: list[str]) -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser(
        prog="tools/test",
        usage="%(prog)s [--reuse] [--slow] [STEP ...] [-- PYTEST_ARGUMENT ...]",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help="see below")
    parser.add_argument(
        "--reuse",
        action="store_true",
        help="test in the sandbox that is up, on the provider it has, and leave it up",
    )
    parser.add_argument(
        "--slow",
        action="store_true",
        help="add the sandbox's tests that mostly wait for restarts and time-outs",
    )
    split = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_intermixed_args(words[:split])
    for name in set(arguments.steps) - set(STEPS):
        parser.error(f"no step {name!r}; there are: {' '.join(STEPS)}")
    options = Options(arguments.reuse, arguments.slow, words[split + 1 :])
    return arguments.steps or [step.__name__ for step in USUAL], options


def main() -> int:
    names, options = parse(sys.argv[1:])
    host.extend_path()
    if {"e2e", "production", "kernel", "clients"} & set(
        names
    ):  # say so now, not after the other steps
        host.require_root()
        host.check_namespaces()
        if options.reuse:
            namespaces.command()
        else:
            lifecycle.require_down()
    settings.validate()
    venvs.install_dev()
    results = []
    for name in names:
        print(f"\n=== {name}", flush=True)
        began = time.monotonic()
        results.append((name, STEPS[name](options), time.monotonic() - began))
    print()
    for name, passed, seconds in results:
        print(f"{name:12}{'passed' if passed else 'FAILED'}{seconds:6.0f} s")
    return 0 if all(passed for _, passed, _ in results) else 1


if __name__ == "__main__":
    run_main("test", main)
