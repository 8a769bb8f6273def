"""All the rows that a load balancer should have: which there are, their columns and attachments.

* auxiliary row: one that lists parked, draining or probed backends, or is a main row's *twin* and
  serves its listeners with ``allowed_cidrs``.
"""

from collections.abc import Mapping
from dataclasses import replace

from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.model.cost import MOST_FLOATING_IPS
from ovn_lb_provider.model.pool import Protocol
from ovn_lb_provider.nbformat import (
    auxiliary_rows,
    backends,
    encode,
    keys,
    parts,
    twins,
)
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.network.attachments import Attachments
from ovn_lb_provider.plan.facts import Environment


def render(
    rows: Rows,
    before: Balancer | None,
    after: Balancer | None,
    environment: Environment,
    change: Change,
) -> Rows:
    """Return the rows that hold ``after``, made from the stored ``rows``. None gives no rows.

    ``before`` is what ``rows`` decode to. Rows that stay keep their order, and new ones follow.
    """
    if after is None:
        return ()
    stored, rows = rows, twins.merged(rows)
    rendered = []
    floating_ips = _served(environment.floating_ips, rows)
    ipv6 = environment.hashes_ipv6 and any(family(vip.address) == 6 for vip in after.vips)
    repeats = backends.repeats_per_key(after)
    flush = change.call.adopts or bool(change.concerns())  # taking over writes nothing
    main = tuple(row for row in rows if not row.auxiliary)
    # A protocol's rows are attached alike, so that no client is lost by a split.
    attachments: dict[tuple[Protocol | None, bool, Protocol | None], Attachments] = {}
    for old, protocol, part, further in parts.parts(main, after, ipv6=ipv6):
        ids = {key: value for key, value in old.external_ids.items() if key != keys.SPLIT}
        ids |= {keys.SPLIT: "True"} if further else {}
        row = encode.row(
            replace(old, protocol=protocol, external_ids=ids),
            part,
            floating_ips,
            repeats,
            reject=environment.reject,
            flush=flush,
            ipv6=ipv6,
        )
        if topology := environment.topology:
            if (key := (protocol, bool(old.external_ids), old.protocol)) not in attachments:
                was = before.part(old.protocol) if before and old.external_ids else None
                attachments[key] = Attachments(
                    was, after.part(protocol), topology, change.unplugged
                )
            row = attachments[key].attached(row)
        rendered.append((row, part))
    auxiliary = auxiliary_rows.render(after, rendered, rows)
    return twins.split((*(row for row, _ in rendered), *auxiliary), stored)


def _served(floating_ips: Mapping[str, tuple[str, ...]], rows: Rows) -> dict[str, tuple[str, ...]]:
    """Return, by VIP, the floating IPs to serve: those in the rows, and others up to the limit."""
    stored = {ip for row in rows for ip in keys.floating_ips(row.external_ids)}
    served = {}
    for vip, ips in floating_ips.items():
        kept = sorted(stored.intersection(ips))
        served[vip] = (*kept, *sorted(set(ips) - stored)[: max(0, MOST_FLOATING_IPS - len(kept))])
    return served
