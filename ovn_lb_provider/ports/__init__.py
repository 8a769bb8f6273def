"""Neutron's ports and subnets: what exists, and the life of the ports that we make."""
