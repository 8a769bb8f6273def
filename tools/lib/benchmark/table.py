"""Printing a part's results, and whether ours meet their targets."""

import statistics
import sys
from collections.abc import Mapping

from tools.lib.benchmark import crowded, neighbours
from tools.lib.benchmark.meters import Figures
from tools.lib.benchmark.stage import FLOOR, OTHER
from tools.lib.sandbox.octavia_hosts import OURS, REFERENCE

Runs = Mapping[str, list[Figures]]  # by provider


def medians(runs: Runs, name: str) -> dict[str, float]:
    return {p: statistics.median(each[name] for each in own) for p, own in runs.items() if own}


def show(part: str, results: Mapping[str, Runs], providers: list[str]) -> None:
    pairs = [(REFERENCE, OURS), (OURS, OTHER), (OURS, FLOOR)]
    pairs = [pair for pair in pairs if set(pair) <= set(providers)]
    titles = [*providers, *map("/".join, pairs), *["ours-floor"] * ((OURS, FLOOR) in pairs)]
    print(f"\n{f'{part}: medians':32}", *(f"{title:>14}" for title in titles))
    for work, runs in results.items():
        print(f"{work} (of {', '.join(str(len(runs[p])) for p in providers if p in runs)})")
        for name in next(filter(None, runs.values()))[0]:
            median = medians(runs, name)
            cells = [median.get(provider) for provider in providers]
            cells += [
                median[a] / median[b] if a in median and median.get(b) else None for a, b in pairs
            ]
            if {OURS, FLOOR} <= median.keys():
                cells.append(median[OURS] - median[FLOOR])
            most, verdict = _target(part, work, name, median.get(FLOOR), results), ""
            if most is not None and OURS in median:
                verdict = "on target" if median[OURS] <= most else "ABOVE TARGET"
            shown = (f"{'-' if x is None else f'{x:.4g}':>14}" for x in cells)
            print(f"  {name:30}", *shown, verdict)
            if name == "seconds":
                print(f"  {'  least..most':30}", *(_range(runs.get(p)) for p in providers))
    sys.stdout.flush()


def _target(
    part: str, work: str, name: str, floor: float | None, results: Mapping[str, Runs]
) -> float | None:
    """The most that ours should measure, or None if this figure has no target."""
    if (part, work, name) == ("crowded", crowded.AGENT_START, "CPU seconds"):
        return 30
    if part == "neighbours" and name == "seconds":
        calm = medians(results[neighbours.CALM], name).get(OURS, 0)
        return max(2 * calm, 1)
    if floor is None or part == "large":
        return None
    if (work, name) == (crowded.WORKER, "MB"):
        return floor + 25
    if name != "seconds" or work == crowded.API_START:
        return None
    if part == "busy":
        return 2 * floor
    return 1.5 * floor if work == crowded.FIRST_OPERATION else max(1.2 * floor, floor + 0.15)


def _range(runs: list[Figures] | None) -> str:
    times = [run["seconds"] for run in runs or ()]
    return (f"{min(times):.3g}..{max(times):.3g}" if times else "-").rjust(14)
