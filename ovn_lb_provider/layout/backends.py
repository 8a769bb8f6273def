"""The backends of one key of ``vips``.

OVN has no weights, but gives each entry of a list the same share, and an entry may be repeated.
"""

import math
from collections.abc import Iterable, Sequence

from ovn_lb_provider.layout import keys
from ovn_lb_provider.layout.rows import Row
from ovn_lb_provider.model.balancer import Listener, Member

# ovs-vswitchd can abort when it dumps a group of about 1,000 backends.
CROWDED = 500


def of(members: Sequence[Member]) -> list[str]:
    """Each member once, then the repeats: OVN's hash picks a position, so those stay put."""
    endpoints = [keys.endpoint(member.address, member.port) for member in members]
    counts = repeats([member.weight or 1 for member in members])
    again = (each for each, count in zip(endpoints, counts, strict=True) for _ in range(count - 1))
    return [*endpoints, *again]


def listed(rows: Iterable[Row], listeners: Iterable[Listener], *, parked: bool = False) -> set[str]:
    ports = tuple(f":{listener.port}" for listener in listeners)
    return {
        each
        for row in rows
        for key, text in row.vips.items()
        if key.endswith(ports) and keys.is_parking(key) == parked and not keys.is_probing(key)
        for each in keys.split(text)
    }


def repeats(weights: Sequence[int]) -> list[int]:
    """The smallest numbers in the ratio of the weights, rounded if their sum would be too large."""
    counts = _reduced(weights)
    if sum(counts) <= CROWDED:
        return counts
    if len(counts) >= CROWDED:
        return [1] * len(counts)
    # Those whose share rounds to nothing get one entry, and the rest divide what is left.
    room, total = CROWDED, sum(counts)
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
