"""OVN moves a UDP flow only when its backend is taken out of a row that has ``ct_flush``."""

import pytest

from .harness import wait
from .harness.layout import at, backends
from .harness.octavia_models import service


@pytest.fixture
def servers(neutron, front):
    return neutron.servers(front, 2)


@pytest.fixture
def lb(api, front, servers):
    return api.create_lb(front, service(*servers, protocol="UDP", monitor={}))


def test_a_failing_member_is_taken_out_and_put_back(ovn, agent, servers, lb):
    ovn.set_health("offline", servers[0], protocol="udp")
    wait.becomes(lambda: ovn.vips(lb), {at(lb.vip_address): backends(servers[1])})
    ovn.set_health("online", servers[0], protocol="udp")
    wait.becomes(lambda: ovn.vips(lb), {at(lb.vip_address): backends(*servers)})


@pytest.mark.usefixtures("no_drains")
def test_a_listener_without_members_keeps_its_key(api, ovn, lb):
    api.set_members(lb.pools[0], [])
    assert ovn.row(lb).vips == {at(lb.vip_address): ""}


def test_a_public_vip_stays_on_the_router_of_its_last_member(api, ovn, neutron, router, servers):
    public = neutron.network("192.0.2.0/24", physical="public")
    lb = api.create_lb(public, service(servers[0], protocol="UDP"))
    api.delete(lb.members[0])
    assert router.nb_name in ovn.attachments(lb)


@pytest.mark.parametrize("way", ["deleted", "failed"])
def test_an_inherited_row_gets_the_option_before_it_loses_a_member(
    cloud, api, ovn, servers, lb, way
):
    ovn.edit(lb, drop=["ovn-lb-provider:options"])
    ovn.edit(lb, "options", drop=["ct_flush"])
    seen = []

    def look():
        row = ovn.row(lb)
        seen.append(("ct_flush" in row.options, row.vips[at(lb.vip_address)].split(",")))
        return seen[-1]

    if way == "deleted":
        api.but(wait=False).delete(lb.members[0])
    else:
        cloud.start_agent()
        ovn.set_health("offline", servers[0], protocol="udp")

    wait.becomes(look, (True, backends(servers[1])))
    assert (True, backends(*servers)) in seen


def test_so_does_one_that_was_kept_for_going_back(cloud, api, ovn, octavia, agent, servers, lb):
    assert cloud.sync("--for-reference").code == 0

    api.update(lb.members[0], weight=0)

    assert octavia.status(lb.members[0]) == "ACTIVE/DRAINING"
    assert ovn.vips(lb) == {at(lb.vip_address): backends(servers[1])}
