"""Finding the members that the project which owns their port monitors too.

OVN keeps one probe for each port, address, port number and protocol, whoever asks for it, and any
of the monitors may set its timing. So a load balancer of another project must step back.
"""

from collections.abc import Iterator

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine.graphs import Graphs
from ovn_lb_provider.model import health
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.health import Target
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ports.places import VipPlaces


def probed_by_owner(
    nb: Northbound,
    places: VipPlaces,
    graphs: Graphs,
    balancer: Balancer,
    deadline: Deadline,
    *,
    ask: bool,
) -> frozenset[Target] | None:
    """The load balancer's targets that their port's project probes too. Only an agent can tell.

    None if that depends on something that Neutron is not to be asked, or that nobody knows.
    """
    ours = {target for target, _ in health.targets(balancer)}
    others = list(_others(nb, places, balancer, ours))
    port_ids = {target.port_id for _, shared in others for target in shared}
    if not (ask or places.knows(port_ids=port_ids)):
        return None
    owners = places.port_projects(port_ids, deadline)
    project_id = places.project(balancer)
    found: set[Target] = set()
    for other, shared in others:
        if not (foreign := {x for x in shared if owners[x.port_id] not in (None, project_id)}):
            continue
        theirs = graphs.project(other, deadline) if ask else places.project(other)
        if not (project_id and (theirs or ask)):
            return None
        found.update(target for target in foreign if owners[target.port_id] == theirs)
    return frozenset(found)


def _others(
    nb: Northbound, places: VipPlaces, balancer: Balancer, ours: set[Target]
) -> Iterator[tuple[Balancer, set[Target]]]:
    """The load balancers that may be another project's, each with the targets that it shares."""
    project_id = places.project(balancer)
    for id in nb.with_backends({(x.port_id, x.port) for x in ours}) - {balancer.id}:
        other = decode(id, nb.read(id)).balancer
        if other and not (project_id and places.project(other) == project_id):
            sent = {target for target, member in health.targets(other) if not member.owner_probes}
            yield other, sent & ours
