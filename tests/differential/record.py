"""Running sequences against one provider. Runs inside the sandbox, on OpenStack's interpreter.

record.py PROVIDER LANES STEPS SEED...
"""

import contextlib
import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.differential import sequences, transcripts
from tests.differential import world as w
from tests.differential.lane import GENERATED, Lane
from tests.differential.observe import Observer, transact
from tests.differential.sequences import Sequence, Step
from tools.lib.sandbox import services
from tools.lib.sandbox.octavia_hosts import FIRST, REFERENCE, REQUIREMENTS
from tools.lib.sandbox.rest import ApiError, Json, Session
from tools.lib.sandbox.shell import run_main, say, sh

# No event says that a provider has finished, so a step ends when nothing has changed for a while.
_QUIET = 0.3
_QUIET_AFTER_SEVERAL = 1.2  # where work goes on after the unlock, or in the agent
_UNNOTICED = 4.0  # a Neutron call that has changed nothing yet
_FORESEEN_HANG = 3.0
_HANG = 20.0
_POLL = 0.15
_WATCHED = ("floatingip", "router", "healthmonitor")


class Recorder:
    def __init__(self, provider: str, lane: Lane) -> None:
        self._provider = provider
        self._lane = lane
        self._observer = Observer(lane)

    def run(self, sequence: Sequence) -> list[Json]:
        try:
            self._discard()
            return list(self._steps(sequence))
        finally:
            self._discard()
            self._lane.restore_routers()

    def _steps(self, sequence: Sequence) -> Iterator[Json]:
        seen: Json = {}
        for step in sequence.steps:
            began = time.monotonic()
            # Octavia's request can lose to its driver agent, before the provider is called.
            while "Deadlock found" in (answer := self._answer(step)):
                time.sleep(_POLL)
            seen = self._settled(step, seen)
            yield {**seen, "answer": answer, "seconds": round(time.monotonic() - began, 1)}
            if step.hazard or not step.after.lb:
                self._discard()
            elif any(status != "ACTIVE" for status, _ in seen["statuses"].values()):
                self._observer.unlock()

    def _answer(self, step: Step) -> str:
        try:
            self._lane.send(step.call)
        except ApiError as error:
            return str(self._observer.normalised(f"{error.status} {error.fault}", "", []))
        return "accepted"

    def _settled(self, step: Step, previous: Json) -> Json:
        while True:
            statuses, since = self._observer.statuses(), time.monotonic()
            while self._busy(step, statuses) and time.monotonic() < since + self._patience(step):
                time.sleep(_POLL)
                if (now := self._observer.statuses()) != statuses:
                    statuses, since = now, time.monotonic()
            while self._observer.starts_or_drains() and time.monotonic() < since + _HANG:
                time.sleep(2 * _POLL)
            seen = self._observer.snapshot(step.subject)
            if step.call.kind in ("floatingip", "router"):
                while seen["rows"] == previous["rows"] and time.monotonic() < since + _UNNOTICED:
                    time.sleep(2 * _POLL)
                    seen = self._observer.snapshot(step.subject)
            # The agent can take a discarded load balancer's probe port from under the next one.
            while _lacks_probe_port(seen) and time.monotonic() < since + _UNNOTICED * 2:
                time.sleep(2 * _POLL)
                seen = self._observer.snapshot(step.subject)
            time.sleep(_quiet(step))
            if seen == self._observer.snapshot(step.subject) and seen["statuses"] == statuses:
                return seen

    @staticmethod
    def _busy(step: Step, statuses: dict[str, list[str]]) -> bool:
        wanted = step.after.lb.labels() if step.after.lb else set()
        return any(
            status.startswith("PENDING") or (label not in wanted and status != "DELETED")
            for label, (status, _) in statuses.items()
        )

    def _patience(self, step: Step) -> float:
        call = step.call
        forgetful = call.name == "healthmonitor update" or (
            call.name == "pool update" and "admin_state_up" not in call.body
        )
        hangs = step.hazard in ("cleared-default-pool", "monitor-on-disabled-pool")
        foreseen = self._provider == REFERENCE and (forgetful or hangs)
        return _FORESEEN_HANG if foreseen else _HANG

    def _discard(self) -> None:
        """Clear the lane without the provider's help, whatever state it is in."""
        lane, observer = self._lane, self._observer
        observer.forget()
        # No chassis binds the servers' ports, but they stand for running servers.
        servers = [id for label, id in lane.ids.items() if label.startswith("vm-")]
        observer.query("UPDATE neutron.ports SET status = 'ACTIVE' WHERE id IN %s", [servers])
        for name in {row["name"] for row in observer.rows()}:
            transact({"op": "delete", "table": "Load_Balancer", "where": [["name", "==", name]]})
        for port in observer.ports():
            if port["name"].startswith("ovn-lb-"):
                with contextlib.suppress(ApiError):  # the provider may be deleting it too
                    lane.neutron.delete(f"ports/{port['id']}")
        for (id,) in observer.query(
            "SELECT id FROM neutron.floatingips WHERE id IN %s AND fixed_port_id IS NOT NULL",
            [[lane.ids[label] for label in w.FLOATING_IPS]],
        ):
            lane.neutron.update(f"floatingips/{id}", port_id=None)


def _lacks_probe_port(seen: Json) -> bool:
    """The address of one that exists has been normalised."""
    sources = (each for row in seen["rows"] for each in row["ip_port_mappings"].values())
    return any(re.search(GENERATED, each.rstrip("]")) for each in sources)


def _quiet(step: Step) -> float:
    call, lb = step.call, step.before.lb
    if call.refused:
        return _UNNOTICED if step.hazard else _QUIET
    monitored = lb and any(pool.monitor for pool in lb.pools.values())
    if monitored and call.name == "member update" and not call.body.get("admin_state_up", True):
        return _UNNOTICED  # the reference removes the member's mapping well after the unlock
    several = call.verb == "batch" or "listeners" in call.body
    return _QUIET_AFTER_SEVERAL if monitored or several or call.kind in _WATCHED else _QUIET


def main() -> None:
    provider, lanes, length, *seeds = sys.argv[1:]
    waiting = [sequences.generate(int(seed), int(length)) for seed in reversed(seeds)]
    # No packet is sent. Killed, the controller leaves its chassis for gateways to be placed on.
    services.kill("ovn-controller", "ovs-vswitchd", "neutron-maintenance")
    # Neutron's default, which its maintenance has had no time to write.
    sh("ovn-nbctl", "set", "NB_Global", ".", "options:ignore_lsp_down=false")
    session = Session()

    def work(lane: Lane) -> None:
        recorder = Recorder(provider, lane)
        while sequence := _next(waiting):
            began = time.monotonic()
            transcripts.save(provider, sequence, recorder.run(sequence))
            took = time.monotonic() - began
            say(f"{provider}: sequence {sequence.seed} took {took:.0f} s, {len(waiting)} to start")

    with ThreadPoolExecutor(int(lanes)) as pool:
        say(f"preparing the networks, and Octavia with {REQUIREMENTS[provider]}")
        built = pool.map(lambda n: Lane(n, session), range(min(int(lanes), len(seeds))))
        launcher = Path(__file__).with_name("quick_agent.py")
        # The sequences also set what has no effect, as the reference lets them.
        # A step ends only when its drains have.
        options = {"refuse_ineffective": False, "drain_timeout": 1}
        FIRST.run(provider, workers=3, launcher=launcher, **options)
        list(pool.map(work, list(built)))


def _next(waiting: list[Sequence]) -> Sequence | None:
    with contextlib.suppress(IndexError):
        return waiting.pop()
    return None


if __name__ == "__main__":
    run_main("differential", main)
