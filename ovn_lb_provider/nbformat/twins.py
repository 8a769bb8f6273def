"""Keeping the keys of filtered listeners where no other provider can spread them.

* filtered listener: one whose ``allowed_cidrs`` keep some client out.
* main row: a ``Load_Balancer`` row with the listeners and pools in its ``external_ids``.
* twin: a further row that has the ``vips`` keys and health checks of a main row's filtered
  listeners. It is an *auxiliary* row, whose name other providers do not look for.

ovn-octavia-provider knows nothing of filters. It would attach a main row to a new network, or add a
floating IP to it, and so make a listener reachable where no filter is. So a main row has a filtered
listener only under a key of our own. The twin serves it, and is attached only with the filter.

All other code works on *merged* rows, in which a filtered listener is like any other.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ovn_lb_provider.nbformat import health_checks, keys
from ovn_lb_provider.nbformat.rows import Row, Rows


def is_twin(row: Row) -> bool:
    return row.auxiliary and keys.TWIN in row.external_ids


def involved(rows: Rows) -> bool:
    """Whether any of the rows, merged or not, has to do with a filtered listener."""
    marks = keys.ALLOWED_CIDRS, keys.ON_TWIN, keys.TWIN
    return any(mark in row.external_ids for row in rows for mark in marks)


def merged(rows: Rows) -> Rows:
    """Return the stored rows without twins, whose keys and checks go back to the main rows."""
    if not involved(rows):
        return rows
    twins = list(filter(is_twin, rows))
    return tuple(x if x.auxiliary else _with_twins(x, twins) for x in rows if not is_twin(x))


def split(rows: Rows, stored: Rows) -> Rows:
    """Return the merged ``rows`` as they are stored, reusing the twins among ``stored``."""
    if not involved(rows):
        return rows
    uuids = {(x.protocol, x.external_ids[keys.TWIN]): x.uuid for x in filter(is_twin, stored)}
    main, auxiliary = [], [row for row in rows if row.auxiliary]
    for row in (row for row in rows if not row.auxiliary):
        if ports := _filtered_ports(row.external_ids):
            row, twin = _parted(row, ports)
            uuid = uuids.pop((twin.protocol, twin.external_ids[keys.TWIN]), None)
            auxiliary.append(replace(twin, uuid=uuid))
        main.append(row)
    return (*main, *sorted(auxiliary, key=lambda row: (row.uuid is None, row.uuid)))


def _with_twins(row: Row, twins: list[Row]) -> Row:
    """Return the main row with its filtered listeners, and with their keys and checks.

    A listener whose list has gone from the row is left out.
    """
    ids = dict(row.external_ids)
    hidden = keys.json_object(ids.pop(keys.ON_TWIN, None))
    lists = keys.json_object(ids.get(keys.ALLOWED_CIDRS)).keys()
    missing = lists - keys.child_ids(ids, keys.LISTENER)
    ids |= _entries({key: str(value) for key, value in hidden.items()}, missing)
    ports = _filtered_ports(ids)
    own, numbers = [each for each in twins if each.protocol == row.protocol], set(ports.values())
    vips = {key: x for twin in own for key, x in twin.vips.items() if _is_at(key, numbers)}
    checks = [check for twin in own for check in twin.checks if _is_at(check.vip, numbers)]
    return replace(
        row,
        external_ids=ids,
        vips={**row.vips, **vips},
        checks=health_checks.ordered([*row.checks, *checks]),
    )


def _parted(row: Row, ports: Mapping[str, str]) -> tuple[Row, Row]:
    """Return the merged row as a main row and a new twin. ``ports`` are by filtered listener."""
    hidden, numbers = _entries(row.external_ids, ports), set(ports.values())
    ids = {key: value for key, value in row.external_ids.items() if key not in hidden}
    ids[keys.ON_TWIN] = json.dumps(hidden, sort_keys=True)
    twin = Row(
        protocol=row.protocol,
        external_ids={keys.TWIN: min(numbers)},  # tells a protocol's twins apart
        vips={key: each for key, each in row.vips.items() if _is_at(key, numbers)},
        options=row.options,
        selection_fields=row.selection_fields,
        ip_port_mappings=row.ip_port_mappings,
        checks=tuple(each for each in row.checks if _is_at(each.vip, numbers)),
        auxiliary=True,
    )
    vips = {key: each for key, each in row.vips.items() if key not in twin.vips}
    checks = tuple(each for each in row.checks if not _is_at(each.vip, numbers))
    return replace(row, external_ids=ids, vips=vips, checks=checks), twin


def _entries(ids: Mapping[str, str], listener_ids: Iterable[str]) -> dict[str, str]:
    """Return the entries of these listeners among the ``external_ids``."""
    wanted = (keys.LISTENER + id + mark for id in listener_ids for mark in ("", keys.DISABLED))
    return {key: ids[key] for key in wanted if key in ids}


def _filtered_ports(ids: Mapping[str, str]) -> dict[str, str]:
    """Return the port of each filtered listener in the ``external_ids``, by id."""
    lists = keys.json_object(ids.get(keys.ALLOWED_CIDRS))
    listeners = keys.children(ids, keys.LISTENER)
    return {id: value.partition(":")[0] for id, _, value in listeners if id in lists}


def _is_at(key: str, ports: set[str]) -> bool:
    """Whether clients use this key of ``vips``, and it has one of these ports."""
    return key.rpartition(":")[2] in ports and keys.is_serving(key)
