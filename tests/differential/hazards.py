"""A hazard is a step after which ovn-octavia-provider's rows no longer say what the user asked for.

A sequence takes few of them. Such a step is compared like any other; then its load balancer is
thrown away, because whatever followed would only compare the damage.
"""

from collections.abc import Iterator

from tests.differential.calls import Call
from tests.differential.world import Balancer


def of(old: Balancer | None, call: Call, new: Balancer | None) -> list[str]:
    if call.refused:
        return ["refused-graph"] if "listeners" in call.body else []
    if not new:
        return []
    old = old or Balancer(new.label, new.vips, new.enabled)
    found = [*_structure(old, call, new), *_members(old, call, new), *_monitors(old, call, new)]
    return sorted(set(found))


def _structure(old: Balancer, call: Call, new: Balancer) -> Iterator[str]:
    if call.name == "listener delete" and not old.listeners[call.target].enabled:
        yield "deleted-disabled-listener"
    if call.name == "listener update" and call.body.get("default_pool_id", "") is None:
        yield "cleared-default-pool"
    if call.name == "pool create":
        for listener in new.listeners_of(call.target).values():
            if not (listener.enabled and new.pools[call.target].enabled):
                yield "disabled-link"
    further = new.protocols - old.protocols if len(new.protocols) > 1 else set()
    for children in new.listeners.values(), new.pools.values():
        if any(c.protocol in further and c.enabled != new.enabled for c in children):
            yield "further-row-state"
    if call.kind == "floatingip":
        monitored = [pool.protocol for pool in new.pools.values() if pool.monitor]
        if new.on_user_port:
            yield "floating-ip-on-user-port"
        elif not new.floating_ip and len(set(monitored)) < len(monitored):
            yield "floating-ip-checks"


def _members(old: Balancer, call: Call, new: Balancer) -> Iterator[str]:
    if call.name == "member update" and "admin_state_up" not in call.body:
        members = [new.pools[call.pool].members[call.target]]
    elif call.name in ("healthmonitor create", "healthmonitor delete", "member batch"):
        members = list(new.pools[call.pool].members.values())
    else:
        members = [m for _, _, m in new.members() if call.name == "loadbalancer create"]
    if not all(member.enabled for member in members):
        yield "disabled-member"
    if call.kind == "member" and call.verb != "delete":
        pool = new.pools[call.pool]
        if not pool.monitor and any(p.monitor for p in new.pools_of(pool.protocol).values()):
            yield "unmonitored-neighbour"


def _monitors(old: Balancer, call: Call, new: Balancer) -> Iterator[str]:
    for label, pool in new.pools.items():
        was = old.pools.get(label)
        had = bool(was and was.monitor)
        if had != bool(pool.monitor) and not pool.enabled:
            yield "monitor-on-disabled-pool"
        if not pool.monitor:
            continue
        if not pool.monitor.enabled:
            yield "disabled-monitor"
        listeners = new.listeners_of(label).keys()
        moved = had and listeners != old.listeners_of(label).keys()
        first = call.name == "listener create" and len(listeners) == 1
        ipv4 = all(subnet[1] == "4" for subnet in new.vips)
        if len(listeners) > 1 or (moved and not (first and ipv4)):
            yield "monitored-listeners"
        elif had and pool.members and old.serves(label) and not new.serves(label):
            yield "probes-withdrawn"
