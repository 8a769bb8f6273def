"""An outage delays operations and fails none."""

import pytest
from octavia_lib.api.drivers import exceptions

from .harness import wait
from .harness.layout import at, backends
from .harness.octavia_models import service


@pytest.mark.own_ovn
def test_nb_outage_delays_an_operation(cloud, api, ovn, octavia, front):
    first, second = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(first))
    ovn.nb.stop()

    added = api.but(wait=False).create_member(lb.pools[0], second)
    wait.stays(lambda: octavia.get(added).provisioning_status, "PENDING_CREATE", 1.5)
    ovn.nb.start()

    api.settle(lb.id)
    assert octavia.provisioning(lb) == {"ACTIVE"}
    assert ovn.vips(lb) == {at(lb.vip_address): backends(first, second)}


@pytest.mark.own_ovn
def test_call_that_would_write_nothing_still_waits_for_nb(cloud, api, ovn, octavia, front):
    lb = api.create_lb(front, service(cloud.neutron.server(front)))
    ovn.nb.stop()

    # A replica that is cut off cannot tell whether somebody else has disabled the member.
    api.but(wait=False).update(lb.members[0], admin_state_up=True)
    wait.stays(lambda: octavia.get(lb).provisioning_status, "PENDING_UPDATE")
    ovn.nb.start()

    api.settle(lb.id)
    assert octavia.provisioning(lb) == {"ACTIVE"}


@pytest.mark.parametrize("service_name", ["neutron_api", "keystone"])
def test_neutron_or_keystone_outage_delays_an_operation(cloud, api, ovn, front, service_name):
    lb = api.create_lb(front, service(cloud.neutron.server(front)))
    cloud.configure()
    down = getattr(cloud, service_name)
    down.stop()

    monitor = api.but(wait=False).create_monitor(lb.pools[0])
    wait.stays(lambda: cloud.octavia.get(monitor).provisioning_status, "PENDING_CREATE", 1.5)
    down.start()

    api.settle(lb.id)
    assert cloud.octavia.provisioning(lb) == {"ACTIVE"}
    assert len(ovn.row(lb).ip_port_mappings) == 1


def test_driver_call_gives_up_on_a_neutron_that_hangs(cloud, api, front):
    cloud.configure(request_timeout=1)

    # The block, and with it the hang, ends only once the call has.
    with cloud.neutron_api.fault("hang"), pytest.raises(exceptions.DriverError):
        api.create_lb(front)


@pytest.mark.own_ovn
def test_worker_starts_without_nb_or_driver_agent_and_works_later(cloud, api, ovn, front):
    place = cloud.neutron.server(front, device_owner="", device_id="")
    cloud.sockets.stop()
    ovn.nb.stop()

    api.driver()
    assert cloud.keystone.requests == []
    lb = api.but(wait=False).create_lb(front, service(), vip_port_id=place.id)
    wait.stays(lambda: cloud.octavia.get(lb).provisioning_status, "PENDING_CREATE")
    ovn.nb.start()
    cloud.sockets.start()

    api.settle(lb.id)
    assert cloud.octavia.provisioning(lb) == {"ACTIVE"}
    assert ovn.row(lb).protocol == "tcp"
