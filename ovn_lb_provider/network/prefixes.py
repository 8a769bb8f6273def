"""Which of a set of routes match an address best.

The longest prefix wins, and a directly connected network wins over a route of the same length.
"""

import functools
import ipaddress
from collections.abc import Iterable
from typing import NamedTuple

from ovn_lb_provider.network.topology import Route


class _Prefix(NamedTuple):
    version: int
    host_bits: int
    network: int  # the address without its host bits


class RouteTable:
    """Routes, indexed by prefix. A look-up takes one step for each prefix length in use."""

    def __init__(self, routes: Iterable[Route]) -> None:
        self._routes: dict[tuple[int, int, int], list[Route]] = {}
        for route in routes:
            self._routes.setdefault(_parsed(route.prefix), []).append(route)
        self._host_bits = sorted({host_bits for _, host_bits, _ in self._routes})

    def best(self, address: str) -> list[Route]:
        """Return the routes that match the address best. Several can be equal."""
        version, own_bits, network = _parsed(address)
        ip = network << own_bits
        for host_bits in self._host_bits:
            if found := self._routes.get((version, host_bits, ip >> host_bits)):
                return [route for route in found if route.switch and not route.nexthop] or found[:]
        return []


def best(routes: Iterable[Route], address: str) -> list[Route]:
    """Return the routes that match the address best. For many look-ups, keep a ``RouteTable``."""
    return RouteTable(routes).best(address)


@functools.lru_cache(4096)  # about 1 MB when full
def _parsed(prefix: str) -> _Prefix:
    network = ipaddress.ip_network(prefix, strict=False)
    host_bits = network.max_prefixlen - network.prefixlen
    return _Prefix(network.version, host_bits, int(network.network_address) >> host_bits)
