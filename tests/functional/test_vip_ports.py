"""The Neutron ports behind VIPs."""

import pytest
from octavia_lib.api.drivers import exceptions

from ovn_lb_provider import engine

from .harness import wait
from .harness.neutron import PROJECT
from .harness.octavia_models import service

CONFLICT = getattr(exceptions, "Conflict", exceptions.DriverError)  # from octavia-lib 3.9


def test_vip_ports_are_named_and_owned_for_the_load_balancer(cloud, api, neutron, front, front6):
    lb = api.create_lb(front, additional=[front6], vip_address="10.0.0.77")

    sent = [r.body["port"] for r in cloud.neutron_api.requests if r.method == "POST"]
    common = {
        "network_id": front.network_id,
        "admin_state_up": True,
        "project_id": PROJECT,
        "device_owner": "ovn-lb:vip",
        "device_id": f"lb-{lb.id}",
    }
    assert sent == [
        common
        | {
            "name": f"ovn-lb-vip-{lb.id}",
            "fixed_ips": [{"subnet_id": front.id, "ip_address": "10.0.0.77"}],
        },
        common
        | {"name": f"ovn-lb-vip-additional-1-{lb.id}", "fixed_ips": [{"subnet_id": front6.id}]},
    ]
    assert lb.vip_address == "10.0.0.77"
    (extra,) = lb.additional_vips
    assert neutron.port(extra["port_id"])["fixed_ips"][0]["ip_address"] == extra["ip_address"]

    api.delete(lb)
    assert neutron.ports == {}


def test_users_own_port_is_used_and_outlives_the_load_balancer(cloud, api, neutron, front, front6):
    own = neutron.server(front, name="mine", device_owner="", device_id="")
    before = dict(neutron.port(own.id))

    lb = api.create_lb(front, vip_port_id=own.id, additional=[front6])
    assert (lb.vip_port_id, lb.vip_address) == (own.id, own.address)
    assert cloud.provider_ports() == [f"ovn-lb-vip-additional-1-{lb.id}"]

    api.delete(lb)
    assert neutron.ports == {own.id: before}


def test_requested_address_of_a_port_with_several_is_kept(api, ovn, neutron, front):
    addresses = [{"subnet_id": front.id, "ip_address": f"10.0.0.{n}"} for n in (50, 51)]
    own = neutron.server(front, device_owner="", device_id="", fixed_ips=addresses)

    lb = api.create_lb(front, vip_port_id=own.id, vip_address="10.0.0.51")

    assert lb.vip_address == ovn.row(lb).external_ids["neutron:vip"] == "10.0.0.51"


def test_address_in_use_is_a_conflict_that_spares_its_holder(api, neutron, front):
    holder = neutron.server(front)
    before = dict(neutron.ports)

    with pytest.raises(CONFLICT) as raised:
        api.create_lb(front, vip_address=holder.address)

    text = f"IP address {holder.address} already allocated in subnet {front.id}"
    assert raised.value.user_fault_string == raised.value.operator_fault_string == text
    assert neutron.ports == before


def test_full_subnet_of_an_additional_vip_takes_back_the_main_port(cloud, api, neutron, front):
    full = neutron.subnet(front, "10.0.9.0/30")
    neutron.server(full)

    with pytest.raises(CONFLICT, match="No more IP addresses"):
        api.create_lb(front, additional=[full])

    assert cloud.provider_ports() == []


def test_neutron_failure_is_a_driver_error_that_spares_the_users_port(cloud, api, front, front6):
    own = cloud.neutron.server(front, name="mine", device_owner="", device_id="")

    with (
        cloud.neutron_api.fault("fail", "POST", status=400),
        pytest.raises(exceptions.DriverError) as raised,
    ):
        api.create_lb(front, vip_port_id=own.id, additional=[front6])

    text = "The service is out of order."
    assert raised.value.user_fault_string == raised.value.operator_fault_string == text
    assert list(cloud.neutron.ports) == [own.id]


@pytest.mark.parametrize("fields", [{}, {"vip_address": "10.0.0.77"}], ids=["any", "fixed"])
@pytest.mark.parametrize("fault", ["lose", "late"])
def test_unanswered_port_create_leaves_no_orphan_and_no_twin(cloud, api, front, fault, fields):
    cloud.configure(request_timeout=3)

    with cloud.neutron_api.fault(fault, "POST", times=1) as spoiled:
        try:
            expected = [api.create_lb(front, **fields).vip_port_id]
        except exceptions.DriverError:
            expected = []
        # Draining lets a clean-up that was left to the background finish.
        cloud.configure()

    assert spoiled.hits == 1
    assert list(cloud.neutron.ports) == expected


@pytest.mark.parametrize("end", ["deleted", "refused", "rolled back"])
@pytest.mark.slow
def test_ports_that_a_starting_neutron_hides_are_deleted_later(cloud, api, front, front6, end):
    """Until a worker has loaded its policy, its other threads answer with empty lists."""
    policy = cloud.neutron_api.policy
    seeing = policy["get_port"]
    lb = api.create_lb(front, additional=[front6]) if end == "deleted" else None

    def fail_to_commit():
        raise ConnectionError

    policy["get_port"] = set()
    if lb:
        api.but(wait=False).delete(lb)
    else:
        with pytest.raises((exceptions.UnsupportedOptionError, ConnectionError)):
            web = service(protocol="HTTP" if end == "refused" else "TCP")
            api.but(before_commit=fail_to_commit).create_lb(front, web, additional=[front6])
    engine.current().queue.drain(1 if lb else 10)  # a deletion waits, since OVN has the ports
    assert len(cloud.provider_ports()) == 2

    policy["get_port"] = seeing
    wait.becomes(cloud.provider_ports, [])


def test_conflict_with_our_own_repeated_request_reuses_the_port(cloud, api, front):
    with cloud.neutron_api.fault("repeat", "POST"):
        lb = api.create_lb(front, vip_address="10.0.0.77")

    assert list(cloud.neutron.ports) == [lb.vip_port_id]
    assert cloud.octavia.status(lb) == "ACTIVE/ONLINE"


def test_failure_on_a_further_protocol_spares_the_vip_ports(cloud, api, front, front6):
    lb = api.create_lb(front, service(), additional=[front6])
    before = cloud.provider_ports()
    cloud.configure(operation_timeout=2)

    with cloud.neutron_api.fault("fail", "GET"):
        api.create_listener(lb, protocol="UDP")

    assert cloud.provider_ports() == before
    assert cloud.octavia.get(lb).provisioning_status == "ACTIVE"
