"""Which load balancers a change in the Northbound database concerns."""

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.ovsdb import affected
from ovn_lb_provider.ovsdb.northbound import Northbound

from .harness import wait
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
