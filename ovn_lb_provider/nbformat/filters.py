"""The *filter*: what OVN holds to enforce one load balancer's ``allowed_cidrs``, as plain values.

* twin: the ``Load_Balancer`` row that serves listeners with such a list.
* anchor: a disabled switch port of our own. An ACL of a port group applies on each switch where
  the group has a port, and no tenant can delete this one.
* router's group: the switch ports that lead to a router. All filters on the router share it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ovn_lb_provider.model.pool import Protocol
from ovn_lb_provider.nbformat import keys

# In the ``external_ids`` of the filter's ports, port groups, ACLs and policies.
MARK = {"ovn-lb-provider:filter": "True"}
OWNER = "ovn-lb-provider:load_balancer"  # its id. What filters share has none
SWITCH = "ovn-lb-provider:switch"  # of an anchor
ROUTERS = "ovn-lb-provider:routers"  # of a load balancer's own group: where its other rules are

FROM_PORT, TO_PORT, POLICY = "from-lport", "to-lport", "policy"
INTERFACE_PREFIX = "lrp-"  # Neutron names a router's port after the switch port that leads to it
EXEMPTION = 2  # the priority of the one policy that allows
ANCHOR_PREFIX = "ovn-lb-anchor-"
_TWINS_PREFIX = "ovn-lb-filtered-"


class Rule(NamedTuple):
    """An ACL or a router policy."""

    kind: str  # an ACL's direction, or POLICY
    priority: int
    match: str
    action: str = "drop"


class Group(NamedTuple):
    """A port group with one load balancer's rules. A router's has the policies there too."""

    members: frozenset[str]  # the names of its ports, or for anchors of their switches
    rules: tuple[Rule, ...]  # sorted


class Attached(NamedTuple):
    """A ``Load_Balancer_Group``, through which one protocol's twins are attached."""

    twins: frozenset[str | None]  # UUIDs, and None for rows that are not written yet
    switches: frozenset[str]
    routers: frozenset[str]


@dataclass(frozen=True)
class Filter:
    anchors: Group | None = None
    routers: Mapping[str, Group] = field(default_factory=dict)  # by name
    attached: Mapping[Protocol, Attached] = field(default_factory=dict)


@dataclass(frozen=True)
class FilterFacts:
    stored: Filter = field(default_factory=Filter)
    # By router that exists, the names of the switch ports that lead to it.
    ports: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # The routers where somebody else's policy could overrule a filter, or be overruled by one.
    with_foreign_policy: frozenset[str] = frozenset()
    translates: bool = False  # OVN's option ``acl_ct_translation`` is on


def anchors_group(id: str) -> str:
    return _word(f"ovn_lb_filter_{id}")


def router_group(router: str) -> str:
    return _word(f"ovn_lb_router_{router.removeprefix(keys.NEUTRON_PREFIX)}")


def twins_group(id: str, protocol: Protocol) -> str:
    return f"{_TWINS_PREFIX}{id}-{protocol}"


def owner_of_twins(group: str) -> str | None:
    """Return the load balancer's id in a name from ``twins_group``, or None for any other name."""
    ours = group.startswith(_TWINS_PREFIX)
    return group.removeprefix(_TWINS_PREFIX).rpartition("-")[0] if ours else None


def _word(text: str) -> str:
    """Return the text as a name that may stand in a match."""
    return re.sub(r"[^A-Za-z0-9]", "_", text)
