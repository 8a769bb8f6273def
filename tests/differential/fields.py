"""A record as named fields, so that a difference, and any excuse for it, is as small as it can be.

Only order is lost, and which of a protocol's rows holds what: a hash and an affinity count as each
pool's own.
"""

import json
import re
from collections.abc import Iterator, Mapping

from tools.lib.sandbox.rest import Json

Fields = dict[str, str]
PRESENT = "present"
_SPLIT = "ovn-lb-provider:split"


def of(record: Json) -> Fields:
    fields: Fields = {}
    for name, value in _pairs(record):
        while name in fields:
            name += " again"
        fields[name] = value
    return fields


def spelled(values: Mapping[str, object]) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(values.items()))


def _pairs(record: Json) -> Iterator[tuple[str, str]]:
    yield "answer", re.sub(r"::2\w\w\b", "::generated", record["answer"])
    for label, (provisioning, operating) in record["statuses"].items():
        yield f"provisioning {label}", provisioning
        yield f"operating {label}", operating
    for port in record["ports"]:
        yield f"port {port['id']}", spelled(port)
    seen = set()
    for row in sorted(record["rows"], key=lambda row: _SPLIT in row["external_ids"]):
        pairs = [(f"{row['protocol'] or 'bare'} {name}", value) for name, value in _row(row)]
        # What a further row repeats is no field of its own. What a twin repeats is.
        yield from (x for x in pairs if x not in seen or _SPLIT not in row["external_ids"])
        seen.update(pairs)


def _row(row: Json) -> Iterator[tuple[str, str]]:
    yield "name", row["name"]
    options = dict(row["options"])
    affinity = options.pop("affinity_timeout", None)
    pools = [key[5:].removesuffix(":D") for key in row["external_ids"] if key.startswith("pool_")]
    for suffix in [f" {pool}" for pool in pools] or [""]:
        yield f"selection_fields{suffix}", ",".join(row["selection_fields"])
        yield from [(f"option affinity_timeout{suffix}", affinity)] if affinity else ()
    yield from ((f"option {key}", value) for key, value in options.items())
    yield from ((f"vips {key}", _sorted(value)) for key, value in row["vips"].items())
    yield from ((f"mapping {key}", value) for key, value in row["ip_port_mappings"].items())
    yield from ((f"switch {name}", PRESENT) for name in row["switches"])
    yield from ((f"router {name}", PRESENT) for name in row["routers"])
    for check in row["checks"]:
        ids = check["external_ids"]
        name = f"check {ids.get('octavia:healthmonitor')} {check['vip'] or ids.get('octavia:vip')}"
        yield name, spelled({"vip": check["vip"], **check["options"], **ids})
    for key, value in row["external_ids"].items():
        yield from _key(key, value)


def _key(key: str, value: str) -> Iterator[tuple[str, str]]:
    match key:
        case "ls_refs" | "neutron:member_status":
            yield f"key {key}", PRESENT
            short = key.removeprefix("neutron:")
            yield from ((f"{short} {name}", str(each)) for name, each in json.loads(value).items())
        case "lr_ref":
            yield from ((f"lr_ref {name}", PRESENT) for name in value.split(","))
        case "octavia:healthmonitors":
            yield from ((f"key {key} {name}", PRESENT) for name in json.loads(value))
            yield f"key {key}", PRESENT
        case "ovn-lb-provider:weights":
            yield from ((f"weight {name}", str(each)) for name, each in json.loads(value).items())
        case "ovn-lb-provider:split":
            pass
        case _:
            yield f"key {key}", _sorted(value) if key.startswith("pool_") else value


def _sorted(listing: str) -> str:
    return ",".join(sorted(listing.split(",")))
