"""Finding, changing and deleting Neutron ports, without taking Neutron's word that one is absent.

A Neutron worker that is starting, a lost role or a proxy can answer with an empty list or a 404. So
a port counts as absent only if OVN's Northbound database lacks it too. Otherwise ``Unknown`` is
raised, and the caller changes nothing and asks again.

Neutron can also leave a deleted port behind in OVN. That must not block work for ever, so Neutron
is believed when one answer omits the port and shows other ports of the same network.

A *probe port* is a port of ours whose address OVN's health probes on a subnet come from.
"""

from collections.abc import Callable, Collection
from typing import Any

from ovn_lb_provider.clients import rest
from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Unknown
from ovn_lb_provider.network import neutron_ports
from ovn_lb_provider.network.neutron_ports import Port
from ovn_lb_provider.ovsdb import switch_ports
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.switch_ports import SwitchPort
from ovn_lb_provider.ports.subnets import SubnetCache

_SAMPLE = 20


class PortLookup:
    def __init__(self, neutron: Neutron, nb: Northbound, subnets: SubnetCache) -> None:
        self.neutron = neutron
        self.nb = nb
        self.subnets = subnets

    def by_id(self, ids: Collection[str], deadline: Deadline) -> list[Port]:
        """Return the ports with these ids. A port that is left out is confirmed to be gone."""
        found = self.neutron.ports_by("id", ids, deadline)
        missing = set(ids) - {port.id for port in found}
        in_ovn = switch_ports.some_of(self.nb, missing, deadline)
        self._require_absent(in_ovn, lambda port: port.id in missing, deadline)
        return found

    def at(self, network_id: str, ips: Collection[str], deadline: Deadline) -> dict[str, Port]:
        """Return the network's ports at these addresses, by address. Free addresses are omitted."""
        found = self.neutron.ports_at(network_id, ips, deadline)
        if missing := set(ips) - found.keys():
            every = switch_ports.on_network(self.nb, network_id, deadline)
            in_ovn = [port for port in every if port.addresses & missing]
            self._require_absent(in_ovn, lambda x: not missing.isdisjoint(x.addresses), deadline)
        return found

    def probing(self, subnet_ids: Collection[str], deadline: Deadline) -> list[Port]:
        """Return every project's probe ports on these subnets, the oldest first."""

        def is_wanted(port: Port, among: Collection[str]) -> bool:
            return bool(port.probes and port.probes in among and port.address_on(port.probes))

        on, owners = [f"subnet_id={id}" for id in subnet_ids], list(neutron_ports.PROBE_OWNERS)
        listed = self.neutron.ports_by("fixed_ips", on, deadline, device_owner=owners)
        found = [port for port in listed if is_wanted(port, subnet_ids)]
        missing = {id for id in subnet_ids if all(port.probes != id for port in found)}
        networks = {each.network_id for each in self.subnets.by_id(missing, deadline).values()}
        for network_id in networks:
            every = switch_ports.owned_by(self.nb, owners, network_id, deadline)
            in_ovn = [port for port in every if neutron_ports.probed_subnet(port.name) in missing]
            self._require_absent(in_ovn, lambda port: is_wanted(port, missing), deadline)
        return sorted(found, key=lambda port: (port.created_at, port.id))

    def owned_by(self, owners: Collection[str], deadline: Deadline) -> list[Port]:
        """Return the whole cloud's ports with one of these device owners.

        Only an empty answer is checked against OVN.
        """
        if not (found := self.neutron.ports(deadline, device_owner=list(owners))):
            in_ovn = switch_ports.owned_by(self.nb, owners, None, deadline)
            self._require_absent(in_ovn, lambda port: port.device_owner in owners, deadline)
        return found

    def update(self, id: str, deadline: Deadline, **fields: Any) -> None:
        """Set the port's fields. Does nothing if the port is gone."""
        try:
            self.neutron.update_port(id, deadline, **fields)
        except rest.NotFound as error:
            self._require_gone(id, error, deadline)

    def delete(self, id: str, deadline: Deadline) -> None:
        """Delete the port. Does nothing if the port is gone."""
        try:
            self.neutron.delete_port(id, deadline)
        except rest.NotFound as error:
            self._require_gone(id, error, deadline)

    def _require_gone(self, id: str, error: rest.NotFound, deadline: Deadline) -> None:
        """Raise ``Unknown`` if a port exists although Neutron has just answered 404 for it."""
        if self.by_id([id], deadline):
            raise Unknown(f"{error}, but the port exists") from error

    def _require_absent(
        self, in_ovn: list[SwitchPort], is_wanted: Callable[[Port], bool], deadline: Deadline
    ) -> None:
        """Raise ``Unknown`` unless the ports ``in_ovn``, which Neutron left out, are really gone.

        Neutron is asked again, for these ports and for others of their network. They count as gone
        if that answer shows some port, but none that ``is_wanted``.
        """
        if not in_ovn:
            return
        neighbours = switch_ports.on_network(self.nb, in_ovn[0].network_id, deadline)
        ids = {port.id for port in (*in_ovn[:_SAMPLE], *neighbours[:_SAMPLE])}
        shown = self.neutron.ports_by("id", ids, deadline)
        if not shown or any(map(is_wanted, shown)):
            raise Unknown(f"Neutron did not show port {in_ovn[0].id}, which OVN has")
