"""Provider networks, as each release of Neutron writes them."""

import pytest

from ovn_lb_provider.ovsdb.northbound import Northbound

from .harness import ovsdb, wait
from .harness.octavia_models import service
from .harness.replicas import opened

_TYPE = "neutron:provnet-network-type"


def _segment(switch, number):
    port = {"name": f"provnet-{switch}-{number}", "type": "localnet"}
    name = "p" + f"{switch}_{number}".replace("-", "_")
    return (
        ovsdb.insert("Logical_Switch_Port", port, name),
        ovsdb.add("Logical_Switch", "ports", [ovsdb.new(name)], name=switch),
    )


def _network(cloud, ovn, marks, segments, cidr="172.24.0.0/16"):
    subnet = cloud.neutron.network(cidr)
    ovn.nb.transact(
        ovsdb.update("Logical_Switch", {"external_ids": marks}, name=subnet.nb_name),
        *(each for number in range(segments) for each in _segment(subnet.nb_name, number)),
    )
    return subnet


@pytest.mark.parametrize(
    ("marks", "segments"),
    [({_TYPE: "flat"}, 1), ({_TYPE: "vlan"}, 2), ({}, 2), ({_TYPE: "geneve"}, 1), ({}, 60)],
    ids=["before 28", "routed", "made with several", "tunnel and vlan", "many"],
)
def test_only_the_tenant_switch_carries_the_row(cloud, api, ovn, marks, segments):
    public = _network(cloud, ovn, marks, segments)
    unmarked = _network(cloud, ovn, {}, 0, "10.7.0.0/24")
    fresh = api.but(driver=cloud.start_worker().driver)

    lb = fresh.create_lb(public, service(cloud.neutron.server(unmarked)))

    assert ovn.attachments(lb) == {unmarked.nb_name}


def test_segments_are_followed_and_no_other_port_is_copied(cloud, ovn, front):
    cloud.neutron.servers(front, 3)
    with opened(Northbound, ovn.nb.remote) as nb:

        def providers():
            with nb.reading():
                return nb.providers(nb.find("Logical_Switch", "name", front.nb_name))

        assert providers() == set()
        ovn.nb.transact(*_segment(front.nb_name, 0))
        wait.becomes(providers, {front.nb_name})
        (port,) = nb.rows("Logical_Switch_Port")
        ovn.nb.transact(ovsdb.remove("Logical_Switch", "ports", [port], name=front.nb_name))
        wait.becomes(providers, set())


@pytest.mark.parametrize(("marks", "segments"), [({_TYPE: "flat"}, 1), ({}, 2), ({}, 0)])
@pytest.mark.slow
def test_old_vip_port_among_gateways_gets_no_owner(cloud, api, ovn, front, router, marks, segments):
    """With one, Neutron publishes its MAC address, and other routers send the traffic there."""
    neutron = cloud.neutron
    public = _network(cloud, ovn, marks, segments)
    if not segments:
        cloud.routing.set_gateway(router, public, None)
    outside, inside = (api.create_lb(each).vip_port_id for each in (public, front))
    for port_id in (outside, inside):
        neutron.update_port(port_id, device_owner="", device_id="")

    cloud.start_agent()

    wait.becomes(lambda: neutron.port(inside)["device_owner"], "ovn-lb:vip")
    wait.until(lambda: neutron.port(outside)["device_id"])
    assert neutron.port(outside)["device_owner"] == ""
