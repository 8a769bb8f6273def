"""Neutron, and Octavia's REST API and sockets."""
