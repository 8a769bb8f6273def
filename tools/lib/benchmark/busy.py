"""One tenant's rename, while the same API worker has another's large deletes under way."""

import time

from tools.lib.benchmark.stage import Stage
from tools.lib.client import Cloud
from tools.lib.sandbox import services
from tools.lib.sandbox.octavia_hosts import FIRST
from tools.lib.sandbox.shell import SandboxError

_DELETES = 12
_STATUS = "SELECT provisioning_status FROM octavia.load_balancer WHERE id IN %s"


def measure(stage: Stage, runs: int) -> None:
    """The deletes would take minutes more, so they are not left to finish."""
    other = Cloud("admin").octavia
    own = other.create("loadbalancers", provider="ovn", vip_subnet_id=stage.front.v4.id)["id"]
    doomed = [stage.create(*[50] * 5)["id"] for _ in range(_DELETES)]

    def statuses(*ids: str) -> list[str]:
        return [status for (status,) in stage.query(_STATUS, [ids])]

    def rename(work: str) -> None:
        began = time.monotonic()
        other.update(f"loadbalancers/{own}", name=f"renamed at {began}")
        stage.wait(lambda: statuses(own) != ["PENDING_UPDATE"])
        seconds = time.monotonic() - began
        if "ERROR" in statuses(own, *doomed):
            raise SandboxError(f"{stage.provider} left a load balancer in ERROR")
        under_way = statuses(*doomed).count("PENDING_DELETE")
        stage.runs(work).append({"seconds": seconds, "deletes still under way": under_way})

    for _ in range(runs):
        rename("rename in an idle cloud")
    for id in doomed:
        stage.cloud.octavia.delete(f"loadbalancers/{id}?cascade=true")
    for _ in range(runs):
        rename(f"rename beside {_DELETES} cascade deletes of 250 members")
    services.kill(FIRST.api, FIRST.agent)
