"""What the agent remembers about load balancers beyond their rows. Each reconcile renews it.

Most of it serves to find the load balancers that an event on a switch or a network affects.

* plan: the result of a reconcile. Its ``after`` is the load balancer, or None if that is gone.
* unusual VIP: one whose Neutron port is gone, or has another device owner than we give it.
* probe port: the Neutron port whose address, the *source*, OVN's health probes come from.
* resources: the probe ports and members' centralised floating IPs that a load balancer holds.
"""

import threading
from collections.abc import Iterable, Mapping, Set

from ovn_lb_provider.plan.planner import Plan, Resources


class _BySwitch:
    """An index from switch names, or network ids, to the load balancers that they concern."""

    def __init__(self) -> None:
        self._switches: dict[str, Set[str]] = {}
        self._ids: dict[str, set[str]] = {}

    def put(self, id: str, switches: Set[str]) -> None:
        """List load balancer ``id`` under these switches only. An empty set drops it."""
        for switch in self._switches.pop(id, ()):
            self._ids[switch].remove(id)
            if not self._ids[switch]:
                del self._ids[switch]
        for switch in switches:
            self._ids.setdefault(switch, set()).add(id)
        if switches:
            self._switches[id] = switches

    def on(self, switches: Iterable[str]) -> set[str]:
        """Return the ids of the load balancers that are listed under any of these switches."""
        return {id for switch in switches for id in self._ids.get(switch, ())}

    def switches(self) -> set[str]:
        """Return the switches under which at least one load balancer is listed."""
        return set(self._ids)


class Memory:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unplugged: dict[str, frozenset[tuple[str, str]]] = {}
        self._awaiting_port = _BySwitch()
        self._provider_vips = _BySwitch()  # no row records that its VIP is on a provider network
        self._unusual_vips = _BySwitch()
        self._routed = _BySwitch()  # by network id
        self._resources: dict[str, Resources] = {}
        self._lost_sources: dict[str, frozenset[tuple[str, str]]] = {}

    def note_unplugged(self, interfaces: Mapping[str, Set[tuple[str, str]]]) -> None:
        """Remember removed router interfaces, given as (router, switch) by load balancer id.

        The next plan detaches the rows from such a router. The topology alone would not do: rows
        are left on routers that they seem not to need, unless the interface was seen to go.
        """
        with self._lock:
            for id, gone in interfaces.items():
                self._unplugged[id] = self._unplugged.get(id, frozenset()) | gone

    def unplugged(self, id: str) -> frozenset[tuple[str, str]]:
        """Return the removed router interfaces, as (router, switch), that no plan has handled."""
        with self._lock:
            return self._unplugged.get(id, frozenset())

    def awaiting_port_on(self, switches: Iterable[str]) -> set[str]:
        """Return the ids of the load balancers with a monitored member that lacks a port.

        Only members on these switches count. A new port on one of them may be that member's.
        """
        with self._lock:
            return self._awaiting_port.on(switches)

    def with_vip_on(self, switches: Iterable[str]) -> set[str]:
        """Return the ids of the load balancers with a VIP on any of these switches.

        Only the switches of provider networks are remembered. Other VIPs are found through the
        rows.
        """
        with self._lock:
            return self._provider_vips.on(switches)

    def with_unusual_vip_on(self, switches: Iterable[str]) -> set[str]:
        """Return the ids of the load balancers with an unusual VIP on any of these switches."""
        with self._lock:
            return self._unusual_vips.on(switches)

    def unusual_vip_switches(self) -> set[str]:
        """Return the switches on which a VIP's port is gone, or has an unusual device owner.

        The agent copies all their ports from OVN, to see at once when another port takes the VIP's
        address.
        """
        with self._lock:
            return self._unusual_vips.switches()

    def routed_through(self, network_ids: Iterable[str]) -> set[str]:
        """Return the ids of the load balancers whose attachments follow these networks' routes."""
        with self._lock:
            return self._routed.on(network_ids)

    def routed_networks(self) -> set[str]:
        """Return the ids of the networks whose routes decide where a load balancer is attached."""
        with self._lock:
            return self._routed.switches()

    def has_lost_source(self, id: str, unreserved: frozenset[tuple[str, str]]) -> bool:
        """Whether ``unreserved`` has a source that it lacked in the last call for this ``id``.

        ``unreserved`` has the load balancer's probe sources, as (subnet id, address), that no probe
        port holds. Each source counts only once, because it may rightly stay so: old releases
        probed from a DHCP port's address.
        """
        with self._lock:
            known = self._lost_sources.pop(id, frozenset())
            if unreserved:
                self._lost_sources[id] = unreserved
        return bool(unreserved - known)

    def update(self, id: str, plan: Plan) -> Resources:
        """Remember what the plan found, and return the resources that are no longer needed.

        These are the resources that the load balancer held after its previous reconcile, and not
        after this one. If the plan does not know the topology, what was remembered about VIPs,
        routes and interfaces is kept.
        """
        topology = plan.facts.environment.topology
        members = [m for _, m in plan.after.monitored_members()] if plan.after else []
        subnets = topology.subnets if topology else {}
        portless = {subnets[m.subnet_id] for m in members if not m.probe and m.subnet_id in subnets}
        provider_switches = (
            topology.provider_switches & topology.vip_switches if topology else frozenset()
        )
        resources = plan.resources
        with self._lock:
            self._awaiting_port.put(id, portless)
            if topology or not plan.after:
                self._provider_vips.put(id, provider_switches)
                self._unusual_vips.put(id, plan.facts.unusual_vips or frozenset())
                self._routed.put(id, topology.routed_networks if topology else frozenset())
                if self._unplugged.get(id) == plan.change.unplugged:
                    del self._unplugged[id]
            had = self._resources.pop(id, Resources())
            if resources:
                self._resources[id] = resources
        return had - resources
