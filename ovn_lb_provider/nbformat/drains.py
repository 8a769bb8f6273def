"""How *drains* are recorded: members that have left a listener, but may have open connections.

The record is in the auxiliary row, which serves no client. ovn-octavia-provider never reads or
writes that row, so a call through it ends no drain.
"""

import json
from collections.abc import Iterator, Mapping

from ovn_lb_provider.model.draining import Drains
from ovn_lb_provider.model.member import Drain, Member
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.nbformat.rows import Rows


def read(rows: Rows) -> Drains:
    """Return the drains that the rows record, by listener id. Unreadable entries are skipped."""
    return {
        listener_id: own
        for row in rows
        if row.auxiliary
        for listener_id, entries in keys.json_object(row.external_ids.get(keys.DRAINS)).items()
        if isinstance(entries, dict) and (own := tuple(_parsed(entries)))
    }


def _parsed(entries: Mapping[str, object]) -> Iterator[Drain]:
    for entry, since in entries.items():
        if type(since) is int and (parsed := keys.parse_member(entry)):
            yield Drain(Member(*parsed), since)


def recorded(external_ids: Mapping[str, str], drains: Drains) -> dict[str, str]:
    """Return ``external_ids`` with a record of just these drains."""
    others = {key: value for key, value in external_ids.items() if key != keys.DRAINS}
    record = {
        listener_id: {keys.member_entry(each.member): each.since for each in own}
        for listener_id, own in drains.items()
    }
    return others | ({keys.DRAINS: json.dumps(record, sort_keys=True)} if record else {})
