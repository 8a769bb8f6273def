"""Build random topologies, and send packets to a load balancer from every network."""

import argparse
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.topologies.filtered import FilteredTrial, Lockstep
from tests.topologies.ground import Ground
from tests.topologies.trial import Trial
from tests.topologies.wiring import Wiring
from tools.lib.arguments import seeds
from tools.lib.sandbox import host, lifecycle, settings
from tools.lib.sandbox.shell import sh

_LANES = 2  # one keeps Neutron busy while the other waits for packets


def try_all(ground: Ground, chosen: list[int], lockstep: Lockstep | None) -> Counter[str]:
    wiring, total = Wiring(ground), Counter[str]()
    for seed in chosen:
        trial = (
            FilteredTrial(ground, wiring, seed, lockstep)
            if lockstep
            else Trial(ground, wiring, seed)
        )
        problems = trial.run()
        total += trial.figures + Counter({"failed" if problems else "passed": 1})
        details = [*problems, *trial.story] if problems else []
        print("\n\t".join([f"{seed}: {'FAILED' if problems else 'ok'}", *details]), flush=True)
    return total


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="tools/test topologies --", description=__doc__)
    parser.add_argument(
        "--seeds",
        type=seeds,
        default="1-100",
        help="each is built out of an earlier one (default: %(default)s)",
    )
    parser.add_argument(
        "--filtered",
        action="store_true",
        help="use random allowed_cidrs, and change the networks while no agent runs",
    )
    flags = parser.parse_args(words)
    if flags.filtered and len(flags.seeds) % _LANES:
        parser.error(f"--filtered takes {_LANES} seeds at a time")
    host.require_root()
    host.extend_path()
    settings.validate()
    if settings.INSIDE:
        grounds = [Ground(lane) for lane in range(_LANES)]
        with ThreadPoolExecutor(_LANES) as pool:
            shares = (flags.seeds[lane::_LANES] for lane in range(_LANES))
            lockstep = [Lockstep(_LANES) if flags.filtered else None] * _LANES
            total = sum(pool.map(try_all, grounds, shares, lockstep), Counter[str]())
        print(*(f"{count:6}  {name}" for name, count in sorted(total.items())), sep="\n")
        return bool(total["failed"])
    sandbox = settings.TOOLS / "sandbox"
    sh(sandbox, "up")
    try:
        again = (settings.TOOLS / "test", "topologies", "--", *words)
        return sh(sandbox, "run", *again, check=False).returncode
    finally:
        lifecycle.down()
