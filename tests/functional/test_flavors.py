"""Who decides about a feature: the flavor, else its option, else ``[ovn] features``."""

import json

import pytest
from octavia_lib.api.drivers import exceptions

from .harness.layout import at, backends
from .harness.octavia_models import member, service

Refused = exceptions.UnsupportedOptionError
RETIRED = [
    "member_weights",
    "backup_members",
    "separate_pools",
    "tcp_monitors_everywhere",
    "flush_udp_connections",
]


def test_capabilities_name_the_keys_that_a_flavor_takes(api):
    driver = api.driver()
    listed = driver.get_supported_flavor_metadata()
    assert "accept_https" in listed
    assert all(listed.values())
    assert driver.get_supported_availability_zone_metadata() == {}
    for flavor in {}, dict.fromkeys(listed, True), dict.fromkeys(listed, False):
        driver.validate_flavor(flavor)


@pytest.mark.parametrize("on", [True, False])
def test_a_stored_flavor_with_keys_of_an_earlier_release_still_works(api, ovn, neutron, front, on):
    first, second = neutron.servers(front, 2)
    flavor = dict.fromkeys(RETIRED, on)
    api.driver().validate_flavor(flavor)
    lb = api.create_lb(front, service(first, member(second, weight=2)), flavor=flavor)
    assert ovn.vips(lb)[at(lb.vip_address)] == backends(first, second, second)


@pytest.mark.parametrize(
    ("flavor", "named"),
    [
        ({"loadbalancer_topology": "SINGLE"}, "no flavor key 'loadbalancer_topology'"),
        ({"detect_dead_hosts": True}, "no flavor key 'detect_dead_hosts'"),
        ({"a\nb": True}, r"'a\nb'"),
        ({"backup_members": "true"}, "true or false, without quotes, for flavor key 'backup_m"),
        ({"member_weights": 1}, "'member_weights'"),
        (["backup_members"], "a JSON object"),
    ],
)
def test_a_wrong_flavor_is_refused_by_name(api, flavor, named):
    with pytest.raises(Refused) as refusal:
        api.driver().validate_flavor(flavor)
    assert named in refusal.value.user_fault_string


@pytest.mark.parametrize(
    ("options", "flavor", "on"),
    [
        ({}, {}, False),
        ({}, {"accept_round_robin": True}, True),
        ({"features": "full"}, {}, True),
        ({"features": "full", "accept_round_robin": False}, {}, False),
        ({"features": "full"}, {"accept_round_robin": False}, False),
        ({"features": "compatible", "accept_round_robin": True}, {"accept_https": True}, True),
        ({"accept_round_robin": False}, {"accept_round_robin": True}, True),
    ],
)
def test_the_most_particular_setting_wins(cloud, api, front, options, flavor, on):
    cloud.configure(**options)
    lb = api.create_lb(front, service(), flavor=flavor)
    for call in (
        lambda: api.create_lb(front, service(lb_algorithm="ROUND_ROBIN"), flavor=flavor),
        lambda: api.create_pool(lb, lb_algorithm="ROUND_ROBIN"),
        lambda: api.update(lb.pools[0], lb_algorithm="ROUND_ROBIN"),
    ):
        if on:
            call()
        else:
            with pytest.raises(Refused):
                call()


def test_a_flavor_decides_for_its_own_load_balancer_in_calls_and_a_sync(cloud, api, ovn, front):
    flavor = {"reject_without_backends": True, "failover_as_repair": True}
    flavored, plain = (api.create_lb(front, service(), flavor=x) for x in (flavor, {}))
    assert "ovn-lb-provider:flavor" not in ovn.row(plain).external_ids

    for rebuild in cloud.sync, lambda: api.update(flavored, name="rebuilt"):
        ovn.erase(flavored)
        rebuild()
        assert [ovn.row(lb).options.get("reject") for lb in (flavored, plain)] == ["true", None]

    api.failover(flavored)
    with pytest.raises(Refused):
        api.failover(plain)


def test_what_was_accepted_outlives_its_option(
    cloud, api, ovn, octavia, neutron, front, back, router
):
    near, far = neutron.server(front), neutron.server(back)
    members = [member(near, monitor_port=81), member(far, subnet_id=None)]
    cloud.configure(features="full", reject_without_backends=False)
    web = service(*members, protocol="HTTPS", lb_algorithm="ROUND_ROBIN", monitor={})
    lb = api.create_lb(front, web)
    api.update(lb.listeners[0], allowed_cidrs=["0.0.0.0/0"])
    rows = ovn.snapshot(lb)

    cloud.configure()
    api.update(lb.listeners[0], name="resent", allowed_cidrs=["0.0.0.0/0"])
    api.update(lb.pools[0], name="resent", lb_algorithm="ROUND_ROBIN")
    api.update(lb.members[0], name="resent", monitor_port=81)
    api.set_members(lb.pools[0], members)
    with pytest.raises(Refused):
        api.update(lb.members[0], monitor_port=82)
    ovn.erase(lb)
    assert (cloud.sync().code, ovn.snapshot(lb)) == (0, rows)

    api.delete(lb.members[1])
    api.delete(lb.pools[0])
    assert octavia.statuses(*lb.members) == ["DELETED"] * 2


def test_a_dry_run_names_what_the_reference_provider_cannot_express(cloud, api, neutron, front):
    server = neutron.server(front)
    cloud.configure(features="full")
    api.create_lb(front, service(server, monitor={}))
    flavored = api.create_lb(
        front, flavor={"failover_as_repair": True, "member_weights": True, "accept_https": False}
    )
    rich = api.create_lb(
        front,
        service(member(server, monitor_port=81), protocol="HTTPS", lb_algorithm="ROUND_ROBIN"),
    )
    api.update(rich.listeners[0], allowed_cidrs=["0.0.0.0/0"])
    used = ["accept_https", "accept_monitor_port", "accept_open_cidrs", "accept_round_robin"]

    def named(**options):
        return json.loads(cloud.sync("--dry-run", "--format=json", **options).out)[
            "beyond_reference"
        ]

    assert named(features="full") == {}
    assert named() == {flavored.id: ["failover_as_repair"], rich.id: used}
    assert f"load balancer {rich.id} uses {', '.join(used)}\n" in cloud.sync("--dry-run").out
