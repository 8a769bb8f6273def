"""The measurements and their table. Runs inside the sandbox, on OpenStack's interpreter.

run.py RUNS PROVIDER[,PROVIDER...] PART...
"""

import statistics
import sys

from tools.bench import crowd, crowded, usual
from tools.bench.stage import FLOOR, Stage
from tools.cloud.shell import run_main, say
from tools.dropin.hosts import OURS, REFERENCE

_CROWDS = {"crowded": 5000, "huge": 50_000}
# The reference would take hours, and the floor does not see the crowd.
_LEFT_OUT = {"large": (REFERENCE,), "huge": (REFERENCE, FLOOR)}


def measure(stage: Stage, part: str, providers: list[str], runs: int) -> None:
    if part in _CROWDS:
        say(f"{part}: filling a Northbound database")
        crowd.start(stage, _CROWDS[part])
    for provider in providers:
        if provider in _LEFT_OUT.get(part, ()):
            continue
        say(f"{part}: measuring {provider}")
        stage.switch_to(provider)
        if part == "usual":
            usual.measure(stage, runs)
        elif part == "large":
            usual.measure_large(stage)
        else:
            crowded.measure(stage, _CROWDS[part], runs if part == "crowded" else 1)


def print_table(stage: Stage) -> None:
    columns = REFERENCE, FLOOR, OURS, "reference/ours", "ours/floor"
    print(f"\n{'medians':48}", *(f"{title:>14}" for title in columns))
    for work, by_provider in stage.results.items():
        print(work)
        for name in next(iter(by_provider.values()))[0]:
            median = {
                p: statistics.median(r[name] for r in runs) for p, runs in by_provider.items()
            }
            theirs, floor, ours = map(median.get, columns[:3])
            ratios = theirs and ours and theirs / ours, ours and floor and ours / floor
            cells = theirs, floor, ours, *(ratio or None for ratio in ratios)
            print(f"  {name:46}", *(f"{'-' if x is None else f'{x:.4g}':>14}" for x in cells))
    stage.results.clear()
    sys.stdout.flush()


def main() -> None:
    runs, providers, *parts = sys.argv[1:]
    stage = Stage()
    for part in parts:
        measure(stage, part, providers.split(","), int(runs))
        print_table(stage)


if __name__ == "__main__":
    run_main("benchmark", main)
