"""Settings that Octavia accepts, and that OVN cannot carry out."""

import pytest
from octavia_lib.api.drivers import exceptions

from .harness.octavia_models import member, service

CALLS = {
    "vip_sg_ids": lambda api, front, lb, _: api.create_lb(front, vip_sg_ids=["group"]),
    "vip_sg_ids later": lambda api, _front, lb, _: api.update(lb, vip_sg_ids=["group"]),
    "qos": lambda api, front, lb, _: api.create_lb(front, vip_qos_policy_id="policy"),
    "qos later": lambda api, _front, lb, _: api.update(lb, vip_qos_policy_id="policy"),
    "weight in a graph": lambda api, front, _, x: api.create_lb(
        front, service(member(x, weight=0))
    ),
    "weight later": lambda api, _front, lb, _: api.update(lb.members[0], weight=5),
    "backup": lambda api, _, lb, x: api.create_member(lb.pools[0], x, backup=True),
    "backup in a batch": lambda api, _, lb, x: api.set_members(
        lb.pools[0], [member(x, backup=True)]
    ),
}


@pytest.fixture
def lb(api, neutron, front):
    return api.create_lb(front, service(neutron.server(front)))


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_they_are_refused_only_on_request_and_leave_nothing(
    cloud, api, ovn, neutron, front, lb, call
):
    server, before = neutron.server(front), (cloud.provider_ports(), ovn.writes())
    cloud.configure(refuse_ineffective=True)
    with pytest.raises(exceptions.UnsupportedOptionError):
        call(api, front, lb, server)
    assert (cloud.provider_ports(), ovn.writes()) == before

    cloud.configure()
    call(api, front, lb, server)


def test_what_nobody_asked_for_passes(cloud, api, octavia, neutron, front, lb):
    api.update(lb.members[0], weight=5)
    cloud.configure(refuse_ineffective=True, backup_members=True)
    port = neutron.server(front, device_owner="", device_id="", qos_policy_id="policy")

    made = api.create_lb(front, vip_port_id=port.id, vip_qos_policy_id="policy", vip_sg_ids=[])
    api.update(made, vip_sg_ids=[], vip_qos_policy_id=None)
    api.update(lb.members[0], name="keeps its old weight")
    api.create_member(lb.pools[0], neutron.server(front), weight=1, backup=True)

    assert (octavia.status(made), octavia.status(lb)) == ("ACTIVE/ONLINE", "ACTIVE/ONLINE")


def test_security_groups_on_a_vip_are_always_logged(api, front, caplog):
    api.create_lb(front, vip_sg_ids=["group"])
    assert "vip_sg_ids filters nothing" in caplog.text
