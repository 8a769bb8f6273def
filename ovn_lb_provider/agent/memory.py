"""What the agent knows of load balancers beyond their rows. Each look renews it."""

import threading
from collections.abc import Iterable, Mapping, Set

from ovn_lb_provider.plan.planner import Plan, Resources


class _BySwitch:
    """Load balancers by the switches, or the networks, that concern them."""

    def __init__(self) -> None:
        self._switches: dict[str, Set[str]] = {}
        self._ids: dict[str, set[str]] = {}

    def put(self, id: str, switches: Set[str]) -> None:
        for switch in self._switches.pop(id, ()):
            self._ids[switch].remove(id)
            if not self._ids[switch]:
                del self._ids[switch]
        for switch in switches:
            self._ids.setdefault(switch, set()).add(id)
        if switches:
            self._switches[id] = switches

    def on(self, switches: Iterable[str]) -> set[str]:
        return {id for switch in switches for id in self._ids.get(switch, ())}

    def switches(self) -> set[str]:
        return set(self._ids)


class Memory:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unplugged: dict[str, frozenset[tuple[str, str]]] = {}
        self._awaiting_port = _BySwitch()
        self._provider_vips = _BySwitch()  # no row records that its VIP is on a provider network
        self._unusual_vips = _BySwitch()
        self._routed = _BySwitch()
        self._loans: dict[str, Resources] = {}
        self._unreserved: dict[str, frozenset[tuple[str, str]]] = {}

    def note_unplugged(self, interfaces: Mapping[str, Set[tuple[str, str]]]) -> None:
        with self._lock:
            for id, gone in interfaces.items():
                self._unplugged[id] = self._unplugged.get(id, frozenset()) | gone

    def unplugged(self, id: str) -> frozenset[tuple[str, str]]:
        """The router interfaces, as (router, switch), whose going no plan has seen yet."""
        with self._lock:
            return self._unplugged.get(id, frozenset())

    def awaiting_port_on(self, switches: Iterable[str]) -> set[str]:
        with self._lock:
            return self._awaiting_port.on(switches)

    def with_vip_on(self, switches: Iterable[str]) -> set[str]:
        with self._lock:
            return self._provider_vips.on(switches)

    def with_unusual_vip_on(self, switches: Iterable[str]) -> set[str]:
        with self._lock:
            return self._unusual_vips.on(switches)

    def unusual_vip_switches(self) -> set[str]:
        """The switches on which a VIP's port is gone, or has an unusual device owner."""
        with self._lock:
            return self._unusual_vips.switches()

    def routed_through(self, network_ids: Iterable[str]) -> set[str]:
        """The load balancers whose attachments depend on these networks' routes."""
        with self._lock:
            return self._routed.on(network_ids)

    def routed_networks(self) -> set[str]:
        with self._lock:
            return self._routed.switches()

    def has_lost_source(self, id: str, unreserved: frozenset[tuple[str, str]]) -> bool:
        """True once for each: old releases probed from a DHCP port, which is no loss."""
        with self._lock:
            known = self._unreserved.pop(id, frozenset())
            if unreserved:
                self._unreserved[id] = unreserved
        return bool(unreserved - known)

    def update(self, id: str, plan: Plan) -> Resources:
        """Returns what the load balancer had at the last look, and needs no longer."""
        topology = plan.facts.environment.topology
        members = [m for _, m in plan.after.monitored_members()] if plan.after else []
        subnets = topology.subnets if topology else {}
        portless = {subnets[m.subnet_id] for m in members if not m.probe and m.subnet_id in subnets}
        public = topology.provider_switches & topology.vip_switches if topology else frozenset()
        resources = plan.resources
        with self._lock:
            self._awaiting_port.put(id, portless)
            if topology or not plan.after:
                self._provider_vips.put(id, public)
                self._unusual_vips.put(id, plan.facts.unusual_vips or frozenset())
                self._routed.put(id, topology.routed_networks if topology else frozenset())
                if self._unplugged.get(id) == plan.change.unplugged:
                    del self._unplugged[id]
            had = self._loans.pop(id, Resources())
            if resources:
                self._loans[id] = resources
        return had - resources
