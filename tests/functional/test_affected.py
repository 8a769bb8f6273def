"""Which load balancers a change in the Northbound database concerns."""

import pytest

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.ovsdb import affected
from ovn_lb_provider.ovsdb.northbound import Northbound

from .harness import wait
from .harness.octavia_models import service
from .harness.replicas import opened


def test_interface_on_a_provider_network_names_the_switch_and_no_bystander(cloud, api, ovn, front):
    public = cloud.neutron.network("172.24.0.0/16", physical="public")
    router = cloud.routing.router(cloud.neutron.network("10.5.0.0/24"))
    api.create_lb(front)
    heard = []
    with opened(Northbound, ovn.nb.remote) as nb:
        nb.on_events = lambda events: heard.append(affected.by_events(nb, events))

        def after(change, *arguments):
            heard.clear()
            change(router, public, *arguments)
            nb.catch_up(Deadline(wait.PATIENCE))
            with nb.reading():
                return [{x for n in heard for x in getattr(n, f)} for f in ("changed", "rewired")]

        assert after(cloud.routing.plug) == [set(), {public.nb_name}]
        assert after(cloud.routing.unplug) == [set(), {public.nb_name}]
        assert after(cloud.routing.set_gateway, None) == [set(), set()]


@pytest.mark.parametrize("covers", ["vip", "member", "floating ip", "nothing"])
def test_a_static_route_concerns_only_load_balancers_in_its_prefix(
    cloud, api, ovn, routing, front, back, router, covers
):
    server = cloud.neutron.server(back)
    lb = api.create_lb(front, service(server))
    api.create_lb(front, service(cloud.neutron.server(back)))
    floating = routing.associate(router, lb.vip_port_id)
    address = {"vip": lb.vip_address, "member": server.address, "floating ip": floating.address}
    prefix, expected = (
        f"{address.get(covers, '10.9.9.9')}/32",
        {lb.id} if covers in address else set(),
    )
    heard = set()
    with opened(Northbound, ovn.nb.remote) as nb:
        nb.on_events = lambda events: heard.update(affected.by_events(nb, events).changed)

        def after(change, *arguments):
            heard.clear()
            change(*arguments)
            nb.catch_up(Deadline(wait.PATIENCE))
            with nb.reading():
                return set(heard)

        assert after(routing.add_route, router, prefix, "10.0.0.200") == expected
        table, where = "Logical_Router_Static_Route", [["ip_prefix", "==", prefix]]
        edit = {"op": "update", "table": table, "where": where, "row": {"nexthop": "10.0.0.201"}}
        assert after(ovn.nb.transact, edit) == expected
        emptied = {"static_routes": ["set", []]}
        edit = {"op": "update", "table": "Logical_Router", "where": [], "row": emptied}
        assert after(ovn.nb.transact, edit) == expected
