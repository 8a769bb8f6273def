"""Clients for the REST APIs of Neutron and Octavia, and for the driver agent's sockets."""
