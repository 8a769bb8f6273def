"""Running octavia-tempest-plugin against the sandbox."""

import os
import subprocess

from tools.cloud.settings import ETC, HERE, INSTANCE, VENV
from tools.cloud.shell import say, sh

DEFAULT_TESTS = r"tests\.(api|scenario)\.v2"
# Tests that call Nova, and tests of what only the amphora provider has. The last one demands
# that a list of zone capabilities, if it answers at all, is not empty.
EXCLUDED = "traffic_ops|with_compute_flavor|test_amphora|zone_capabilities"


def run(regex: str, concurrency: int) -> int:
    work = INSTANCE / "tempest"
    work.mkdir(exist_ok=True)
    os.chdir(work)
    os.environ.update(TEMPEST_CONFIG_DIR=str(ETC), TEMPEST_CONFIG="tempest.conf")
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
        check=False,
    )
    stream = sh("stestr", "last", "--subunit", stdout=subprocess.PIPE, check=False).stdout
    with (work / "results.txt").open("w") as results:
        sh(VENV / "bin/python", "-I", HERE / "tempest_results.py", input=stream, stdout=results)
    say(f"the result of each test is in {work}/results.txt")
    return result.returncode
