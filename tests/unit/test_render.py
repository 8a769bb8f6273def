from dataclasses import replace

import pytest

from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import PutMonitor, PutPool, Remove, Replace, SetMembers
from ovn_lb_provider.model.pool import Algorithm
from ovn_lb_provider.model.refs import Kind, Ref
from ovn_lb_provider.nbformat.decode import decode

from .builders import (
    VIP4,
    VIP6,
    balancer,
    build,
    cloud,
    listener,
    member,
    monitor,
    planned,
    pool,
    step,
)

WEB = balancer(listener("l", "p"), pool("p", member("m"), member("n", "10.0.0.12")))
MONITORED = balancer(listener("l", "p"), pool("p", member("m"), monitor=monitor()))
ADDRESSES = {"ip_src", "ip_dst"}


def edited(rows, **ids):
    return (replace(rows[0], external_ids={**rows[0].external_ids, **ids}),)


def test_each_address_gets_the_members_of_its_family_and_a_check_for_each_listener():
    both = pool("p", member("m"), member("n", "fd00:0::11", "a6"), monitor=monitor())
    graph = balancer(listener("l", "p"), listener("k", "p", 81), both, vips=(VIP4, VIP6))
    (row,) = build(graph, cloud(floating_ips={VIP4.address: ("172.24.4.9",)}))
    backends = {
        "10.0.0.100": "10.0.0.11:8080",
        "172.24.4.9": "10.0.0.11:8080",
        "[fd00::100]": "[fd00:0::11]:8080",
    }
    assert row.vips == {f"{ip}:{port}": each for ip, each in backends.items() for port in (80, 81)}
    assert sorted(check.vip for check in row.checks) == sorted(row.vips)
    assert row.ip_port_mappings == {
        "10.0.0.11": "port-10.0.0.11:10.0.0.2",
        "[fd00::11]": "port-fd0011:[fd00::2]",
    }


def test_a_batch_keeps_the_positions_of_members_that_stay():
    members = [member("o", "10.0.0.13"), member("n", "10.0.0.12"), member("m")]
    (row,) = step(build(WEB), SetMembers(pool_id="p", members={m.id: m for m in members}))
    assert row.vips == {"10.0.0.100:80": "10.0.0.11:8080,10.0.0.12:8080,10.0.0.13:8080"}


def test_a_disabled_monitor_keeps_its_settings_and_probes_nothing():
    rows = step(build(MONITORED), PutMonitor(pool_id="p", monitor=monitor(enabled=False)))
    assert ([check.vip for check in rows[0].checks], rows[0].ip_port_mappings) == ([""], {})
    assert decode("lb", rows).balancer.pools["p"].monitor == monitor(enabled=False)


def test_the_disabled_mark_lapses_when_another_provider_aims_the_check():
    (row,) = step(build(MONITORED), PutMonitor(pool_id="p", monitor=monitor(enabled=False)))
    row = replace(row, checks=(replace(row.checks[0], vip="10.0.0.100:80"),))
    assert decode("lb", (row,)).balancer.pools["p"].monitored


@pytest.mark.parametrize(
    ("vips", "able", "extra"),
    [
        ((VIP4,), True, set()),
        ((VIP4, VIP6), False, set()),
        ((VIP4, VIP6), True, {"ipv6_src", "ipv6_dst"}),
    ],
)
def test_ipv6_fields_need_an_ipv6_vip_and_a_schema_that_has_them(vips, able, extra):
    graph = balancer(pool("p", algorithm=Algorithm.SOURCE_IP), vips=vips)
    assert build(graph, cloud(hashes_ipv6=able))[0].selection_fields == ADDRESSES | extra


@pytest.mark.parametrize("fields", [set(), ADDRESSES | {"tp_src", "tp_dst"}])
def test_a_new_pool_does_not_rehash_an_inherited_one(fields):
    environment = cloud(hashes_ipv6=True)
    (row,) = build(balancer(pool("p"), vips=(VIP4, VIP6)), environment)
    inherited = replace(row, selection_fields=frozenset(fields))
    rows = step((inherited,), PutPool(call=Call.POOL_CREATE, pool=pool("q")), environment)
    assert (rows[0], len(rows[1].selection_fields)) == (inherited, 6)


def test_a_pool_that_spreads_otherwise_gets_a_row_of_its_own_until_it_goes():
    first = build(balancer(pool("p", algorithm=Algorithm.SOURCE_IP, affinity=360)))
    rows = step(first, PutPool(call=Call.POOL_CREATE, pool=pool("q", affinity=30)))
    assert rows[0] == first[0]
    assert (len(rows[1].selection_fields), rows[1].options) == (4, {"affinity_timeout": "30"})
    assert step(rows, Remove(ref=Ref(Kind.POOL, "q"))) == first


@pytest.mark.parametrize(
    ("value", "pool_id"),
    [("80:", None), ("80:pool_None", None), ("80:pool_p:D", "p"), ("80:pool_oldpool_p", "p")],
)
def test_damaged_listener_values_are_read(value, pool_id):
    decoded = decode("lb", edited(build(WEB), listener_l=value))
    assert (decoded.damage, decoded.balancer.listeners["l"].pool_id) == ((), pool_id)


@pytest.mark.parametrize(
    "ids",
    [
        {"listener_l": "80:pool_gone"},
        {"listener_l": "http"},
        {"listener_l:D": "80:"},
        {"pool_p": "member_m"},
        {"neutron:vip": ""},
        {"octavia:healthmonitors": '["without-a-check"]'},
    ],
)
def test_contradictions_are_not_guessed_at(ids):
    assert decode("lb", edited(build(WEB), **ids)).damage


def test_an_offline_member_that_is_still_a_backend_may_not_be_disabled():
    rows = edited(build(WEB), **{"neutron:member_status": '{"m": "OFFLINE"}'})
    assert decode("lb", rows).ambiguous_members == {"m"}


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (WEB, []),
        (WEB.without({Ref(Kind.MEMBER, "n")}), ["member n is in OVN but not in Octavia"]),
        (WEB.with_listener(listener("k", port=81)), ["listener k is missing from OVN"]),
        (
            replace(WEB, enabled=False),
            ["load balancer lb has admin_state_up True in OVN, not False"],
        ),
        (
            WEB.with_pools(replace(WEB.pools["p"], affinity=360)),
            ["the session_persistence of pool p is not in effect"],
        ),
    ],
)
def test_differences_are_told_in_octavias_terms(graph, expected):
    rows = build(WEB)
    assert planned(rows, Replace(graph=graph)).differences() == expected
