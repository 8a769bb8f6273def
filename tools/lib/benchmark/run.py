"""The measurements and their table. Runs inside the sandbox, on OpenStack's interpreter.

run.py RUNS SLOW_RUNS PROVIDER[,PROVIDER...] PART...
"""

import itertools
import statistics
import sys

from tools.lib.benchmark import busy, crowd, crowded, usual
from tools.lib.benchmark.stage import FLOOR, OTHER, Stage
from tools.lib.sandbox.octavia_hosts import OURS, REFERENCE
from tools.lib.sandbox.shell import run_main, say

_CROWDS = {"crowded": 5000, "huge": 50_000}
# The reference would take hours. The floor does not see the crowd, and has no sync.
_LEFT_OUT = {
    "usual": (FLOOR,),
    "large": (REFERENCE,),
    "huge": (REFERENCE, FLOOR),
    "busy": (REFERENCE,),
}
# How near the floor's time ours should be: within this ratio, or within these seconds.
_TARGETS = {"usual": (1.2, 0.15), "busy": (2, 0)}


def measure(stage: Stage, part: str, providers: list[str], runs: int, slow_runs: int) -> None:
    if part in _CROWDS:
        say(f"{part}: filling a Northbound database")
        crowd.start(stage, _CROWDS[part])
    # In turns, because a machine's speed drifts by more than the providers differ.
    for run, provider in itertools.product(range(runs if part == "usual" else 0), providers):
        say(f"{part}: measuring {provider}, run {run + 1} of {runs}")
        stage.switch_to(provider)
        usual.measure(stage, slow=run < slow_runs)
    for provider in providers:
        if provider in _LEFT_OUT.get(part, ()) or (part == "usual" and not slow_runs):
            continue
        say(f"{part}: measuring {provider}")
        stage.switch_to(provider)
        if part == "usual":
            usual.measure_sync(stage, slow_runs)
        elif part == "busy":
            busy.measure(stage, runs)
        elif part == "large":
            usual.measure_large(stage)
        else:
            crowded.measure(stage, _CROWDS[part], min(runs, 2) if part == "crowded" else 1)


def print_table(stage: Stage, part: str, providers: list[str]) -> None:
    pairs = [(REFERENCE, OURS), (OURS, OTHER), (OURS, FLOOR)]
    pairs = [pair for pair in pairs if set(pair) <= set(providers)]
    titles = [*providers, *map("/".join, pairs), *["ours-floor"] * ((OURS, FLOOR) in pairs)]
    print(f"\n{'medians':32}", *(f"{title:>14}" for title in titles))
    for work, by_provider in stage.results.items():
        print(f"{work} (of {min(map(len, by_provider.values()))})")
        for name in next(iter(by_provider.values()))[0]:
            median = {
                p: statistics.median(r[name] for r in runs) for p, runs in by_provider.items()
            }
            cells = [median.get(provider) for provider in providers]
            cells += [
                median[a] / median[b] if a in median and median.get(b) else None for a, b in pairs
            ]
            verdict = ""
            if {OURS, FLOOR} <= median.keys():
                cells.append(median[OURS] - median[FLOOR])
                if name == "seconds" and part in _TARGETS:
                    verdict = _verdict(median[OURS], median[FLOOR], *_TARGETS[part])
            shown = (f"{'-' if x is None else f'{x:.4g}':>14}" for x in cells)
            print(f"  {name:30}", *shown, verdict)
            if name == "seconds":
                print(f"  {'  least..most':30}", *(_range(by_provider.get(p)) for p in providers))
    stage.results.clear()
    sys.stdout.flush()


def _verdict(ours: float, floor: float, ratio: float, seconds: float) -> str:
    return "on target" if ours <= max(floor * ratio, floor + seconds) else "ABOVE TARGET"


def _range(runs: list[dict[str, float]] | None) -> str:
    times = [run["seconds"] for run in runs or ()]
    return (f"{min(times):.3g}..{max(times):.3g}" if times else "-").rjust(14)


def main() -> None:
    runs, slow_runs, names, *parts = sys.argv[1:]
    stage, providers = Stage(), names.split(",")
    for part in parts:
        measure(stage, part, providers, int(runs), int(slow_runs))
        print_table(stage, part, providers)


if __name__ == "__main__":
    run_main("benchmark", main)
