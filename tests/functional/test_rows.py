"""The rows and statuses that load balancer, listener and pool calls leave."""

import pytest

from .harness.layout import ADDRESSES_ONLY, FIVE_TUPLE, at, backends, entry
from .harness.neutron import names
from .harness.octavia_models import member, persistence, service


def test_new_load_balancer_is_one_row_without_protocol(api, ovn, octavia, front):
    lb = api.create_lb(front)

    row = ovn.row(lb)
    assert row.external_ids == {
        "enabled": "True",
        "neutron:vip": lb.vip_address,
        "neutron:vip_port_id": lb.vip_port_id,
        "ls_refs": f'{{"{front.nb_name}": 1}}',
    }
    assert (row.protocol, row.vips, row.options) == (None, {}, {})
    assert row.selection_fields == FIVE_TUPLE
    assert ovn.attachments(lb) == names(front)
    assert octavia.status(lb) == "ACTIVE/ONLINE"


def test_built_step_by_step_and_taken_down_again(cloud, api, ovn, octavia, front, back, router):
    server = cloud.neutron.server(back)
    lb = api.create_lb(front)
    empty = ovn.snapshot(lb)
    listener = api.create_listener(lb)
    assert ovn.row(lb, "tcp").external_ids[f"listener_{listener.id}"] == "80:"
    pool = api.create_pool(lb, listener)
    assert ovn.row(lb).external_ids[f"pool_{pool.id}"] == ""
    assert ovn.vips(lb) == {}
    added = api.create_member(pool, server)

    assert ovn.row(lb).external_ids == {
        "enabled": "True",
        "neutron:vip": lb.vip_address,
        "neutron:vip_port_id": lb.vip_port_id,
        f"listener_{listener.id}": f"80:pool_{pool.id}",
        f"pool_{pool.id}": entry(added),
        "neutron:member_status": f'{{"{added.id}": "NO_MONITOR"}}',
        "ls_refs": f'{{"{front.nb_name}": 1, "{back.nb_name}": 1}}',
        "lr_ref": router.nb_name,
    }
    assert ovn.vips(lb) == {at(lb.vip_address): backends(server)}
    assert ovn.attachments(lb) == names(front, back, router)
    assert octavia.statuses(lb, listener, pool) == ["ACTIVE/ONLINE"] * 3
    assert octavia.status(added) == "ACTIVE/NO_MONITOR"

    for thing in (added, pool, listener):
        api.delete(thing)
        assert octavia.status(thing) == "DELETED"
    assert ovn.snapshot(lb) == empty
    api.delete(lb, cascade=False)
    assert (octavia.status(lb), ovn.rows(), cloud.provider_ports()) == ("DELETED", [], [])


def test_single_call_create_is_one_transaction_and_unlocks_once(cloud, api, ovn, front, back):
    near, far = cloud.neutron.server(front), cloud.neutron.server(back)

    lb = api.create_lb(
        front,
        service(member(near, subnet_id=None), far, monitor={}),
        service(far, ports=[53], protocol="UDP", monitor={}),
        service(near, ports=[9], protocol="SCTP"),
    )

    assert ovn.writes() == 1
    assert cloud.octavia.provisioning(lb) == {"ACTIVE"}
    assert cloud.sockets.provisioning_reports(lb) == ["ACTIVE"]
    assert ovn.vips(lb, "tcp") == {at(lb.vip_address): backends(near, far)}
    assert ovn.vips(lb, "udp") == {at(lb.vip_address, 53): backends(far)}
    assert ovn.vips(lb, "sctp") == {at(lb.vip_address, 9): backends(near)}
    listed = ovn.row(lb, "tcp").external_ids[f"pool_{lb.pools[0].id}"]
    assert listed == f"{entry(lb.members[0], front)},{entry(lb.members[1])}"


@pytest.mark.parametrize("row_is_lost", [False, True])
def test_cascade_delete_reports_every_child_and_leaves_nothing(cloud, api, front, row_is_lost):
    servers = cloud.neutron.servers(front, 2)
    lb = api.create_lb(
        front, service(*servers, monitor={}), service(*servers, ports=[], protocol="UDP")
    )
    if row_is_lost:
        cloud.ovn.erase(lb)

    api.delete(lb)

    assert cloud.octavia.provisioning(lb) == {"DELETED"}
    assert cloud.octavia.leaked == []
    assert (cloud.ovn.rows(), cloud.provider_ports()) == ([], [])


@pytest.mark.usefixtures("no_drains")
def test_pool_delete_reports_its_members_and_monitor(cloud, api, ovn, octavia, front):
    lb = api.create_lb(front, service(*cloud.neutron.servers(front, 2), monitor={}))

    api.delete(lb.pools[0])

    assert octavia.leaked == []
    assert octavia.statuses(*lb.pools, *lb.members, *lb.monitors) == ["DELETED"] * 4
    row = ovn.row(lb)
    assert row.external_ids[f"listener_{lb.listeners[0].id}"] == "80:"
    assert (row.vips, row.health_check, row.ip_port_mappings) == ({}, [], {})
    assert cloud.probe_ports() == []


def test_dual_stack_maps_each_vip_to_its_own_family(api, ovn, neutron, front, front6):
    four, six = neutron.server(front), neutron.server(front6)

    lb = api.create_lb(front, service(four, six), additional=[front6])

    (extra,) = lb.additional_vips
    assert ovn.vips(lb) == {
        at(lb.vip_address): backends(four),
        at(extra["ip_address"]): backends(six),
    }
    keys = ovn.row(lb).external_ids
    assert keys["neutron:additional_vips"] == extra["ip_address"]
    assert keys["neutron:additional_vip_port_ids"] == extra["port_id"]
    assert keys[f"pool_{lb.pools[0].id}"] == ",".join(map(entry, lb.members))
    assert ovn.json_key(lb, "ls_refs") == {front.nb_name: 4}


def test_deleting_one_protocol_leaves_the_other_on_the_same_port(api, ovn, neutron, front):
    server = neutron.server(front)
    lb = api.create_lb(
        front, service(server, ports=[53]), service(server, ports=[53], protocol="UDP")
    )
    udp = ovn.row(lb, "udp")

    api.delete(lb.listeners[0])
    api.delete(lb.pools[0])

    assert ovn.rows(lb) == [udp]


def test_shared_pool_serves_each_of_its_listeners(api, ovn, neutron, front):
    server = neutron.server(front)
    lb = api.create_lb(front, service(server))

    api.create_listener(lb, lb.pools[0], protocol_port=443)

    assert ovn.vips(lb) == {at(lb.vip_address, port): backends(server) for port in (80, 443)}


@pytest.mark.parametrize("level", ["load balancer", "listener", "pool", "member"])
def test_disabling_stops_traffic_and_enabling_restores_it(api, ovn, octavia, neutron, front, level):
    lb = api.create_lb(front, service(neutron.server(front)))
    (listener,), (pool,), (only,) = lb.listeners, lb.pools, lb.members
    thing, key, value = {
        "load balancer": (lb, "enabled", "False"),
        "listener": (listener, f"listener_{listener.id}:D", f"80:pool_{pool.id}"),
        "pool": (pool, f"pool_{pool.id}:D", entry(only)),
        "member": (only, "neutron:member_status", f'{{"{only.id}": "OFFLINE"}}'),
    }[level]
    before = ovn.snapshot(lb), octavia.statuses(lb, listener, pool, only)

    api.update(thing, admin_state_up=False)
    draining = level in ("pool", "member")
    assert ovn.row(lb).vips == ({at(lb.vip_address): ""} if draining else {})
    assert ovn.row(lb).external_ids[key] == value
    assert octavia.status(thing) == "ACTIVE/OFFLINE"

    api.update(thing, admin_state_up=True)
    assert (ovn.snapshot(lb), octavia.statuses(lb, listener, pool, only)) == before


def test_renaming_anything_writes_nothing_and_settles_the_listeners(api, ovn, neutron, front):
    lb = api.create_lb(front, service(neutron.server(front), ports=[80, 81], monitor={}))
    writes = ovn.writes()

    for thing in (lb, *lb.listeners, *lb.pools, *lb.members, *lb.monitors):
        api.update(thing, name="renamed")

    assert ovn.writes() == writes


def test_deleting_a_disabled_listener_removes_its_key(cloud, api, ovn, front):
    lb = api.create_lb(front, service())
    listener = api.create_listener(lb, protocol_port=81, admin_state_up=False)

    api.delete(listener)
    api.create_member(lb.pools[0], cloud.neutron.server(front))

    assert not any(listener.id in key for key in ovn.row(lb).external_ids)
    assert cloud.sockets.rejected == []


@pytest.mark.usefixtures("no_drains")
def test_default_pool_can_be_cleared_and_replaced(api, ovn, neutron, front):
    first, second = neutron.servers(front, 2)
    lb = api.create_lb(front, service(first), service(second, ports=[]))
    (listener,) = lb.listeners

    api.update(listener, default_pool_id=None)
    assert ovn.row(lb).external_ids[f"listener_{listener.id}"] == "80:"
    assert ovn.vips(lb) == {}

    api.update(listener, default_pool_id=lb.pools[1].id)
    assert ovn.vips(lb) == {at(lb.vip_address): backends(second)}


@pytest.mark.parametrize("lb_is_up", [True, False])
def test_further_protocol_takes_the_load_balancers_admin_state(api, ovn, front, lb_is_up):
    lb = api.create_lb(front, service(), admin_state_up=lb_is_up)

    api.create_listener(lb, protocol="UDP", admin_state_up=not lb_is_up)

    assert ovn.row(lb, "udp").external_ids["enabled"] == str(lb_is_up)


@pytest.mark.parametrize("disabled", ["listener", "pool"])
def test_created_disabled_it_carries_traffic_once_enabled(api, ovn, neutron, front, disabled):
    server = neutron.server(front)
    lb = api.create_lb(front)
    listener = api.create_listener(lb, admin_state_up=disabled != "listener")
    pool = api.create_pool(lb, listener, admin_state_up=disabled != "pool")
    api.create_member(pool, server)
    assert ovn.vips(lb) == {}

    api.update(listener if disabled == "listener" else pool, admin_state_up=True)

    assert ovn.row(lb).external_ids[f"listener_{listener.id}"] == f"80:pool_{pool.id}"
    assert ovn.vips(lb) == {at(lb.vip_address): backends(server)}


def test_persistence_and_algorithm_follow_updates(api, ovn, octavia, front):
    lb, flush = api.create_lb(front), {"ct_flush": "true"}
    listener = api.create_listener(lb, protocol="UDP")
    pool = api.create_pool(lb, listener, protocol="UDP", session_persistence=persistence())
    assert ovn.row(lb).options == flush | {"affinity_timeout": "360"}

    api.update(pool, lb_algorithm="SOURCE_IP")
    assert ovn.row(lb).selection_fields == ADDRESSES_ONLY
    assert ovn.row(lb).options == flush | {"affinity_timeout": "360"}

    api.update(pool, session_persistence=persistence(timeout=30))
    assert ovn.row(lb).options == flush | {"affinity_timeout": "30"}
    assert octavia.provisioning(lb) == {"ACTIVE"}

    api.update(pool, session_persistence=persistence())
    assert ovn.row(lb).options == flush | {"affinity_timeout": "360"}

    api.update(pool, session_persistence=None)
    assert ovn.row(lb).options == flush
    assert ovn.row(lb).selection_fields == ADDRESSES_ONLY


def test_affinity_goes_only_with_the_pool_that_asked_for_it(api, ovn, front):
    lb = api.create_lb(front, service(session_persistence=persistence()))
    plain = api.create_pool(lb)
    assert sorted(list(row.options) for row in ovn.rows(lb)) == [[], ["affinity_timeout"]]

    api.delete(plain)
    assert ovn.row(lb).options == {"affinity_timeout": "360"}

    api.create_pool(lb)
    api.delete(lb.pools[0])
    assert ovn.row(lb).options == {}


def _allow_ipv6_fields(tables):
    fields = tables["Load_Balancer"]["columns"]["selection_fields"]["type"]["key"]["enum"]
    fields[1] = sorted({*fields[1], "ipv6_src", "ipv6_dst"})


def _forbid_ipv6_fields(tables):
    fields = tables["Load_Balancer"]["columns"]["selection_fields"]["type"]["key"]["enum"]
    fields[1] = sorted(set(fields[1]) - {"ipv6_src", "ipv6_dst"})


@pytest.mark.own_ovn(edit_nb_schema=_allow_ipv6_fields)
def test_ipv6_pool_hashes_on_ipv6_addresses_where_ovn_can(api, ovn, neutron, front, front6):
    six = api.create_lb(front6, service(neutron.server(front6), lb_algorithm="SOURCE_IP"))
    four = api.create_lb(front, service(neutron.server(front), lb_algorithm="SOURCE_IP"))

    assert ovn.row(six).selection_fields == [*ADDRESSES_ONLY, "ipv6_dst", "ipv6_src"]
    assert ovn.row(four).selection_fields == ADDRESSES_ONLY


@pytest.mark.own_ovn(edit_nb_schema=_forbid_ipv6_fields)
def test_ipv6_pool_works_where_ovn_lacks_the_ipv6_fields(cloud, api, ovn, neutron, front6):
    server = neutron.server(front6)
    cloud.configure(refuse_ineffective=False)

    lb = api.create_lb(front6, service(server, lb_algorithm="SOURCE_IP"))

    assert ovn.row(lb).selection_fields == ADDRESSES_ONLY
    assert ovn.vips(lb) == {at(lb.vip_address): backends(server)}


def test_unknown_keys_and_operators_options_survive_every_call(api, ovn, neutron, front):
    first, second = neutron.servers(front, 2)
    lb = api.create_lb(front, service(first, session_persistence=persistence()))
    keys = {"operator:note": "keep", "billing_pool": "gold"}
    options = {"reject": "true", "hairpin_snat_ip": "169.254.0.1"}
    ovn.edit(lb, put=keys)
    ovn.edit(lb, "options", put=options)

    api.create_member(lb.pools[0], second)
    api.create_monitor(lb.pools[0])
    api.update(lb, admin_state_up=False)
    api.delete(lb.pools[0])
    api.delete(lb.listeners[0])

    assert ovn.row(lb).external_ids.items() >= keys.items()
    assert ovn.row(lb).options == options
