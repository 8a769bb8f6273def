"""Set up what the checks and tests need, and run them."""

import argparse
import importlib
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tools.lib.sandbox import clients, host, kernel, lifecycle, namespaces, settings, venvs
from tools.lib.sandbox.releases import NEWEST
from tools.lib.sandbox.settings import CHECKOUT, DEV_VENV, HOME
from tools.lib.sandbox.shell import SandboxError, run_main, sh

# What `long` runs: the arguments of one tools/test each. `outages` includes the drills.
LONG = (
    "--slow functional -- -m slow",
    "--slow e2e -- -m slow",
    "--slow production -- -m slow",
    "differential",
    "takeover",
    "takeover -- parked",
    "takeover -- ignored",
    "takeover -- roll",
    "topologies",
    "topologies -- --filtered",
    "takeover -- filtered",
    "faults",
    "faults -- --production",
    "faults -- commits",
    "faults -- outages",
    "tempest",
    "releases -- all",
    "kernel",
    "clients",
)
EPILOG = """\
steps (default: all of these, in this order):
  lint          ruff, mypy and import-linter
  docs          build doc/ with warnings as errors
  unit          tests of the pure code
  functional    tests against real OVN databases
  releases *    the provider beside the oldest and the newest Octavia, or beside others
  e2e           tests in the sandbox, with real packets, then a short differential run (needs root)
  production    a few more on several hosts, which fail; --slow adds the long outages

only when named:
  differential *  the same random calls through this provider and ovn-octavia-provider
  takeover *      swap the two providers under traffic
  topologies *    send packets through random networks and routers
  faults *        kill services during random calls
  tempest *       octavia-tempest-plugin, on three configurations
  kernel          TCP, UDP and SCTP on the kernel datapath, in an emulated machine
  clients         Ansible and OpenTofu create, change and destroy a load balancer (needs micromamba)
  long            the seven above with their variants, every release, and the slow tests (hours)

A step with * has arguments of its own: see `tools/test STEP -- --help`.
The arguments of the other tests go to pytest.

examples:
  tools/test lint unit
  tools/test e2e --reuse -- -x -k floating
  tools/test topologies -- --seeds 1-10
"""
BIN = DEV_VENV / "bin"
CACHES = HOME / "test-caches"  # so that a run as root leaves nothing of root's in the checkout
SANDBOX = CHECKOUT / "tools/sandbox"


@dataclass(frozen=True)
class Job:
    """One step, and how to run it."""

    step: str
    reuse: bool
    slow: bool
    arguments: Sequence[str]  # those after "--"

    def __str__(self) -> str:
        """The arguments with which tools/test runs this job alone."""
        slow = ["--slow"] if self.slow and self.step in ("functional", *PYTEST_IN_SANDBOX) else []
        own = ["--", *self.arguments] if self.arguments else []
        return " ".join([*slow, self.step, *own])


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


def pytest(tier: str, job: Job) -> list[object]:
    # Paths among the extra arguments narrow the run instead of adding to it.
    narrowed = any(word.startswith(f"tests/{tier}/") for word in job.arguments)
    paths = [] if narrowed else [f"tests/{tier}"]
    cache = f"cache_dir={CACHES}/pytest"
    marks = [] if job.slow else ["-m", "not slow"]
    return [BIN / "python", "-m", "pytest", "-o", cache, *marks, *paths, *job.arguments]


def lint(_job: Job) -> bool:
    results = [
        passes(BIN / "ruff", "check", "."),
        passes(BIN / "ruff", "format", "--check", "."),
        passes(BIN / "mypy", "--strict", "ovn_lb_provider"),
        passes(BIN / "lint-imports", "--no-cache"),
    ]
    return all(results)


def docs(_job: Job) -> bool:
    return passes(BIN / "sphinx-build", "-W", "--keep-going", "-E", "-q", "doc", HOME / "html")


def unit(job: Job) -> bool:
    return passes(*pytest("unit", job))


def functional(job: Job) -> bool:
    host.install_packages(host.OVN_PACKAGES)
    return passes(*pytest("functional", job))


def e2e(job: Job) -> bool:
    # The differential run ends the data plane, and its allow-list is for the default sandbox.
    sandbox = (settings.RELEASE, settings.OVN_VERSION, settings.FEATURES, settings.PRODUCTION)
    usual = sandbox == (NEWEST.name, "23.03", "compatible", False)
    return _in_sandbox(
        "e2e", job, then=_short_differential if usual and not job.arguments else None
    )


def _short_differential() -> bool:
    print("\n--- a short differential run", flush=True)
    began = time.monotonic()
    code = importlib.import_module("tests.differential.cli").short_run()
    print(f"The short differential run took {time.monotonic() - began:.0f} s.", flush=True)
    return not code


def production(job: Job) -> bool:
    return _in_sandbox("production", job, "--production")


def on_kernel(job: Job) -> bool:
    kernel.install()
    return _in_sandbox("kernel", job, "--production")


def with_clients(job: Job) -> bool:
    clients.install()
    return _in_sandbox("clients", job)


def _in_sandbox(tier: str, job: Job, *flags: str, then: Callable[[], bool] | None = None) -> bool:
    """Run tests/``tier`` in a sandbox. ``then`` runs after they pass, unless it is a reused one."""
    tests = pytest(tier, job)
    if job.reuse:
        return passes(SANDBOX, "run", *tests)
    lifecycle.require_down()  # or the last line would end somebody's sandbox
    try:
        started = passes(SANDBOX, "up", *flags, SANDBOX_API_WORKERS="2")
        return started and passes(SANDBOX, "run", *tests) and (then is None or then())
    finally:
        lifecycle.down()


def program(job: Job) -> bool:
    """Run tests/STEP/cli.py, which sets up what it needs.

    It runs in this process, so that it ends its sandbox when this process is interrupted.
    """
    return not importlib.import_module(f"tests.{job.step}.cli").main(list(job.arguments))


USUAL = ("lint", "docs", "unit", "functional", "releases", "e2e", "production")
PROGRAMS = ("releases", "differential", "takeover", "topologies", "faults", "tempest")
PYTEST_IN_SANDBOX = {
    "e2e": e2e,
    "production": production,
    "kernel": on_kernel,
    "clients": with_clients,
}
STEPS: dict[str, Callable[[Job], bool]] = {
    **{step.__name__: step for step in (lint, docs, unit, functional)},
    **PYTEST_IN_SANDBOX,
    **dict.fromkeys(PROGRAMS, program),
}


def parse(words: list[str]) -> list[Job]:
    parser = argparse.ArgumentParser(
        prog="tools/test",
        usage="%(prog)s [--reuse] [--slow] [STEP ...] [-- ARGUMENT ...]",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help="see below")
    parser.add_argument(
        "--reuse",
        action="store_true",
        help="run pytest in the sandbox that is up, on the provider it has, and leave it up",
    )
    parser.add_argument(
        "--slow",
        action="store_true",
        help="add the tests that mostly wait for restarts and time-outs",
    )
    split = words.index("--") if "--" in words else len(words)
    flags, arguments = parser.parse_intermixed_args(words[:split]), words[split + 1 :]
    for name in flags.steps:
        if name not in (*STEPS, "long"):
            parser.error(f"no step {name!r}; there are: {' '.join(STEPS)} long")
        if arguments and name == "long":
            parser.error("long takes no arguments")
        if arguments and name in PROGRAMS and len(flags.steps) > 1:
            parser.error(f"{name} has arguments of its own, so name it alone")
        if flags.reuse and name in (*PROGRAMS, "long") and name not in USUAL:
            parser.error(f"{name} starts a sandbox of its own, so --reuse does not apply")
    jobs = []
    for name in flags.steps or USUAL:
        if name == "long":
            jobs += [job for line in LONG for job in parse(line.split())]
        else:
            for_pytest = name in PROGRAMS and not flags.steps
            jobs.append(Job(name, flags.reuse, flags.slow, [] if for_pytest else arguments))
    return jobs


def prepare(jobs: list[Job]) -> None:
    """Say now what would stop a later step, and install the test tools."""
    host.extend_path()
    if in_sandbox := [job for job in jobs if job.step in PYTEST_IN_SANDBOX]:
        host.require_root()
        host.check_namespaces()
        if in_sandbox[0].reuse:
            namespaces.command()
        else:
            lifecycle.require_down()
    settings.validate()
    if any(job.step not in PROGRAMS for job in jobs):
        venvs.install_dev()


def attempt(job: Job) -> bool:
    """Whether the job passes. An error fails it, and leaves the later jobs to run."""
    try:
        return STEPS[job.step](job)
    except BrokenPipeError:
        raise
    except (SandboxError, subprocess.CalledProcessError) as error:
        print(f"{job.step}: {error}", file=sys.stderr, flush=True)
    except Exception:
        traceback.print_exc()
    return False


def main() -> int:
    jobs = parse(sys.argv[1:])
    prepare(jobs)
    if (
        settings.INSIDE and len(jobs) == 1
    ):  # a step that has entered its sandbox, and reports outside
        return int(not attempt(jobs[0]))
    width = max(len(str(job)) for job in jobs) + 2
    results: list[tuple[bool, str]] = []
    try:
        for job in jobs:
            print(f"\n=== {job}", flush=True)
            began = time.monotonic()
            passed = attempt(job)
            seconds = time.monotonic() - began
            line = f"{job!s:{width}}{'passed' if passed else 'FAILED'}{seconds:6.0f} s"
            results.append((passed, line))
            if len(jobs) > 1:
                print(f"=== {line}", flush=True)
    finally:  # also after an interruption, which may come hours in
        print("", *(line for _, line in results), sep="\n")
    return int(not all(passed for passed, _ in results))


if __name__ == "__main__":
    run_main("test", main)
