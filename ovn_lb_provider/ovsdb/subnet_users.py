"""Finding the load balancers that still use a probe port, or a server's centralised floating IP.

A *source* is the address of a probe port, which OVN's probes on a subnet come from.

A replica has an index of rows by their members' subnets. An API worker has no replica, and a server
cannot search inside a row's list of members. So a worker reads the rows that are attached nearby.
If a row is attached neither to the server's switch nor to its router, the worker may release what
that row uses. The agent then sees the port or the NAT row change, and gets it back.
"""

from collections.abc import Set
from typing import Any
from uuid import UUID

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.network.topology import Nat, Place
from ovn_lb_provider.ovsdb import routers, tables
from ovn_lb_provider.ovsdb.northbound import Northbound, owners
from ovn_lb_provider.ovsdb.operations import BALANCERS, ROUTERS, SWITCHES, with_uuid
from ovn_lb_provider.ovsdb.views import Query

_NO_MAPPINGS = ["map", []]


def probing_from(
    nb: Northbound, place: Place, sources: Set[str], deadline: Deadline, *, shared: bool
) -> list[str]:
    """Return the ids of the load balancers that may probe a subnet from one of these addresses.

    ``shared`` says that they may belong to another project than the subnet. Their rows need not be
    attached to its switch then, nor to a provider network's. So in those two cases a worker reads
    the mappings of all monitored load balancers.
    """
    if not nb.on_demand:
        return nb.mentioning(place.subnet_id)
    query = Query(nb, deadline)
    if shared or query.providers(query.find(SWITCHES, "name", place.switch)):
        wheres = [[["ip_port_mappings", "!=", _NO_MAPPINGS]]]
    else:
        wheres = _attached_to(query, SWITCHES, ["name", "==", place.switch])
    mapped = [
        with_uuid(row.uuid)
        for row in query.select(BALANCERS, wheres, ["ip_port_mappings"])
        if any(x.partition(":")[2].strip("[]") in sources for x in row.ip_port_mappings.values())
    ]
    # Tenants reuse addresses, so the subnet must match too. An auxiliary row does not tell it.
    rows = query.select(BALANCERS, mapped, ["name", "external_ids"])
    auxiliary = {row.uuid for row in rows if row.name.startswith(keys.AUXILIARY_PREFIX)}
    main = [row for row in rows if row.uuid not in auxiliary]
    here = owners(row for row in main if place.subnet_id in keys.mentions(row.external_ids))
    return sorted(here | (owners(rows) - owners(main)))


def needing_probers(
    nb: Northbound, subnet_id: str, project_ids: Set[str], deadline: Deadline
) -> list[str]:
    """Return the ids of the load balancers that may use these projects' probers' ports there."""
    if not nb.on_demand:
        return nb.mentioning(subnet_id)
    wheres = [[tables.marked(keys.PROJECT, id)] for id in sorted(project_ids)]
    rows = Query(nb, deadline).select(BALANCERS, wheres, ["name", "external_ids"])
    return sorted(owners(row for row in rows if subnet_id in keys.mentions(row.external_ids)))


def has_member(nb: Northbound, nat: Nat, deadline: Deadline) -> bool:
    """Whether a load balancer has the floating IP's server as a member, or still drains it."""
    if nb.on_demand:
        query = Query(nb, deadline)
        wheres = []
        for router in query.find(ROUTERS, "nats", UUID(nat.uuid)):
            wheres += _attached_to(query, ROUTERS, *with_uuid(router.uuid))
            for each in routers.interfaces_of(query, router):
                if nat.member[0] in each.subnet_ids:
                    wheres += _attached_to(query, SWITCHES, ["name", "==", each.switch])
        stored = [row.external_ids for row in query.select(BALANCERS, wheres, ["external_ids"])]
    else:
        with nb.reading():
            stored = [row.external_ids for row in nb.find(BALANCERS, "mentions", nat.member[0])]
    return any(keys.has_member(each, *nat.member) for each in stored)


def _attached_to(query: Query, table: str, condition: list[Any]) -> list[list[Any]]:
    """Return the conditions for the rows on the switch or router that meets ``condition``."""
    holders = query.select(table, [[condition]], ["load_balancer"])
    return [with_uuid(uuid) for holder in holders for uuid in holder.load_balancer]
