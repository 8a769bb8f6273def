"""A typed client for programs that run inside the sandbox (`tools/sandbox run ...`).

    cloud = Cloud()
    network = cloud.network("front", "10.0.1.0/24")
    cloud.router("router", network.v4)
    web, client = cloud.vms(web=network, client=network)
    pool = specs.pool("web", members=[specs.member(web)])
    lb = cloud.load_balancer(network.v4, specs.listener("http", default_pool=pool))
    eventually(lambda: who_answers(lb.vip, 80, source=client), {"web"})

It sees only what users and operators see: the REST APIs, the OVN databases and packets.
"""

from tools.lib.client import faults, ovsdb, roll, specs
from tools.lib.client.balancer import LoadBalancer, Status
from tools.lib.client.cloud import Cloud
from tools.lib.client.topology import FloatingIp, Network, Router, Subnet, Vm
from tools.lib.client.traffic import Flow, ask, who_answers
from tools.lib.client.waiting import eventually, stays
from tools.lib.sandbox.rest import ApiError, Json

__all__ = [
    "ApiError",
    "Cloud",
    "FloatingIp",
    "Flow",
    "Json",
    "LoadBalancer",
    "Network",
    "Router",
    "Status",
    "Subnet",
    "Vm",
    "ask",
    "eventually",
    "faults",
    "ovsdb",
    "roll",
    "specs",
    "stays",
    "who_answers",
]
