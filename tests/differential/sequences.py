"""Sequences of steps. They follow from the seed alone, so each provider can run them by itself."""

import copy
import hashlib
import json
from dataclasses import asdict, dataclass
from random import Random

from tests.differential import calls, hazards, refusals
from tests.differential.calls import Call, Maker
from tests.differential.world import World

_WEIGHTS: dict[Maker, float] = {
    calls.update_balancer: 2,
    calls.delete_balancer: 1.1,
    calls.create_listener: 7,
    calls.update_listener: 8,
    calls.delete_listener: 3.5,
    calls.create_pool: 7,
    calls.update_pool: 7,
    calls.delete_pool: 2.5,
    calls.create_member: 13,
    calls.update_member: 9,
    calls.delete_member: 5,
    calls.set_members: 8,
    calls.create_monitor: 5,
    calls.update_monitor: 5,
    calls.delete_monitor: 4,
    calls.move_floating_ip: 5,
    calls.move_interface: 3,
    refusals.refused: 9,
}
# How likely a hazard is to be taken when it is drawn: the more often drawn, the less.
_DARING = {
    "cleared-default-pool": 0.2,
    "disabled-member": 0.12,
    "further-row-state": 0.15,
    "monitored-listeners": 0.3,
    "floating-ip-checks": 1,
}
_USUAL_DARING = 0.5


@dataclass(frozen=True)
class Step:
    call: Call
    subject: str  # the label of the load balancer that is watched
    before: World
    after: World
    hazard: str | None

    def __str__(self) -> str:
        return f"{self.call.name} {self.call.target} {json.dumps(self.call.body)}"


@dataclass(frozen=True)
class Sequence:
    seed: int
    steps: tuple[Step, ...]

    @property
    def key(self) -> str:
        """Names a transcript, which is stale once the same seed gives other calls."""
        text = json.dumps([(asdict(step.call), bool(step.hazard)) for step in self.steps])
        return f"{self.seed:04}-{hashlib.sha256(text.encode()).hexdigest()[:10]}"


def generate(seed: int, length: int) -> Sequence:
    rng, world = Random(seed), World()
    steps: list[Step] = []
    while len(steps) < length:
        after = copy.deepcopy(world)
        try:
            call = _draw(rng, after)
        except IndexError:
            continue
        found = hazards.of(world.lb, call, after.lb)
        if len(found) > 1 or (found and rng.random() > _DARING.get(found[0], _USUAL_DARING)):
            continue
        subject = world.lb.label if world.lb else call.target
        steps.append(Step(call, subject, world, after, found[0] if found else None))
        world = World(None, after.plugged, after.counts) if found else after
    return Sequence(seed, tuple(steps))


def _draw(rng: Random, world: World) -> Call:
    if not world.lb:
        return calls.create_balancer(rng, world)
    weights = dict(_WEIGHTS)
    if not world.lb.enabled:
        weights[calls.update_balancer] *= 8
    return rng.choices(list(weights), list(weights.values()))[0](rng, world, world.lb)
