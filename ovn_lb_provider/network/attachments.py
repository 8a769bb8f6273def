"""Which switches and routers a row is attached to, and its ``ls_refs`` and ``lr_ref``.

A *row* is a Northbound ``Load_Balancer``, and its *homes* are the switches of its VIPs and members.
It belongs on those that are tenants' switches, on every router with an interface on one of their
subnets or a static route to a VIP, and on those routers' other switches. Gateway ports never count.
It is never where it would capture another project's traffic.

Deployed rows are often attached more widely, by accidents of history, and traffic may depend on
that. Such a router stays until the member or the interface that justified it is seen to go, or
until it has no path left to the VIP or any member.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace

from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.nbformat.rows import Row
from ovn_lb_provider.network.reach import Reach
from ovn_lb_provider.network.topology import Place, Topology


@dataclass(frozen=True)
class _Needs:
    homes: frozenset[str]  # the switches of the VIP and the members
    counts: Mapping[str, int]  # how many of them each tenant switch has
    routers: frozenset[str]


class Attachments:
    """Where the rows of one load balancer belong after a change.

    ``before`` and ``after`` are the load balancer around the change. ``unplugged`` has the router
    interfaces that were seen to go, as (router, switch).
    """

    def __init__(
        self,
        before: Balancer | None,
        after: Balancer,
        topology: Topology,
        unplugged: Set[tuple[str, str]],
    ) -> None:
        reach = Reach(topology)
        peers = reach.peers()
        self._now = _needs(after, topology, peers)
        self._was = self._now if before is after else _needs(before, topology, peers)
        self._excluded = reach.excluded(list(after.members_and_draining()))
        self._families = {family(vip.address) for vip in after.vips}
        self._topology = topology
        self._unplugged = unplugged

    def attached(self, row: Row) -> Row:
        """Return the row with the switches and routers that it belongs on."""
        was, now, excluded, topology = self._was, self._now, self._excluded, self._topology
        stored_counts = keys.json_object(row.external_ids.get(keys.SWITCH_REFS))
        stored_refs = keys.split(row.external_ids.get(keys.ROUTER_REFS))

        # Keep the stored ``ls_refs`` count unless this change alters that switch's members.
        counts = {s: n for s, n in stored_counts.items() if s in topology.switches}
        for switch in [*was.counts, *now.counts]:
            if switch not in now.counts:
                counts.pop(switch, None)
            elif switch not in counts or was.counts.get(switch) != now.counts[switch]:
                counts[switch] = now.counts[switch]

        homes = now.homes | counts.keys()
        lapsed = was.routers | {router for router, switch in self._unplugged if switch in homes}
        candidates = ({*row.routers, *stored_refs} & topology.routers) - lapsed | now.routers
        justified = _with_a_path(candidates, homes, counts.keys(), topology) - excluded
        routers = (now.routers - excluded) | (row.routers & justified)
        refs = [r for r in stored_refs if r in justified or r in routers]
        refs += sorted(routers - row.routers)

        inside = [i for i in topology.interfaces if i.router in routers and not i.gateway]
        usable = (i for i in inside if not self._families.isdisjoint(map(family, i.networks)))
        switches = {i.switch for i in usable if not i.pinned}
        kept = {*counts, *(i.switch for i in inside if i.switch not in was.counts)}
        switches |= now.counts.keys() | (row.switches & kept)

        ids = dict(row.external_ids)
        if counts != stored_counts:
            ids[keys.SWITCH_REFS] = json.dumps(counts)
        if set(refs) | routers != set(stored_refs):
            ids[keys.ROUTER_REFS] = ",".join(dict.fromkeys(refs + sorted(routers)))
        if not keys.split(ids.get(keys.ROUTER_REFS)):
            ids.pop(keys.ROUTER_REFS, None)
        return replace(
            row,
            external_ids=ids,
            switches=frozenset(switches & topology.switches - excluded) | _unmanaged(row.switches),
            routers=routers | _unmanaged(row.routers),
        )


def _needs(part: Balancer | None, topology: Topology, peers: Set[str]) -> _Needs:
    """Return the switches and routers that the load balancer's VIPs and members call for.

    ``peers`` are the routers with a static route to a VIP. A draining member keeps its routers, but
    ``ls_refs`` no longer counts it.
    """
    if not part:
        return _Needs(frozenset(), {}, frozenset())
    vips = [at for vip in part.vips if (at := topology.vips.get(vip.address)) and at.switch]
    counted = Counter(place.switch for place in vips)
    counted.update(filter(None, (topology.subnets.get(m.subnet_id) for m in part.members())))
    named = {member.subnet_id for member in part.members_and_draining()}
    used = {*vips, *(Place(id, switch) for id in named if (switch := topology.subnets.get(id)))}
    subnet_ids = {place.subnet_id for place in used}
    tenants = topology.switches - topology.provider_switches
    return _Needs(
        homes=topology.switches & {place.switch for place in used},
        counts={switch: count for switch, count in counted.items() if switch in tenants},
        routers=frozenset(
            i.router for i in topology.interfaces if not i.gateway and i.subnet_ids & subnet_ids
        ).union(peers),
    )


def _with_a_path(
    routers: Set[str], homes: Set[str], counted: Set[str], topology: Topology
) -> set[str]:
    """Return those of the ``routers`` that reach one of the ``homes``, also through each other.

    ``counted`` has the homes that are tenants' switches.
    """
    interfaces = [i for i in topology.interfaces if i.router in routers]
    inside = [i for i in interfaces if not i.gateway]
    found: set[str] = set()
    # A gateway on the VIP's network is a path too, unless a tenant switch without a router
    # shows that the way in was an interface, and has been unplugged.
    if counted <= {i.switch for i in inside}:
        found = {i.router for i in interfaces if i.gateway and i.switch in homes}
    routers_on, switches_of = defaultdict(list), defaultdict(list)
    for each in inside:
        routers_on[each.switch].append(each.router)
        switches_of[each.router].append(each.switch)
    waiting = [*homes, *(switch for router in found for switch in switches_of.pop(router, ()))]
    while waiting:
        for router in routers_on.pop(waiting.pop(), ()):
            found.add(router)
            waiting += switches_of.pop(router, ())
    return found


def _unmanaged(names: frozenset[str]) -> frozenset[str]:
    """Return the switches or routers that are not Neutron's. Such attachments are left alone."""
    return frozenset(name for name in names if not name.startswith(keys.NEUTRON_PREFIX))
