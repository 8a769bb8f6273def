"""Bringing the ports of older releases up to date. Each task runs until it has succeeded once.

Their unbracketed IPv6 mappings need no task: the agent's first look at a row rewrites them.
"""

import math
import time
from collections.abc import Callable

from oslo_log import log

from ovn_lb_provider.agent.tasks import every
from ovn_lb_provider.clients.rest import LISTING
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import Outage
from ovn_lb_provider.layout import keys, ports

LOG = log.getLogger(__name__)

_TICK = 2
_SPACING = 600


class Maintenance:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def schedule(self) -> None:
        self._until_done("the update of old probe ports", self._own_probe_ports)
        self._until_done("the update of old VIP ports", self._own_vip_ports)

    def _until_done(self, name: str, step: Callable[[Deadline], bool]) -> None:
        due = 0.0

        def attempt() -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + _SPACING
                try:
                    due = math.inf if step(self._engine.deadline(LISTING)) else due
                except Outage:
                    due = time.monotonic() + self._engine.timing.poll * 2
                    raise

        every(_TICK, self._engine, name, attempt)

    def _own_probe_ports(self, deadline: Deadline) -> bool:
        """They had the owner of Neutron's metadata ports, for which Neutron mistakes them."""
        lookup = self._engine.ports
        for port in lookup.owned_by([ports.LEGACY_PROBE_OWNER], deadline):
            if not port.probes:
                continue
            lookup.update(port.id, deadline, **ports.probe_identity(port.probes))
            if not self._engine.nb.is_localport(port.id, deadline):
                lookup.update(
                    port.id, deadline, device_owner=port.device_owner, device_id=port.device_id
                )
                LOG.warning(
                    "Neutron does not know the owner %s yet; trying later", ports.PROBE_OWNER
                )
                return False
            LOG.info("Gave probe port %s the owner %s", port.id, ports.PROBE_OWNER)
        return True

    def _own_vip_ports(self, deadline: Deadline) -> bool:
        """They had no device id, or an owner where that hides the VIP."""
        nb, lookup = self._engine.nb, self._engine.ports
        owners = {
            port_id: id
            for id in nb.balancer_ids()
            for row in nb.read(id)
            for port_id in keys.vip_port_ids(row.external_ids)
        }
        for port in lookup.by_id(owners, deadline):
            owned = nb.owner_is_harmless(port.network_id)
            identity = ports.vip_identity(owners[port.id], owned=owned)
            if port.vip_of != owners[port.id] or (port.device_owner, port.device_id) == tuple(
                identity.values()
            ):
                continue
            if port.device_id not in ("", identity["device_id"]):
                LOG.warning("Leaving VIP port %s alone: it belongs to a device", port.id)
                continue
            lookup.update(port.id, deadline, **identity)
            LOG.info("VIP port %s now has the owner %r", port.id, identity["device_owner"])
        return True
