"""IP addresses, which the model holds as text."""

import functools
import ipaddress


def family(address: str) -> int:
    """Return the address's IP version: 4 or 6."""
    return 6 if ":" in address else 4


def canonical(address: str) -> str:
    """Return the address as OVN and Neutron spell it. Octavia keeps IPv6 as it was typed."""
    return _canonical_ipv6(address) if ":" in address else address


@functools.lru_cache(4096)  # about 1 MB when full
def _canonical_ipv6(address: str) -> str:
    return str(ipaddress.IPv6Address(address))
