"""Healthy states from the reference's transcripts, as data for the unit tests.

Our provider has no say in the choice: a state is healthy if the reference's rows are what the
user's requests call for.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict

from tests.differential import expected, fields, transcripts
from tests.differential import world as w
from tests.differential.sequences import Sequence
from tools.lib.sandbox.octavia_hosts import REFERENCE
from tools.lib.sandbox.rest import Json
from tools.lib.sandbox.settings import CHECKOUT

FILE = CHECKOUT / "tests/unit/recorded_states.jsonl"
COUNT = 80
_ROWS = ("bare", "tcp", "udp", "sctp")
# Adoption leaves these as they are, right or wrong.
_KEPT = ("selection_fields", "affinity_timeout")


def write(sequences: list[Sequence]) -> int:
    """Each state is the one with the most pairs of traits that none before it has."""
    candidates = [each for sequence in sequences for each in _healthy(sequence)]
    chosen: list[Json] = []
    seen: set[tuple[str, str]] = set()
    while candidates and len(chosen) < COUNT:
        state, pairs = best = max(candidates, key=lambda each: len(each[1] - seen))
        seen = seen | pairs if pairs - seen else set(pairs)
        chosen.append(state)
        candidates.remove(best)
        candidates = [each for each in candidates if each[1] != pairs]
    FILE.write_text("".join(json.dumps(s, separators=(",", ":")) + "\n" for s in chosen))
    return len(chosen)


def _healthy(sequence: Sequence) -> Iterator[tuple[Json, set[tuple[str, str]]]]:
    records = transcripts.load(REFERENCE, sequence)
    for number, (step, record) in enumerate(zip(sequence.steps, records, strict=False), 1):
        found, wanted = fields.of(record), expected.of(step.after)
        names = [n for n in {*found, *wanted} if n.startswith(_ROWS) and not n.endswith(_KEPT)]
        if (lb := step.after.lb) and all(found.get(n) in wanted.get(n, {None}) for n in names):
            state = {
                "name": f"{sequence.seed}.{number}",
                "graph": asdict(lb) | {"vip_ports": lb.vip_ports},
                "floating_ip": w.FLOATING_IPS.get(lb.floating_ip or ""),
                "servers": {member.address: member.server for _, _, member in lb.members()},
                "interfaces": step.after.plugged,
                "rows": record["rows"],
            }
            del state["graph"]["floating_ip"]
            traits = set(_traits(step.after, lb))
            yield state, {(one, other) for one in traits for other in traits if one <= other}


def _traits(world: w.World, lb: w.Balancer) -> Iterator[str]:
    yield f"vips {list(lb.vips)} {lb.on_user_port}"
    yield f"protocols {sorted(lb.protocols)}"
    yield f"enabled {lb.enabled}"
    yield f"floating {bool(lb.floating_ip)}"
    yield from (f"interface {each}" for each in set(world.plugged) ^ set(w.PLUGGED))
    yield from (f"listener {each.enabled} {bool(each.pool)}" for each in lb.listeners.values())
    for label, pool in lb.pools.items():
        yield f"pool {pool.enabled} {len(lb.listeners_of(label))} {bool(pool.monitor)}"
        yield f"serving {lb.serves(label)} {min(len(pool.members), 2)}"
        for member in pool.members.values():
            yield from (f"member {expected.health(pool, member)}", f"member {member.subnet}")
