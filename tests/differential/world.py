"""What the user has asked for so far. Objects go by label, and addresses are those of lane 0."""

from collections.abc import Iterator
from dataclasses import dataclass, field

# A subnet's label is its network's and its IP version. Network e is an external provider network.
PREFIXES = {
    "a4": "10.0.1.",
    "a6": "fd00:0:1::",
    "b4": "10.0.2.",
    "b6": "fd00:0:2::",
    "c4": "10.0.3.",
    "e4": "10.0.9.",
}
SERVERS = {"a": (11, 12, 13), "b": (11, 12), "c": (11,), "e": ()}
PORTLESS = 99
USER_PORT = "10.0.1.50"
CHOSEN_VIP = 60
GENERATED_VIP = 100  # stands for whatever address Neutron picked
PROBE_SOURCE = 2  # likewise
FLOATING_IPS = {"f1": "10.0.9.101", "f2": "10.0.9.102"}
# Router r1 also has a gateway on network e.
PLUGGED = (("r1", "a4"), ("r1", "a6"), ("r1", "b4"))


def version(address: str) -> int:
    return 6 if ":" in address else 4


def bracketed(address: str) -> str:
    return f"[{address}]" if ":" in address else address


@dataclass
class Member:
    address: str
    port: int
    subnet: str
    enabled: bool = True
    weight: int = 1

    @property
    def server(self) -> str | None:
        """The label of the Neutron port that has the address."""
        host = int(self.address.removeprefix(PREFIXES[self.subnet]))
        return f"vm-{self.subnet[0]}{host}" if host in SERVERS[self.subnet[0]] else None


@dataclass
class Monitor:
    label: str
    delay: int
    timeout: int
    max_retries: int
    max_retries_down: int
    enabled: bool = True


@dataclass
class Pool:
    protocol: str
    algorithm: str
    affinity: int = 0  # seconds
    enabled: bool = True
    members: dict[str, Member] = field(default_factory=dict)
    monitor: Monitor | None = None


@dataclass
class Listener:
    protocol: str
    port: int
    pool: str | None = None
    enabled: bool = True


@dataclass
class Balancer:
    label: str
    vips: dict[str, str]  # by subnet, the main one first
    enabled: bool = True
    floating_ip: str | None = None
    listeners: dict[str, Listener] = field(default_factory=dict)
    pools: dict[str, Pool] = field(default_factory=dict)

    @property
    def subnet(self) -> str:
        return next(iter(self.vips))

    @property
    def on_user_port(self) -> bool:
        return USER_PORT in self.vips.values()

    @property
    def vip_ports(self) -> list[str]:
        return ["user-port"] if self.on_user_port else [f"vip{n}" for n in range(len(self.vips))]

    @property
    def protocols(self) -> set[str]:
        listening = {each.protocol for each in self.listeners.values()}
        return listening | {each.protocol for each in self.pools.values()}

    def pools_of(self, protocol: str) -> dict[str, Pool]:
        return {label: pool for label, pool in self.pools.items() if pool.protocol == protocol}

    def listeners_of(self, pool: str) -> dict[str, Listener]:
        return {label: each for label, each in self.listeners.items() if each.pool == pool}

    def members(self) -> Iterator[tuple[str, str, Member]]:
        for pool_label, pool in self.pools.items():
            yield from ((pool_label, label, member) for label, member in pool.members.items())

    def serves(self, pool: str) -> bool:
        listening = any(each.enabled for each in self.listeners_of(pool).values())
        return self.enabled and self.pools[pool].enabled and listening

    def labels(self) -> set[str]:
        monitors = (pool.monitor.label for pool in self.pools.values() if pool.monitor)
        members = (label for _, label, _ in self.members())
        return {self.label, *self.listeners, *self.pools, *monitors, *members}


@dataclass
class World:
    lb: Balancer | None = None
    plugged: list[tuple[str, str]] = field(default_factory=lambda: list(PLUGGED))
    counts: dict[str, int] = field(default_factory=dict)

    def label(self, prefix: str) -> str:
        self.counts[prefix] = self.counts.get(prefix, 0) + 1
        return f"{prefix}{self.counts[prefix]}"
