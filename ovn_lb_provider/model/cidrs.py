"""Arithmetic on a listener's ``allowed_cidrs``.

As in Octavia, an empty list allows everyone. Any other list admits nobody of an IP version for
which it has no entry.
"""

import functools
import ipaddress
from collections.abc import Iterable, Iterator
from typing import Any

Cidrs = tuple[str, ...]

_ADDRESS: dict[int, Any] = {4: ipaddress.IPv4Address, 6: ipaddress.IPv6Address}
_END = {4: 2**32, 6: 2**128}  # one past the last address


def merged(cidrs: Iterable[str]) -> Cidrs:
    """Return the shortest sorted list for the same addresses. Raises ``ValueError`` for a non-CIDR.

    The result is made from numbers, so nothing of a tenant's text is left in it.
    """
    return _merged(tuple(cidrs))


@functools.lru_cache(32)
def _merged(cidrs: Cidrs) -> Cidrs:
    return tuple(x for v in (4, 6) for span in _spans(cidrs, v) for x in _prefixes(v, *span))


@functools.lru_cache(32)
def denied(cidrs: Cidrs, version: int) -> Cidrs:
    """Return the prefixes of all addresses of this IP version that the list does not admit."""
    return tuple(prefix for gap in _gaps(cidrs, version) for prefix in _prefixes(version, *gap))


@functools.lru_cache(32)
def count_denied(cidrs: Cidrs, version: int) -> int:
    """Return the length of ``denied`` without making it: an entry can add over a hundred."""
    count = 0
    for start, end in _gaps(cidrs, version):
        # Prefixes grow up to the roundest address in the gap, and shrink from there.
        bits = (start ^ end).bit_length() - 1
        roundest = end >> bits << bits
        count += (roundest - start).bit_count() + (end - roundest).bit_count()
    return count


def admits(cidrs: Cidrs, address: str) -> bool:
    ip = ipaddress.ip_address(address)
    return not cidrs or any(start <= int(ip) < end for start, end in _spans(cidrs, ip.version))


def _spans(cidrs: Cidrs, version: int) -> list[tuple[int, int]]:
    """Return the list's unbroken ranges in order, as (first address, last address + 1)."""
    networks = (ipaddress.ip_network(each, strict=False) for each in cidrs)
    own = ((int(x.network_address), x.num_addresses) for x in networks if x.version == version)
    spans: list[tuple[int, int]] = []
    for start, size in sorted(own):
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(spans[-1][1], start + size)
        else:
            spans.append((start, start + size))
    return spans


def _gaps(cidrs: Cidrs, version: int) -> list[tuple[int, int]]:
    """Return the ranges that the list does not admit, in the form of ``_spans``."""
    edges = [0, *(edge for span in _spans(cidrs, version) for edge in span), _END[version]]
    gaps = zip(edges[::2], edges[1::2], strict=True)
    return [(start, end) for start, end in gaps if cidrs and start < end]


def _prefixes(version: int, start: int, end: int) -> Iterator[str]:
    address = _ADDRESS[version]
    return map(str, ipaddress.summarize_address_range(address(start), address(end - 1)))
