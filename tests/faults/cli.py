"""Break a cloud on purpose, and check that nothing is stuck or lost."""

import argparse
import os

from tests.faults import commits
from tests.faults.drills import Drills
from tests.faults.storm import Outcome, Storm
from tools.lib.sandbox import host, lifecycle, settings
from tools.lib.sandbox.shell import sh

EPILOG = """\
runs:
  storm    random API calls while services are killed (the default)
  commits  random API calls while Galera commits slowly
  drills   one failure at a time, and the seconds that it costs
  outages  the drills, and five minutes each without the Southbound database and ovn-northd

All but the first imply --production.
"""
PATIENCE = 120  # seconds after the last restart; by default the agent takes over after 80


def perform(flags: argparse.Namespace) -> Outcome:
    if flags.run == "commits":
        return commits.run(flags.seed, flags.calls or 300)
    if flags.run in ("drills", "outages"):
        return Drills().run(outages=flags.run == "outages")
    storm = Storm(flags.seed, lambda line: print(line, flush=True))
    return storm.run(flags.calls or 1000, flags.faults, PATIENCE)


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tools/test faults --",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("run", nargs="?", default="storm", choices=["storm", "commits", "drills", "outages"])
    add("--production", action="store_true", help="in the production sandbox, with its faults")
    add("--seed", type=int, default=1)
    add("--calls", type=int, help="accepted ones (default: 1000, or 300 for commits)")
    add("--faults", type=int, default=30, help="(default: 30)")
    flags = parser.parse_args(words)
    host.require_root()
    host.extend_path()
    settings.validate()
    if settings.INSIDE:
        outcome = perform(flags)
        print(*(f"{value:6g}  {name}" for name, value in outcome.figures.items()), sep="\n")
        print(*outcome.problems or ["passed"], sep="\n")
        return bool(outcome.problems)
    sandbox = settings.TOOLS / "sandbox"
    layout = ["--production"] if flags.production or flags.run != "storm" else []
    sh(sandbox, "up", *layout, env={**os.environ, "SANDBOX_API_WORKERS": "2"})
    try:
        again = (settings.TOOLS / "test", "faults", "--", *words)
        return sh(sandbox, "run", *again, check=False).returncode
    finally:
        lifecycle.down()
