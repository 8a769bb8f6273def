"""Make random API calls while killing services, and check that nothing is stuck or lost."""

import argparse
import os
import sys

from tools.chaos.storm import Storm
from tools.cloud import host, lifecycle, settings
from tools.cloud.shell import run_main, sh

PATIENCE = 120  # seconds after the last restart; by default the agent takes over after 80


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--calls", type=int, default=1000, help="accepted ones (default: 1000)")
    parser.add_argument("--faults", type=int, default=30, help="(default: 30)")
    flags = parser.parse_args()
    host.require_root()
    host.extend_path()
    settings.validate()
    if settings.INSIDE:
        storm = Storm(flags.seed, lambda line: print(line, flush=True))
        outcome = storm.run(flags.calls, flags.faults, PATIENCE)
        print(*(f"{value:6g}  {name}" for name, value in outcome.figures.items()), sep="\n")
        print(*outcome.problems or ["passed"], sep="\n")
        return bool(outcome.problems)
    sandbox = settings.TOOLS / "sandbox"
    sh(sandbox, "up", env={**os.environ, "SANDBOX_API_WORKERS": "2"})
    try:
        return sh(sandbox, "run", settings.TOOLS / "faults", *sys.argv[1:], check=False).returncode
    finally:
        lifecycle.down()


if __name__ == "__main__":
    run_main("faults", main)
