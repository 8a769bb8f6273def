"""Calls that were written for the amphora provider: HTTPS, open CIDRs and missing subnets."""

import pytest
from octavia_lib.api.drivers import exceptions

from .harness import wait
from .harness.layout import at, backends, entry
from .harness.neutron import PROJECT
from .harness.octavia_models import member, service

Refused = exceptions.UnsupportedOptionError


@pytest.fixture(autouse=True)
def full(cloud):
    cloud.configure(features="full")


def refusal(call, *arguments, **fields):
    with pytest.raises(Refused) as caught:
        call(*arguments, **fields)
    return caught.value.user_fault_string


def test_https_is_tcp_and_outlives_its_option(cloud, api, ovn, neutron, front):
    first, second = neutron.servers(front, 2)
    lb = api.create_lb(front, service(first, protocol="HTTPS", ports=[443]))
    api.create_pool(lb, api.create_listener(lb, protocol="HTTPS", protocol_port=444))
    for protocol in "TERMINATED_HTTPS", "HTTP":
        assert protocol in refusal(api.create_listener, lb, protocol=protocol, protocol_port=1)

    cloud.configure()
    api.create_member(lb.pools[0], second)
    api.update(lb.listeners[0], name="renamed")
    assert ovn.vips(lb, "tcp") == {at(lb.vip_address, 443): backends(first, second)}
    assert "HTTPS" in refusal(api.create_pool, lb, protocol="HTTPS")
    assert cloud.sync().code == 0


def test_https_for_everyone_survives_erased_rows(cloud, api, ovn, neutron, front):
    web = service(server := neutron.server(front), protocol="HTTPS", ports=[443])
    web["listeners"][0]["allowed_cidrs"] = ["0.0.0.0/0"]
    lb = api.create_lb(front, web)

    for features in "full", "compatible":
        ovn.erase(lb)
        assert cloud.sync(features=features).code == 0
        assert ovn.vips(lb, "tcp") == {at(lb.vip_address, 443): backends(server)}


@pytest.mark.parametrize(
    ("cidrs", "dual", "lacking"),
    [
        (["0.0.0.0/0"], False, None),
        (["10.0.0.0/8", "0.0.0.0/1", "128.0.0.0/1"], False, None),
        (["0.0.0.0/0", "::/0"], True, None),
        (["0.0.0.0/0"], True, "::/0"),
        (["::/0", "10.0.0.0/8"], True, "0.0.0.0/0"),
        (["0.0.0.0/1"], False, "0.0.0.0/0"),
    ],
)
def test_open_cidrs_must_allow_everyone(cloud, api, front, front6, cidrs, dual, lacking):
    cloud.configure(accept_open_cidrs=True)
    additional, filtered = [front6] * dual, service()
    filtered["listeners"][0]["allowed_cidrs"] = cidrs
    lb = api.create_lb(front, service(), additional=additional)
    for call in (
        lambda: api.create_lb(front, filtered, additional=additional),
        lambda: api.create_listener(lb, protocol_port=81, allowed_cidrs=cidrs),
        lambda: api.update(lb.listeners[0], allowed_cidrs=cidrs),
    ):
        if lacking:
            assert f"without {lacking}. Filter clients in the members' security" in refusal(call)
        else:
            call()
    assert len(cloud.provider_ports()) == (1 + dual) * (1 if lacking else 2)


def test_a_member_gets_the_subnet_that_holds_it(cloud, api, ovn, neutron, front, back, router):
    servers = neutron.servers(back, 3)
    bare = [member(server, subnet_id=None) for server in servers]
    lb = api.create_lb(front, service(bare[0], monitor={}))
    (pool,) = lb.pools
    api.create_member(pool, servers[1], subnet_id=None)
    members = api.set_members(pool, bare)
    api.update(members[0], name="renamed")

    def are_on_back():
        row = ovn.row(lb)
        assert set(row.external_ids[f"pool_{pool.id}"].split(",")) == {
            entry(x, back) for x in members
        }
        assert set(row.ip_port_mappings) == {x.address for x in members}

    are_on_back()
    ovn.erase(lb)
    assert cloud.sync(features="full").code == 0
    are_on_back()

    cloud.configure()
    assert cloud.sync().code == 0
    api.delete(members.pop())
    are_on_back()
    api.delete(pool)


def test_an_additional_vips_router_counts_too(api, ovn, neutron, routing, front, front6):
    back6 = neutron.network("fd00:1::/64")
    routing.router(front6, back6)
    lb = api.create_lb(front, service(), additional=[front6])
    added = api.create_member(lb.pools[0], neutron.server(back6), subnet_id=None)
    assert ovn.row(lb).external_ids[f"pool_{lb.pools[0].id}"] == entry(added, back6)


@pytest.mark.parametrize("case", ["unrouted", "foreign", "several"])
def test_a_refusal_says_whether_none_or_several_hold_it(cloud, api, neutron, routing, front, case):
    owner = "another" if case == "foreign" else PROJECT
    twins = [neutron.network("10.5.0.0/24", project_id=owner) for _ in range(2)]
    for subnet in twins[: {"unrouted": 0, "foreign": 1, "several": 2}[case]]:
        routing.router(front, subnet)
    lb, bare = api.create_lb(front, service()), member(neutron.server(twins[0]), subnet_id=None)

    for text in (
        refusal(api.create_lb, front, service(bare)),
        refusal(api.set_members, lb.pools[0], [bare]),
    ):
        assert text.startswith("Several subnets" if case == "several" else "No subnet")
        assert bare["address"] in text
        assert [each.id in text for each in twins] == [case == "several"] * 2
    assert len(cloud.provider_ports()) == 1


def test_a_found_subnet_outlasts_its_option_and_an_outage(cloud, api, ovn, front, back, router):
    bare = [member(server, subnet_id=None) for server in cloud.neutron.servers(back, 2)]
    lb = api.create_lb(front, service(bare[0]))

    cloud.configure()
    (kept,) = api.set_members(lb.pools[0], bare[:1])
    assert "Subnet is required" in refusal(api.set_members, lb.pools[0], bare)

    cloud.configure(features="full")
    cloud.neutron_api.stop()
    assert kept.id in repr(ovn.rows(lb))
    api.but(wait=False).delete(lb)
    wait.becomes(lambda: ovn.rows(lb), [])
    cloud.neutron_api.start()


def test_a_batch_cannot_move_a_member_to_another_projects_subnet(cloud, api, ovn, front, back):
    """Octavia checks the subnets of new members only."""
    cloud.configure()
    foreign, server = (
        cloud.neutron.network("10.1.0.0/24", project_id="x"),
        cloud.neutron.server(back),
    )
    lb = api.create_lb(front, service(member(server, subnet_id=front.id)))

    text = refusal(api.set_members, lb.pools[0], [member(server, subnet_id=foreign.id)])
    assert "Remove the member, and add it again" in text
    (moved,) = api.set_members(lb.pools[0], [server])
    assert ovn.row(lb).external_ids[f"pool_{lb.pools[0].id}"] == entry(moved, back)
