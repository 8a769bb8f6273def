"""The rules that enforce ``allowed_cidrs``, and the places where they must be.

* filtered listener: one whose ``allowed_cidrs`` keep some client out.
* twin: the ``Load_Balancer`` row that serves filtered listeners.
* anchor: a port of our own, which brings the load balancer's ACLs to a switch.
* router's group: the switch ports that lead to a router.

OVN balances on the first switch or router that has the twin, and after that nothing shows which
listener a packet was for. So a denied client's packet is dropped at each place before that:

1. on entering a switch that has the twin;
2. on leaving any switch for a router that has the twin;
3. in that router, which would otherwise pass it to the gateway chassis to be balanced there;
4. in that router after balancing, unless it came in by a port of the router's group. This covers a
   port that was added while no agent ran. It goes by the member's address, and so also hits that
   member's other listeners.

The rules only drop. They list the denied prefixes, because ``!=`` on a list multiplies OVN's flows.
If they would not hold, the twins are attached nowhere, and the listeners are *closed*.
"""

from collections.abc import Iterable, Iterator

from ovn_lb_provider.model import cidrs, cost
from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Balancer, Closure, Listener
from ovn_lb_provider.model.pool import Protocol
from ovn_lb_provider.nbformat import filters, keys, twins
from ovn_lb_provider.nbformat.filters import Attached, Filter, FilterFacts, Group, Rule
from ovn_lb_provider.nbformat.rows import Rows

# Priorities. Rule 4 has a low one, so that its exemption ranks below an operator's policies.
_FIRST, _LAST = 32767, filters.EXEMPTION - 1
_BALANCED = "ct_mark.natted == 1"
# A tenant can add networks without asking us, up to this many times ``max_filter_flows``.
HEADROOM = 4

WHY_CLOSED = {
    Closure.TRANSLATION: "NB_Global has options:acl_ct_translation, with which the filter leaks",
    Closure.POLICY: "one of its routers has a policy that conflicts with the filter",
    Closure.COST: f"the filter would cost over {HEADROOM} times [ovn] max_filter_flows",
}


def closure(
    balancer: Balancer, rows: Rows, facts: FilterFacts, limits: cost.Limits
) -> Closure | None:
    """Return why the load balancer's filtered listeners must be closed, or None."""
    switches, routers = _places(rows, facts)
    places = len(switches) + sum(1 + len(facts.ports[name]) for name in routers)
    if cost.filter_flows(balancer, places) > HEADROOM * limits.max_filter_flows:
        return Closure.COST
    if balancer.filtered and facts.translates:
        return Closure.TRANSLATION
    return Closure.POLICY if routers & facts.with_foreign_policy else None


def wanted(balancer: Balancer | None, rows: Rows, facts: FilterFacts) -> Filter:
    """Return the filter for a load balancer that is stored as these rows."""
    if not (balancer and balancer.filtered) or balancer.closed is Closure.COST:
        return Filter()
    floating = sorted({ip for row in rows for ip in keys.floating_ips(row.external_ids)})
    matches = list(_matches(balancer, [*balancer.addresses, *floating]))
    before, after = {x for x, _ in matches}, {x for _, x in matches if x}
    switches, routers = _places(rows, facts)
    on_entering = tuple(Rule(filters.FROM_PORT, _FIRST, match) for match in sorted(before))
    attached = {}
    for protocol in {each.protocol for each in balancer.filtered}:
        own = tuple(row for row in rows if row.protocol is protocol)
        uuids = frozenset(row.uuid for row in own if twins.is_twin(row))
        attached[protocol] = Attached(uuids, *_places(() if balancer.closed else own, facts))
    return Filter(
        anchors=Group(switches, on_entering),
        routers={x: _at_router(x, facts.ports[x], before, after) for x in routers if before},
        attached=attached,
    )


def _places(rows: Rows, facts: FilterFacts) -> tuple[frozenset[str], frozenset[str]]:
    """Return Neutron's switches and routers that have a row with a filtered listener."""
    own = [row for row in rows if keys.ALLOWED_CIDRS in row.external_ids]
    switches = (x for row in own for x in row.switches if x.startswith(keys.NEUTRON_PREFIX))
    routers = (x for row in own for x in row.routers if x.startswith(keys.NEUTRON_PREFIX))
    return frozenset(switches), frozenset(routers).intersection(facts.ports)


def _matches(balancer: Balancer, addresses: list[str]) -> Iterator[tuple[str, str | None]]:
    """Yield the matches for denied packets before and after balancing, for each list and version.

    The second is None if the list's listeners have no member.
    """
    alike: dict[tuple[Protocol, cidrs.Cidrs], list[Listener]] = {}
    for each in balancer.filtered:
        alike.setdefault((each.protocol, each.allowed_cidrs), []).append(each)
    for (protocol, allowed), listeners in alike.items():
        # A fragment's port reads as 0.
        ports = _set(map(str, sorted({0, *(each.port for each in listeners)})))
        pools = [balancer.pools[id] for id in {each.pool_id for each in listeners} if id]
        ips = {member.ip for pool in pools for member in pool.members.values()}
        for version in 4, 6:
            vips, members = (
                sorted(x for x in of if family(x) == version) for of in (addresses, ips)
            )
            if vips and (denied := cidrs.denied(allowed, version)):
                denied_to = f"ip{version}.src == {_set(denied)} && ip{version}.dst =="
                after = f"{denied_to} {_set(members)} && {protocol} && {_BALANCED} && !ct.rpl"
                before = f"{denied_to} {_set(vips)} && {protocol}.dst == {ports}"
                yield before, after if members else None


def _at_router(router: str, ports: frozenset[str], before: set[str], after: set[str]) -> Group:
    """Return the router's group with rules 2 to 4, and the exemption of its ports from rule 4."""
    leaving = f"outport == @{filters.router_group(router)}"
    rules = [Rule(filters.TO_PORT, _FIRST, f"{leaving} && {match}") for match in before]
    rules += [Rule(filters.POLICY, _FIRST, match) for match in before]
    rules += [Rule(filters.POLICY, _LAST, match) for match in after]
    if ports:
        names = _set(f'"{filters.INTERFACE_PREFIX}{name}"' for name in sorted(ports))
        rules.append(
            Rule(filters.POLICY, filters.EXEMPTION, f"{_BALANCED} && inport == {names}", "allow")
        )
    return Group(ports, tuple(sorted(rules)))


def _set(items: Iterable[str]) -> str:
    return f"{{{', '.join(items)}}}"


def differences(stored: Filter, wanted: Filter) -> Iterator[str]:
    """Yield how the stored filter differs from the wanted one, in words."""
    if stored.anchors != wanted.anchors:
        yield "the rules for its allowed_cidrs are wrong on its networks"
    for name in sorted({*stored.routers, *wanted.routers}):
        if stored.routers.get(name) != wanted.routers.get(name):
            router = name.removeprefix(keys.NEUTRON_PREFIX)
            yield f"the rules for its allowed_cidrs are wrong on router {router}"
    if stored.attached != wanted.attached:
        yield "its listeners with allowed_cidrs are attached in the wrong places"
