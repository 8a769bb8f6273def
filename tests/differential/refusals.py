"""Calls that a provider must refuse. They leave the world as it is."""

import copy
from dataclasses import replace
from random import Random

from tests.differential import bodies, calls
from tests.differential import world as w
from tests.differential.calls import Call, Maker
from tests.differential.world import Balancer, World
from tools.lib.sandbox.rest import Json

_COOKIE = {"session_persistence": {"type": "HTTP_COOKIE"}}
_SPOILERS: list[tuple[Maker, Json]] = [
    (calls.create_listener, {"protocol": "HTTP", "default_pool_id": None}),
    (calls.create_listener, {"allowed_cidrs": ["192.0.2.0/24"]}),
    (calls.update_listener, {"allowed_cidrs": ["192.0.2.0/24"]}),
    (calls.create_pool, {"protocol": "PROXY"}),
    (calls.create_pool, {"lb_algorithm": "ROUND_ROBIN"}),
    (calls.create_pool, _COOKIE),
    (calls.update_pool, {"lb_algorithm": "LEAST_CONNECTIONS"}),
    (calls.update_pool, _COOKIE),
    (calls.create_member, {"monitor_port": 8000}),
    (calls.update_member, {"monitor_address": "192.0.2.1"}),
    (calls.create_monitor, {"type": "HTTP"}),
    (calls.create_monitor, {"type": "PING"}),
]


def refused(rng: Random, world: World, lb: Balancer) -> Call:
    scratch = copy.deepcopy(world)
    assert scratch.lb
    if bodies.chance(rng, 0.05):
        return Call("loadbalancer", "failover", lb.label, refused=True)
    if bodies.chance(rng, 0.3):
        call = _bad_member(rng, scratch, scratch.lb)
    else:
        make, spoiler = rng.choice(_SPOILERS)
        call = make(rng, scratch, scratch.lb)
        call.body.update(spoiler)
    return replace(call, refused=True)


def _bad_member(rng: Random, world: World, lb: Balancer) -> Call:
    call = rng.choice((calls.create_member, calls.set_members))(rng, world, lb)
    same, other = (f"b{lb.subnet[1]}", "b6" if lb.subnet[1] == "4" else "b4")
    flaws: list[Json] = [
        {"address": f"{w.PREFIXES[same]}98", "subnet_id": None},
        {"monitor_port": 8000},
    ]
    if len(lb.vips) == 1:
        flaws.append({"address": f"{w.PREFIXES[other]}98", "subnet_id": f"@{other}"})
    member = call.body.get("members", [call.body])[-1]
    member.update(rng.choice(flaws))
    if member.get("subnet_id", "") is None:
        del member["subnet_id"]
    return call
