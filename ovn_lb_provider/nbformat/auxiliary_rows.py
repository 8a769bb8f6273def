"""Auxiliary rows: ``Load_Balancer`` rows that serve no client, and hold what a main row cannot.

* Parked backends, which get no new connections, if the main row has session persistence. On such a
  row OVN 23.03 sends a client back to its backend under whichever key that is listed.
* Draining backends, which have left their listener and finish their open connections.
* The targets of custom probes, which use another address, port or protocol than clients do. OVN
  probes only backends, on their own port and with their row's protocol, so the targets are listed
  here as backends.

An auxiliary row has none of the keys by which Neutron and other providers know a load balancer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.member import RestartPhase
from ovn_lb_provider.model.pool import Protocol
from ovn_lb_provider.nbformat import drains, health_checks, keys, parking
from ovn_lb_provider.nbformat.parking import ParkedBackends
from ovn_lb_provider.nbformat.rows import Check, Row, Rows


def render(balancer: Balancer, parts: Sequence[tuple[Row, Balancer]], stored: Rows) -> Rows:
    """Return the auxiliary rows that the load balancer needs: at most one for each protocol.

    ``parts`` has the rendered main rows, each with the listeners and pools that it holds.
    ``stored`` rows are reused.
    """
    found = []
    for protocol in Protocol:
        own = [(row, part) for row, part in parts if row.protocol == protocol]
        groups = [(row, group) for row, part in own for group in _kept_apart(row, part)]
        if listed := [group for _, group in groups] + list(_targets(balancer, protocol)):
            old = next(
                (x for x in stored if x.auxiliary and x.protocol == protocol), Row(auxiliary=True)
            )
            # Routers translate the replies of open connections. Probes need no attachment.
            routers = frozenset(router for row, _ in groups for router in row.routers)
            ids = drains.recorded(old.external_ids, balancer.part(protocol).drains)
            row = _filled(old, listed)
            found.append(replace(row, protocol=protocol, routers=routers, external_ids=ids))
    return tuple(sorted(found, key=lambda row: (row.uuid is None, row.uuid)))


def _kept_apart(row: Row, part: Balancer) -> Iterator[ParkedBackends]:
    """Yield the backends of a main row's listeners that belong on the auxiliary row."""
    sticky = parking.is_sticky(part, row.options)
    placement = parking.Placement(part, sticky=sticky)
    if sticky:
        yield from placement.parked_backends()
    yield from placement.draining_backends()


def _targets(balancer: Balancer, protocol: Protocol) -> Iterator[ParkedBackends]:
    """Yield the custom probe targets of this protocol, grouped by pool and IP version.

    Each group's key has an unroutable address, and a port that only tells the pools apart.
    """
    pools = [
        pool
        for _, pool in sorted(balancer.pools.items())
        if (pool.probe_protocol is protocol and pool.has_custom_probes and not pool.by_prober)
        or (pool.tries_tcp and protocol is Protocol.TCP)
    ]
    for number, pool in enumerate(filter(balancer.serves, pools), 1):
        targets = {
            m.target: m
            for m in pool.members.values()
            if m.probe and not m.owner_probes and m.probe_restart is not RestartPhase.PAUSED
        }
        for version, address in keys.PROBING.items():
            members = [
                replace(member, address=ip, port=port)
                for (ip, port), member in sorted(targets.items())
                if family(ip) == version
            ]
            if members:
                yield ParkedBackends(keys.endpoint(address, number), members, probed_for=pool)


def _filled(old: Row, parked_backends: list[ParkedBackends]) -> Row:
    """Return ``old`` with these groups as its ``vips``, and health checks for the probed ones."""
    known = {check.vip: check for check in old.checks}
    probed = [group for group in parked_backends if group.probed_for]
    return replace(
        old,
        vips={group.key: group.backends for group in parked_backends},
        ip_port_mappings=dict(
            keys.mapping_entry(m.ip, m.probe) for group in probed for m in group.members if m.probe
        ),
        checks=health_checks.ordered(
            replace(
                known.get(group.key, Check()),
                vip=group.key,
                options=health_checks.options(monitor),
            )
            for group in probed
            if (monitor := group.probed_for and group.probed_for.monitor)
        ),
    )
