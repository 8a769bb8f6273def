"""Who decides about a feature: the flavor, else its option, else ``[ovn] features``."""

import json

import pytest
from octavia_lib.api.drivers import exceptions

from .harness import wait
from .harness.layout import at, backends
from .harness.octavia_models import member, service

Refused = exceptions.UnsupportedOptionError


def test_capabilities_name_the_keys_that_a_flavor_takes(api):
    driver = api.driver()
    listed = driver.get_supported_flavor_metadata()
    assert "backup_members" in listed
    assert all(listed.values())
    assert driver.get_supported_availability_zone_metadata() == {}
    for flavor in {}, dict.fromkeys(listed, True), dict.fromkeys(listed, False):
        driver.validate_flavor(flavor)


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


def test_a_flavor_decides_for_its_own_load_balancer_in_calls_the_agent_and_a_sync(
    cloud, api, ovn, octavia, neutron, front, agent
):
    first, second = servers = neutron.servers(front, 2)
    flavor = {"backup_members": True, "reject_without_backends": True, "failover_as_repair": True}
    flavored, plain = (
        api.create_lb(front, service(first, monitor={}), flavor=x) for x in (flavor, {})
    )

    def serving():
        return [ovn.vips(lb)[at(lb.vip_address)] for lb in (flavored, plain)]

    for lb in flavored, plain:
        api.create_member(lb.pools[0], second, backup=True)
    assert serving() == [backends(first), backends(*servers)]
    assert "ovn-lb-provider:flavor" not in ovn.row(plain).external_ids

    ovn.erase(flavored)
    assert cloud.sync().code == 0
    assert serving() == [backends(first), backends(*servers)]
    assert [ovn.row(lb).options.get("reject") for lb in (flavored, plain)] == ["true", None]

    ovn.set_health("offline", first)
    wait.becomes(serving, [backends(*servers)] * 2)
    api.failover(flavored)
    with pytest.raises(Refused):
        api.failover(plain)


def test_a_call_on_erased_rows_follows_the_flavor(api, ovn, neutron, front):
    first, second = neutron.servers(front, 2)
    lb = api.create_lb(front, service(first), flavor={"member_weights": True})
    ovn.erase(lb)
    api.create_member(lb.pools[0], second, weight=2)
    assert ovn.vips(lb)[at(lb.vip_address)] == backends(first, second, second)


def test_a_dry_run_names_what_the_reference_provider_cannot_express(cloud, api, neutron, front):
    server = neutron.server(front)
    cloud.configure(features="full")
    api.create_lb(front, service(server, monitor={}))
    flavored = api.create_lb(front, flavor={"backup_members": True, "accept_https": False})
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
    assert named() == {flavored.id: ["backup_members"], rich.id: used}
    assert f"load balancer {rich.id} uses {', '.join(used)}\n" in cloud.sync("--dry-run").out
