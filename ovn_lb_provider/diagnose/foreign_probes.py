"""The members that are probed although their port belongs to another project."""

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import Engine, graphs
from ovn_lb_provider.layout.decode import decode


def find(engine: Engine, deadline: Deadline) -> list[str]:
    """For each such member, a phrase with its id, its load balancer and the port's project."""
    decoded = (decode(id, engine.nb.read(id)).balancer for id in engine.nb.balancer_ids())
    monitored = [each for each in decoded if each and each.monitored]
    probed = [
        (x, m.id, m.probe.port_id) for x in monitored for _, m in x.monitored_members() if m.probe
    ]
    engine.places.of([vip for each in monitored for vip in each.vips], deadline)
    projects = {each.id: graphs.project(engine, each, deadline) for each in monitored}
    owners = engine.places.port_projects({port_id for _, _, port_id in probed}, deadline)
    return [
        f"member {id} of load balancer {balancer.id} (port {port_id} of project {owner})"
        for balancer, id, port_id in probed
        if (owner := owners[port_id]) and owner != projects[balancer.id]
    ]
