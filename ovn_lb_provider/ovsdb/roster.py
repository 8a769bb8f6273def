"""The probers in the Northbound database: who they are, their ports, and who needs them.

* prober: the service that probes in OVN's place for an HTTP, HTTPS, TLS-HELLO or PING monitor.
* roster: the list of the probers in ``NB_Global``, which says whether each is alive. The agent
  keeps it, and every other process believes it.
"""

from collections.abc import Iterable, Set
from typing import cast

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.model.probers import Roster
from ovn_lb_provider.nbformat import probers
from ovn_lb_provider.ovsdb import operations
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.operations import BALANCERS
from ovn_lb_provider.ovsdb.tables import GLOBAL, PORTS


def read(nb: Northbound) -> Roster:
    with nb.reading():
        texts = (row.external_ids.get(probers.ROSTER) for row in nb.every(GLOBAL))
        return probers.parse_roster(next(texts, None))


def write(nb: Northbound, roster: Roster, deadline: Deadline) -> None:
    entry = {probers.ROSTER: probers.roster_text(roster)} if roster else {}
    nb.transact([operations.set_external_ids(GLOBAL, [], entry, [probers.ROSTER])], deadline)


def balancer_ids(nb: Northbound) -> list[str]:
    """Return the ids of the load balancers with a monitor for the probers. Needs a replica."""
    with nb.reading():
        return sorted(map(str, nb.all_keys(BALANCERS, "for_probers")))


def short_of_ports(
    nb: Northbound, places: Set[tuple[str, str]], prober_ids: Iterable[str]
) -> frozenset[str]:
    """Return the ids of the subnets where one of these probers lacks a port. Agent only.

    ``places`` has the (project id, subnet id) pairs where each prober needs one.
    """
    with nb.reading():
        return frozenset(
            subnet_id
            for id in prober_ids
            for project_id, subnet_id in places
            if not nb.find(PORTS, "prober", (project_id, subnet_id, id))
        )


def ports_by_prober(nb: Northbound) -> dict[str, list[str]]:
    """Return the ids of all probers' ports, by prober id. Agent only."""
    found: dict[str, list[str]] = {}
    with nb.reading():
        for key in cast("list[tuple[str, str, str]]", nb.all_keys(PORTS, "prober")):
            found.setdefault(key[2], []).extend(x.name for x in nb.find(PORTS, "prober", key))
    return found
