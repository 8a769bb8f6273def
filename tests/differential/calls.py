"""The calls that a sequence draws from.

Each function changes the world as Octavia or Neutron would and returns the request, in which
"@label" stands for an id. It raises IndexError if there is nothing to make the call on.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from tests.differential import bodies
from tests.differential import world as w
from tests.differential.bodies import chance
from tests.differential.world import Balancer, World
from tools.lib.sandbox.rest import Json

_INTERFACES = (*w.PLUGGED, ("r1", "b6"), ("r1", "c4"), ("r2", "a4"), ("r2", "c4"))
_MOST = 4  # listeners, pools, or members of a pool


@dataclass(frozen=True)
class Call:
    kind: str
    verb: str
    target: str = ""
    body: Json = field(default_factory=dict)
    pool: str = ""  # of a member or a monitor, or the pool itself
    refused: bool = False

    @property
    def name(self) -> str:
        return f"{self.kind} {self.verb}"


Maker = Callable[[Random, World, Balancer], Call]


def create_balancer(rng: Random, world: World) -> Call:
    lb, body = bodies.balancer(rng, world)
    if chance(rng, 0.6):
        body["listeners"] = bodies.graph(rng, world, lb)
    refused = chance(rng, 0.1)
    if refused:
        world.lb = None
        if "listeners" in body:
            body["listeners"][-1]["default_pool"]["lb_algorithm"] = "LEAST_CONNECTIONS"
        else:
            body = {key: body[key] for key in ("name", "provider", "project_id")}
            body |= {"vip_subnet_id": "@a4", "vip_address": f"{w.PREFIXES['a4']}11"}
    return Call("loadbalancer", "create", lb.label, body, refused=refused)


def _toggle(rng: Random, thing: Balancer | w.Listener | w.Pool | w.Member | w.Monitor) -> Json:
    thing.enabled = not thing.enabled if chance(rng, 0.85) else thing.enabled
    return {"admin_state_up": thing.enabled}


def _pick(rng: Random, enabled: dict[str, bool]) -> str:
    """Prefer what is disabled, so that most of a sequence has traffic to balance."""
    return rng.choice([label for label, on in enabled.items() for _ in range(1 if on else 4)])


def _room(count: int) -> None:
    if count >= _MOST:
        raise IndexError


def update_balancer(rng: Random, world: World, lb: Balancer) -> Call:
    body = _toggle(rng, lb) if chance(rng, 0.7) else {"description": "new"}
    return Call("loadbalancer", "update", lb.label, body)


def delete_balancer(rng: Random, world: World, lb: Balancer) -> Call:
    world.lb = None
    return Call("loadbalancer", "delete", lb.label, {"cascade": bool(lb.protocols)})


def create_listener(rng: Random, world: World, lb: Balancer) -> Call:
    _room(len(lb.listeners))
    new, body = bodies.listener(rng, world, lb, bodies.protocol(rng, lb))
    if (pools := list(lb.pools_of(new.protocol))) and chance(rng, 0.65):
        new.pool = rng.choice(pools)
        body["default_pool_id"] = f"@{new.pool}"
    return Call("listener", "create", body["name"], {**body, "loadbalancer_id": f"@{lb.label}"})


def update_listener(rng: Random, world: World, lb: Balancer) -> Call:
    label = _pick(rng, {label: each.enabled for label, each in lb.listeners.items()})
    listener = lb.listeners[label]
    body: Json = {"connection_limit": 100}
    if chance(rng, 0.45):
        body = _toggle(rng, listener)
    elif chance(rng, 0.8):
        pools = [*lb.pools_of(listener.protocol), None]
        listener.pool = rng.choice([each for each in pools if each != listener.pool])
        body = {"default_pool_id": listener.pool and f"@{listener.pool}"}
    return Call("listener", "update", label, body)


def delete_listener(rng: Random, world: World, lb: Balancer) -> Call:
    del lb.listeners[label := rng.choice(list(lb.listeners))]
    return Call("listener", "delete", label)


def create_pool(rng: Random, world: World, lb: Balancer) -> Call:
    _room(len(lb.pools))
    vacant = [label for label, each in lb.listeners.items() if not each.pool]
    if vacant and chance(rng, 0.85):
        listener = lb.listeners[label := rng.choice(vacant)]
        _, body = bodies.pool(rng, world, lb, listener.protocol)
        body["listener_id"], listener.pool = f"@{label}", body["name"]
    else:
        _, body = bodies.pool(rng, world, lb, bodies.protocol(rng, lb))
        body["loadbalancer_id"] = f"@{lb.label}"
    return Call("pool", "create", body["name"], body, body["name"])


def update_pool(rng: Random, world: World, lb: Balancer) -> Call:
    pool = lb.pools[label := _pick(rng, {label: p.enabled for label, p in lb.pools.items()})]
    body = _toggle(rng, pool) if chance(rng, 0.6) else {}
    if chance(rng, 0.25):
        body["lb_algorithm"] = pool.algorithm = rng.choice(bodies.ALGORITHMS)
    if pool.affinity and chance(rng, 0.5):
        body["session_persistence"], pool.affinity = None, 0
    elif chance(rng, 0.2):
        body["session_persistence"] = bodies.persistence(rng, pool)
    return Call("pool", "update", label, body or {"description": "new"}, label)


def delete_pool(rng: Random, world: World, lb: Balancer) -> Call:
    del lb.pools[label := rng.choice(list(lb.pools))]
    for listener in lb.listeners_of(label).values():
        listener.pool = None
    return Call("pool", "delete", label, pool=label)


def create_member(rng: Random, world: World, lb: Balancer) -> Call:
    _room(len(lb.pools[pool := rng.choice(list(lb.pools))].members))
    body = bodies.member(rng, world, lb, pool)
    return Call("member", "create", body["name"], body, pool)


def update_member(rng: Random, world: World, lb: Balancer) -> Call:
    label = _pick(rng, {label: member.enabled for _, label, member in lb.members()})
    pool, member = next((pool, m) for pool, each, m in lb.members() if each == label)
    body = _toggle(rng, member) if chance(rng, 0.8) else {"weight": rng.randint(2, 9)}
    member.weight = body.get("weight", member.weight)
    return Call("member", "update", label, body, pool)


def delete_member(rng: Random, world: World, lb: Balancer) -> Call:
    pool, label, _ = rng.choice(list(lb.members()))
    del lb.pools[pool].members[label]
    return Call("member", "delete", label, pool=pool)


def set_members(rng: Random, world: World, lb: Balancer) -> Call:
    members = lb.pools[pool := rng.choice(list(lb.pools))].members
    additive = chance(rng, 0.2)
    unlisted = [label for label in members if chance(rng, 0.35)]
    listed = []
    for label in (each for each in members if each not in unlisted):
        members[label].enabled = chance(rng, 0.9)
        members[label].weight = 1  # Octavia's default for what a batch leaves out
        listed.append(bodies.listed(rng, lb, label, members[label]))
    # Before dropping any: Octavia would take a newcomer at the same address for the old member.
    added = min(rng.randint(0, 3), _MOST + 1 - len(members))
    listed += [bodies.member(rng, world, lb, pool) for _ in range(added)]
    for label in () if additive else unlisted:
        del members[label]
    return Call("member", "batch", pool, {"members": listed, "additive_only": additive}, pool)


def create_monitor(rng: Random, world: World, lb: Balancer) -> Call:
    pool = rng.choice([label for label, each in lb.pools.items() if not each.monitor])
    body = {**bodies.monitor(rng, world, lb.pools[pool]), "pool_id": f"@{pool}"}
    return Call("healthmonitor", "create", body["name"], body, pool)


def _monitored(rng: Random, lb: Balancer) -> tuple[str, w.Monitor]:
    return rng.choice([(label, pool.monitor) for label, pool in lb.pools.items() if pool.monitor])


def update_monitor(rng: Random, world: World, lb: Balancer) -> Call:
    pool, monitor = _monitored(rng, lb)
    name = rng.choice(("delay", "timeout", "max_retries", "max_retries_down"))
    if chance(rng, 0.25):
        body = _toggle(rng, monitor)
    else:
        body = {name: rng.randint(5, 9) if name == "delay" else rng.randint(1, 4)}
        setattr(monitor, name, body[name])
    return Call("healthmonitor", "update", monitor.label, body, pool)


def delete_monitor(rng: Random, world: World, lb: Balancer) -> Call:
    pool, monitor = _monitored(rng, lb)
    lb.pools[pool].monitor = None
    return Call("healthmonitor", "delete", monitor.label, pool=pool)


def move_floating_ip(rng: Random, world: World, lb: Balancer) -> Call:
    if label := lb.floating_ip:
        lb.floating_ip = None
        return Call("floatingip", "update", label, {"port_id": None})
    reachable = zip(lb.vips, lb.vip_ports, strict=True)
    port = rng.choice([p for s, p in reachable if s[1] == "4" and ("r1", s) in world.plugged])
    label = lb.floating_ip = rng.choice(list(w.FLOATING_IPS))
    return Call("floatingip", "update", label, {"port_id": f"@{port}"})


def move_interface(rng: Random, world: World, lb: Balancer) -> Call:
    needed = {("r1", subnet) for subnet in lb.vips if lb.floating_ip}  # Neutron would refuse
    router, subnet = interface = rng.choice([each for each in _INTERFACES if each not in needed])
    if interface in world.plugged:
        world.plugged.remove(interface)
        return Call("router", "unplug", router, {"subnet": subnet})
    world.plugged.append(interface)
    return Call("router", "plug", router, {"subnet": subnet})
