"""Where OVN would send a client, read from the rows."""

from .ovn import PARKING


def paths(ovn, lb):
    """Return ``(protocol, VIP, backend)`` for each way that traffic can take.

    Under a health check, OVN sends nothing to a backend that it has no mapping to probe by.
    """
    return {
        (row.protocol, vip, backend)
        for row in ovn.rows(lb)
        for checked in [ovn.checked(lb, row.protocol) if row.health_check else []]
        for vip, backends in row.vips.items()
        if not vip.startswith(PARKING)
        for backend in filter(None, backends.split(","))
        if vip not in checked or backend.rpartition(":")[0] in row.ip_port_mappings
    }


def serving(ovn, lb):
    return sorted({backend for _, _, backend in paths(ovn, lb)})
