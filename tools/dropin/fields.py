"""A record as named fields, so that a difference, and any excuse for it, is as small as it can be.

Only order is lost: of backends, members, routers and JSON keys.
"""

import json
import re
from collections.abc import Iterator, Mapping

from tools.cloud.rest import Json

Fields = dict[str, str]
PRESENT = "present"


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
    for row in record["rows"]:
        yield from ((f"{row['protocol'] or 'bare'} {name}", value) for name, value in _row(row))


def _row(row: Json) -> Iterator[tuple[str, str]]:
    yield "name", row["name"]
    yield "selection_fields", ",".join(row["selection_fields"])
    yield from ((f"option {key}", value) for key, value in row["options"].items())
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
            yield f"key {key}", json.dumps(sorted(json.loads(value)))
        case _:
            yield f"key {key}", _sorted(value) if key.startswith("pool_") else value


def _sorted(listing: str) -> str:
    return ",".join(sorted(listing.split(",")))
