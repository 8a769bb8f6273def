"""Run octavia-tempest-plugin in the sandbox: on the defaults, then with more accepted."""

import argparse
import contextlib
import os
import subprocess
import sys
from pathlib import Path

from tools.lib.arguments import positive
from tools.lib.client import faults
from tools.lib.sandbox import host, lifecycle, providers, settings
from tools.lib.sandbox.releases import NEWEST
from tools.lib.sandbox.settings import ETC, HOME, INSTANCE, VENV
from tools.lib.sandbox.shell import SandboxError, remove, run_main, say, sh

DEFAULT_TESTS = r"tests\.(api|scenario)\.v2"
# Tests that call Nova, and tests of what only the amphora provider has. The last one demands
# that a list of zone capabilities, if it answers at all, is not empty.
EXCLUDED = "traffic_ops|with_compute_flavor|test_amphora|zone_capabilities"
# The [ovn] options of each run. Tempest skips a test at its first refusal, and many tests set
# something without effect in passing, so the later runs get further.
RUNS: dict[str, dict[str, object]] = {
    "defaults": {},
    "accept-ineffective": {"refuse_ineffective": False},
    "full": {"refuse_ineffective": False, "features": "full"},
}
RESULTS = HOME / "tempest"


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/test tempest --",
        description=__doc__,
        epilog=f"The result of each test is kept in {RESULTS}, in a file for each run.",
    )
    add = parser.add_argument
    add("regex", nargs="?", default=DEFAULT_TESTS, help="of the tests (default: %(default)s)")
    add("--only", choices=RUNS, help="make only this run")
    add("--concurrency", type=positive, default=2, help="(default: %(default)s)")
    return parser.parse_args(words)


def main(words: list[str]) -> int:
    flags = parse(words)
    host.require_root()
    settings.validate()
    if NEWEST.name != settings.RELEASE:
        raise SandboxError(f"Tempest is installed only with OpenStack {NEWEST.name}")
    if settings.INSIDE:
        return run_all(flags)
    lifecycle.up()
    try:
        return providers.inside("tests.tempest.cli", *words)
    finally:
        lifecycle.down()


def run_all(flags: argparse.Namespace) -> int:
    """Make the runs, print their counts, and return 1 if a test failed. Inside the sandbox."""
    files = {name: RESULTS / f"{name}.txt" for name in ([flags.only] if flags.only else RUNS)}
    RESULTS.mkdir(exist_ok=True)
    for file in files.values():
        file.unlink(missing_ok=True)
    passed = []
    for name, file in files.items():
        say(f"running Tempest: {name}")
        with contextlib.ExitStack() as stack:
            for service in (faults.API, faults.AGENT) if RUNS[name] else ():
                stack.enter_context(faults.configured(service, "ovn", **RUNS[name]))
            passed.append(passes(flags.regex, flags.concurrency, file))
    for name, file in files.items():
        # results.py starts the lines of counts with "#". Each other line is one test.
        lines = file.read_text().splitlines()
        shown = (line for line in lines if not line.startswith(("success", "skip")))
        print(f"\n{name}, in {file}:", *shown, sep="\n")
    return int(not all(passed))


def passes(regex: str, concurrency: int, file: Path) -> bool:
    """Run Tempest once, and write its results to ``file``. It also fails if no test passed."""
    work = INSTANCE / "tempest"
    remove(work)  # or a run that cannot start would leave the previous one as the last
    work.mkdir()
    env = {**os.environ, "TEMPEST_CONFIG_DIR": str(ETC), "TEMPEST_CONFIG": "tempest.conf"}
    env.pop("PYTHONPATH", None)
    there = {"cwd": work, "env": env, "check": False}
    tests = next(VENV.glob("lib/*/site-packages/octavia_tempest_plugin/tests"))
    result = sh(
        "stestr",
        f"--test-path={tests}",
        f"--top-dir={tests.parents[1]}",
        r"--group-regex=([^\.]*\.)*",
        "run",
        f"--concurrency={concurrency}",
        f"--exclude-regex={EXCLUDED}",
        regex,
        **there,
    )
    stream = sh("stestr", "last", "--subunit", stdout=subprocess.PIPE, **there).stdout
    with file.open("w") as results:
        script = Path(__file__).with_name("results.py")
        sh(VENV / "bin/python", "-I", script, input=stream, stdout=results)
    statuses = {line.split()[0] for line in file.read_text().splitlines()}
    return result.returncode == 0 and "success" in statuses and "fail" not in statuses


if __name__ == "__main__":
    run_main("tempest", lambda: main(sys.argv[1:]))
