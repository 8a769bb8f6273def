"""Making the probe ports that a plan lacks.

A *probe port* is the Neutron port whose address a subnet's health probes come from: OVN's own, or
those of one *prober*, the service that sends HTTP and similar probes.
"""

from dataclasses import replace

from ovn_lb_provider.clients import rest
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.plan.facts import Facts
from ovn_lb_provider.plan.planner import Plan, Resources
from ovn_lb_provider.ports import probe_ports
from ovn_lb_provider.ports.lookup import PortLookup


class Reserver:
    """Makes the ports for one reconcile, over all its attempts."""

    def __init__(self, lookup: PortLookup, deadline: Deadline) -> None:
        # The subnets on which a port may have been made. Each is noted before the request, because
        # the port may be made and the answer lost.
        self.made = Resources()
        self._lookup = lookup
        self._deadline = deadline

    def reserve(self, planned: Plan) -> Facts:
        """Create the ports that the plan lacks, and return its facts with those ports added.

        A subnet that can get no port is listed in the facts' refusals, with the reason.
        """
        return self._for_probers(planned, self._for_ovn(planned))

    def _for_ovn(self, planned: Plan) -> Facts:
        ports, refusals = dict(planned.facts.probe_ports), {}
        for subnet_id, member in planned.reserve.items():
            self.made |= Resources(frozenset({subnet_id}))
            project_id = planned.facts.project_id or member.project_id
            try:
                ports[subnet_id] = probe_ports.create(
                    self._lookup, project_id, member.network_id, subnet_id, self._deadline
                )
            except rest.Refused as refusal:
                self.made -= Resources(frozenset({subnet_id}))
                refusals[subnet_id] = f"subnet {subnet_id} can get no probe port: {refusal}"
        return replace(planned.facts, probe_ports=ports, refusals=refusals)

    def _for_probers(self, planned: Plan, facts: Facts) -> Facts:
        ports, refusals = dict(facts.prober_ports), {}
        for (subnet_id, id), member in planned.reserve_for_probers.items():
            self.made |= Resources(prober_subnets=frozenset({subnet_id}))
            try:
                ports[subnet_id, id] = probe_ports.create_for_prober(
                    self._lookup, member, subnet_id, id, facts.probers[id], self._deadline
                )
            except rest.Refused as refusal:
                refusals[subnet_id] = f"subnet {subnet_id} can get no port for a prober: {refusal}"
        return replace(facts, prober_ports=ports, prober_refusals=refusals)


def refused(planned: Plan, why: str) -> Facts:
    """Return the plan's facts, with this refusal for every port that it lacks."""
    return replace(
        planned.facts,
        refusals=dict.fromkeys(planned.reserve, why),
        prober_refusals={subnet_id: why for subnet_id, _ in planned.reserve_for_probers},
    )
