"""The list of backends under one key of a row's ``vips`` column.

* parked backend: one that is listed under a key that no client uses.

OVN has no weights, but gives each entry of a list the same share. So a heavier member is
*repeated*. Repeats cost OVN as members do, so their number is bounded, and weights beyond it are
rounded. The bounds are not options: every process must render the same rows from one load balancer.
"""

import math
from collections.abc import Iterable, Sequence

from ovn_lb_provider.model import cost
from ovn_lb_provider.model.balancer import Balancer, Listener
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.nbformat.rows import Row

# Repeats take no key past this many entries: ovs-vswitchd can abort when it dumps a large group.
CROWDED = 500
# The most repeats in all the keys of one load balancer.
REPEATS = 5000


def repeats_per_key(balancer: Balancer) -> int:
    """Return how many repeats each key of a weighted pool may have: an equal share of ``REPEATS``.

    ``balancer`` must have the pools of all protocols. Keys are counted as in ``model.cost``, so a
    floating IP or an admin state changes no ratio.
    """
    weighted = (id for id, pool in balancer.pools.items() if max([1, *pool.shares.values()]) > 1)
    if not (listeners := sum(len(balancer.listeners_of(id)) for id in weighted)):
        return REPEATS
    return REPEATS // (listeners * cost.addresses(balancer).total() or 1)


def of(members: Sequence[Member], most_repeats: int = CROWDED) -> list[str]:
    """Return the backends, as ``address:port``, that give the members their weights.

    Each member comes once, and the repeats follow. OVN's hash picks a position, so a change of
    weights then leaves the first entries where they are.
    """
    endpoints = [keys.endpoint(member.address, member.port) for member in members]
    if all(member.weight == 1 for member in members):
        return endpoints
    most = min(CROWDED, len(members) + most_repeats)
    counts = repeats([member.weight for member in members], most)
    again = (each for each, count in zip(endpoints, counts, strict=True) for _ in range(count - 1))
    return [*endpoints, *again]


class Listing:
    """The backends that some rows list, by port: the serving ones, or else the ``parked``."""

    def __init__(self, rows: Iterable[Row], *, parked: bool = False) -> None:
        self._lists: dict[str, set[str]] = {}
        is_wanted = keys.is_parking if parked else keys.is_serving
        for row in rows:
            for key, text in row.vips.items():
                _, colon, port = key.rpartition(":")
                if colon and is_wanted(key):
                    self._lists.setdefault(port, set()).add(text)

    def of(self, listeners: Iterable[Listener]) -> set[str]:
        """Return the backends of these listeners."""
        lists = {text for each in listeners for text in self._lists.get(str(each.port), ())}
        return set(keys.split(",".join(lists)))


def listed(rows: Iterable[Row], listeners: Iterable[Listener], *, parked: bool = False) -> set[str]:
    """Return the backends that the rows list for these listeners: serving, or else ``parked``."""
    return Listing(rows, parked=parked).of(listeners)


def repeats(weights: Sequence[int], most: int = CROWDED) -> list[int]:
    """Return how often to list each member: the smallest numbers in the ratio of the weights.

    They are rounded if their sum would exceed ``most``, but never to 0.
    """
    counts = _reduced(weights)
    if sum(counts) <= most:
        return counts
    if len(counts) >= most:
        return [1] * len(counts)
    # Those whose share rounds to nothing get one entry, and the rest divide what is left.
    room, total = most, sum(counts)
    heavy = sorted(range(len(counts)), key=lambda index: -counts[index])
    while counts[heavy[-1]] * room < total:
        room, total = room - 1, total - counts[heavy.pop()]
    shares = {index: divmod(counts[index] * room, total) for index in heavy}
    spare = room - sum(whole for whole, _ in shares.values())
    lucky = set(sorted(heavy, key=lambda index: -shares[index][1])[:spare])
    return _reduced([shares[i][0] + (i in lucky) if i in shares else 1 for i in range(len(counts))])


def _reduced(numbers: Sequence[int]) -> list[int]:
    divisor = math.gcd(*numbers)
    return [number // divisor for number in numbers]
