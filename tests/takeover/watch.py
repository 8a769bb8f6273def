"""The two promises of a swap: no connection is lost, and no healthy row is written."""

import contextlib
import json
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tests.takeover.fleet import Tenant
from tools.lib.client import ovsdb
from tools.lib.sandbox.chassis import crashes
from tools.lib.sandbox.settings import PYTHON

_LOAD = (str(PYTHON), "-I", "-S", str(Path(__file__).with_name("load.py")))


class Verdict:
    """Goes on after a failure: one run takes minutes, so it should show all that is wrong."""

    def __init__(self) -> None:
        self.failures = 0

    def note(self, text: str, problems: list[str]) -> None:
        self.failures += bool(problems)
        print(f"{'FAILED' if problems else 'ok':6}  {text}", *problems, sep="\n\t", flush=True)

    @contextlib.contextmanager
    def traffic(self, tenants: list[Tenant]) -> Iterator[None]:
        inside: dict[str, list[str]] = {}
        for tenant in tenants:
            targets = inside.setdefault(tenant.client.name if tenant.client else "client", [])
            targets += [",".join(map(str, front)) for front in tenant.fronts]
        commands = [["ip", "netns", "exec", vm, *_LOAD, *targets] for vm, targets in inside.items()]
        outside = [f"TCP,{tenant.floating_ip},80" for tenant in tenants if tenant.floating_ip]
        clients = [
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            for command in (*commands, [*_LOAD, *outside])
        ]
        try:
            for client in clients:
                assert client.stdout and client.stdout.readline()
            yield
        finally:
            results = [json.loads(client.communicate()[0]) for client in clients]
            counts = sum((Counter(result["counts"]) for result in results), Counter[str]())
            listed = ", ".join(f"{count} {what}" for what, count in counts.items())
            losses = [loss for result in results for loss in result["losses"]]
            self.note(f"{len(losses)} lost of {listed}", losses[:20] + crashes() * bool(losses))

    @contextlib.contextmanager
    def untouched(self, tenants: list[Tenant]) -> Iterator[None]:
        before = _fingerprints(tenants)
        yield
        after = _fingerprints(tenants)
        changed = [
            f"{name}: {before.get(name)} became {after.get(name)}"
            for name in sorted({*before, *after})
            if before.get(name) != after.get(name)
        ]
        text = f"{len(changed)} of {len(before)} rows and checks of {len(tenants)} load balancers"
        self.note(f"{text} were written or moved", changed)


def _fingerprints(tenants: list[Tenant]) -> dict[str, object]:
    """With ``_version``, which also shows a write that was undone again."""
    holders = [*ovsdb.nb.rows("Logical_Switch"), *ovsdb.nb.rows("Logical_Router")]
    checks = {check["_uuid"]: check for check in ovsdb.nb.rows("Load_Balancer_Health_Check")}
    found: dict[str, object] = {}
    for tenant in tenants:
        for row in ovsdb.rows(tenant.lb.id):
            places = sorted(
                each["name"] for each in holders if row["_uuid"] in each["load_balancer"]
            )
            found[f"{tenant.name} row {row['_uuid']}"] = row | {"attached": places}
            found |= {f"{tenant.name} check {uuid}": checks[uuid] for uuid in row["health_check"]}
    return found
