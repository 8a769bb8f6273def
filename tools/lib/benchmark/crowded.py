"""Starting and working beside many other load balancers."""

import time

from tools.lib.benchmark import crowd, meters
from tools.lib.benchmark.stage import COUNTING_AGENT, Stage
from tools.lib.sandbox import services
from tools.lib.sandbox.octavia_hosts import FIRST

_IDLE = 30  # seconds
_ADDITIONS = 30


def measure(stage: Stage, balancers: int, runs: int) -> None:
    """The crowd must be running, and the provider too, on the empty database."""
    _add_members(stage, "add a member, empty NB")
    services.stop(FIRST.api, FIRST.agent)
    FIRST.define(stage.provider, launcher=COUNTING_AGENT, nb=crowd.REMOTE)
    size = f"{balancers:,} in NB"

    writes, began = meters.Tail(crowd.FILE), time.monotonic()
    services.start(FIRST.agent)
    meters.rest(FIRST.agent, "neutron-api", crowd.SERVICE, seconds=4, share=0.05)
    agent, seconds = meters.usage(FIRST.agent), time.monotonic() - began - 4
    time.sleep(_IDLE)
    stage.runs(f"agent start, {size}").append(
        {
            "seconds": seconds,
            "CPU seconds": agent.cpu,
            "MB": agent.memory,
            "NB transactions": meters.provider_transactions(writes),
            "% of a core when idle": (meters.usage(FIRST.agent).cpu - agent.cpu) * 100 / _IDLE,
        }
    )

    for _ in range(runs):
        _start_api(stage, size)
    _add_members(stage, f"add a member, {size}")
    stage.runs(f"API worker, {size}").append({"MB": meters.usage(FIRST.api).memory})


def _start_api(stage: Stage, size: str) -> None:
    services.stop(FIRST.api)
    began = time.monotonic()
    services.start(FIRST.api)
    seconds, cpu = time.monotonic() - began, meters.usage(FIRST.api).cpu
    stage.runs(f"API start, {size}").append({"seconds": seconds, "CPU seconds": cpu})
    stage.create()
    first = time.monotonic() - began - seconds
    stage.runs(f"first operation, {size}").append({"seconds": first})


def _add_members(stage: Stage, work: str) -> None:
    lb = stage.create(1)
    stage.add_member(lb, 1)
    meters.rest(FIRST.api, seconds=1)
    cpu, began = meters.usage(FIRST.api).cpu, time.monotonic()
    for number in range(2, 2 + _ADDITIONS):
        stage.add_member(lb, number)
    seconds = time.monotonic() - began
    meters.rest(FIRST.api, seconds=1)
    cpu = meters.usage(FIRST.api).cpu - cpu
    stage.runs(work).append({"seconds": seconds / _ADDITIONS, "CPU seconds": cpu / _ADDITIONS})
