"""Measure this checkout, ovn-octavia-provider 11.0.0, and a floor that does nothing but report."""

import argparse
from pathlib import Path

from tools.lib.arguments import positive
from tools.lib.sandbox import providers, venvs
from tools.lib.sandbox.octavia_hosts import REQUIREMENTS
from tools.lib.sandbox.settings import CHECKOUT, DEV_VENV
from tools.lib.sandbox.shell import run_main, sh

EPILOG = """\
parts (default: all, in this order):
  plans       one plan of a load balancer, at ten times the size along each axis; this checkout only
  limits      another project's failover, with packets, beside the largest load balancers that the
              default limits admit; this checkout only
  probers     5,000 HTTP members, probed every 5 s with packets; this checkout only
  usual       everyday work in an empty cloud
  large       2,000 members in one pool, beside 200; without the reference
  busy        a rename beside twelve cascade deletes of 250 members; without the reference
  small       starting and working beside 500 other load balancers; one run
  crowded     the same beside 5,000, with the everyday work
  neighbours  a member's failure beside 5,000 and a busy project; then all rows are orphaned
  huge        as small, beside 50,000, with several workers' starts; without the reference

Each figure that has a target is marked. A time should be within 1.2 times the floor's, or 0.15 s of
it. For a worker's first operation that is 1.5 times, and for `busy` twice. A worker's memory should
be within 25 MB of the floor's, and the agent's start within 30 CPU seconds beside 5,000. For
`neighbours`, the target is twice the calm time or 1 s, and for `limits` a delay of under 5 s.
"""
WITH_PACKETS = ("limits", "probers")
PARTS = ("plans", *WITH_PACKETS, "usual", "large", "busy", "small", "crowded", "neighbours", "huge")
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
    add(
        "--reference-runs",
        type=positive,
        default=1,
        help="of the reference's everyday work and its agent's start (default: %(default)s)",
    )
    add("--chart", metavar="FILE", help="draw small, crowded and huge into this SVG file")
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
    if flags.chart and not {"small", "crowded", "huge"} & set(parts):
        parser.error("--chart needs one of the parts small, crowded and huge")
    if "plans" in parts:  # needs no sandbox
        parts.remove("plans")
        venvs.install_dev()
        module = DEV_VENV / "bin/python", "-B", "-m", "tools.lib.benchmark.plans"
        if (code := sh(*module, check=False, cwd=CHECKOUT).returncode) or not parts:
            return code
    # Each in a sandbox of its own: the other parts stop the data plane.
    for part in [each for each in parts if each in WITH_PACKETS]:
        parts.remove(part)
        with providers.sandbox({}):
            shapes = flags.shape if part == "limits" else []
            code = providers.inside(f"tools.lib.benchmark.{part}", *shapes)
        if code or not parts:
            return code
    with providers.sandbox(chosen):
        runs = flags.runs, slow_runs, flags.reference_runs
        chart = Path(flags.chart).resolve() if flags.chart else ""
        return providers.inside("tools.lib.benchmark.run", *runs, ",".join(chosen), chart, *parts)


if __name__ == "__main__":
    run_main("benchmark", main)
