"""How a row spreads connections: ``selection_fields`` and ``options:affinity_timeout``.

A row has one of each for all its pools. What it has stays for as long as some pool wants it,
or may want it: changing either moves clients to other members.
"""

from collections.abc import Mapping

from ovn_lb_provider.layout.rows import Row
from ovn_lb_provider.model.balancer import Algorithm, Balancer, family

AFFINITY = "affinity_timeout"
IPV6_FIELDS = frozenset({"ipv6_src", "ipv6_dst"})

_FIELDS = {
    Algorithm.SOURCE_IP_PORT: frozenset({"ip_src", "ip_dst", "tp_src", "tp_dst"}),
    Algorithm.SOURCE_IP: frozenset({"ip_src", "ip_dst"}),
}


def selection_fields(part: Balancer, old: Row, hashes_ipv6: bool) -> frozenset[str]:
    wishes = [_FIELDS[pool.algorithm] for pool in part.pools.values() if pool.algorithm]
    if not wishes:
        return old.selection_fields if old.uuid else _FIELDS[Algorithm.SOURCE_IP_PORT]
    current = old.selection_fields - IPV6_FIELDS
    fields = current if current in wishes else wishes[-1]
    # ip_src and ip_dst read IPv4 headers only.
    ipv6 = hashes_ipv6 and any(family(vip.address) == 6 for vip in part.vips)
    return fields | IPV6_FIELDS if ipv6 else fields


def options(part: Balancer, old: Row) -> Mapping[str, str]:
    wishes = [str(pool.affinity) for pool in part.pools.values() if pool.affinity]
    if wishes:
        current = old.options.get(AFFINITY)
        return old.options if current in wishes else {**old.options, AFFINITY: wishes[-1]}
    if any(pool.affinity is None for pool in part.pools.values()):
        return old.options
    return {key: value for key, value in old.options.items() if key != AFFINITY}
