"""VIPs whose Neutron port has been deleted, or no longer has the VIP's address.

Neutron can then give the address to another port. Until it does, the VIP goes on serving. Once it
has, the load balancer stops answering there, and stays so even if that other port goes too.
"""

from collections.abc import Mapping
from dataclasses import replace

from ovn_lb_provider.model.balancer import Balancer, VipLoss
from ovn_lb_provider.network.neutron_ports import Port

# By VIP address: the port that has it now, or None.
Holders = Mapping[str, Port | None]


def updated(balancer: Balancer, holders: Holders) -> Balancer:
    """Return the load balancer with ``lost_vips`` as ``holders`` shows. Other VIPs stay as they
    are.
    """
    lost = dict(balancer.lost_vips)
    for vip in (vip for vip in balancer.vips if vip.address in holders):
        if not (port := holders[vip.address]):
            lost.setdefault(vip.address, VipLoss.FREE)
        elif port.id == vip.port_id or port.vip_of == balancer.id:  # or one made in its place
            lost.pop(vip.address, None)
        else:
            lost[vip.address] = VipLoss.TAKEN
    return balancer if lost == balancer.lost_vips else replace(balancer, lost_vips=lost)


def describe(balancer: Balancer) -> list[str]:
    """Return one sentence for each lost VIP."""
    return [
        f"VIP port {vip.port_id} has been deleted or given another address, "
        + (
            f"so a server can be given {vip.address}"
            if loss is VipLoss.FREE
            else f"and {vip.address} is no longer served, since another port has taken it"
        )
        for vip in balancer.vips
        if (loss := balancer.lost_vips.get(vip.address))
    ]
