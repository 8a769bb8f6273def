"""The order of the measurements. Runs inside the sandbox, on OpenStack's interpreter.

run.py RUNS SLOW_RUNS REFERENCE_RUNS PROVIDER[,PROVIDER...] CHART PART...
"""

import itertools
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.lib.benchmark import busy, chart, crowded, neighbours, table, usual
from tools.lib.benchmark.stage import FLOOR, Stage
from tools.lib.sandbox.octavia_hosts import REFERENCE
from tools.lib.sandbox.shell import run_main, say

_CROWDS = {"small": 500, "crowded": 5000, "huge": 50_000}
_CHARTED = {
    "API worker's memory, MB": (crowded.WORKER, "MB"),
    "Worker's first operation, s": (crowded.FIRST_OPERATION, "seconds"),
    "Adding a member, s": (crowded.MEMBER, "seconds"),
    "Agent's start, CPU s": (crowded.AGENT_START, "CPU seconds"),
}


@dataclass
class Benchmark:
    stage: Stage
    providers: list[str]
    runs: int
    slow_runs: int
    reference_runs: int  # of its everyday work and its agent's start, which take minutes

    def usual(self) -> None:
        for run, provider in self._turns("usual", self.runs):
            if provider != REFERENCE or run < self.reference_runs:
                self.stage.switch_to(provider)
                usual.measure(self.stage, slow=run < self.slow_runs)
        for _, provider in self._turns("sync", min(1, self.slow_runs), FLOOR):
            self.stage.switch_to(provider)
            runs = self.reference_runs if provider == REFERENCE else self.slow_runs
            usual.measure_sync(self.stage, runs)

    def large(self) -> None:
        for _, provider in self._turns("large", 1, REFERENCE):
            self.stage.switch_to(provider)
            usual.measure_large(self.stage)

    def busy(self) -> None:
        for _, provider in self._turns("busy", 1, REFERENCE):
            self.stage.switch_to(provider)
            busy.measure(self.stage, self.runs)

    def crowd(self, part: str) -> None:
        say(f"{part}: filling the databases")
        crowded.fill(self.stage, self.providers[0], _CROWDS[part])
        full = part == "crowded"
        without = REFERENCE if part == "huge" else ""
        for run, provider in self._turns(part, self.runs if full else 1, without):
            agent = provider != REFERENCE or run < self.reference_runs
            crowded.start(self.stage, provider, agent=agent)
            for _ in range(self.runs if part == "huge" else 1):
                crowded.measure_worker(self.stage)
            if full and provider != REFERENCE:
                usual.measure(self.stage, slow=run < self.slow_runs)

    def neighbours(self) -> None:
        say("neighbours: filling the databases")
        records = crowded.fill(self.stage, self.providers[0], _CROWDS["crowded"])
        routers = neighbours.prepare(records)
        for _, provider in self._turns("neighbours", 1, FLOOR):
            neighbours.measure(self.stage, provider, routers, self.runs)
        self.stage.clear()
        neighbours.make_orphans(self.stage)
        for _, provider in self._turns("orphans", self.runs, FLOOR, REFERENCE):
            neighbours.measure_orphans(self.stage, provider)

    def _turns(self, part: str, runs: int, *without: str) -> Iterator[tuple[int, str]]:
        """Yield each run and provider but those ``without``. Turns even out a machine's drift."""
        for run, provider in itertools.product(range(runs), self.providers):
            if provider not in without:
                say(f"{part}: measuring {provider}, run {run + 1} of {runs}")
                yield run, provider


def main() -> None:
    runs, slow_runs, reference_runs, names, chart_file, *parts = sys.argv[1:]
    stage, providers = Stage(), names.split(",")
    benchmark = Benchmark(stage, providers, int(runs), int(slow_runs), int(reference_runs))
    series: dict[str, dict[str, dict[int, float]]] = {x: defaultdict(dict) for x in _CHARTED}
    for part in parts:
        if part in _CROWDS:
            benchmark.crowd(part)
            for title, (work, name) in _CHARTED.items():
                for provider, median in table.medians(stage.results[work], name).items():
                    series[title][provider][_CROWDS[part]] = median
        else:
            getattr(benchmark, part)()
        table.show(part, stage.results, providers)
        stage.results.clear()
    if chart_file:
        chart.draw(series, Path(chart_file))


if __name__ == "__main__":
    run_main("benchmark", main)
