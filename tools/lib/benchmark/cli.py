"""Measure this checkout, ovn-octavia-provider 11.0.0, and a floor that does nothing but report."""

import argparse
from pathlib import Path

from tools.lib.arguments import positive
from tools.lib.sandbox import providers
from tools.lib.sandbox.octavia_hosts import REQUIREMENTS
from tools.lib.sandbox.shell import run_main

EPILOG = """\
parts (default: all, in this order):
  limits   another project's failover, with packets, beside the largest load balancers that the
           default limits admit; this checkout only
  usual    everyday work in an empty cloud
  large    2,000 members in one pool, beside 200; without the reference
  crowded  starting and working beside 5,000 other load balancers
  huge     the same beside 50,000; this checkout only
  busy     a rename beside twelve cascade deletes of 250 members; without the reference

The target is a time within 1.2 times the floor's, or 0.15 s of it; for `busy`, within twice.
For `limits`, it is a delay of under 5 s.
"""
PARTS = ("limits", "usual", "large", "crowded", "huge", "busy")
PROVIDERS = {"floor": str(Path(__file__).with_name("floor")), **REQUIREMENTS}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="tools/benchmark",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="see below")
    add("--runs", type=positive, default=5, help="of each work (default: %(default)s)")
    add(
        "--slow-runs",
        type=int,
        help="fewer runs, or 0, of the cascade delete and the sync, which take a minute each",
    )
    add("--against", metavar="PATH", help='also measure this other checkout, as "other"')
    add("--provider", action="append", choices=PROVIDERS, help="measure only these (repeatable)")
    add("--shape", action="append", default=[], help="of `limits`, only these (repeatable)")
    flags = parser.parse_args()
    for name in set(flags.parts) - set(PARTS):
        parser.error(f"no part {name!r}; there are: {' '.join(PARTS)}")
    chosen = {name: PROVIDERS[name] for name in flags.provider or PROVIDERS}
    slow_runs = flags.runs if flags.slow_runs is None else flags.slow_runs
    if not 0 <= slow_runs <= flags.runs:
        parser.error(f"--slow-runs must be from 0 to {flags.runs}")
    if flags.against:
        if not Path(flags.against, "pyproject.toml").exists():
            parser.error(f"--against: {flags.against} is not a checkout")
        chosen["other"] = str(Path(flags.against).resolve())
    parts = [part for part in PARTS if part in (flags.parts or PARTS)]
    if "limits" in parts:  # in a sandbox of its own: the other parts stop the data plane
        parts.remove("limits")
        with providers.sandbox({}):
            code = providers.inside("tools.lib.benchmark.limits", *flags.shape)
        if code or not parts:
            return code
    with providers.sandbox(chosen):
        return providers.inside(
            "tools.lib.benchmark.run", flags.runs, slow_runs, ",".join(chosen), *parts
        )


if __name__ == "__main__":
    run_main("benchmark", main)
