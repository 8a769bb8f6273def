"""Building the OVSDB operations that write one load balancer's filter for ``allowed_cidrs``.

* twin: the ``Load_Balancer`` row that serves listeners with such a list.
* anchor: a switch port of our own, which brings the ACLs of the load balancer's group to a switch.
* site: the rows around one port group, the load balancer's own or a router's, as they are now.
* router's group: the switch ports that lead to a router. All filters on the router share it, and
  the one policy that allows. The last filter to leave deletes both.

They go into the transaction that writes the twins, so a listener is never reachable without its
rules. OVSDB itself drops ports, ACLs and policies that nothing refers to.
"""

import itertools
from collections.abc import Iterator, Mapping
from secrets import token_hex
from typing import Any

from ovn_lb_provider.model.pool import Protocol
from ovn_lb_provider.nbformat import filters, twins
from ovn_lb_provider.nbformat.filters import Attached, Filter, Group, Rule
from ovn_lb_provider.nbformat.rows import Rows
from ovn_lb_provider.ovsdb import operations, tables
from ovn_lb_provider.ovsdb.filter_rows import FilterRows, Site
from ovn_lb_provider.ovsdb.operations import (
    ROUTERS,
    SWITCHES,
    Reference,
    mutate,
    named,
    to_map,
    to_set,
    to_uuid,
    with_uuid,
)
from ovn_lb_provider.ovsdb.session import Operation
from ovn_lb_provider.ovsdb.tables import ACLS, BALANCER_GROUPS, POLICIES, PORT_GROUPS, PORTS

_GROUPS = "load_balancer_group"  # the column of switches and routers


def guard(found: FilterRows) -> Iterator[Operation]:
    """Yield the ``wait`` operations that fail if the filter has changed since it was read."""
    sites = {filters.router_group(name): site for name, site in found.routers.items()}
    for name, site in {filters.anchors_group(found.id): found.anchors, **sites}.items():
        group = site.group
        rows = [{"ports": _uuids(group.ports), "acls": _uuids(group.acls)}] if group else []
        yield operations.wait(PORT_GROUPS, [*named(name), tables.OF_A_FILTER], rows)
    for name, site in found.routers.items():
        if site.policies is not None:
            yield operations.wait(ROUTERS, named(name), [{"policies": _uuids(site.policies)}])
    for protocol in Protocol:
        stored = found.attached.get(protocol)
        rows = [{"load_balancer": _uuids(stored[1].twins)}] if stored else []
        yield operations.wait(BALANCER_GROUPS, named(filters.twins_group(found.id, protocol)), rows)
    for uuid, attached in found.attached.values():
        for table, names in (SWITCHES, attached.switches), (ROUTERS, attached.routers):
            holding = [[_GROUPS, "includes", to_uuid(uuid)]]
            yield operations.wait(table, holding, [{"name": name} for name in names])


def writes(found: FilterRows, wanted: Filter, rows: Rows) -> list[Operation]:
    """Return the operations that turn the filter into ``wanted``. ``rows`` are the new ones."""
    writer, stored = _Writer(found), found.facts.stored
    if stored.anchors != wanted.anchors or stored.routers.keys() != wanted.routers.keys():
        writer.anchors(wanted)
    for name in found.routers:
        if stored.routers.get(name) != wanted.routers.get(name):
            writer.router(name, wanted.routers.get(name))
    references = list(zip(rows, operations.references(rows), strict=True))
    for protocol in Protocol:
        if stored.attached.get(protocol) != wanted.attached.get(protocol):
            own = [x for row, x in references if twins.is_twin(row) and row.protocol is protocol]
            writer.twins(protocol, wanted.attached.get(protocol), own)
    return writer.operations


class _Writer:
    def __init__(self, found: FilterRows) -> None:
        self.operations: list[Operation] = []
        self._found = found
        self._owned = filters.MARK | {filters.OWNER: found.id}
        self._names = (f"filter{n}" for n in itertools.count())

    def anchors(self, wanted: Filter) -> None:
        """Write the load balancer's own group, with an anchor on each of its switches."""
        id, site, group = self._found.id, self._found.anchors, wanted.anchors
        switches = group.members if group else frozenset()
        ports = [to_uuid(uuid) for switch, uuid in site.ports.items() if switch in switches]
        for switch in site.ports.keys() - switches:
            self._remove(SWITCHES, "ports", site.ports[switch])
        for switch in sorted(switches - site.ports.keys()):
            name = (
                f"{filters.ANCHOR_PREFIX}{id}-{token_hex(4)}"  # one that lost our mark may be left
            )
            marks = to_map(self._owned | {filters.SWITCH: switch})
            port = self._insert(PORTS, name=name, enabled=False, external_ids=marks)
            self.operations.append(mutate(SWITCHES, named(switch), "ports", "insert", [port]))
            ports.append(port)
        if group:
            ids = self._owned | {filters.ROUTERS: ",".join(sorted(wanted.routers))}
            self._put_group(filters.anchors_group(id), site, ports, group.rules, ids)
        else:
            self._delete(PORT_GROUPS, named(filters.anchors_group(id)))

    def router(self, router: str, wanted: Group | None) -> None:
        """Write the load balancer's ACLs in the router's group, and its policies on the router."""
        site, name = self._found.routers[router], filters.router_group(router)
        others_need = [x for x in site.rules.values() if site.shared and x.action == "allow"]
        rules = wanted.rules if wanted else tuple(others_need)
        if wanted:
            ports = list(map(to_uuid, site.ports.values()))
            self._put_group(name, site, ports, rules, filters.MARK)
        elif site.shared:
            self._put_rules(ACLS, named(name), site, rules)
        else:
            self._delete(PORT_GROUPS, named(name))
        self._put_rules(POLICIES, named(router), site, rules)

    def twins(self, protocol: Protocol, wanted: Attached | None, rows: list[Reference]) -> None:
        """Write the group of this protocol's twins, and attach it."""
        uuid, old = self._found.attached.get(protocol, (None, Attached(*[frozenset()] * 3)))
        if not wanted:
            for table in SWITCHES, ROUTERS:
                self._remove(table, _GROUPS, uuid)
            self._delete(BALANCER_GROUPS, with_uuid(uuid))
            return
        if uuid:
            group = to_uuid(uuid)
            self._update(BALANCER_GROUPS, uuid, load_balancer=to_set(rows))
        else:
            name = filters.twins_group(self._found.id, protocol)
            group = self._insert(BALANCER_GROUPS, name=name, load_balancer=to_set(rows))
        self.operations += operations.attach(
            SWITCHES, old.switches, wanted.switches, group, _GROUPS
        )
        self.operations += operations.attach(ROUTERS, old.routers, wanted.routers, group, _GROUPS)

    def _put_group(
        self,
        name: str,
        site: Site,
        ports: list[Reference],
        rules: tuple[Rule, ...],
        ids: Mapping[str, str],
    ) -> None:
        columns = {"ports": to_set(ports), "external_ids": to_map(ids)}
        if site.group:
            self._update(PORT_GROUPS, site.group.uuid, **columns)
        else:
            self._delete(PORT_GROUPS, named(name))  # one that has lost our mark was not read
            self._insert(PORT_GROUPS, name=name, **columns)
        self._put_rules(ACLS, named(name), site, rules)

    def _put_rules(
        self, table: str, holder: list[Any], site: Site, rules: tuple[Rule, ...]
    ) -> None:
        """Give a group the ACLs among ``rules``, or a router the policies, and drop old ones.

        ``holder`` is the condition that finds the group or the router.
        """
        policies = table == POLICIES
        missing = {rule for rule in rules if (rule.kind == filters.POLICY) == policies}
        surplus = []
        for uuid, rule in site.rules.items():
            if rule in missing:
                missing.remove(rule)
            elif (rule.kind == filters.POLICY) == policies:
                surplus.append(to_uuid(uuid))
        new = [
            self._insert(
                table,
                **({} if policies else {"direction": rule.kind}),
                priority=rule.priority,
                match=rule.match,
                action=rule.action,
                external_ids=to_map(filters.MARK if rule.action == "allow" else self._owned),
            )
            for rule in sorted(missing)
        ]
        owner, column = (ROUTERS, "policies") if policies else (PORT_GROUPS, "acls")
        for how, references in ("delete", surplus), ("insert", new):
            if references:
                self.operations.append(mutate(owner, holder, column, how, references))

    def _insert(self, table: str, **row: Any) -> Reference:
        name = next(self._names)
        self.operations.append({"op": "insert", "table": table, "row": row, "uuid-name": name})
        return ["named-uuid", name]

    def _update(self, table: str, uuid: object, **row: Any) -> None:
        self.operations.append(
            {"op": "update", "table": table, "where": with_uuid(uuid), "row": row}
        )

    def _delete(self, table: str, where: list[Any]) -> None:
        self.operations.append({"op": "delete", "table": table, "where": where})

    def _remove(self, table: str, column: str, uuid: object) -> None:
        """Take the reference out of this column, in every row that has it."""
        where = [[column, "includes", to_uuid(uuid)]]
        self.operations.append(mutate(table, where, column, "delete", [to_uuid(uuid)]))


def _uuids(uuids: frozenset[Any]) -> list[Any]:
    return to_set(map(to_uuid, uuids))
