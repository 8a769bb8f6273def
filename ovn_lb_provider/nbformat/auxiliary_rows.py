"""Rows that serve no client, and hold what OVN must know but a load balancer's own row cannot.

* On a row with an affinity, OVN 23.03 sends a client back to its backend under whichever key that
  is listed. So such a row's parked backends are here.
* OVN probes only backends, on their own port and with their row's protocol. So the targets of a
  pool that is probed apart, or whose monitor is trying TCP, are listed here as backends.

An annex has none of the keys by which Neutron and other providers know a load balancer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ovn_lb_provider.model.balancer import Balancer, Operating, Protocol, family
from ovn_lb_provider.nbformat import health_checks, keys, parking
from ovn_lb_provider.nbformat.parking import ParkedBackends
from ovn_lb_provider.nbformat.rows import Check, Row, Rows


def render(balancer: Balancer, parts: Sequence[tuple[Row, Balancer]], stored: Rows) -> Rows:
    """At most one for each protocol. ``parts`` are the rendered rows, with what they hold."""
    found = []
    for protocol in Protocol:
        parked = [
            (row, parked_group)
            for row, part in parts
            if row.protocol == protocol and parking.is_sticky(part, row.options)
            for parked_group in parking.parked_backends(part, sticky=True)
        ]
        if parked_backends := [parked_group for _, parked_group in parked] + list(
            _targets(balancer, protocol)
        ):
            old = next(
                (x for x in stored if x.auxiliary and x.protocol == protocol), Row(auxiliary=True)
            )
            # Probes need no attachment, and the dead have no connections to keep.
            routers = frozenset(
                router
                for row, parked_group in parked
                if any(member.health is not Operating.ERROR for member in parked_group.members)
                for router in row.routers
            )
            found.append(replace(_filled(old, parked_backends), protocol=protocol, routers=routers))
    return tuple(sorted(found, key=lambda row: (row.uuid is None, row.uuid)))


def _targets(balancer: Balancer, protocol: Protocol) -> Iterator[ParkedBackends]:
    """The key's port only tells the pools apart."""
    pools = [
        pool
        for _, pool in sorted(balancer.pools.items())
        if (pool.has_custom_probes and pool.probe_protocol is protocol)
        or (pool.tries_tcp and protocol is Protocol.TCP)
    ]
    for number, pool in enumerate(filter(balancer.serves, pools), 1):
        targets = {m.target: m for m in pool.members.values() if m.probe and not m.owner_probes}
        for version, address in keys.PROBING.items():
            members = [
                replace(member, address=ip, port=port)
                for (ip, port), member in sorted(targets.items())
                if family(ip) == version
            ]
            if members:
                yield ParkedBackends(keys.endpoint(address, number), pool, members, probed=True)


def _filled(old: Row, parked_backends: list[ParkedBackends]) -> Row:
    known = {check.vip: check for check in old.checks}
    probed = [parked_group for parked_group in parked_backends if parked_group.probed]
    return replace(
        old,
        vips={parked_group.key: parked_group.backends for parked_group in parked_backends},
        ip_port_mappings=dict(
            keys.mapping_entry(m.ip, m.probe)
            for parked_group in probed
            for m in parked_group.members
            if m.probe
        ),
        checks=health_checks.ordered(
            replace(
                known.get(parked_group.key, Check()),
                vip=parked_group.key,
                options=health_checks.options(monitor),
            )
            for parked_group in probed
            if (monitor := parked_group.pool.monitor)
        ),
    )
