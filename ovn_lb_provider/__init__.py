"""OpenStack Octavia's load-balancing provider for OVN."""
