"""Updating the Neutron ports that older releases of ovn-octavia-provider made.

Each task runs until it has succeeded once. A *probe port* is the Neutron port whose address OVN's
health probes come from.

Those releases also wrote IPv6 addresses without brackets in ``ip_port_mappings``. That needs no
task: the agent's first reconcile of a row rewrites them.
"""

import time
from collections.abc import Callable

from futurist import periodics
from oslo_log import log

from ovn_lb_provider.agent.tasks import Tasks
from ovn_lb_provider.clients.rest import LISTING
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.network import neutron_ports
from ovn_lb_provider.ovsdb import vip_holders
from ovn_lb_provider.ports.lookup import PortLookup

LOG = log.getLogger(__name__)

# Seconds.
_TICK = 2  # between tests of whether a task is due
_SPACING = 600  # between attempts at a task that could not finish


class Maintenance:
    def __init__(
        self, lookup: PortLookup, after_outage: float, deadline: Callable[[float], Deadline]
    ) -> None:
        """A task that meets an outage is tried again after ``after_outage`` seconds."""
        self._lookup = lookup
        self._after_outage = after_outage
        self._deadline = deadline

    def schedule(self, tasks: Tasks) -> None:
        tasks.every(
            _TICK, "the update of old probe ports", self._until_done(self._update_probe_ports)
        )
        tasks.every(_TICK, "the update of old VIP ports", self._until_done(self._update_vip_ports))

    def _until_done(self, step: Callable[[Deadline], bool]) -> Callable[[], None]:
        """Return a periodic job that runs ``step`` until it returns True, and then never again.

        Attempts are ``_SPACING`` seconds apart, or only ``after_outage`` seconds after an outage.
        """
        due = 0.0

        def attempt() -> None:
            nonlocal due
            if time.monotonic() < due:
                return
            due = time.monotonic() + _SPACING
            try:
                if step(self._deadline(LISTING)):
                    raise periodics.NeverAgain
            except Outage:
                due = time.monotonic() + self._after_outage
                raise

        return attempt

    def _update_probe_ports(self, deadline: Deadline) -> bool:
        """Give old probe ports our own device owner, and return whether all of them now have it.

        Their old owner is that of metadata ports, for which Neutron mistakes them. A Neutron that
        does not know the new owner stops making the port a ``localport``. The change is then
        undone, and the result is False.
        """
        lookup = self._lookup
        for port in lookup.owned_by([neutron_ports.LEGACY_PROBE_OWNER], deadline):
            if not port.probes:
                continue
            lookup.update(port.id, deadline, **neutron_ports.probe_identity(port.probes))
            if not self._lookup.nb.is_localport(port.id, deadline):
                lookup.update(
                    port.id, deadline, device_owner=port.device_owner, device_id=port.device_id
                )
                LOG.warning(
                    "Neutron does not know the owner %s yet; trying later",
                    neutron_ports.PROBE_OWNER,
                )
                return False
            LOG.info("Gave probe port %s the owner %s", port.id, neutron_ports.PROBE_OWNER)
        return True

    def _update_vip_ports(self, deadline: Deadline) -> bool:
        """Give the VIP ports that the provider made the right device id and owner. Returns True.

        Old ports have no device id, or have an owner on a network where an owner makes the VIP
        unreachable. Ports that a user supplied, or that belong to a device, are left alone.
        """
        nb, lookup = self._lookup.nb, self._lookup
        balancer_of = {
            port_id: id
            for id in nb.balancer_ids()
            for port_id in vip_holders.to_check(nb, id, deadline)
        }
        for port in lookup.by_id(balancer_of, deadline):
            owned = nb.owner_is_harmless(port.network_id, deadline)
            identity = neutron_ports.vip_identity(balancer_of[port.id], owned=owned)
            if port.vip_of != balancer_of[port.id] or (port.device_owner, port.device_id) == tuple(
                identity.values()
            ):
                continue
            if port.device_id not in ("", identity["device_id"]):
                LOG.warning("Leaving VIP port %s alone: it belongs to a device", port.id)
                continue
            lookup.update(port.id, deadline, **identity)
            LOG.info("VIP port %s now has the owner %r", port.id, identity["device_owner"])
        return True
