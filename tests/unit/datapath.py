"""What OVN does with rows, by ovn-nb(5). It knows only the provider's key for a twin."""

import ipaddress
from collections import Counter
from fractions import Fraction


def _normal(backend):
    address, _, port = backend.rpartition(":")
    ip = ipaddress.ip_address(address.strip("[]"))
    return (f"[{ip}]" if ip.version == 6 else str(ip)), int(port)


def _backends(row, key):
    return [each for each in row.vips.get(key, "").split(",") if each]


def _attached(rows, row):
    """The row's switches and routers. A twin's group is on those of its protocol's main rows."""
    twin = "ovn-lb-provider:twin" in row.external_ids
    own = [x for x in rows if x.protocol == row.protocol and not x.auxiliary] if twin else [row]
    return {x for each in own for x in each.switches}, {x for each in own for x in each.routers}


def monitors(rows):
    """Each probe that is sent, as its protocol, logical port, address and port."""
    return {
        (row.protocol, mapping.partition(":")[0], ip, port)
        for row in rows
        for check in row.checks
        for ip, port in map(_normal, _backends(row, check.vip))
        if (mapping := row.ip_port_mappings.get(ip))
    }


def shares(rows, down):
    """By protocol and key, each backend's share of the connections of new and returning clients.

    A check takes out backends that fail or have no mapping, but not for clients with an affinity.
    """
    found = {}
    for row in rows:
        for key in row.vips if _attached(rows, row)[0] else ():
            checked = any(check.vip == key for check in row.checks)
            live = [
                backend
                for backend in _backends(row, key)
                for ip, port in [_normal(backend)]
                if not checked
                or "affinity_timeout" in row.options
                or (ip in row.ip_port_mappings and f"{ip}:{port}" not in down)
            ]
            assert (row.protocol, key) not in found
            found[row.protocol, key] = {x: Fraction(n, len(live)) for x, n in Counter(live).items()}
    return found


def keeps_connection(rows, protocol, front, backend, router):
    """Whether a router still translates both directions of an open connection."""
    own = [row for row in rows if row.protocol == protocol and router in _attached(rows, row)[1]]
    listed = {each for row in own for key in row.vips for each in _backends(row, key)}
    return any(front in row.vips for row in own) and backend in listed
