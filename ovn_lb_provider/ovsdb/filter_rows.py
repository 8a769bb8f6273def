"""Reading the rows of one load balancer's *filter*, which enforces its ``allowed_cidrs``.

* twin: the ``Load_Balancer`` row that serves listeners with such a list.
* anchor: a switch port of our own, which brings the ACLs of the load balancer's group to a switch.
* router's group: the switch ports that lead to a router. All filters on the router share it, and
  one policy that names those ports. Every other rule has an *owner*, which is a load balancer.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import UUID

from ovn_lb_provider.model.pool import Protocol
from ovn_lb_provider.nbformat import filters, keys
from ovn_lb_provider.nbformat.filters import Attached, Filter, FilterFacts, Group, Rule
from ovn_lb_provider.ovsdb import tables
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.operations import ROUTERS, SWITCHES
from ovn_lb_provider.ovsdb.tables import ACLS, BALANCER_GROUPS, INTERFACES, POLICIES, PORT_GROUPS
from ovn_lb_provider.ovsdb.views import View

_UNUSED = ("options", "tier", "chain")  # columns that would change what a rule does


class GroupRow(NamedTuple):
    """A ``Port_Group``."""

    uuid: UUID
    ports: frozenset[UUID]
    acls: frozenset[UUID]


@dataclass(frozen=True)
class Site:
    """The rows around one port group: the load balancer's own, or a router's."""

    group: GroupRow | None
    # The ports that may belong in the group: anchors by switch, or a router's ports by name.
    ports: Mapping[str, UUID]
    rules: Mapping[UUID, Rule]  # the load balancer's, and the one that has no owner
    shared: bool = False  # other load balancers have rules here
    policies: frozenset[UUID] | None = None  # all of the router's. None: there is no router
    has_foreign_policy: bool = False  # one that conflicts with a filter

    @property
    def value(self) -> Group | None:
        """The site as a plan sees it, or None if there is nothing for this load balancer to remove.

        A port that is in the group wrongly, or is missing from it, shows as a member called "?".
        """
        owned = any(rule.action != "allow" for rule in self.rules.values())
        if not (owned or (not self.shared and (self.group or self.rules))):
            return None
        whole = self.group and self.group.ports == set(self.ports.values())
        members = frozenset(self.ports if whole else [*self.ports, "?"])
        return Group(members, tuple(sorted(self.rules.values())))


@dataclass(frozen=True)
class FilterRows:
    id: str  # the load balancer's
    anchors: Site
    routers: Mapping[str, Site]
    attached: Mapping[Protocol, tuple[UUID, Attached]]
    translates: bool

    @property
    def facts(self) -> FilterFacts:
        stray = Group(frozenset("?"), ()) if self.anchors.ports else None  # their group has gone
        stored = Filter(
            anchors=self.anchors.value or stray,
            routers={name: value for name, site in self.routers.items() if (value := site.value)},
            attached={protocol: each for protocol, (_, each) in self.attached.items()},
        )
        existing = {name: x for name, x in self.routers.items() if x.policies is not None}
        return FilterFacts(
            stored,
            ports={name: frozenset(site.ports) for name, site in existing.items()},
            with_foreign_policy=frozenset(k for k, x in existing.items() if x.has_foreign_policy),
            translates=self.translates,
        )


def are_copied(nb: Northbound, id: str) -> bool:
    """Whether this process has a copy of the database, with a filter of the load balancer."""
    if nb.on_demand:
        return False
    with nb.reading():
        return any(nb.find(table, "filter", id) for table in (PORT_GROUPS, BALANCER_GROUPS))


def read(nb: Northbound, view: View, id: str, routers: Iterable[str]) -> FilterRows:
    """Return the filter's rows, with the sites of these routers and of those that it was on."""
    translates = nb.translates_for_acls
    with view.reading():
        attached = _attached(view, id)
        own = view.find(PORT_GROUPS, "name", filters.anchors_group(id))
        anchors = view.find(tables.PORTS, "filter", id)
        names = {*routers, *(name for _, each in attached.values() for name in each.routers)}
        names.update(
            x for group in own for x in keys.split(group.external_ids.get(filters.ROUTERS))
        )
        # So that a worker asks once for all routers.
        view.find(PORT_GROUPS, "name", *map(filters.router_group, names))
        view.find(ROUTERS, "name", *names)
        return FilterRows(
            id,
            anchors=Site(
                _group_row(own),
                {port.external_ids.get(filters.SWITCH, ""): port.uuid for port in anchors},
                {
                    acl.uuid: _rule(acl.direction, acl)
                    for x in own
                    for acl in view.get(ACLS, x.acls)
                },
            ),
            routers={name: _at_router(view, id, name) for name in sorted(names)},
            attached=attached,
            translates=translates,
        )


def _attached(view: View, id: str) -> dict[Protocol, tuple[UUID, Attached]]:
    """Return the groups through which the load balancer's twins are attached, with their UUIDs."""
    protocols = {filters.twins_group(id, each): each for each in Protocol}
    found = {}
    for group in view.find(BALANCER_GROUPS, "name", *protocols):
        switches, routers = (
            frozenset(each.name for each in view.find(table, "groups", group.uuid))
            for table in (SWITCHES, ROUTERS)
        )
        twins = frozenset(map(str, group.load_balancer))
        found[protocols[group.name]] = group.uuid, Attached(twins, switches, routers)
    return found


def _at_router(view: View, id: str, name: str) -> Site:
    routers = view.find(ROUTERS, "name", name)[:1]
    groups = view.find(PORT_GROUPS, "name", filters.router_group(name))
    interfaces = {each.name for router in routers for each in view.get(INTERFACES, router.ports)}
    ports = view.find(tables.PORTS, "router", name.removeprefix(keys.NEUTRON_PREFIX))
    policies = [each for router in routers for each in view.get(POLICIES, router.policies)]
    rules = [(acl.direction, acl) for group in groups for acl in view.get(ACLS, group.acls)]
    rules += [(filters.POLICY, each) for each in policies if _is_ours(each)]
    own = {
        row.uuid: _rule(kind, row)
        for kind, row in rules
        if row.external_ids.get(filters.OWNER, id) == id
    }
    return Site(
        _group_row(groups),
        ports={x.name: x.uuid for x in ports if filters.INTERFACE_PREFIX + x.name in interfaces},
        rules=own,
        shared=len(own) < len(rules),
        policies=frozenset(routers[0].policies) if routers else None,
        has_foreign_policy=any(map(_conflicts, policies)),
    )


def _is_ours(policy: Any) -> bool:
    return bool(filters.MARK.items() <= policy.external_ids.items())


def _conflicts(policy: Any) -> bool:
    """Whether it is somebody else's, and could overrule our drops, or be overruled by our allow."""
    harmless = policy.action == "drop" and policy.priority > filters.EXEMPTION
    return not (harmless or _is_ours(policy))


def _group_row(found: list[Any]) -> GroupRow | None:
    return next((GroupRow(x.uuid, frozenset(x.ports), frozenset(x.acls)) for x in found), None)


def _rule(kind: str, row: Any) -> Rule:
    """Return an ACL or a policy as a rule. One with further settings equals no rule of ours."""
    altered = any(getattr(row, column, None) for column in _UNUSED)
    return Rule(kind, row.priority, row.match, "altered" if altered else row.action)
