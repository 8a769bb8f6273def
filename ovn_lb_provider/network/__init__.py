"""Neutron's networks, routers and ports as values, and where a row must be attached."""
