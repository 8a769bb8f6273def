"""Going back to ovn-octavia-provider: a load balancer as that provider would have written it.

* graph: the load balancer and all its children, as Octavia holds them.
* parked backend: one that is listed under a key that no client uses.

That provider knows one row for each protocol, and no weights, backups, custom probes, filters, or
parked or draining members. Rows that were *simplified* for it are marked ``for_reference``. They
stay so until a sync, or until a call newly asks for something that they cannot hold.
"""

from collections.abc import Iterator
from dataclasses import replace

from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.model.balancer import Balancer, VipLoss
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Algorithm, Pool, Protocol
from ovn_lb_provider.nbformat import spread
from ovn_lb_provider.nbformat.rows import Rows

_REFUSED = {
    "accept_allowed_cidrs": "allowed_cidrs",
    "accept_http_monitors": "an HTTP, HTTPS, TLS-HELLO or PING monitor",
    "accept_https": "HTTPS",
    "accept_monitor_port": "monitor_address or monitor_port",
    "accept_open_cidrs": "allowed_cidrs",
    "accept_round_robin": "ROUND_ROBIN",
}


def settled(after: Balancer, rows: Rows, change: Change) -> Balancer:
    """Return ``after`` simplified if it is or stays handed over, and else whole and unmarked.

    Raises for the handover of an enabled listener with ``allowed_cidrs``, which would open it. It
    also raises for a monitor that needs a prober, whose failing members would get clients.
    """
    monitors = ", ".join(
        sorted(x.monitor.id for x in after.pools.values() if x.monitor and x.by_prober)
    )
    filtering = ", ".join(sorted(each.id for each in after.filtered if each.enabled))
    if change.call is Call.HANDOVER:
        if filtering:
            raise ProviderError(
                f"ovn-octavia-provider would open listener {filtering} to everyone: "
                "disable or delete it, or remove its allowed_cidrs"
            )
        if monitors:
            raise ProviderError(
                f"ovn-octavia-provider cannot carry out monitor {monitors}: "
                "delete it, or replace it with a TCP one"
            )
        return simplified(after, rows)
    if not after.for_reference:
        return after
    if filtering or monitors:
        return replace(after, for_reference=False)
    simple = simplified(after, rows)
    reduced = after.with_pools(*(pool.reduced() for pool in after.pools.values()))
    needs_more = change.call.adopts or (change.asks_beyond_reference() and simple != reduced)
    return replace(after, for_reference=False) if needs_more else simple


def simplified(balancer: Balancer, rows: Rows) -> Balancer:
    """Return the load balancer, marked and without what ovn-octavia-provider's rows cannot hold.

    Pools that must share a row get the settings that keep a client on one member, since a pool that
    asked for those may depend on them.
    """
    pools = {id: _simple_pool(pool) for id, pool in balancer.pools.items()}
    stated = spread.in_effect(balancer, rows)
    for protocol in Protocol:
        own = stated.part(protocol).pools.values()
        split = sum(row.protocol is protocol and not row.auxiliary for row in rows) > 1
        if split or len({(pool.algorithm, pool.affinity) for pool in own}) > 1:
            by_source = any(pool.algorithm is Algorithm.SOURCE_IP for pool in own)
            algorithm = Algorithm.SOURCE_IP if by_source else Algorithm.SOURCE_IP_PORT
            affinity = max((pool.affinity or 0 for pool in own), default=0)
            pools |= {
                x.id: replace(pools[x.id], algorithm=algorithm, affinity=affinity) for x in own
            }
    listeners = {id: replace(each, allowed_cidrs=()) for id, each in balancer.listeners.items()}
    return replace(balancer, listeners=listeners, pools=pools, for_reference=True, drains={})


def _simple_pool(pool: Pool) -> Pool:
    monitor = pool.monitor and replace(pool.monitor, tcp=False, trying_tcp=False)
    members = {id: _simple_member(member) for id, member in pool.members.items()}
    return replace(pool, members=members, monitor=monitor)


def _simple_member(member: Member) -> Member:
    """Return the member without the settings and marks that ovn-octavia-provider lacks."""
    return replace(
        member,
        weight=1,
        backup=False,
        monitor_address=None,
        monitor_port=None,
        awaiting_probe=False,
        owner_probes=False,
        probe_restart=None,
        starting_since=None,
    )


def losses(graph: Balancer, stored: Balancer | None) -> Iterator[str]:
    """Yield a sentence for each thing in Octavia's graph that ovn-octavia-provider will not do."""
    graph = graph.with_ovn_state(stored)
    for name in sorted(graph.needs):
        yield f"it uses {_REFUSED[name]}, so calls that state this will be refused"
    if keys := sorted(name for name, on in graph.flavor.items() if on):
        yield f"its flavor's {', '.join(keys)} will be ignored"
    for address, loss in graph.lost_vips.items():
        if loss is VipLoss.TAKEN:
            yield f"it may answer again at {address}, which another port has taken: delete it"
    for listener in graph.filtered:
        yield f"listener {listener.id} will admit everyone if it is enabled: delete it"
    for id, listener in graph.listeners.items():
        if stored and id in stored.drains and listener.protocol is not Protocol.UDP:
            yield f"connections to former members of listener {id} may hang: wait for drain_timeout"
    for protocol in graph.protocols:
        pools = graph.part(protocol).pools
        if len({(pool.algorithm, pool.affinity) for pool in pools.values()}) > 1:
            yield f"pools {', '.join(sorted(pools))} will share one algorithm and persistence"
    for pool in graph.pools.values():
        yield from _losses_of(pool)


def _losses_of(pool: Pool) -> Iterator[str]:
    """Yield a sentence for each of the pool's settings that ovn-octavia-provider will ignore."""
    if pool.shares:
        yield f"the weights of pool {pool.id} will be ignored, 0 included"
    if pool.backups:
        yield f"the backup members of pool {pool.id} will get traffic like the others"
    if pool.monitor and pool.monitor.tcp:
        yield f"monitor {pool.monitor.id} will not probe with TCP"
    if pool.monitor and not pool.monitor.enabled:
        yield f"monitor {pool.monitor.id} will not probe when it is enabled: enable or delete it"
    for id, member in pool.members.items():
        if member.subnet_found:
            yield f"member {id} names no subnet, and will not be deletable: add it again with one"
        if member.starting:
            yield f"member {id} has passed no probe yet, and will get traffic all the same"
        if member.awaiting_probe:
            yield f"member {id} is down, and will get traffic all the same"
