"""Finding the members that are also monitored by the project which owns their Neutron port.

* replica: this process's live copy of an OVN database.
* graph: the load balancer and all its children, as Octavia holds them.

A *target* is what OVN probes: a Neutron port, an address, a port number and a protocol. OVN keeps
one probe for each target, and any monitor that asks for it may set its timing. So if the port's own
project probes a target, a load balancer of another project must only read the results.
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
    """Return the load balancer's targets on another project's ports that this owner probes too.

    None means "unknown": a project that matters is not known, or is not cached and ``ask`` does not
    allow asking Neutron. Only the agent can call this, since only its replica indexes rows by
    backend.
    """
    ours = {target for target, _ in health.targets(balancer)}
    others = list(_sharing_targets(nb, places, balancer, ours))
    port_ids = {target.port_id for _, shared in others for target in shared}
    if not (ask or places.knows(port_ids=port_ids)):
        return None
    owners = places.port_projects(port_ids, deadline)
    project_id = places.project(balancer)
    found: set[Target] = set()
    for other, shared in others:
        if not (foreign := {x for x in shared if owners[x.port_id] not in (None, project_id)}):
            continue
        other_project = graphs.project(other, deadline) if ask else places.project(other)
        if not (project_id and (other_project or ask)):
            return None
        found.update(target for target in foreign if owners[target.port_id] == other_project)
    return frozenset(found)


def _sharing_targets(
    nb: Northbound, places: VipPlaces, balancer: Balancer, ours: set[Target]
) -> Iterator[tuple[Balancer, set[Target]]]:
    """Yield other load balancers with the same backends, each with the targets that both probe.

    Load balancers that are known to belong to the same project are skipped.
    """
    project_id = places.project(balancer)
    for id in nb.with_backends({(x.port_id, x.port) for x in ours}) - {balancer.id}:
        other = decode(id, nb.read(id)).balancer
        if other and not (project_id and places.project(other) == project_id):
            probed = {target for target, member in health.targets(other) if not member.owner_probes}
            yield other, probed & ours
