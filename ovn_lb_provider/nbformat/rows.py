"""Northbound rows as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ovn_lb_provider.model.pool import Protocol


@dataclass(frozen=True, slots=True)
class Check:
    """A ``Load_Balancer_Health_Check``."""

    uuid: str | None = None  # None until it is written
    vip: str = ""
    options: Mapping[str, str] = field(default_factory=dict)
    external_ids: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Row:
    """A ``Load_Balancer`` row, with its health checks and the names of what it is attached to."""

    uuid: str | None = None  # None until it is written
    protocol: Protocol | None = None
    external_ids: Mapping[str, str] = field(default_factory=dict)
    vips: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, str] = field(default_factory=dict)
    selection_fields: frozenset[str] = frozenset()
    ip_port_mappings: Mapping[str, str] = field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    switches: frozenset[str] = frozenset()
    routers: frozenset[str] = frozenset()
    auxiliary: bool = False  # it serves no client: see ``auxiliary_rows``


Rows = tuple[Row, ...]  # auxiliary rows last
