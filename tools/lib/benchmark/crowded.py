"""Starting and working beside many other load balancers."""

import time
from typing import Any

from tools.lib.benchmark import crowd, crowd_records, meters
from tools.lib.benchmark.crowd_records import Records
from tools.lib.benchmark.stage import Stage
from tools.lib.sandbox import services
from tools.lib.sandbox.octavia_hosts import FIRST
from tools.lib.sandbox.settings import LOGS

AGENT_START = "agent start"
API_START = "API start"
FIRST_OPERATION = "first operation"
WORKER = "API worker after its calls"
MEMBER = "add a member, mean of 10"
_ADDITIONS = 10
_QUIET = 4  # seconds


def fill(stage: Stage, provider: str, balancers: int) -> Records:
    """Start the crowd's databases with this many load balancers, and move the stage there."""
    stage.crowded = False
    stage.clear()
    crowd_records.forget_balancers(stage)
    stage.switch_to(provider)
    records = Records(stage)
    stage.clear()
    networks = [crowd.Network(n) for n in range(balancers // crowd.PER_NETWORK)]
    crowd.start()
    crowd.add(networks)
    records.add(networks)
    for database in crowd.nb, crowd.sb:
        database.compact()
    stage.crowded = True
    return records


def start(stage: Stage, provider: str, *, agent: bool) -> None:
    """Measure the agent's start. Without ``agent``, the driver agent only serves its sockets."""
    if agent:
        start_agent(stage, provider, AGENT_START)
    else:
        stage.clear()
        stage.define(provider, agent=False)
        services.start(FIRST.agent)


def measure_worker(stage: Stage) -> None:
    """Start a new API worker, and measure its first calls."""
    services.kill(FIRST.api)
    began = time.monotonic()
    services.start(FIRST.api)
    started = time.monotonic()
    stage.runs(API_START).append({"seconds": started - began})
    lb = stage.create(1)
    stage.runs(FIRST_OPERATION).append({"seconds": time.monotonic() - started})

    stage.add_member(lb, 1)
    meters.rest(FIRST.api, FIRST.agent, seconds=1)
    leader, began = meters.usage(crowd.nb.service).cpu, time.monotonic()
    for number in range(2, 2 + _ADDITIONS):
        stage.add_member(lb, number)
    seconds = time.monotonic() - began
    meters.rest(FIRST.api, FIRST.agent, seconds=1)
    leader = meters.usage(crowd.nb.service).cpu - leader
    stage.runs(MEMBER).append(
        {"seconds": seconds / _ADDITIONS, "CPU seconds of NB's server": leader / _ADDITIONS}
    )
    stage.delete(stage.create(2, monitored=True))
    stage.runs(WORKER).append({"MB": meters.usage(FIRST.api).memory})


def wait_for_quiet() -> None:
    busy = FIRST.agent, FIRST.api, "neutron-api", "mariadb", crowd.nb.service, crowd.sb.service
    meters.rest(*busy, seconds=_QUIET, share=0.2)


def start_agent(stage: Stage, provider: str, work: str, **options: Any) -> None:
    """Start the provider, and measure its agent until all is quiet."""
    stage.clear()
    stage.define(provider, **options)
    services.start(FIRST.api)
    logs = [meters.Tail(LOGS / f"{name}.log") for name in (FIRST.api, "neutron-api")]
    writes, sockets = meters.Tail(crowd.nb.file), meters.Tail(meters.SOCKET_CALLS)
    began = time.monotonic()
    services.start(FIRST.agent)
    wait_for_quiet()
    agent = meters.usage(FIRST.agent)
    stage.runs(work).append(
        {
            "seconds until quiet": time.monotonic() - began - _QUIET,
            "CPU seconds": agent.cpu,
            "MB": agent.memory,
            "Octavia requests": meters.requests(logs[0]),
            "Neutron requests": meters.requests(logs[1]),
            "socket calls": len(sockets.lines()),
            "NB transactions": meters.provider_transactions(writes),
        }
    )
