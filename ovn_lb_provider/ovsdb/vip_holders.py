"""Noticing from OVN that a VIP's Neutron port has gone, or that another port has taken its address.

The *replica* is the agent's copy of the Northbound database. It has the switch ports with a VIP
port's usual device owners, and all ports of the switches that the agent *follows*. It is
incomplete, so what it shows is only a reason to ask Neutron.
"""

from collections.abc import Mapping
from typing import NamedTuple

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.model.addresses import canonical
from ovn_lb_provider.model.balancer import Balancer, VipLoss
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.network import neutron_ports
from ovn_lb_provider.network.topology import Place
from ovn_lb_provider.ovsdb import tables
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.operations import BALANCERS


class Seen(NamedTuple):
    differs: bool  # the replica disagrees with the load balancer's ``lost_vips``
    # The switches to follow: a VIP's port there is gone, or has another device owner.
    unusual: frozenset[str]


def seen(nb: Northbound, balancer: Balancer, places: Mapping[str, Place]) -> Seen:
    """Compare who holds each VIP address in the replica with what the load balancer has recorded.

    ``places`` has each VIP's switch, by address. A VIP is fine if its own port has the address,
    TAKEN if another port or a floating IP has it, and otherwise FREE. A recorded TAKEN stands if
    the replica shows no holder, since the replica may lack that port.
    """
    differs, unusual = False, set()
    with nb.reading():
        for vip in balancer.vips:
            switch, stored = places[vip.address].switch, balancer.lost_vips.get(vip.address)
            holders = nb.find(tables.PORTS, "address", (switch, canonical(vip.address)))
            own = [
                port
                for port in holders
                if port.name == vip.port_id
                or neutron_ports.vip_named(port.external_ids.get(tables.PORT_NAME, ""))
                == balancer.id
            ]
            if all(
                port.external_ids.get(tables.OWNER) not in neutron_ports.VIP_OWNERS for port in own
            ):
                unusual.add(switch)
            # A floating IP's port is not in OVN.
            taken = holders or nb.find(tables.NATS, "external", vip.address)
            now = None if own else VipLoss.TAKEN if taken else stored or VipLoss.FREE
            differs |= now is not stored
    return Seen(differs, frozenset(unusual))


def to_check(nb: Northbound, id: str, deadline: Deadline) -> set[str]:
    """Return the ids of the load balancer's VIP ports whose device id or owner may be wrong.

    Those are all but the ones that the replica shows as we would make them today.
    """
    with nb.reading():
        rows = nb.find(BALANCERS, "name", id)
        port_ids = {each for row in rows for each in keys.vip_port_ids(row.external_ids)}
        for port in nb.find(tables.PORTS, "name", *port_ids):
            ids = port.external_ids
            network_id = ids.get(tables.SWITCH_NAME, "").removeprefix(keys.NEUTRON_PREFIX)
            right = neutron_ports.vip_identity(id, owned=nb.owner_is_harmless(network_id, deadline))
            if all(ids.get(f"neutron:{name}") == value for name, value in right.items()):
                port_ids.discard(port.name)
        return port_ids
