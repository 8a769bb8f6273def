"""`tools/test topologies`: builds random networks and routers around a load balancer.

Packets then show whether the VIP serves every client that it should, and no other.
"""
