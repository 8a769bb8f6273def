"""Every call that Octavia makes to a driver, each on a load balancer where it changes something."""

import itertools
from types import SimpleNamespace

from .octavia_models import member, persistence, service

_BLOCKS = itertools.cycle(range(1, 256))


def scene(cloud):
    """A monitored TCP pool on two networks, and a plain UDP pool on a third, which has no probes.

    The networks are new, so that no probe port is shared and nothing about them is cached.
    """
    block = next(_BLOCKS)
    front, back, side = (cloud.neutron.network(f"10.{block}.{n}.0/24") for n in range(3))
    near, far, dns, spare = map(cloud.neutron.server, (front, back, side, side))
    beside = cloud.neutron.subnet(front, f"10.{block}.3.0/24")
    lb = cloud.api.create_lb(front, service(near, far, monitor={}), service(dns, protocol="UDP"))
    return SimpleNamespace(lb=lb, front=front, beside=beside, side=side, near=near, spare=spare)


CALLS = {
    "create load balancer": lambda api, s: api.create_lb(
        s.front, service(s.near, s.spare, monitor={}), additional=[s.beside]
    ),
    "create listener": lambda api, s: api.create_listener(s.lb, s.lb.pools[0], protocol_port=81),
    "create pool": lambda api, s: api.create_pool(s.lb, protocol="SCTP"),
    "create member": lambda api, s: api.create_member(s.lb.pools[0], s.spare),
    "create monitor": lambda api, s: api.create_monitor(s.lb.pools[1], type="UDP-CONNECT"),
    "update load balancer": lambda api, s: api.update(s.lb, admin_state_up=False),
    "update listener": lambda api, s: api.update(s.lb.listeners[0], admin_state_up=False),
    "update pool": lambda api, s: api.update(
        s.lb.pools[0],
        admin_state_up=False,
        lb_algorithm="SOURCE_IP",
        session_persistence=persistence(),
    ),
    "update member": lambda api, s: api.update(s.lb.members[1], admin_state_up=False),
    "update monitor": lambda api, s: api.update(s.lb.monitors[0], delay=9),
    "delete load balancer": lambda api, s: api.delete(s.lb),
    "delete listener": lambda api, s: api.delete(s.lb.listeners[0]),
    "delete pool": lambda api, s: api.delete(s.lb.pools[0]),
    "delete member": lambda api, s: api.delete(s.lb.members[1]),
    "delete monitor": lambda api, s: api.delete(s.lb.monitors[0]),
    "batch": lambda api, s: api.set_members(
        s.lb.pools[0], [member(s.near, admin_state_up=False), s.spare]
    ),
}


def leaving(call, lb):
    """Return the members that a call takes out of service, and the load balancer if it goes."""
    near, far = lb.members[:2]
    return {
        "update load balancer": lb.members,
        "update listener": [near, far],
        "update pool": [near, far],
        "update member": [far],
        "delete load balancer": [lb, *lb.members],
        "delete listener": [near, far],
        "delete pool": [near, far],
        "delete member": [far],
        "batch": [near, far],
    }.get(call, [])
