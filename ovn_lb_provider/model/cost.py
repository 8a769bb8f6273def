"""What a load balancer costs OVN and Open vSwitch, and the limits on that cost.

A *frontend* is one listener at one address: a key of the Northbound ``vips`` column. A *backend* is
one member under one frontend. Logical flows, OpenFlow flows and group buckets grow with those two.

Three things count before they cost anything, so that no later call has to be refused for them:

* a floating IP for each IPv4 VIP, because Neutron attaches it without asking the provider
* disabled listeners, pools, members and monitors
* one listener for a pool that has none
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ovn_lb_provider.model import cidrs
from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Balancer

# Of one VIP. Neutron allows one for each external network, and each multiplies the cost.
MOST_FLOATING_IPS = 2


@dataclass(frozen=True)
class Limits:
    """The ``[ovn]`` options of the same names, with their defaults."""

    max_pool_members_ipv4: int = 600
    max_pool_members_ipv6: int = 400
    max_frontends: int = 1000
    max_backends: int = 11000
    max_persistent_backends: int = 1000
    max_monitored_members: int = 5000
    max_filter_flows: int = 25000


# By limit: what it counts, and how.
COUNTED = {
    "max_pool_members_ipv4": "IPv4 members in one pool",
    "max_pool_members_ipv6": "IPv6 members in one pool",
    "max_frontends": "frontends (listeners x addresses, where an IPv4 VIP is two addresses: its "
    "own and a floating IP)",
    "max_backends": "backends (members x listeners x addresses, where an IPv4 VIP is two "
    "addresses)",
    "max_persistent_backends": "backends with session persistence (members x listeners x "
    "addresses, where an IPv4 VIP is two addresses)",
    "max_monitored_members": "members in pools with a health monitor",
    "max_filter_flows": "flows for allowed_cidrs (2 x the prefixes that the lists leave out x "
    "the networks, routers and router ports that have the load balancer)",
}


class Excess(NamedTuple):
    """A figure that is above its limit."""

    option: str
    pool_id: str | None  # None: the figure is the whole load balancer's
    figure: int
    limit: int


def addresses(balancer: Balancer) -> Counter[int]:
    """Return, by IP version, the number of VIPs plus one floating IP for each IPv4 VIP."""
    vips = Counter(family(vip.address) for vip in balancer.vips)
    return Counter({4: 2 * vips[4], 6: vips[6]})


def figures(balancer: Balancer) -> Counter[tuple[str, str | None]]:
    """Return what each limit counts, keyed by its option and a pool's id, or None for a total."""
    at = addresses(balancer)
    listeners = Counter(each.pool_id for each in balancer.listeners.values())
    found: Counter[tuple[str, str | None]] = Counter()
    ports = max(len(balancer.listeners), len(balancer.pools))
    for pool in balancer.pools.values():
        for version, size in pool.sizes.items():
            backends = size * at[version] * (listeners[pool.id] or 1)
            found[f"max_pool_members_ipv{version}", pool.id] = size
            found["max_backends", None] += backends
            if pool.affinity:
                found["max_persistent_backends", None] += backends
            if pool.monitor:
                found["max_monitored_members", None] += size
    found["max_frontends", None] = ports * at.total()
    return found


def filter_flows(balancer: Balancer, places: int) -> int:
    """Return about how many OpenFlow flows the listeners' ``allowed_cidrs`` cost each host.

    ``places`` counts the networks, routers and router ports that have the load balancer. Listeners
    of one protocol share the flows of a list that they all have.
    """
    lists = {(each.protocol, each.allowed_cidrs) for each in balancer.filtered}
    versions = {family(vip.address) for vip in balancer.vips}
    return 2 * places * sum(cidrs.count_denied(x, v) for _, x in lists for v in versions)


def excesses(balancer: Balancer, limits: Limits) -> Iterator[Excess]:
    """Yield each of the load balancer's figures that is above its limit."""
    for (option, pool_id), figure in figures(balancer).items():
        if figure > (limit := getattr(limits, option)):
            yield Excess(option, pool_id, figure, limit)


def refused(before: Balancer | None, after: Balancer, limits: Limits) -> list[Excess]:
    """Return the figures that a call would raise to above their limits. If any, it is refused.

    ``before`` is None in a creation. A load balancer that is past a limit already may still add a
    few members: see ``_is_surge``.
    """
    found = list(excesses(after, limits))
    if not (found and before):
        return found
    old = {(each.option, each.pool_id): each.figure for each in excesses(before, limits)}
    if old and _is_surge(before, after):
        return []
    return [each for each in found if each.figure > old.get((each.option, each.pool_id), 0)]


def _is_surge(before: Balancer, after: Balancer) -> bool:
    """Whether only members differ, and each pool stays near the size it had before it grew.

    A pool may gain 3 members, or a twentieth if that is more, so that it can add before it deletes.
    """
    if before.listeners != after.listeners or before.pools.keys() != after.pools.keys():
        return False
    for id, new in after.pools.items():
        old = before.pools[id]
        ceilings = {v: n + max(3, n // 20) for v, n in old.surging().before_surge.items()}
        if (old.monitor, old.affinity) != (new.monitor, new.affinity) or any(
            size > ceilings.get(version, 0)
            for version, size in new.sizes.items()
            if size > old.sizes[version]
        ):
            return False
    return True
