"""Random new objects. Each function adds one to the world and returns the body that asks for it."""

from random import Random

from tests.differential import world as w
from tests.differential.world import Balancer, Listener, Member, Monitor, Pool, World
from tools.lib.sandbox.rest import Json

ALGORITHMS = ("SOURCE_IP_PORT", "SOURCE_IP")
DEFAULT_AFFINITY = 360
_PORTS = (53, 80, 81, 443, 5000, 6443, 8080)
_VIPS = {("a4",): 9, ("a6",): 3, ("a4", "a6"): 3, ("a6", "a4"): 2, ("c4",): 1, ("e4",): 2}


def chance(rng: Random, probability: float) -> bool:
    return rng.random() < probability


def protocol(rng: Random, lb: Balancer) -> str:
    if lb.protocols and chance(rng, 0.6):
        return rng.choice(sorted(lb.protocols))
    return rng.choices(("TCP", "UDP", "SCTP"), (5, 3, 1))[0]


def balancer(rng: Random, world: World) -> tuple[Balancer, Json]:
    main, *others = subnets = rng.choices(list(_VIPS), list(_VIPS.values()))[0]
    vips = {subnet: f"{w.PREFIXES[subnet]}{w.GENERATED_VIP}" for subnet in subnets}
    lb = world.lb = Balancer(world.label("lb"), vips, enabled=chance(rng, 0.94))
    body: Json = {"name": lb.label, "provider": "ovn", "project_id": "@project"}
    body |= {"vip_subnet_id": f"@{main}", "admin_state_up": lb.enabled}
    if others:
        body["additional_vips"] = [{"subnet_id": f"@{subnet}"} for subnet in others]
    if subnets == ("a4",) and chance(rng, 0.2):
        body["vip_port_id"], vips[main] = "@user-port", w.USER_PORT
    elif chance(rng, 0.25):
        body["vip_address"] = vips[main] = f"{w.PREFIXES[main]}{w.CHOSEN_VIP}"
    return lb, body


def listener(rng: Random, world: World, lb: Balancer, protocol: str) -> tuple[Listener, Json]:
    taken = {each.port for each in lb.listeners.values() if each.protocol == protocol}
    port = rng.choice([each for each in _PORTS if each not in taken])
    label = world.label("l")
    new = lb.listeners[label] = Listener(protocol, port, enabled=chance(rng, 0.9))
    body = {"name": label, "protocol": protocol, "protocol_port": port}
    # What the SDK and Horizon send.
    extras = {"allowed_cidrs": [], "connection_limit": -1} if chance(rng, 0.2) else {}
    return new, {**body, "admin_state_up": new.enabled, **extras}


def pool(rng: Random, world: World, lb: Balancer, protocol: str) -> tuple[Pool, Json]:
    label = world.label("p")
    algorithm = rng.choices(ALGORITHMS, (3, 1))[0]
    new = lb.pools[label] = Pool(protocol, algorithm, enabled=chance(rng, 0.92))
    body: Json = {"name": label, "protocol": protocol, "lb_algorithm": algorithm}
    if chance(rng, 0.15):
        body["session_persistence"] = persistence(rng, new)
    return new, {**body, "admin_state_up": new.enabled}


def persistence(rng: Random, pool: Pool) -> Json:
    if pool.protocol == "TCP" or chance(rng, 0.2):  # Octavia forbids a timeout for TCP
        pool.affinity = DEFAULT_AFFINITY
        return {"type": "SOURCE_IP"}
    pool.affinity = rng.choice((30, 600))
    return {"type": "SOURCE_IP", "persistence_timeout": pool.affinity}


def member(rng: Random, world: World, lb: Balancer, pool_label: str) -> Json:
    members = lb.pools[pool_label].members
    versions = {subnet[1] for subnet in lb.vips}
    taken = {each.address for each in members.values()}
    free = {
        (subnet, f"{prefix}{host}"): 1 if host == w.PORTLESS else 8
        for subnet, prefix in w.PREFIXES.items()
        for host in (*w.SERVERS[subnet[0]], w.PORTLESS)
        if subnet[1] in versions and f"{prefix}{host}" not in taken
    }
    subnet, address = rng.choices(list(free), list(free.values()))[0]
    label = world.label("m")
    port = 9000 + int(pool_label.removeprefix("p"))
    members[label] = Member(address, port, subnet, enabled=chance(rng, 0.9))
    return listed(rng, lb, label, members[label])


def listed(rng: Random, lb: Balancer, label: str, member: Member) -> Json:
    body: Json = {"name": label, "address": member.address, "protocol_port": member.port}
    if member.subnet != lb.subnet or chance(rng, 0.8):
        body["subnet_id"] = f"@{member.subnet}"
    if not member.enabled or chance(rng, 0.5):
        body["admin_state_up"] = member.enabled
    return body


def monitor(rng: Random, world: World, pool: Pool) -> Json:
    settings = {
        "delay": rng.randint(5, 9),
        "timeout": rng.randint(1, 4),
        "max_retries": rng.randint(1, 4),
        "max_retries_down": rng.randint(1, 4),
    }
    new = pool.monitor = Monitor(world.label("hm"), enabled=chance(rng, 0.95), **settings)
    kind = "TCP" if pool.protocol == "TCP" else "UDP-CONNECT"
    return {"name": new.label, "type": kind, "admin_state_up": new.enabled, **settings}


def graph(rng: Random, world: World, lb: Balancer) -> list[Json]:
    """The listeners of a single-call create.

    Each has a protocol of its own, since Octavia hands over pools in no fixed order and those of
    one protocol share an algorithm.
    """
    listeners = []
    for each in dict.fromkeys(rng.choices(("TCP", "UDP", "SCTP"), (5, 3, 1), k=2)):
        front, body = listener(rng, world, lb, each)
        back, pool_body = pool(rng, world, lb, each)
        label = front.pool = pool_body["name"]
        pool_body["members"] = [member(rng, world, lb, label) for _ in range(rng.randint(0, 3))]
        if chance(rng, 0.35):
            pool_body["healthmonitor"] = monitor(rng, world, back)
        listeners.append({**body, "default_pool": pool_body})
    return listeners
